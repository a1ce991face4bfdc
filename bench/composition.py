"""What adding layers costs a create, and what a snapshot's time follows."""

import os
import uuid

from tests.harness import Server, oci

from .api import Api
from .large_images import SCIENCE_IN_ONE_LAYER, blob_path, manifest, task_image
from .remote import remote_with
from .report import Row, compared, megabytes
from .setting import Scale
from .timing import Samples, sample_create

FILE_BYTES = 100_000


def three_layers(scale: Scale) -> list[Row]:
    one, three = Samples(), Samples()
    layers = ["workspace", "toolkit"]
    with remote_with(SCIENCE_IN_ONE_LAYER) as remote:
        with remote.importer() as importer:
            for number, name in enumerate(layers):
                source = blob_path(manifest(task_image(number))["layers"][-1])
                body = {"source": str(source), "name": name, "at": f"/{name}"}
                last = importer.post("/v1/layers", body).expect(200).json_lines()[-1]
                assert last["event"] == "done", last
        with remote.node() as node, Api(node.server) as api:
            api.delete(api.create_and_echo(SCIENCE_IN_ONE_LAYER, layers))
            for _ in range(scale.of(200)):
                sample_create(node.server, api, one, SCIENCE_IN_ONE_LAYER)
                sample_create(node.server, api, three, SCIENCE_IN_ONE_LAYER, layers)
    row = compared("Create with an image and two layers", three, "the image alone", one)
    row.target, row.met = "1.2x as slow", three.p50 <= 1.2 * one.p50
    return [row]


def sample_snapshot(server: Server, samples: Samples, image: str, files: int) -> None:
    """The change is random, so that the store has none of it and nothing compresses it."""
    sandbox = server.create(image)
    change = oci.layer({f"{n // 20}/{n}": os.urandom(FILE_BYTES) for n in range(files)})
    server.put(f"{sandbox.route}/folders", change, path="/change").expect(204)
    with samples.take():
        server.post(f"{sandbox.route}/snapshot", {"name": uuid.uuid4().hex}).expect(201)
    sandbox.delete()


def snapshot(scale: Scale) -> list[Row]:
    files = scale.of(200)
    on_small, on_large, tenfold = Samples(), Samples(), Samples()
    with remote_with(SCIENCE_IN_ONE_LAYER) as remote:
        with remote.importer() as importer:
            source = oci.write_image(importer.folder / "small", [oci.bash_layer()])
            small_bytes = importer.import_image(source, "small")["size_bytes"]
        with remote.node() as node:
            for _ in range(scale.of(5)):
                sample_snapshot(node.server, on_small, "small", files)
                sample_snapshot(node.server, on_large, SCIENCE_IN_ONE_LAYER, files)
                sample_snapshot(node.server, tenfold, SCIENCE_IN_ONE_LAYER, 10 * files)

    change = megabytes(files * FILE_BYTES)
    small = f"on one of {megabytes(small_bytes)}"
    by_image = compared(f"Snapshot of {change} on the large image", on_large, small, on_small)
    by_image.target, by_image.met = "1.5x as slow", on_large.p50 <= 1.5 * on_small.p50
    by_change = compared("Snapshot of ten times that change", tenfold, change, on_large)
    return [by_image, by_change]
