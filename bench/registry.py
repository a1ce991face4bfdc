"""A real registry at the link's far end, which serves the large images."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tests.harness import wait_until
from tests.harness.server import link_or_copy

from .large_images import Json, blob_path, manifest, manifests
from .link import FAR_ADDRESS, Link

HOST = f"{FAR_ADDRESS}:5000"
URL = f"http://{HOST}/v2/bench"


def lay_out(top: Path) -> None:
    """Links the images into the registry's own folders, since a push would copy gigabytes."""

    def point(folder: str, descriptor: Json) -> None:
        link = top / "repositories/bench" / folder / "link"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.write_text(descriptor["digest"])

    def add(folder: str, descriptor: Json) -> None:
        digest = descriptor["digest"].removeprefix("sha256:")
        data = top / "blobs/sha256" / digest[:2] / digest / "data"
        if not data.exists():
            data.parent.mkdir(parents=True)
            link_or_copy(str(blob_path(descriptor)), str(data))
            point(f"{folder}/sha256/{digest}", descriptor)

    for name, descriptor in manifests().items():
        add("_manifests/revisions", descriptor)
        point(f"_manifests/tags/{name}/current", descriptor)
        image = manifest(name)
        for blob in (image["config"], *image["layers"]):
            add("_layers", blob)


@contextlib.contextmanager
def running_registry(link: Link, folder: Path) -> Iterator[None]:
    lay_out(folder / "docker/registry/v2")
    config, log = folder / "config.yml", folder / "log"
    storage = {"filesystem": {"rootdirectory": str(folder)}}
    config.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": HOST}}))
    with link.far.entered(), log.open("w") as output:
        process = subprocess.Popen(
            ["docker-registry", "serve", config], stdout=output, stderr=output
        )
    try:
        wait_until(lambda: "listening on" in log.read_text(), "the registry")
        yield
    finally:
        process.kill()
        process.wait()


def download_command(blob: Json) -> list[str]:
    return ["curl", "-fsS", "--noproxy", "*", f"{URL}/blobs/{blob['digest']}"]


def fetch_manifest(name: str) -> Json:
    accept = "Accept: application/vnd.oci.image.manifest.v1+json"
    command = ["curl", "-fsS", "--noproxy", "*", "-H", accept, f"{URL}/manifests/{name}"]
    document: Json = json.loads(subprocess.check_output(command))
    return document
