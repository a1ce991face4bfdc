"""A link of 1 Gbit/s between two network namespaces, which end with this process."""

from pathlib import Path

from tests.harness.namespaces import Namespace

NEAR_ADDRESS = "10.0.0.1"
FAR_ADDRESS = "10.0.0.2"
# The bucket lets 2 ms of traffic through at once. The queue is long enough to drop nothing.
SHAPING = "tbf rate 1gbit burst 256kb limit 64mb"


class Link:
    """Nodes are at the `near` end; the store and the registry are at the `far` end."""

    def __init__(self) -> None:
        self.near, self.far = Namespace(), Namespace()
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
