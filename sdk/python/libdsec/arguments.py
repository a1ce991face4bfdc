"""What callers pass in. The server checks the values, and names any that it refuses."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, TypedDict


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
    env: Mapping[str, str] | None = None
    workdir: str | None = None
    init_user: str | None = None
    network_rules: Mapping[str, bool] | None = None
    qos: str | None = None
    job: str | None = None
    labels: Mapping[str, str] | None = None
    key: str | None = None
    backend: str | None = None
    isolation: str | None = None

    def to_json(self) -> dict[str, Any]:
        body = to_json({field.name: getattr(self, field.name) for field in fields(self)})
        body["image"] = body.pop("container_image", None)
        if self.layers is not None:
            body["layers"] = list_of(self.layers, "layers")
        return body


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
