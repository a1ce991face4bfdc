"""What the server answers, as typed values.

A newer server may add fields and values, so states and outcomes are plain strings, and `raw`
holds the whole answer.
"""

import base64
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .errors import bad_answer

A = TypeVar("A", bound="Answer")


@dataclass(frozen=True, kw_only=True)
class Answer:
    raw: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def from_json(cls: type[A], raw: dict[str, Any]) -> A:
        known = {name: raw[name] for name in cls.__dataclass_fields__ if raw.get(name) is not None}
        known["raw"] = raw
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
class SandboxInfo(Answer):
    id: str
    state: str
    stop_reason: str | None = None
    backend: str = ""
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
    qos: str = ""


@dataclass(frozen=True, kw_only=True)
class ProcessInfo(Answer):
    """`outcome` and `exit_code` are None while it runs."""

    id: int
    pid: int
    running: bool
    outcome: str | None = None
    exit_code: int | None = None


@dataclass(frozen=True, kw_only=True)
class Image(Answer):
    name: str
    digest: str
    layer_digests: list[str] = field(default_factory=list)
    size_bytes: int = 0
    source: str = ""
    created_at: str = ""


@dataclass(frozen=True, kw_only=True)
class ImportProgress(Answer):
    """`total_bytes` is 0 while it is unknown."""

    stage: str = ""
    done_bytes: int = 0
    total_bytes: int = 0
