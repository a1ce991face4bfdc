"""What a node and its sandboxes use."""

from dataclasses import dataclass, field
from typing import ClassVar

from .answers import Answer


@dataclass(frozen=True, kw_only=True)
class Usage(Answer):
    """`shared_bytes` is mapped from layers and templates, which all sandboxes share."""

    cpu_ms: int = 0
    private_bytes: int = 0
    shared_bytes: int = 0
    cache_bytes: int = 0
    swapped_bytes: int = 0


@dataclass(frozen=True, kw_only=True)
class SandboxUsage(Usage):
    id: str
    job: str | None = None
    key: str | None = None
    state: str = ""
    qos: str = ""
    cpu_cores: float = 0
    commands: int = 0


@dataclass(frozen=True, kw_only=True)
class JobUsage(Usage):
    job: str | None = None
    sandboxes: int = 0
    cpu_cores: float = 0
    commands: int = 0


@dataclass(frozen=True, kw_only=True)
class NodeLoad(Usage):
    name: str = ""
    sandboxes: int = 0
    cpu_cores: float = 0
    commands: int = 0
    cores: int = 0
    capacity_bytes: int = 0
    free_bytes: int = 0
    requested_bytes: int = 0
    pressure: str = "none"
    queued_creates: int = 0
    held_commands: int = 0
    evictions: int = 0


@dataclass(frozen=True, kw_only=True)
class NodeUsage(Answer):
    """The jobs and sandboxes are the heaviest, and in that order."""

    _nested: ClassVar[dict[str, type[Answer]]] = {
        "node": NodeLoad,
        "jobs": JobUsage,
        "sandboxes": SandboxUsage,
    }

    node: NodeLoad
    jobs: list[JobUsage] = field(default_factory=list)
    sandboxes: list[SandboxUsage] = field(default_factory=list)
