"""The sandbox provider `dsec` for Inspect, which finds it by its entry point.

A platform fault stays a `PlatformError`, which fails the sample. Inspect would show its own
`SandboxUnavailableError` to the model, so that is only for a sandbox that ended itself.
"""

import asyncio
import contextlib
import errno
import os
import shlex
import weakref
from collections.abc import Iterable, Iterator
from typing import Literal, overload

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from ..answers import CommandResult
from ..client import DSecClient
from ..errors import RequestError
from ..sandbox import Sandbox
from ..transport import new_token
from .guarded import CANNOT_RUN, MOST_OUTPUT_BYTES, GuardedSandbox
from .inspect_services import LABELS, Builds, services_of, start_services

# What one request may carry. More goes through a file.
_MOST_STDIN_BYTES = 16 << 20
_MOST_ARGV_BYTES = 1 << 20
_BYTES_PER_ARGUMENT = 16

# Inspect gives each run an event loop of its own.
_builds: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Builds] = weakref.WeakKeyDictionary()


@sandboxenv(name="dsec")
class DSecSandboxEnvironment(SandboxEnvironment):
    def __init__(self, guarded: GuardedSandbox) -> None:
        super().__init__()
        self._guarded = guarded

    @property
    def sandbox(self) -> Sandbox:
        """For what only dsec has, such as `verify`, `fork` and `audit`."""
        return self._guarded.sandbox

    @classmethod
    def config_files(cls) -> list[str]:
        compose = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"]
        return [*compose, "Dockerfile"]

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        services = services_of(config, metadata)
        builds = _builds.setdefault(asyncio.get_running_loop(), Builds())
        labels = {"task": task_name[:256], "sample": str(metadata.get("__sample_id__", ""))[:256]}
        started: dict[str, GuardedSandbox] = {}
        try:
            await start_services(services, builds, labels, started)
        except BaseException:
            await _stop(started.values())
            raise
        default_first = sorted(services, key=lambda service: not service.is_default)
        return {service.name: cls(started[service.name]) for service in default_first}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        sandboxes = [each.as_type(cls)._guarded for each in environments.values()]
        await _stop(sandboxes)
        if sandboxes and not interrupted:
            sandboxes[0].latch.check()  # A scorer may have caught it.

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        _builds.pop(asyncio.get_running_loop(), None)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        client = DSecClient()
        found = [await client.get_sandbox(id)] if id else await client.list_sandboxes(labels=LABELS)
        await client.map(Sandbox.stop, found)

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        command = ["dsec", "shell", *(["--user", user] if user else []), self.sandbox.id]
        return SandboxConnection(
            type="dsec", command=shlex.join(command), container=self.sandbox.id
        )

    def default_polling_interval(self) -> float:
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """`timeout_retry` has no effect: dsec never runs a command twice."""
        stdin = input.encode() if isinstance(input, str) else input
        limit = min(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, MOST_OUTPUT_BYTES)
        with _as_inspect_errors():
            argv, stdin = await self._fit_in_a_request(cmd, stdin, user)
            result = await self._guarded.run(
                argv,
                timeout_s=timeout,
                cwd=cwd,
                env=env,
                user=user,
                stdin=stdin,
                max_output_bytes=limit,
            )
        _raise_unless_complete(result, cmd, timeout, limit)
        return ExecResult(result.ok, result.exit_code, result.stdout, result.stderr)

    async def _fit_in_a_request(
        self, argv: list[str], stdin: bytes | None, user: str | None
    ) -> tuple[list[str], bytes | None]:
        # These may run as root, so nothing is looked up in the image's PATH.
        if stdin is not None and len(stdin) > _MOST_STDIN_BYTES:
            script = 'exec <"$0"; /bin/rm -f "$0"; exec "$@"'
            argv, stdin = ["/bin/sh", "-c", script, await self._spool(stdin, user), *argv], None
        sizes = (len(word.encode(errors="replace")) + _BYTES_PER_ARGUMENT for word in argv)
        if sum(sizes) > _MOST_ARGV_BYTES:
            script = f'/bin/rm -f "$0"; exec {shlex.join(argv)}\n'
            argv = ["/bin/sh", await self._spool(script.encode(), user)]
        return argv, stdin

    async def _spool(self, data: bytes, user: str | None) -> str:
        path = f"/tmp/.dsec-{new_token()}"
        async with self._guarded.use_path(path) as sandbox:
            await sandbox.write_file(path, data, mode=0o600, user=user)
        return path

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with _as_inspect_errors():
            async with self._guarded.use_path(file) as sandbox:
                await sandbox.write_file(file, contents, user=user)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        try:
            with _as_inspect_errors():
                async with self._guarded.use_path(file) as sandbox:
                    data = await sandbox.read_file(file, max_bytes=limit, user=user)
        except RequestError as error:
            if error.code != "too_large":
                raise
            limit_text = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
            raise OutputLimitExceededError(limit_text, None) from None
        return data.decode() if text else data


async def _stop(sandboxes: Iterable[GuardedSandbox]) -> None:
    with anyio.CancelScope(shield=True):
        await asyncio.gather(*(each.stop() for each in sandboxes))


@contextlib.contextmanager
def _as_inspect_errors() -> Iterator[None]:
    """What a model can cause must be an error that Inspect shows it, or the sample is lost."""
    try:
        yield
    except NotADirectoryError as error:
        raise FileNotFoundError(errno.ENOENT, error.strerror, error.filename) from error
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise PermissionError(error.errno, error.strerror, error.filename) from error
    except RequestError as error:
        if error.code == "sandbox_stopped":
            raise SandboxUnavailableError(error.message) from error
        if error.code not in ("invalid_request", "transfer_interrupted"):
            raise
        if error.message.startswith(("user ", "group ")):
            raise SandboxUserUnsupportedError(error.message) from error
        raise PermissionError(errno.EPERM, error.message) from error  # A device or a pipe, say.


def _raise_unless_complete(
    result: CommandResult, cmd: list[str], timeout: int | None, limit: int
) -> None:
    output = result.stdout + result.stderr
    if result.outcome == "timed_out":
        message = f"Command timed out after {timeout} seconds"
        raise SandboxTimeoutError(message, output or None, reason="command")
    if result.truncated:
        is_ours = limit == MOST_OUTPUT_BYTES
        limit_text = "16 MiB" if is_ours else SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
        raise OutputLimitExceededError(limit_text, output)
    if result.exit_code == CANNOT_RUN and cmd and output == f"{cmd[0]}: Permission denied\n":
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
