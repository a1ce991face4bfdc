"""Network namespaces that end with this process."""

import contextlib
import ctypes
import os
import subprocess
from collections.abc import Iterator

CLONE_NEWNET = 0x40000000
OWN_NAMESPACE = "/proc/thread-self/ns/net"

libc = ctypes.CDLL(None, use_errno=True)


def switch_to(namespace: int) -> None:
    if libc.setns(namespace, CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


@contextlib.contextmanager
def coming_back() -> Iterator[None]:
    with open(OWN_NAMESPACE, "rb") as before:
        try:
            yield
        finally:
            switch_to(before.fileno())


class Namespace:
    """One namespace. It has no name on the host and no route out."""

    def __init__(self) -> None:
        with coming_back():
            if libc.unshare(CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), "cannot make a network namespace")
            self._namespace = os.open(OWN_NAMESPACE, os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._namespace}"

    def close(self) -> None:
        os.close(self._namespace)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this thread in, with the sockets, threads and processes that it starts."""
        with coming_back():
            switch_to(self._namespace)
            yield

    def run(self, *commands: str) -> None:
        with self.entered():
            for command in commands:
                subprocess.run(command.split(), check=True)
