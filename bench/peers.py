"""The peers: runc on the same image, and bash on the bare host."""

import contextlib
import json
import os
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.harness import Server

from .api import ECHO, Timer
from .disk import keep_mounts_private

BASH_ECHO = ["bash", "-c", ECHO]


def spawn_echo(argv: list[str], env: dict[str, str], timer: Timer = contextlib.nullcontext) -> None:
    """Runs a program that must print "hi", at the least cost that Python allows."""
    reader, writer = os.pipe()
    nothing = os.open(os.devnull, os.O_RDONLY)
    streams = [(os.POSIX_SPAWN_DUP2, nothing, 0), (os.POSIX_SPAWN_DUP2, writer, 1)]
    with timer():
        pid = os.posix_spawnp(argv[0], argv, env, file_actions=streams)
        os.close(writer)
        output = os.read(reader, 4096)
        _, status = os.waitpid(pid, 0)
    os.close(nothing)
    os.close(reader)
    if (status, output) != (0, b"hi\n"):
        raise RuntimeError(f"{argv} gave status {status} and {output!r}")


class Peers:
    """Each runs `echo hi` with a sandbox's environment.

    runc has dsec's default limits, but less to do: its root file system is mounted beforehand, and
    it has no user namespace and no seccomp filter.
    """

    def __init__(self, folder: Path, env: dict[str, str]) -> None:
        self._folder = folder
        self._env = env
        self._runc = ["runc", "--root", str(folder / "state")]
        self._echo_bundle = self._write_bundle("echo", BASH_ECHO)

    def host(self, timer: Timer) -> None:
        spawn_echo(["/bin/bash", "-c", ECHO], self._env, timer)

    def runc_run(self) -> None:
        spawn_echo([*self._runc, "run", "--bundle", self._echo_bundle, new_name()], self._env)

    def runc_exec(self, container: str, timer: Timer) -> None:
        spawn_echo([*self._runc, "exec", container, *BASH_ECHO], self._env, timer)

    @contextlib.contextmanager
    def runc_container(self) -> Iterator[str]:
        name = new_name()
        bundle = self._write_bundle("idle", ["sleep", "infinity"])
        start = [*self._runc, "run", "--detach", "--bundle", bundle, name]
        subprocess.run(start, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
        try:
            yield name
        finally:
            subprocess.run([*self._runc, "delete", "--force", name], check=True)

    def _write_bundle(self, name: str, argv: list[str]) -> str:
        bundle = self._folder / name
        bundle.mkdir()
        spec = limited_spec(bundle)
        env = [f"{variable}={value}" for variable, value in self._env.items()]
        spec["process"] |= {"args": argv, "env": env}
        spec["root"] = {"path": str(self._folder / "root")}
        (bundle / "config.json").write_text(json.dumps(spec))
        return str(bundle)


def limited_spec(folder: Path) -> dict[str, Any]:
    """runc's default, which it writes to `folder`, with dsec's default limits and no terminal."""
    subprocess.run(["runc", "spec", "--bundle", folder], check=True)
    spec: dict[str, Any] = json.loads((folder / "config.json").read_text())
    spec["process"]["terminal"] = False
    spec["linux"]["resources"] |= {
        "memory": {"limit": 2048 << 20},
        "cpu": {"quota": 200_000, "period": 100_000},
        "pids": {"limit": 1024},
    }
    return spec


def new_name() -> str:
    """runc also names a container's cgroups so, and removes them with it."""
    return f"bench-{uuid.uuid4().hex}"


@contextlib.contextmanager
def peers_of(server: Server) -> Iterator[Peers]:
    """Mounts the server's `base` for runc, in a mount namespace that ends with this process."""
    sandbox = server.create()
    env = dict(line.split("=", 1) for line in sandbox.output(argv=["env"]).splitlines())
    sandbox.delete()
    [digest] = sandbox.created["layer_digests"]
    [layer] = (server.state_dir / "images").rglob(f"{digest.removeprefix('sha256:')}.erofs")

    keep_mounts_private()
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dsec-bench-")))

        def mount(kind: str, source: object, options: str, target: Path) -> None:
            target.mkdir(exist_ok=True)
            subprocess.run(["mount", "-t", kind, "-o", options, str(source), target], check=True)
            cleanup.callback(lambda: subprocess.run(["umount", target], check=True))

        mount("tmpfs", "tmpfs", "mode=755", folder)  # As /run, where runc's state usually is.
        mount("erofs", layer, "ro", folder / "lower")
        (folder / "upper").mkdir()
        (folder / "work").mkdir()
        layers = f"lowerdir={folder}/lower,upperdir={folder}/upper,workdir={folder}/work"
        mount("overlay", "overlay", layers, folder / "root")
        yield Peers(folder, env)
