"""Holds a thread up at one system call, as a busy machine now and then would."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import host
from .waiting import wait_until


def threads_named(pid: int, name: str) -> list[int]:
    threads = Path(f"/proc/{pid}/task").iterdir()
    return [int(it.name) for it in threads if host.read(it / "comm") == f"{name}\n"]


@contextlib.contextmanager
def delayed(thread: int, call: str, how: str, *, children: bool = False) -> Iterator[Path]:
    """`how` is strace's, such as `delay_exit=1s`. Gives the file that lists those calls."""
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace")
        command = ["strace", f"--trace={call}", f"--inject={call}:{how}", f"--output={trace}"]
        command += ["--follow-forks"] if children else []
        with subprocess.Popen([*command, f"--attach={thread}"]) as tracer:
            try:
                wait_until(lambda: host.status(thread)["TracerPid"] != "0", "strace to attach")
                yield trace
            finally:
                tracer.kill()
