"""What the server answers, as typed values.

A newer server may add fields and values, so states and outcomes are plain strings, and `raw`
holds the whole answer.
"""

import base64
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from .errors import bad_answer

A = TypeVar("A", bound="Answer")


@dataclass(frozen=True, kw_only=True)
class Answer:
    raw: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    # The fields that hold other answers, or lists of them.
    _nested: ClassVar[dict[str, type["Answer"]]] = {}

    @classmethod
    def from_json(cls: type[A], raw: dict[str, Any]) -> A:
        known = {name: raw[name] for name in cls.__dataclass_fields__ if raw.get(name) is not None}
        known["raw"] = raw
        for name, kind in cls._nested.items():
            if isinstance(known.get(name), list):
                known[name] = [kind.from_json(item) for item in known[name]]
            elif name in known:
                known[name] = kind.from_json(known[name])
        try:
            return cls(**known)
        except TypeError as cause:
            raise bad_answer(f"an incomplete answer ({cause})") from None


@dataclass(frozen=True, kw_only=True)
class CommandResult(Answer):
    """What a command did. `outcome` is exited, signaled, timed_out or out_of_memory."""

    outcome: str
    exit_code: int
    stdout: str = ""
    stderr: str = ""
    truncated: bool = False
    wall_ms: float = 0
    cpu_ms: float = 0
    stalled_ms: float | None = None
    oom_kills: int = 0
    shell_reset: bool = False
    replayed: bool = False
    index: int = 0

    @property
    def ok(self) -> bool:
        return self.outcome == "exited" and self.exit_code == 0

    @property
    def stdout_bytes(self) -> bytes:
        return self._exact("stdout_base64", self.stdout)

    @property
    def stderr_bytes(self) -> bytes:
        return self._exact("stderr_base64", self.stderr)

    def _exact(self, name: str, text: str) -> bytes:
        encoded = self.raw.get(name)
        return base64.b64decode(encoded) if encoded else text.encode()


@dataclass(frozen=True, kw_only=True)
class Difference(Answer):
    """A step that did not do what the log has, when a move ran it again."""

    index: int = 0
    step: str | None = None
    what: str = ""


@dataclass(frozen=True, kw_only=True)
class Recovery(Answer):
    """A durable rollout's last move. The steps after `checkpoint_index` ran again."""

    moves: int = 0
    from_id: str = ""
    from_node: str = ""
    checkpoint_index: int = 0
    steps_rerun: int = 0
    differences: list[Difference] = field(default_factory=list)
    not_restored: list[str] = field(default_factory=list)

    _nested: ClassVar[dict[str, type[Answer]]] = {"differences": Difference}


@dataclass(frozen=True, kw_only=True)
class SandboxInfo(Answer):
    """On a lost node it has only `id`, `state`, `stop_reason` and `node`."""

    id: str
    state: str
    stop_reason: str | None = None
    backend: str = ""
    isolation: str = ""
    emulated: bool | None = None
    agent: bool = True
    image: str = ""
    image_digest: str = ""
    layer_digests: list[str] = field(default_factory=list)
    node: str = ""
    job: str | None = None
    key: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    created_at: str = ""
    warnings: list[str] = field(default_factory=list)
    memory_limit_mb: int | None = None
    memory_request_mb: int | None = None
    cpu_cores_limit: float | None = None
    disk_limit_mb: int | None = None
    pids_limit: int | None = None
    ttl_running_stop: float | None = None
    ttl_paused_stop: float | None = None
    qos: str = ""
    network_rules: dict[str, bool] = field(default_factory=dict)
    private_network: str | None = None
    network_name: str | None = None
    secrets: list[dict[str, str]] = field(default_factory=list)  # Without their values.
    recording: dict[str, Any] | None = None
    network_mbps: float | None = None
    network_connections_per_s: float | None = None
    forked_from: str | None = None
    reclaimed_bytes: int | None = None
    project: str = ""
    node_url: str | None = None
    durable: bool = False
    recovery: Recovery | None = None

    _nested: ClassVar[dict[str, type[Answer]]] = {"recovery": Recovery}


@dataclass(frozen=True, kw_only=True)
class Checkpoint(Answer):
    """`index` is its place in the trajectory. `carried` says what it holds."""

    name: str
    index: int = 0
    size_bytes: int = 0
    carried: str = "files"
    replayed: bool = False


@dataclass(frozen=True, kw_only=True)
class LeaseInfo(Answer):
    ttl_s: float
    remove_after_s: float = 0
    expires_at: str = ""
    lapsed: bool = False


@dataclass(frozen=True, kw_only=True)
class ModelInfo(Answer):
    url: str
    policy_version: str | None = None


@dataclass(frozen=True, kw_only=True)
class Job(Answer):
    """`running` and `paused` count its sandboxes."""

    job: str
    running: int = 0
    paused: int = 0
    lease: LeaseInfo | None = None
    model: ModelInfo | None = None
    unreachable_nodes: list[str] = field(default_factory=list)

    _nested: ClassVar[dict[str, type[Answer]]] = {"lease": LeaseInfo, "model": ModelInfo}


@dataclass(frozen=True, kw_only=True)
class JobChange(Answer):
    """Of the job's `sandboxes`, how many a pause or resume `changed`."""

    job: str
    sandboxes: int = 0
    changed: int = 0
    reclaimed_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class ProcessInfo(Answer):
    """`outcome` and `exit_code` are None while it runs, and if a store's fault made them void."""

    id: int
    pid: int
    running: bool
    outcome: str | None = None
    exit_code: int | None = None


@dataclass(frozen=True, kw_only=True)
class Image(Answer):
    """`kind` is image or layer."""

    name: str
    digest: str
    kind: str = "image"
    layer_digests: list[str] = field(default_factory=list)
    size_bytes: int = 0
    source: str = ""
    project: str = ""
    created_at: str = ""


@dataclass(frozen=True, kw_only=True)
class ImportProgress(Answer):
    """`total_bytes` is 0 while it is unknown."""

    stage: str = ""
    done_bytes: int = 0
    total_bytes: int = 0


@dataclass(frozen=True, kw_only=True)
class LayerDetails(Answer):
    digest: str
    size_bytes: int = 0
    prefetch_bytes: int = 0
    cached_bytes: int = 0


@dataclass(frozen=True, kw_only=True)
class ImageDetails(Image):
    """`env` holds NAME=VALUE, and `layers` starts with the lowest."""

    env: list[str] = field(default_factory=list)
    workdir: str = ""
    user: str = ""
    earlier_digests: list[str] = field(default_factory=list)
    layers: list[LayerDetails] = field(default_factory=list)

    _nested: ClassVar[dict[str, type[Answer]]] = {"layers": LayerDetails}


@dataclass(frozen=True, kw_only=True)
class Snapshot(Answer):
    """`size_bytes` is that of the new layer. `warnings` names each exclude that did nothing."""

    name: str
    digest: str
    size_bytes: int = 0
    warnings: list[str] = field(default_factory=list)
    replayed: bool = False


@dataclass(frozen=True, kw_only=True)
class WarmResult(Answer):
    """`learned` says whether the store knew what the image's sandboxes read."""

    fetched_bytes: int = 0
    cached_bytes: int = 0
    learned: bool = False


@dataclass(frozen=True, kw_only=True)
class LayerHolder(Answer):
    """A node, and how many layers it keeps that no name has."""

    node: str
    name: str = ""
    layers: int = 0
    this_node: bool = False


@dataclass(frozen=True, kw_only=True)
class GcResult(Answer):
    removed_layers: int = 0
    freed_bytes: int = 0
    unmounted_layers: int = 0
    cache_freed_bytes: int = 0
    holders: list[LayerHolder] = field(default_factory=list)

    _nested: ClassVar[dict[str, type[Answer]]] = {"holders": LayerHolder}


@dataclass(frozen=True, kw_only=True)
class CacheStatus(Answer):
    size_bytes: int = 0
    used_bytes: int = 0
    read_bytes: int = 0
    fetched_bytes: int = 0
    fetches: int = 0
    failed_reads: int = 0


@dataclass(frozen=True, kw_only=True)
class StoreStatus(Answer):
    """`cache` is None for a server without a shared store."""

    location: str
    shared: bool = False
    node: str = ""
    mounted_layers: int = 0
    cache: CacheStatus | None = None

    _nested: ClassVar[dict[str, type[Answer]]] = {"cache": CacheStatus}
