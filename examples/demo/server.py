"""Runs a server for the length of the demo, and leaves nothing of it running."""

import contextlib
import fcntl
import functools
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from .failure import DemoError

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_START_S = 60
_STOP_S = 30


@dataclass(frozen=True)
class OwnServer:
    process: "subprocess.Popen[bytes]"
    state_dir: Path
    down: list[str]

    def crash(self) -> None:
        """As if its machine had died: the server goes without a word, and then its sandboxes."""
        pid = str(self.process.pid)
        while Path(f"/proc/{pid}/comm").read_text() == "sudo\n":
            pid = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0]
        subprocess.run([*sudo(), "sh", "-c", f"kill -9 {pid}"], check=True)
        self.process.wait(_STOP_S)
        subprocess.run(self.down, stdout=subprocess.DEVNULL, check=True)


@contextlib.contextmanager
def own_server(binary: Path, state_dir: Path, *flags: str) -> Iterator[OwnServer]:
    if not binary.exists():
        raise DemoError(f'{binary} is missing; run "make build"')
    dsec = [*sudo(), str(binary.resolve())]
    state_dir = state_dir.resolve()
    down = [*dsec, "down", "--state-dir", str(state_dir)]
    with _locked(state_dir), tempfile.TemporaryFile("a+") as log:
        client_file = state_dir / "client.json"
        if client_file.exists():
            run_to_end(down)  # A demo that was killed outright leaves its server behind.
            client_file.unlink(missing_ok=True)
        server = subprocess.Popen(
            [*dsec, "serve", "--state-dir", str(state_dir), "--listen", "127.0.0.1:0", *flags],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            # Out of Ctrl-C's reach, but on this terminal, for which sudo remembers the password.
            preexec_fn=os.setpgrp,
        )
        try:
            _wait_until_ready(server, client_file, log)
            yield OwnServer(server, state_dir, down)
        finally:
            if server.poll() is None and not client_file.exists():
                server.terminate()  # It may be too young for `down` to find.
            run_to_end(down)
            server.wait(_STOP_S)


def end_as_on_ctrl_c() -> None:
    """Each way of being told to end then takes Ctrl-C's path, which cleans up."""
    for number in ENDING_SIGNALS:
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)


@functools.cache
def sudo() -> list[str]:
    if os.geteuid() == 0:
        return []
    print("The server needs root, so it runs under sudo.")
    with contextlib.suppress(FileNotFoundError):
        if subprocess.run(["sudo", "true"]).returncode == 0:
            return ["sudo"]
    raise DemoError("sudo failed; run the demo as root, or with --running-server")


@contextlib.contextmanager
def _locked(state_dir: Path) -> Iterator[None]:
    state_dir.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(state_dir, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DemoError(f"another demo is using {state_dir}") from None
        yield
    finally:
        os.close(descriptor)


def _wait_until_ready(server: "subprocess.Popen[bytes]", client_file: Path, log: IO[str]) -> None:
    deadline = time.monotonic() + _START_S
    while not client_file.exists():
        if server.poll() is not None or time.monotonic() > deadline:
            log.seek(0)
            raise DemoError(f'the server did not start; try "dsec doctor"\n{log.read().strip()}')
        time.sleep(0.02)


def run_to_end(command: list[str]) -> None:
    """A second Ctrl-C must not cut the clean-up short. The child inherits the ignoring."""
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in ENDING_SIGNALS}
    try:
        if subprocess.run(command, stdout=subprocess.DEVNULL).returncode != 0:
            raise DemoError(f"the clean-up failed: {' '.join(command)}")
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
