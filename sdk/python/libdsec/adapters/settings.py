"""Turns a harness's settings, many of which are Docker's, into a create's arguments."""

import dataclasses
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..arguments import DSecContainerRunArgs

Fields = dict[str, Any]

# What a container of Docker's has, unless it is told otherwise.
OPEN_NETWORK: Mapping[str, bool] = {"*": True}

_FIELDS = {field.name for field in dataclasses.fields(DSecContainerRunArgs)} - {"container_image"}
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?) ?([kmgt]?)i?b?", re.IGNORECASE | re.ASCII)


def check_fields(fields: Mapping[str, Any]) -> None:
    if unknown := sorted(map(str, fields.keys() - _FIELDS)):
        known = ", ".join(sorted(_FIELDS))
        raise ValueError(f"a dsec sandbox has no setting {unknown[0]!r}; it has {known}")


def run_args(image: str, *layers: Mapping[str, Any]) -> DSecContainerRunArgs:
    """A later layer's field wins, but `env` and `labels` add up. None leaves a field as it is."""
    fields: Fields = {}
    for layer in layers:
        check_fields(layer)
        for name, value in layer.items():
            if value is not None:
                adds_up = name in ("env", "labels")
                fields[name] = {**fields.get(name, {}), **value} if adds_up else value
    return DSecContainerRunArgs(image, **fields)


def megabytes(size: str | int) -> int:
    """Of a size as Docker writes it, rounded up. A bare number is bytes."""
    match = _SIZE.fullmatch(str(size))
    if not match:
        raise ValueError(f"{size!r} is not a size such as 512m or 2g")
    unit = 1 << 10 * " kmgt".index(match[2].lower() or " ")
    return math.ceil(float(match[1]) * unit / (1 << 20))


def variables(given: Iterable[str] | Mapping[str, object]) -> dict[str, str]:
    """From a mapping or NAME=VALUE texts. A name without a value passes on the caller's own."""
    if not isinstance(given, Mapping):
        parts = (entry.partition("=") for entry in given)
        given = {name: value if equals else None for name, equals, value in parts}
    found = {name: os.getenv(name) if value is None else value for name, value in given.items()}
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in found.items()
        if value is not None
    }


def network_rules(mode: str) -> Mapping[str, bool]:
    if mode not in ("none", "bridge", "default"):
        raise ValueError(f"dsec has no network mode {mode!r}; use none or bridge")
    return {} if mode == "none" else OPEN_NETWORK


_FLAGS: dict[str, tuple[str, Callable[[str], object]]] = {
    "--cpus": ("cpu_cores_limit", float),
    "--env": ("env", lambda entry: variables([entry])),
    "--memory": ("memory_limit_mb", megabytes),
    "--network": ("network_rules", network_rules),
    "--pids-limit": ("pids_limit", int),
    "--user": ("init_user", str),
}
_ALIASES = {"-e": "--env", "-m": "--memory", "--net": "--network", "-u": "--user"}


def docker_flags(arguments: Sequence[str]) -> list[Fields]:
    """Layers for `run_args`, from flags of `docker run`. Any that would be lost is refused."""
    layers: list[Fields] = []
    rest = iter(arguments)
    for argument in rest:
        if argument in ("--rm", "--init"):  # Every sandbox is so.
            continue
        flag, equals, attached = argument.partition("=")
        flag = _ALIASES.get(flag, flag)
        if flag not in _FLAGS:
            raise ValueError(
                f"dsec cannot honour the Docker flag {flag!r}; it takes {', '.join(_FLAGS)}, "
                'and its own settings under "sandbox"'
            )
        value = attached if equals else next(rest, None)
        if value is None:
            raise ValueError(f"the Docker flag {flag} needs a value")
        name, convert = _FLAGS[flag]
        layers.append({name: convert(value)})
    return layers
