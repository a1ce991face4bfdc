"""An agent of the test's own, in the place of a real one, behind the real server."""

import contextlib
import os
import socket
import struct
import threading
from collections.abc import Callable
from pathlib import Path

DONE, FAILED, DATA, RUN, BEGAN, FINISHED = range(6)
PROCESSES, OUTPUT = 9, 11


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def fields(*values: int | bytes) -> bytes:
    return b"".join(varint(it) if isinstance(it, int) else varint(len(it)) + it for it in values)


def frame(kind: int, payload: bytes = b"", version: int = 1, size: int | None = None) -> bytes:
    return struct.pack("<IBB", len(payload) if size is None else size, version, kind) + payload


class MockAgent:
    """Takes over the socket in a container's folder, and sends `answer()` to each request."""

    def __init__(self, folder: Path, answer: Callable[[], bytes]) -> None:
        self.requests = 0
        self._answer = answer
        self._listener = socket.socket(socket.AF_UNIX)
        (folder / "agent.sock").unlink()
        descriptor = os.open(folder, os.O_PATH)  # The whole path may be too long for a socket.
        self._listener.bind(f"/proc/self/fd/{descriptor}/agent.sock")
        os.close(descriptor)
        self._listener.listen()
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def __enter__(self) -> "MockAgent":
        return self

    def __exit__(self, *exception: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()

    def _serve(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
            except OSError:
                return
            with connection, contextlib.suppress(OSError):
                connection.settimeout(10)
                if connection.recv(1 << 16):
                    self.requests += 1
                    connection.sendall(self._answer())
