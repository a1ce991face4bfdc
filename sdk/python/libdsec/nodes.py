"""The client's calls on a cluster's nodes. They need an admin key of the root project."""

from dataclasses import dataclass, field
from typing import ClassVar

from .answers import Answer
from .transport import Request, Transport, named_path


@dataclass(frozen=True, kw_only=True)
class Node(Answer):
    """`sandboxes` and the fields after it are None for a node that does not answer."""

    name: str
    url: str = ""
    state: str = ""
    scheduling: str = ""
    overflow: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    backends: list[str] = field(default_factory=list)
    gpus: int = 0
    version: str = ""
    sandboxes: int | None = None
    max_sandboxes: int | None = None
    durable: int | None = None
    queued_creates: int | None = None
    use: float | None = None


@dataclass(frozen=True, kw_only=True)
class ClusterLoad(Answer):
    """The signal for an autoscaler."""

    use: float = 0
    queued_creates: int = 0
    wanted_nodes: int = 0


@dataclass(frozen=True, kw_only=True)
class NodeList(Answer):
    nodes: list[Node]
    cluster: ClusterLoad

    _nested: ClassVar[dict[str, type[Answer]]] = {"nodes": Node, "cluster": ClusterLoad}


class NodeCalls:
    """A part of `DSecClient`."""

    _transport: Transport

    async def list_nodes(self) -> NodeList:
        return NodeList.from_json(await self._transport.call(Request("GET", "/v1/nodes")))

    async def cordon_node(self, name: str) -> Node:
        """It gets no new work."""
        return await self._schedule(name, "cordon")

    async def drain_node(self, name: str) -> Node:
        """Cordons it, and starts to move its durable rollouts. They are gone at `durable` 0."""
        return await self._schedule(name, "drain")

    async def uncordon_node(self, name: str) -> Node:
        """Undoes a cordon or a drain."""
        return await self._schedule(name, "uncordon")

    async def remove_node(self, name: str) -> None:
        """Forgets a lost node."""
        await self._transport.call(Request("DELETE", named_path("nodes", name)))

    async def _schedule(self, name: str, verb: str) -> Node:
        request = Request("POST", f"{named_path('nodes', name)}/{verb}")
        return Node.from_json(await self._transport.call(request))
