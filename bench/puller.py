"""The baseline for cold starts: pull an image's layers, unpack them, and run it with runc.

It does less than a container runtime: it checks no digest and keeps no compressed copy.
"""

import json
import os
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from . import registry
from .disk import Disk
from .large_images import Json
from .peers import limited_spec, new_name
from .setting import CONCURRENCY
from .workloads import ENVIRONMENT

UNPACK = 'set -o pipefail; "$@" | igzip -dc | tar -x --numeric-owner --blocking-factor=128 -f -'


class Puller:
    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        self._runc = ["runc", "--root", str(disk.folder / "runc")]
        self._spec = limited_spec(disk.folder)
        self._pool = ThreadPoolExecutor(CONCURRENCY)
        self._lock = threading.Lock()
        self._layers: dict[str, Future[Path]] = {}
        self._written_before = disk.written_bytes()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def written_bytes(self) -> int:
        return self.disk.written_bytes() - self._written_before

    def pull(self, image: str) -> list[Path]:
        """The folders of its layers, lowest first. Each is pulled once, beside the others."""
        layers = registry.fetch_manifest(image)["layers"]
        with self._lock:
            for layer in layers:
                if layer["digest"] not in self._layers:
                    self._layers[layer["digest"]] = self._pool.submit(self._unpack, layer)
        return [self._layers[layer["digest"]].result() for layer in layers]

    def run(self, image: str, command: str) -> None:
        """Pulls what is missing, and runs a command that must succeed."""
        lower = ":".join(map(str, reversed(self.pull(image))))
        name = new_name()
        bundle = self.disk.folder / name
        for part in ("upper", "work", "rootfs"):
            (bundle / part).mkdir(parents=True)
        env = [f"{variable}={value}" for variable, value in ENVIRONMENT.items()]
        process = self._spec["process"] | {"args": ["bash", "-c", command], "env": env}
        spec = self._spec | {"process": process, "root": {"path": "rootfs"}}
        (bundle / "config.json").write_text(json.dumps(spec))
        # Volatile, as dsec's is: unmounting would otherwise wait for all that was unpacked.
        options = f"volatile,lowerdir={lower},upperdir={bundle}/upper,workdir={bundle}/work"
        mount = ["mount", "-t", "overlay", "-o", options, "overlay", str(bundle / "rootfs")]
        subprocess.run(mount, check=True)
        done = subprocess.run(
            [*self._runc, "run", "--bundle", bundle, name],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode != 0:
            raise RuntimeError(f"{command} gave {done}")

    def bytes_read_by(self, image: str, command: str, read_ahead_kib: int) -> int:
        """The pages of the image's files that a command brings into an empty page cache."""
        files = list(regular_files(self.pull(image)))
        self.disk.written_bytes()  # Only clean pages can be dropped.
        for path in files:
            with open(path, "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if left := cached_bytes(files):
            raise RuntimeError(f"{left} bytes of {image} stay in the page cache")
        with self.disk.reading_ahead(read_ahead_kib):
            self.run(image, command)
        return cached_bytes(files)

    def _unpack(self, layer: Json) -> Path:
        folder = self.disk.folder / str(layer["digest"])[-16:]
        folder.mkdir()
        pipeline = ["bash", "-c", UNPACK, "unpack", *registry.download_command(layer)]
        subprocess.run(pipeline, cwd=folder, check=True)
        return folder


def regular_files(folders: list[Path]) -> Iterator[Path]:
    """One name for each."""
    seen = set()
    for path in (path for folder in folders for path in folder.rglob("*")):
        if not path.is_symlink() and path.is_file() and path.stat().st_ino not in seen:
            seen.add(path.stat().st_ino)
            yield path


def cached_bytes(files: list[Path]) -> int:
    command = ["xargs", "-0", "fincore", "--bytes", "--noheadings", "--output=RES"]
    sizes = subprocess.check_output(command, input=b"\0".join(map(bytes, files)))
    return sum(map(int, sizes.split()))
