"""What callers pass in. The server checks the values, and names any that it refuses."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, Literal, TypedDict


@dataclass(frozen=True, kw_only=True)
class Secret:
    """A header that the gateway adds to requests for `host`. Or the `name` of a configured one."""

    host: str | None = None
    header: str | None = None
    value: str | None = field(default=None, repr=False)
    name: str | None = None


@dataclass(frozen=True)
class Recording:
    """HTTP and HTTPS answers that are kept under `name`. `mode` is record or replay."""

    name: str
    _: KW_ONLY
    hosts: Sequence[str] | None = None
    mode: str | None = None


@dataclass
class DSecContainerRunArgs:
    """A sandbox to create. None takes the server's default."""

    container_image: str
    _: KW_ONLY
    layers: Sequence[str] | None = None
    memory_limit_mb: int | None = None
    memory_request_mb: int | None = None
    cpu_cores_limit: float | None = None
    disk_limit_mb: int | None = None
    pids_limit: int | None = None
    ttl_running_stop: float | None = None
    ttl_paused_stop: float | None = None
    lifetime_s: float | None = None
    lifetime_end: str | None = None
    env: Mapping[str, str] | None = None
    workdir: str | None = None
    init_user: str | None = None
    network_rules: Mapping[str, bool] | None = None
    private_network: str | None = None
    network_name: str | None = None
    secrets: Sequence[Secret | Mapping[str, str]] | None = field(default=None, repr=False)
    recording: Recording | Mapping[str, Any] | None = None
    network_mbps: float | None = None
    network_connections_per_s: float | None = None
    qos: str | None = None
    job: str | None = None
    labels: Mapping[str, str] | None = None
    key: str | None = None
    backend: str | None = None
    isolation: str | None = None
    canaries: Sequence[str] | None = None
    protected: Sequence[str] | None = None
    editable: Sequence[str] | None = None
    durable: bool | Literal["auto"] | None = None
    node_labels: Mapping[str, str] | None = None

    def to_json(self) -> dict[str, Any]:
        body = to_json({each.name: getattr(self, each.name) for each in fields(self)})
        body["image"] = body.pop("container_image", None)
        if self.secrets is not None:
            # The message must not show what was given.
            if isinstance(self.secrets, str | Mapping | Secret):
                raise TypeError("secrets takes a list of Secret")
            body["secrets"] = [_fields_of(secret, Secret) for secret in self.secrets]
        if self.recording is not None:
            recording = body["recording"] = _fields_of(self.recording, Recording)
            if "hosts" in recording:
                recording["hosts"] = list_of(recording["hosts"], "hosts")
        for name in body.keys() & {"layers", "canaries", "protected", "editable"}:
            body[name] = list_of(body[name], name)
        return body


def _fields_of(given: object, kind: type) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return to_json(given)
    if not isinstance(given, kind):
        raise TypeError(f"expected a {kind.__name__} or a dict, not {type(given).__name__}")
    return to_json(vars(given))


def create_body(args: DSecContainerRunArgs | str) -> dict[str, Any]:
    """Text is the name of an image."""
    return (DSecContainerRunArgs(args) if isinstance(args, str) else args).to_json()


class _LaunchOptions(TypedDict, total=False):
    env: Mapping[str, str] | None
    cwd: str | None
    user: str | None
    login: bool
    merge_stderr: bool
    timeout_s: float | None
    step: str | None


class CommandOptions(_LaunchOptions, total=False):
    """Keyword arguments of `run_shell` and `run`."""

    stdin: str | bytes | None
    shell: str | None
    clock: Literal["wall", "fair"] | None
    max_output_bytes: int | None


class ProcessOptions(_LaunchOptions, total=False):
    """Keyword arguments of `start`. `terminal` is (rows, columns)."""

    terminal: tuple[int, int] | None
    keep_output: bool


def to_json(options: Mapping[str, object]) -> dict[str, Any]:
    """Leaves out None, and copies mappings such as `os.environ` into plain ones."""
    return {
        name: dict(value) if isinstance(value, Mapping) else value
        for name, value in options.items()
        if value is not None
    }


def list_of(texts: Sequence[str], name: str) -> list[str]:
    """Refuses a lone string, which would pass for a list of its letters."""
    if isinstance(texts, str):
        raise TypeError(f"{name} takes a list, such as [{texts!r}]")
    return list(texts)
