"""etcd and three nodes on loopback, with all their files in one temporary folder."""

import asyncio
import contextlib
import http.client
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from libdsec import DSecClient

from ..demo.failure import DemoError
from ..demo.server import OwnServer, own_server, run_to_end, sudo

_UNPACKED_ETCD = Path(__file__).resolve().parents[2] / "build/etcd"
_NODES = ("node-1", "node-2", "node-3")
_ETCD_START_S = 60
# Short, so that the demo need not wait long for a node to be lost.
_CONFIG = """\
[cluster]
lease_s = 2
lost_after_s = 2
"""


def images_with_base(binary: Path, state_dir: Path) -> Path:
    """A state directory's `images` folder, which is a valid store. It is kept for the next run."""

    async def import_base() -> None:
        async with DSecClient(state_dir=state_dir) as client:
            if all(image.name != "base" for image in await client.list_images()):
                print("Making the base image. This happens once, and can take a few minutes.")
                await client.import_image("builtin:base", "base", progress=True)

    with own_server(binary, state_dir):
        asyncio.run(import_base())
    return state_dir / "images"


@contextlib.contextmanager
def own_cluster(binary: Path, images: Path, parent: Path) -> Iterator[dict[str, OwnServer]]:
    """The servers by name. Their store starts as a copy of `images`."""
    with contextlib.ExitStack() as stack:
        remove = [*sudo(), "rm", "-rf", "--one-file-system"]
        folder = Path(tempfile.mkdtemp(prefix="dsec-cluster-", dir=parent))
        stack.callback(run_to_end, [*remove, str(folder)])
        store = folder / "store"
        if subprocess.run([*sudo(), "cp", "-aH", "--reflink=auto", images, store]).returncode != 0:
            raise DemoError(f"cannot copy {images} to {store}")
        config = folder / "dsec.toml"
        config.write_text(_CONFIG)
        etcd_url = stack.enter_context(_own_etcd(folder))
        flags = ["--etcd", etcd_url, "--store", str(store), "--config", str(config)]
        yield {
            name: stack.enter_context(own_server(binary, folder / name, "--node", name, *flags))
            for name in _NODES
        }


@contextlib.contextmanager
def _own_etcd(folder: Path) -> Iterator[str]:
    program = shutil.which("etcd") or shutil.which("etcd", path=_UNPACKED_ETCD)
    if not program:
        raise DemoError('etcd is missing; run "make cluster-demo", which installs it')
    client_port, peer_port = _free_ports(2)
    client_url = f"http://127.0.0.1:{client_port}"
    peer_url = f"http://127.0.0.1:{peer_port}"
    command = [
        program,
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={client_url}",
        f"--advertise-client-urls={client_url}",
        f"--listen-peer-urls={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
        f"--initial-cluster=default={peer_url}",
    ]
    log_path = folder / "etcd.log"
    with log_path.open("w") as log:
        etcd = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={"PATH": os.environ["PATH"]},  # It takes settings from ETCD_ variables.
            start_new_session=True,  # Out of Ctrl-C's reach, so that it outlasts the nodes.
        )
    try:
        deadline = time.monotonic() + _ETCD_START_S
        while not _is_healthy(client_port):
            if etcd.poll() is not None or time.monotonic() > deadline:
                raise DemoError(f"etcd did not start\n{log_path.read_text().strip()}")
            time.sleep(0.05)
        yield client_url
    finally:
        etcd.kill()
        etcd.wait()


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def _is_healthy(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
