"""A link of 1 Gbit/s between two network namespaces, which end with this process."""

import contextlib
import ctypes
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

CLONE_NEWNET = 0x40000000
OWN_NAMESPACE = "/proc/thread-self/ns/net"
NEAR_ADDRESS = "10.0.0.1"
FAR_ADDRESS = "10.0.0.2"
# The bucket lets 2 ms of traffic through at once. The queue is long enough to drop nothing.
SHAPING = "tbf rate 1gbit burst 256kb limit 64mb"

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


class End:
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


class Link:
    """Nodes are at the `near` end; the store and the registry are at the `far` end."""

    def __init__(self) -> None:
        self.near, self.far = End(), End()
        self.near.run(f"ip link add name wire type veth peer name wire netns {self.far.path}")
        for end, address in ((self.near, NEAR_ADDRESS), (self.far, FAR_ADDRESS)):
            end.run(
                "ip link set dev lo up",
                f"ip address add {address}/30 dev wire",
                f"tc qdisc add dev wire root {SHAPING}",
                "ip link set dev wire up",
            )

    def close(self) -> None:
        self.near.close()
        self.far.close()

    def fetched_bytes(self) -> int:
        """All that has reached the near end so far, with HTTP's and the packets' headers."""
        with self.near.entered():
            counters = Path("/proc/thread-self/net/dev").read_text()
        return int(counters.partition("wire:")[2].split()[0])
