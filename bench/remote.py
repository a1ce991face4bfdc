"""Images in an S3 store and a registry at the link's far end, and empty nodes at its near end."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from tests.harness import Server, wait_until
from tests.harness.stores import SeaweedFS

from . import large_images, registry
from .disk import Disk, empty_disk, scratch_folder
from .link import FAR_ADDRESS, Link
from .puller import Puller

# Lets a new server fill its warm pool, and one that has worked finish what it does unasked.
SETTLE_S = 0.5


class FarStore(SeaweedFS):
    """Listens on the link too. Its namespace has no other interface but loopback."""

    def _launch(self, command: str, flags: dict[str, object]) -> "subprocess.Popen[bytes]":
        return super()._launch(command, flags | {"ip.bind": "0.0.0.0"})


@dataclass
class Node:
    """A server that has seen no image. Its counters start before the server does."""

    server: Server
    disk: Disk
    link: Link
    fetched_before: int
    written_before: int

    def run(self, image: str, command: str) -> None:
        """Runs a command, which must succeed, in a new sandbox that it leaves alive."""
        sandbox = self.server.create(image, wait_s=600)
        body = {"command": command, "step": "first"}
        answer = self.server.request("POST", f"{sandbox.route}/commands", body, timeout_s=900)
        result = answer.expect(200).json()
        if result["exit_code"] != 0:
            raise RuntimeError(f"{command} gave {result}")

    def fetched_bytes(self) -> int:
        """Waits for the link to fall quiet, so that what is fetched ahead counts in full."""

        def is_quiet() -> bool:
            before = self.link.fetched_bytes()
            time.sleep(SETTLE_S)
            return self.link.fetched_bytes() - before < 16384

        wait_until(is_quiet, "the link to fall quiet", 300)
        return self.link.fetched_bytes() - self.fetched_before

    def written_bytes(self) -> int:
        return self.disk.written_bytes() - self.written_before

    def cache_counters(self) -> Any:
        return self.server.get("/v1/store").expect(200).json()["cache"]


class Remote:
    def __init__(self, link: Link, store: SeaweedFS) -> None:
        self.link = link
        self._config = f'store = "{store.url()}"\n'
        self._far_env = store.env
        self._near_env = {
            name: value.replace("127.0.0.1", FAR_ADDRESS) for name, value in store.env.items()
        }

    @contextlib.contextmanager
    def importer(self) -> Iterator[Server]:
        """A server beside the store. It runs no sandbox, so the store learns nothing from it."""
        with (
            self.link.far.entered(),
            contextlib.closing(Server(self._config, env=self._far_env)) as server,
        ):
            server.start()
            yield server

    def import_images(self, *names: str) -> None:
        with self.importer() as server, ThreadPoolExecutor(2) as pool:

            def import_one(name: str) -> None:
                server.import_image(f"oci:{large_images.CACHE}:{name}", name)

            import_one(names[0])  # Alone, since the others share its layers.
            list(pool.map(import_one, names[1:]))

    @contextlib.contextmanager
    def node(self, config: str = "") -> Iterator[Node]:
        with empty_disk() as disk, self.link.near.entered():
            before = self.link.fetched_bytes(), disk.written_bytes()
            with mock.patch.dict(os.environ, DSEC_TEST_DIR=str(disk.folder)):
                server = Server(self._config + config, env=self._near_env)
            with contextlib.closing(server):
                server.start()
                time.sleep(SETTLE_S)
                yield Node(server, disk, self.link, *before)

    @contextlib.contextmanager
    def puller(self) -> Iterator[Puller]:
        with (
            empty_disk() as disk,
            self.link.near.entered(),
            contextlib.closing(Puller(disk)) as puller,
        ):
            yield puller

    def megabits_per_second(self) -> float:
        """The link's rate, as a download of the largest layer finds it."""
        layers = large_images.manifest(large_images.SCIENCE)["layers"]
        largest = max(layers, key=lambda layer: layer["size"])
        with self.link.near.entered():
            start = time.perf_counter()
            command = registry.download_command(largest)
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            return float(largest["size"] * 8 / 1e6 / (time.perf_counter() - start))


@contextlib.contextmanager
def remote_with(*names: str) -> Iterator[Remote]:
    """A new store that holds these of the large images, and a registry that holds all."""
    large_images.manifests()  # Making them needs the host's network.
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(scratch_folder()))
        link = stack.enter_context(contextlib.closing(Link()))
        stack.enter_context(registry.running_registry(link, folder / "registry"))
        with link.far.entered():
            store = stack.enter_context(FarStore(folder / "store"))
        remote = Remote(link, store)
        remote.import_images(*names)
        # The store's own writes must not compete with a node's.
        subprocess.run(["sync", "--file-system", folder], check=True)
        yield remote
