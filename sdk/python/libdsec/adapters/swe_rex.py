"""A deployment and a runtime for SWE-ReX. Nothing is installed in the image."""

import asyncio
import logging
import stat
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from swerex.deployment.abstract import AbstractDeployment
from swerex.deployment.hooks.abstract import CombinedDeploymentHook, DeploymentHook
from swerex.exceptions import (
    DeploymentNotStartedError,
    SessionDoesNotExistError,
    SessionExistsError,
    SwerexException,
)
from swerex.runtime import abstract as rex

from ..errors import DSecError, PlatformError
from ..sandbox import Sandbox
from .guarded import START_TIMEOUT_S, FaultLatch, GuardedSandbox, logger
from .settings import OPEN_NETWORK, docker_flags, run_args
from .swe_rex_session import Session, raise_for_exit_code, text_of, timed_out


class DSecPlatformError(PlatformError, SwerexException):
    """A platform fault, as an error of both libraries."""


class DSecRuntime(rex.AbstractRuntime):
    def __init__(self, guarded: GuardedSandbox) -> None:
        self.logger = logger
        self._guarded = guarded
        self._sessions: dict[str, Session] = {}

    @property
    def sandbox(self) -> Sandbox:
        """For what only dsec has, such as `verify`, `fork` and `audit`."""
        return self._guarded.sandbox

    async def is_alive(self, *, timeout: float | None = None) -> rex.IsAliveResponse:
        try:
            self._guarded.latch.check()
            info = await asyncio.wait_for(self.sandbox.refresh(), timeout)
        except (DSecError, asyncio.TimeoutError) as error:
            return rex.IsAliveResponse(is_alive=False, message=str(error) or "dsec did not answer")
        if info.state in ("running", "paused"):
            return rex.IsAliveResponse(is_alive=True)
        message = f"sandbox {info.id} is {info.state}: {info.stop_reason}"
        return rex.IsAliveResponse(is_alive=False, message=message)

    async def create_session(
        self, request: rex.CreateBashSessionRequest
    ) -> rex.CreateBashSessionResponse:
        if request.session in self._sessions:
            raise SessionExistsError(f"session {request.session!r} exists")
        session = self._sessions[request.session] = Session(self._guarded, request)
        return rex.CreateBashSessionResponse(output=await session.set_up())

    def _session(self, name: str) -> Session:
        if name not in self._sessions:
            raise SessionDoesNotExistError(f"session {name!r} does not exist")
        return self._sessions[name]

    async def run_in_session(
        self, action: rex.BashAction | rex.BashInterruptAction
    ) -> rex.BashObservation:
        session = self._session(action.session)
        if isinstance(action, rex.BashInterruptAction):
            return await session.interrupt(action.expect, action.timeout, action.n_retry)
        return await session.run(action)

    async def close_session(
        self, request: rex.CloseBashSessionRequest
    ) -> rex.CloseBashSessionResponse:
        session = self._session(request.session)
        del self._sessions[request.session]
        await session.close()
        return rex.CloseBashSessionResponse()

    async def execute(self, command: rex.Command) -> rex.CommandResponse:
        words = [command.command] if isinstance(command.command, str) else command.command
        result = await self._guarded.run(
            ["/bin/sh", "-c", *words] if command.shell else words,
            timeout_s=command.timeout,
            cwd=command.cwd,
            env=command.env,
            merge_stderr=command.merge_output_streams,
        )
        if result.outcome == "timed_out":
            raise timed_out(command.command, command.timeout)
        stdout, stderr = text_of(result.stdout_bytes), text_of(result.stderr_bytes)
        if command.check:
            raise_for_exit_code(
                command.command, result.exit_code, stdout + stderr, command.error_msg
            )
        return rex.CommandResponse(stdout=stdout, stderr=stderr, exit_code=result.exit_code)

    async def read_file(self, request: rex.ReadFileRequest) -> rex.ReadFileResponse:
        async with self._guarded.use_path(request.path) as sandbox:
            data = await sandbox.read_file(request.path)
        text = data.decode(request.encoding or "utf-8", request.errors or "strict")
        # SWE-ReX reads in text mode.
        return rex.ReadFileResponse(content=text.replace("\r\n", "\n").replace("\r", "\n"))

    async def write_file(self, request: rex.WriteFileRequest) -> rex.WriteFileResponse:
        async with self._guarded.use_path(request.path) as sandbox:
            await sandbox.write_file(request.path, request.content)
        return rex.WriteFileResponse()

    async def upload(self, request: rex.UploadRequest) -> rex.UploadResponse:
        source, target = Path(request.source_path), request.target_path
        async with self._guarded.use_path(target) as sandbox:
            if source.is_dir():
                await sandbox.upload_folder(source, target)
            else:
                await sandbox.upload_file(source, target, mode=stat.S_IMODE(source.stat().st_mode))
        return rex.UploadResponse()

    async def close(self) -> rex.CloseResponse:
        while self._sessions:
            await self._sessions.popitem()[1].close()
        return rex.CloseResponse()


class DSecDeploymentConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    type: Literal["dsec"] = "dsec"
    image: str = "base"
    docker_args: list[str] = Field(default_factory=list)
    startup_timeout: float = START_TIMEOUT_S
    # Fields of DSecContainerRunArgs.
    sandbox: dict[str, Any] = Field(default_factory=dict, repr=False)

    def get_deployment(self) -> "DSecDeployment":
        return DSecDeployment.from_config(self)


class DSecDeployment(AbstractDeployment):
    """Its sandbox stops at `stop`, when it is collected, or when the program exits."""

    def __init__(self, *, logger: logging.Logger | None = None, **settings: Any) -> None:
        self.logger = logger or logging.getLogger(__name__)
        config = self._config = DSecDeploymentConfig(**settings)
        defaults = {"network_rules": OPEN_NETWORK, "labels": {"harness": "swe-rex"}}
        flags = docker_flags(config.docker_args)
        self._args = run_args(config.image, defaults, *flags, config.sandbox)
        self._hooks = CombinedDeploymentHook()
        self._guarded: GuardedSandbox | None = None
        self._runtime: DSecRuntime | None = None

    def __del__(self) -> None:
        """The inherited one needs an event loop. `stop_with` does the job without."""

    @classmethod
    def from_config(cls, config: DSecDeploymentConfig) -> "DSecDeployment":
        return cls(**config.model_dump())

    def add_hook(self, hook: DeploymentHook) -> None:
        self._hooks.add_hook(hook)

    @property
    def runtime(self) -> DSecRuntime:
        if self._runtime is None:
            raise DeploymentNotStartedError()
        return self._runtime

    async def is_alive(self, *, timeout: float | None = None) -> rex.IsAliveResponse:
        return await self.runtime.is_alive(timeout=timeout)

    async def start(self) -> None:
        await self.stop()
        self._hooks.on_custom_step("Starting a dsec sandbox")
        latch = FaultLatch(DSecPlatformError)
        self._guarded = await GuardedSandbox.create(self._args, latch, self._config.startup_timeout)
        self._guarded.stop_with(self)
        self._runtime = DSecRuntime(self._guarded)

    async def stop(self) -> None:
        guarded, self._guarded, self._runtime = self._guarded, None, None
        if guarded is not None:
            await guarded.stop()
