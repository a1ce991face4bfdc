"""A sandbox as every adapter uses it: with the platform's faults kept from the agent."""

import atexit
import contextlib
import errno
import logging
import os
import sys
import weakref
from collections.abc import AsyncIterator, Mapping, Sequence

from .. import portal
from ..answers import CommandResult
from ..arguments import DSecContainerRunArgs
from ..client import DSecClient
from ..errors import DSecError, PlatformError, RequestError, ended_from, fields_of
from ..sandbox import Sandbox

MOST_OUTPUT_BYTES = 16 << 20
CANNOT_RUN = 126
# It covers the import of an image on first use.
START_TIMEOUT_S = 1800
_FAULT_PREFIX = "dsec platform fault: "
_TIMEOUT_RANGE_S = (0.001, 30 * 86400)

logger = logging.getLogger("libdsec.adapters")


class FaultLatch:
    """Holds the first platform fault of one attempt at a task, and raises it as a `kind`.

    Agents and tools catch exceptions freely. So once a fault has spoilt the attempt, every later
    call raises it again, the grader's too, even if the platform has recovered.
    """

    def __init__(self, kind: type[PlatformError] = PlatformError) -> None:
        self._kind = kind
        self._first: DSecError | None = None

    def trip(self, error: DSecError) -> PlatformError:
        # A copy, since the original's traceback would keep the sandbox's owner alive.
        self._first = self._first or self._copy(error)
        return self._copy(error)

    def check(self) -> None:
        if self._first is not None:
            raise self._copy(self._first)

    def _copy(self, error: DSecError) -> PlatformError:
        fields = fields_of(error)
        del fields["fault"]
        # A harness may show the message and not the class.
        fields["message"] = _FAULT_PREFIX + error.message.removeprefix(_FAULT_PREFIX)
        return self._kind(**fields)


class GuardedSandbox:
    def __init__(self, sandbox: Sandbox, latch: FaultLatch) -> None:
        self.sandbox = sandbox
        self.latch = latch

    @classmethod
    async def create(
        cls, args: DSecContainerRunArgs, latch: FaultLatch, timeout_s: float = START_TIMEOUT_S
    ) -> "GuardedSandbox":
        latch.check()
        try:
            return cls(await DSecClient().run_sandbox(args, timeout_s), latch)
        except PlatformError as error:
            raise latch.trip(error) from error

    @contextlib.asynccontextmanager
    async def use(self) -> AsyncIterator[Sandbox]:
        """For calls on the sandbox. A `RequestError` that gets out may be the agent's doing."""
        self.latch.check()
        try:
            yield self.sandbox
        except DSecError as error:
            if await self._is_fault(error):
                raise self.latch.trip(error) from error
            raise

    async def _is_fault(self, error: DSecError) -> bool:
        if error.code == "not_found":  # A file, or else the sandbox itself.
            try:
                await self.sandbox.refresh()
            except DSecError:
                return True
        is_stopped_from_outside = ended_from(error) is not None
        return (
            isinstance(error, PlatformError)
            or is_stopped_from_outside
            or error.code == "unauthenticated"
        )

    @contextlib.asynccontextmanager
    async def use_path(self, path: str) -> AsyncIterator[Sandbox]:
        """As `use`, for a transfer. It raises the `OSError` that a local file would."""
        try:
            async with self.use() as sandbox:
                yield sandbox
        except RequestError as error:
            number = _errno_of(error)
            if number is None:
                raise
            raise OSError(number, os.strerror(number), path) from error

    async def run(
        self,
        command: str | Sequence[str],
        *,
        timeout_s: float | None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        stdin: bytes | None = None,
        shell: str | None = None,
        merge_stderr: bool = False,
        max_output_bytes: int = MOST_OUTPUT_BYTES,
    ) -> CommandResult:
        """Runs text for bash, or a program. With no `timeout_s` it may take 30 days.

        One that cannot start, say for a NUL in its text or a deleted `cwd`, is a failed command.
        """
        shortest_s, longest_s = _TIMEOUT_RANGE_S
        timeout_s = longest_s if timeout_s is None else min(max(timeout_s, shortest_s), longest_s)
        try:
            async with self.use() as sandbox:
                run = sandbox.run_shell if isinstance(command, str) else sandbox.run
                return await run(
                    command,  # type: ignore[arg-type]
                    timeout_s=timeout_s,
                    clock="fair",  # A crowded node must not time the agent out.
                    cwd=cwd or None,
                    env=env,
                    user=user or None,
                    stdin=stdin,
                    shell=shell,
                    merge_stderr=merge_stderr,
                    max_output_bytes=max_output_bytes,
                )
        except RequestError as error:
            if error.code not in ("invalid_request", "too_large"):
                raise
            text = f"dsec: {error.message}\n"
            stdout, stderr = (text, "") if merge_stderr else ("", text)
            return CommandResult(
                outcome="exited", exit_code=CANNOT_RUN, stdout=stdout, stderr=stderr
            )

    async def stop(self) -> None:
        """A failure is only logged: it must not void a result, and the idle TTL does the rest."""
        _owned.pop(self.sandbox.id, None)
        try:
            await self.sandbox.stop()
        except DSecError as error:
            logger.warning("could not stop sandbox %s: %s", self.sandbox.id, error)

    def stop_with(self, owner: object) -> None:
        """Stops it when `owner` is collected or the program exits, as some harnesses expect."""
        _owned[self.sandbox.id] = self
        weakref.finalize(owner, _stop_owned, self.sandbox.id)


def _errno_of(error: RequestError) -> int | None:
    if error.code == "invalid_request":
        if " is a folder; " in error.message or " names a folder; " in error.message:
            return errno.EISDIR
        is_through_a_file = error.message.endswith("Not a directory")
        return errno.ENOTDIR if is_through_a_file else None
    numbers = {
        "not_found": errno.ENOENT,
        "forbidden": errno.EACCES,
        "disk_limit_exceeded": errno.ENOSPC,
    }
    return numbers.get(error.code)


_owned: dict[str, GuardedSandbox] = {}


def _stop_owned(sandbox_id: str) -> None:
    if guarded := _owned.pop(sandbox_id, None):
        portal.run_from_finalizer(guarded.stop())


# Registered after the portal's hook, so it runs while the connections are still open.
@atexit.register
def _stop_all_owned() -> None:
    for sandbox_id in list(_owned):
        _stop_owned(sandbox_id)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_owned.clear)
