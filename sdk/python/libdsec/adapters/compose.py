"""Reads the services of a Compose file as sandboxes. What dsec cannot honour is refused."""

import graphlib
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .building import Recipe
from .settings import Fields, check_fields, megabytes, network_rules, variables

_HONOURED = {
    *("build", "command", "cpus", "depends_on", "deploy", "entrypoint", "environment"),
    *("healthcheck", "image", "mem_limit", "mem_reservation", "network_mode", "networks"),
    *("pids_limit", "user", "working_dir"),
}
# These change nothing that a task could see in a sandbox.
_IGNORED = {
    *("container_name", "expose", "init", "platform", "ports", "pull_policy", "stdin_open"),
    *("stop_grace_period", "tty"),
}
_VARIABLE = re.compile(
    r"\$(?:(?P<dollar>\$)|(?P<bare>[A-Za-z_]\w*)"
    r"|\{(?P<name>[A-Za-z_]\w*)(?:(?P<colon>:?)(?P<sign>[-+?])(?P<word>[^${}]*))?\}|\{)",
    re.ASCII,
)
_DURATION = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)(us|ms|s|m|h)", re.ASCII)
_UNIT_S = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}


@dataclass(frozen=True)
class Healthcheck:
    command: str | list[str]
    timeout_s: float
    patience_s: float  # How long Docker would go on trying.


@dataclass(frozen=True)
class Service:
    name: str
    image: str | Recipe
    fields: Fields
    own_fields: Fields  # From x-dsec.
    argv: list[str]
    healthcheck: Healthcheck | None
    is_default: bool
    networks: frozenset[str]


def interpolate(value: Any, known: Mapping[str, str]) -> Any:
    """Fills in $NAME and ${NAME}, with Compose's modifiers, in every text of a document."""
    if isinstance(value, dict):
        return {key: interpolate(each, known) for key, each in value.items()}
    if isinstance(value, list):
        return [interpolate(each, known) for each in value]
    if isinstance(value, str):
        return _VARIABLE.sub(lambda match: _expand(match, known), value)
    return value


def _expand(match: re.Match[str], known: Mapping[str, str]) -> str:
    if match["dollar"]:
        return "$"
    name = match["bare"] or match["name"]
    if not name:
        raise ValueError(f"{match.string!r} has a malformed or nested ${{...}}; write $$ for a $")
    is_set = bool(known.get(name)) if match["colon"] else name in known
    if match["sign"] == "+":
        return match["word"] if is_set else ""
    if match["sign"] == "?" and not is_set:
        raise ValueError(f"the variable {name} is not set: {match['word']}")
    return known[name] if is_set else match["word"] or ""


def seconds(duration: str) -> float:
    if not duration or _DURATION.sub("", duration):
        raise ValueError(f"{duration!r} is not a duration such as 30s or 1m30s")
    return sum(float(number) * _UNIT_S[unit] for number, unit in _DURATION.findall(duration))


def read_services(document: Any, folder: Path) -> list[Service]:
    """Each comes after those that it depends on, and exactly one is the default."""
    given = document.get("services") if isinstance(document, dict) else None
    if not given or not isinstance(given, dict):
        raise ValueError('a Compose file needs "services"')
    if not all(isinstance(fields, dict) for fields in given.values()):
        raise ValueError("each service must be a mapping, with an image or a build")
    default = _default_of(given)
    services = []
    for name in _in_order(given):
        try:
            services.append(_read(name, given[name], document, folder, name == default))
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"service {name!r}: {error}") from None
    if len({service.networks for service in services if service.networks}) > 1:
        raise ValueError("dsec gives a sample one network, so its services must name the same ones")
    return services


def _default_of(given: dict[str, Fields]) -> str:
    marked = [name for name, fields in given.items() if fields.get("x-default")]
    if not marked and "default" not in given and len(given) > 1:
        raise ValueError('name one service "default", or give it "x-default: true"')
    return marked[0] if marked else "default" if "default" in given else next(iter(given))


def _in_order(given: dict[str, Fields]) -> list[str]:
    try:
        needs = {name: list(fields.get("depends_on") or ()) for name, fields in given.items()}
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except TypeError:
        raise ValueError("depends_on takes the names of services") from None
    except graphlib.CycleError as error:
        raise ValueError(f"depends_on goes in a circle: {error.args[1]}") from None
    if missing := [name for name in order if name not in given]:
        raise ValueError(f"depends_on names {missing[0]!r}, which is no service")
    return order


def _read(name: str, given: Fields, document: Fields, folder: Path, is_default: bool) -> Service:
    _allow_only(given, _HONOURED | _IGNORED)
    depends_on = given.get("depends_on")
    if isinstance(depends_on, dict) and any(
        (wish or {}).get("condition") == "service_completed_successfully"
        for wish in depends_on.values()
    ):
        raise ValueError("dsec cannot wait for a service to complete; give that one a healthcheck")
    own_fields = given.get("x-dsec") or {}
    check_fields(own_fields)
    rules = network_rules(given.get("network_mode", "bridge"))
    networks = _networks(given) if rules else frozenset()
    declared = document.get("networks") or {}
    is_internal = all((declared.get(each) or {}).get("internal") for each in networks)
    fields = {
        "workdir": given.get("working_dir"),
        "init_user": str(given["user"]) if "user" in given else None,
        "env": variables(given.get("environment") or ()),
        "network_rules": {} if is_internal else rules,
        **_limits(given),
    }
    return Service(
        name=name,
        image=_image(given, folder),
        fields=fields,
        own_fields=own_fields,
        argv=_words(given.get("entrypoint")) + _words(given.get("command")),
        healthcheck=_healthcheck(given.get("healthcheck") or {}),
        is_default=is_default,
        networks=networks,
    )


def _allow_only(given: Mapping[str, object], keys: set[str]) -> None:
    if lost := sorted(key for key in given.keys() - keys if not key.startswith("x-")):
        raise ValueError(f"dsec cannot honour {', '.join(lost)}; take that out of the Compose file")


def _networks(given: Fields) -> frozenset[str]:
    networks = given.get("networks") or ["default"]
    for options in networks.values() if isinstance(networks, dict) else ():
        _allow_only(options or {}, set())
    return frozenset(networks)


def _image(given: Fields, folder: Path) -> str | Recipe:
    build = given.get("build")
    if build is None:
        if not given.get("image"):
            raise ValueError('it needs "image" or "build"')
        return str(given["image"])
    if isinstance(build, str):
        build = {"context": build}
    _allow_only(build, {"context", "dockerfile", "args", "target"})
    context = folder / build.get("context", ".")
    arguments = tuple(variables(build.get("args") or ()).items())
    dockerfile = context / build.get("dockerfile", "Dockerfile")
    return Recipe(context, dockerfile, arguments, build.get("target"))


def _limits(given: Fields) -> Fields:
    deploy = given.get("deploy") or {}
    _allow_only(deploy, {"resources"})
    resources = deploy.get("resources") or {}
    limits = resources.get("limits") or {}
    reservations = resources.get("reservations") or {}
    _allow_only(reservations, {"cpus", "memory"})
    memory = given.get("mem_limit") or limits.get("memory")
    request = given.get("mem_reservation") or reservations.get("memory")
    cpus = given.get("cpus") or limits.get("cpus")
    pids = int(given.get("pids_limit") or limits.get("pids") or 0)
    return {
        "memory_limit_mb": megabytes(memory) if memory else None,
        "memory_request_mb": megabytes(request) if request else None,
        "cpu_cores_limit": float(cpus) if cpus else None,
        "pids_limit": pids if pids > 0 else None,
    }


def _words(command: str | list[object] | None) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else list(map(str, command or ()))


def _healthcheck(given: Fields) -> Healthcheck | None:
    test = given.get("test") or ["NONE"]
    kind, *words = ["CMD-SHELL", test] if isinstance(test, str) else map(str, test)
    if kind == "NONE" or given.get("disable"):
        return None
    if kind not in ("CMD", "CMD-SHELL") or not words:
        raise ValueError("a healthcheck's test is CMD or CMD-SHELL, and then a command")
    tries_s = int(given.get("retries", 3)) * seconds(given.get("interval", "30s"))
    return Healthcheck(
        command=words if kind == "CMD" else " ".join(words),
        timeout_s=seconds(given.get("timeout", "30s")),
        patience_s=seconds(given.get("start_period", "0s")) + tries_s,
    )
