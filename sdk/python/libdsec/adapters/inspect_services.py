"""From the sandbox config of an Inspect task to the running sandboxes of a sample."""

import asyncio
import hashlib
import os
import time
from collections.abc import Mapping
from pathlib import Path

import yaml
from inspect_ai.log import _samples
from inspect_ai.util import ComposeConfig, is_dockerfile

from ..errors import DSecError, PlatformError
from ..transport import new_token
from .building import Recipe, build_image, image_name
from .compose import Healthcheck, Service, interpolate, read_services
from .guarded import FaultLatch, GuardedSandbox, logger
from .settings import run_args

LABELS = {"harness": "inspect"}
_HEALTH_POLL_S = 0.2


def services_of(config: object, metadata: Mapping[str, object]) -> list[Service]:
    """As Inspect's Docker provider reads `config`. Text that names no file is an image."""
    if isinstance(config, ComposeConfig):
        return read_services(config.model_dump(by_alias=True, exclude_none=True), Path.cwd())
    if config is not None and not isinstance(config, str):
        raise TypeError(
            "the dsec sandbox takes an image, a Dockerfile, a Compose file or a ComposeConfig, "
            f"not a {type(config).__name__}"
        )
    path = Path(config or "base").absolute()
    if path.suffix in (".yaml", ".yml"):
        return _read_file(path, metadata)
    build = {"context": ".", "dockerfile": path.name}
    source = {"build": build} if is_dockerfile(config) else {"image": config or "base"}
    return read_services({"services": {"default": {**source, "network_mode": "none"}}}, path.parent)


def _read_file(path: Path, metadata: Mapping[str, object]) -> list[Service]:
    known = dict(os.environ)
    for key, value in metadata.items():
        known[f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}"] = str(value)
    try:
        return read_services(interpolate(yaml.safe_load(path.read_bytes()), known), path.parent)
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{path}: {error}") from None


class _SampleLatch(FaultLatch):
    """A fault also ends the sample at once, before a scorer that needs no sandbox can score it."""

    def trip(self, error: DSecError) -> PlatformError:
        fault = super().trip(error)
        # Inspect has no public way to do this. Without it, the clean-up still reports the fault.
        sample = _samples.sample_active()
        if (
            sample is not None
            and getattr(sample, "tg", None)
            and hasattr(sample, "sentinel_failed")
        ):
            sample.sentinel_failed(fault)
        return fault


class Builds:
    """The images of one run. Each is built once, as `docker compose build` would.

    A context's hash could not tell what is up to date: it often holds the run's own logs.
    """

    def __init__(self) -> None:
        self._references: dict[Recipe, str] = {}
        self._lock = asyncio.Lock()

    async def image_of(self, service: Service) -> str:
        recipe = service.image
        if isinstance(recipe, str):
            return recipe
        if recipe not in self._references:
            async with self._lock:
                if recipe not in self._references:
                    tag = hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
                    name = image_name("inspect", recipe.context.resolve().name, tag)
                    self._references[recipe] = await build_image(recipe, name, reuse=False)
        return self._references[recipe]


async def start_services(
    services: list[Service],
    builds: Builds,
    labels: Mapping[str, str],
    started: dict[str, GuardedSandbox],
) -> None:
    """Each goes into `started` as soon as it exists, for the caller to stop."""
    latch = _SampleLatch()
    network = new_token() if sum(bool(each.networks) for each in services) > 1 else None
    for service in services:
        joins = network and service.networks
        args = run_args(
            await builds.image_of(service),
            service.fields,
            {"private_network": network, "network_name": service.name} if joins else {},
            # One that only serves the others gets no commands, and so would seem idle.
            {} if service.is_default else {"ttl_running_stop": 86400},
            service.own_fields,
            {"labels": {**labels, **LABELS}},
        )
        guarded = started[service.name] = await GuardedSandbox.create(args, latch)
        if service.argv:
            async with guarded.use() as sandbox:
                await sandbox.start(service.argv)
        elif not service.is_default:
            logger.warning("service %s has no command, and dsec runs no image's CMD", service.name)
        if service.healthcheck:
            await _wait_until_healthy(guarded, service.name, service.healthcheck)


async def _wait_until_healthy(guarded: GuardedSandbox, name: str, check: Healthcheck) -> None:
    deadline = time.monotonic() + check.patience_s
    while True:
        result = await guarded.run(
            check.command, timeout_s=check.timeout_s, merge_stderr=True, max_output_bytes=2000
        )
        if result.ok:
            return
        if time.monotonic() > deadline:
            raise RuntimeError(
                f"service {name!r} was not healthy after {check.patience_s:g} s: {result.stdout}"
            )
        await asyncio.sleep(_HEALTH_POLL_S)
