"""An environment for Harbor: `harbor run --env libdsec.adapters.harbor:DSecEnvironment`."""

import posixpath
import stat
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult, SandboxBuildFailedError
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    DOCKERFILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkMode, NetworkPolicy
from harbor.models.trial.config import ResourceMode
from pydantic import Field, field_validator

from ..arguments import DSecContainerRunArgs
from ..client import DSecClient
from ..errors import PlatformError, RequestError
from ..sandbox import Sandbox
from .building import BuildError, Recipe, build_image, image_name
from .guarded import FaultLatch, GuardedSandbox
from .settings import OPEN_NETWORK, check_fields, run_args

_ROOT = "0"
# Harbor's own limit on the start is the one that counts.
_START_TIMEOUT_S = 3600

# By trial: a verifier in a sandbox of its own must not grade what a fault has spoilt.
_latches: weakref.WeakValueDictionary[object, FaultLatch] = weakref.WeakValueDictionary()


class RuntimeRequestError(PlatformError):
    """A platform fault.

    Harbor judges an error by the name of its class, and grades a trial after one that it does not
    know. This name it knows as: do not grade, count no reward, and try again.
    """


class DSecOptions(EnvironmentOptions):
    sandbox: dict[str, Any] = Field(
        default_factory=dict,
        description="Fields of DSecContainerRunArgs. Its network_rules are those of mode public.",
    )

    @field_validator("sandbox")
    @classmethod
    def _has_known_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        check_fields(fields)
        return fields


class DSecEnvironment(BaseEnvironment):
    options_model = DSecOptions
    options: DSecOptions
    _guarded: GuardedSandbox | None = None
    _latch: FaultLatch | None = None

    @staticmethod
    def type() -> str:
        return "dsec"

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None) -> None:
        super().preflight(kwargs)
        try:
            DSecClient()
        except RequestError as error:
            raise SystemExit(f"dsec: {error.message}") from None

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, memory_request=True, fractional_cpus=True
        )

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            dynamic_network_policy=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv4_cidrs=True,
        )

    @property
    def sandbox(self) -> Sandbox:
        """For what only dsec has, such as `verify`, `fork` and `audit`."""
        return self._started.sandbox

    @property
    def _started(self) -> GuardedSandbox:
        if self._guarded is None:
            raise RuntimeError("the dsec environment is not running")
        return self._guarded

    def _validate_definition(self) -> None:
        if (self.environment_dir / COMPOSE_FILE_NAME).exists():
            raise ValueError(
                f"{self.environment_dir} has a {COMPOSE_FILE_NAME}; on dsec a task is one "
                "container, from a Dockerfile or a docker_image"
            )
        if self._host_mounts:
            raise ValueError("dsec mounts no folder of the host; put the files in a layer instead")
        image = self.task_env_config.docker_image
        require_agent_environment_definition(self.environment_dir, docker_image=image)

    async def start(self, force_build: bool) -> None:
        trial = self.context_id or self.session_id
        latch = self._latch = _latches.setdefault(trial, FaultLatch(RuntimeRequestError))
        latch.check()
        try:
            image = await self._image(force_build)
        except PlatformError as error:
            raise latch.trip(error) from error
        except BuildError as error:
            raise SandboxBuildFailedError(str(error)) from error
        self._guarded = await GuardedSandbox.create(self._args(image), latch, _START_TIMEOUT_S)
        made = await self.ensure_dirs(self._mount_targets(writable_only=True))
        if made is not None and made.return_code != 0:
            raise RuntimeError(f"could not make Harbor's folders in {image}: {made.stderr}")
        await self._upload_environment_dir_after_start()

    async def _image(self, force_build: bool) -> str:
        folder, prebuilt = self.environment_dir, self.task_env_config.docker_image
        if should_use_prebuilt_docker_image(folder, docker_image=prebuilt, force_build=force_build):
            return str(prebuilt)
        name = image_name("harbor", self.environment_name, self.environment_id)
        recipe = Recipe(folder, folder / DOCKERFILE_NAME)
        return await build_image(recipe, name, reuse=not force_build)

    def _args(self, image: str) -> DSecContainerRunArgs:
        auto = ResourceMode.LIMIT
        fields = {
            "cpu_cores_limit": self._resource_limit_value("cpu", auto_mode=auto),
            # Every sandbox has a limit, and a request may not be above it.
            "memory_limit_mb": self._effective_memory_mb,
            "memory_request_mb": self._resource_request_value("memory", auto_mode=auto),
            "disk_limit_mb": self._effective_storage_mb,
            "workdir": self.task_env_config.workdir,
            "env": self._startup_env(),
            "labels": {"harness": "harbor", "trial": self.session_id[:256]},
        }
        rules = {"network_rules": self._rules(self.network_policy)}
        return run_args(image, fields, self.options.sandbox, rules)

    def _rules(self, policy: NetworkPolicy) -> Mapping[str, bool]:
        if policy.network_mode == NetworkMode.PUBLIC:
            return dict(self.options.sandbox.get("network_rules", OPEN_NETWORK))
        # To dsec, a word without a dot is a group of hosts.
        return {host if "." in host else f"{host}.": True for host in policy.allowed_hosts}

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        async with self._started.use() as sandbox:
            await sandbox.set_network_rules(self._rules(network_policy))

    async def stop(self, delete: bool) -> None:
        """Whatever `delete` says, the sandbox goes and its image stays."""
        guarded, self._guarded = self._guarded, None
        if guarded is not None:
            await guarded.stop()
            guarded.latch.check()  # The agent may have caught it.

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        user = self._resolve_user(user)
        result = await self._started.run(
            command,
            timeout_s=timeout_sec or None,
            cwd=cwd,
            env=self._merge_env(env),
            user=None if user is None else str(user),
        )
        if emit := self._output_callback():
            if result.stdout:
                await emit(result.stdout, "stdout")
            if result.stderr:
                await emit(result.stderr, "stderr")
        if result.outcome == "timed_out":
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        return ExecResult(stdout=result.stdout, stderr=result.stderr, return_code=result.exit_code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        source = Path(source_path)
        mode = stat.S_IMODE(source.stat().st_mode)
        try:
            await self._upload(source, target_path, mode)
        except IsADirectoryError:
            await self._upload(source, posixpath.join(target_path, source.name), mode)

    async def _upload(self, source: Path, target: str, mode: int) -> None:
        async with self._started.use_path(target) as sandbox:
            await sandbox.upload_file(source, target, mode=mode, user=_ROOT)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        async with self._started.use_path(target_dir) as sandbox:
            await sandbox.upload_folder(source_dir, target_dir, user=_ROOT)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        async with self._started.use_path(source_path) as sandbox:
            await sandbox.download_file(
                source_path, target_path, max_bytes=_room_of(sandbox), user=_ROOT
            )

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        async with self._started.use_path(source_dir) as sandbox:
            await sandbox.download_folder(
                source_dir, target_dir, max_bytes=_room_of(sandbox), user=_ROOT
            )


def _room_of(sandbox: Sandbox) -> int | None:
    """The bound on a download. Sparse files cost the agent nothing, and could fill this disk."""
    limit_mb = sandbox.info.disk_limit_mb
    return limit_mb << 20 if limit_mb else None
