"""Arguments for VMs, and the choice of a backend by method, class and field, which must agree."""

from dataclasses import dataclass
from typing import Any

from .arguments import DSecContainerRunArgs, create_body

# Each gives the isolation in its own place, and those before it.
_BACKENDS = ("container", "microvm", "fullvm")
_ISOLATIONS = ("process", "kernel", "machine")


@dataclass(kw_only=True)
class DSecMicroVMRunArgs(DSecContainerRunArgs):
    """An image under a kernel of its own. With `dax`, guests share the host's page cache."""

    dax: bool | None = None

    def to_json(self) -> dict[str, Any]:
        return _on_backend(super().to_json(), "microvm", type(self).__name__)


@dataclass(kw_only=True)
class DSecFullVMRunArgs(DSecContainerRunArgs):
    """An imported disk, booted by its own loader. `firmware` is auto, bios or uefi.

    With `agent=False` it runs no commands, and has only its console, screen, keyboard and mouse.
    """

    firmware: str | None = None
    agent: bool | None = None

    def to_json(self) -> dict[str, Any]:
        return _on_backend(super().to_json(), "fullvm", type(self).__name__)


def body_for(backend: str, args: DSecContainerRunArgs | str) -> dict[str, Any]:
    """For the method that makes only that backend."""
    return _on_backend(create_body(args), backend, f"run_{backend}")


def with_fields(body: dict[str, Any], **given: str | None) -> dict[str, Any]:
    """Adds a call's keyword arguments to the fields of its `args`."""
    for name, value in given.items():
        if value is not None and body.setdefault(name, value) != value:
            raise ValueError(f"the {name} is {value!r}, but args has {body[name]!r}")
    return body


def _on_backend(body: dict[str, Any], backend: str, chooser: str) -> dict[str, Any]:
    if body.setdefault("backend", backend) != backend:
        asked = f"backend {body['backend']!r}"
    elif body.get("isolation") in _ISOLATIONS[_BACKENDS.index(backend) + 1 :]:
        asked = f"isolation {body['isolation']!r}"
    else:
        return body
    raise ValueError(
        f"{chooser} is for a {backend}, but args asks for {asked}; "
        "run_sandbox with DSecContainerRunArgs follows either field"
    )
