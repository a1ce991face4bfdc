"""A handle on one sandbox: its commands, processes, files, pauses and copies."""

from __future__ import annotations

import asyncio
import base64
import io
import os
from collections import Counter
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

from . import transfer
from .answers import Checkpoint, CommandResult, ProcessInfo, SandboxInfo, Snapshot
from .arguments import CommandOptions, ProcessOptions, list_of, to_json
from .audit import AuditCalls
from .devices import DeviceCalls
from .errors import DSecError
from .images import SILENT_WORK_S
from .paused import call_through_pauses
from .pool import CLEANUP_WAIT_S, current_pool
from .ports import PortCalls
from .process import Process
from .trajectory import TrajectoryEntry, read_trajectory
from .transport import Json, Request, Transport, new_token, sandbox_path, segment
from .usage import Usage
from .verify import VerifyOptions, VerifyResult, verify_body

if TYPE_CHECKING:
    from typing_extensions import Unpack

LocalPath = str | os.PathLike[str]
S = TypeVar("S")
Self = TypeVar("Self", bound="Sandbox")

# A crowded node may hold a command back, and with the fair clock stall it, for this long.
_HELD_S = 600
_STALLED_S = 3600
_DEFAULT_TIMEOUT_S = 600
_WRITE_TRIES = 3
_READ_LIMIT_BYTES = 256 << 20
# A pause answers when the memory is given back, which may mean writing all of it to swap.
PAUSE_WORK_S = 600


class Forks(list[S]):
    """The copies of a sandbox. `carried` is "files", or a VM's "memory", with its processes."""

    def __init__(self, copies: Iterable[S], carried: str, replayed: bool) -> None:
        super().__init__(copies)
        self.carried = carried
        self.replayed = replayed


class Sandbox(AuditCalls, DeviceCalls, PortCalls):
    """Leaving its `async with` block stops it, whatever the reason. Dropping it does not."""

    def __init__(self, transport: Transport, info: SandboxInfo) -> None:
        self._id = info.id
        self._info = info
        self._transport = transport.toward(info.node_url)
        self._path = sandbox_path(info.id)
        # The time for which our commands may hold each persistent shell: one waits for them all.
        self._shell_queue_s: Counter[str] = Counter()

    @property
    def id(self) -> str:
        return self._id

    @property
    def info(self) -> SandboxInfo:
        return self._info

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r}, image={self.info.image!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Sandbox, (self._transport, self.info)

    async def __aenter__(self: Self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            await self.stop()
        except DSecError:
            if error is None:  # Otherwise the block's own exception says more.
                raise

    async def refresh(self) -> SandboxInfo:
        """Fetches `info` again."""
        return await self._update(Request("GET", self._path))

    async def _update(self, request: Request) -> SandboxInfo:
        self._info = SandboxInfo.from_json(await self._transport.call(request))
        return self._info

    async def pause(self) -> SandboxInfo:
        """Freezes its processes and gives back their memory. The next command resumes it."""
        return await self._update(Request("POST", f"{self._path}/pause", work_s=PAUSE_WORK_S))

    async def resume(self) -> SandboxInfo:
        return await self._update(Request("POST", f"{self._path}/resume", work_s=PAUSE_WORK_S))

    async def set_network_rules(
        self, rules: Mapping[str, bool], *, step: str | None = None
    ) -> SandboxInfo:
        """Replaces all of its rules. Connections that the new ones do not allow are cut."""
        if not isinstance(rules, Mapping):
            raise TypeError('rules takes a dict, such as {"pypi": True}')
        body = {"network_rules": dict(rules), "step": step or new_token()}
        request = Request("PUT", f"{self._path}/network", body=body, work_s=PAUSE_WORK_S)
        return await self._update(request)

    async def fork(
        self: Self,
        count: int = 1,
        *,
        checkpoint: str | None = None,
        wait_s: float | None = None,
        step: str | None = None,
    ) -> Forks[Self]:
        """Independent copies of its files and history, as they are now or were at `checkpoint`."""
        answer = await self._fork(count, checkpoint, wait_s, step or new_token())
        infos = map(SandboxInfo.from_json, answer["sandboxes"])
        copies = (type(self)(self._transport, info) for info in infos)
        return Forks(copies, answer["carried"], answer["replayed"])

    async def _fork(
        self, count: int, checkpoint: str | None, wait_s: float | None, step: str
    ) -> Json:
        body = to_json({"count": count, "checkpoint": checkpoint, "wait_s": wait_s, "step": step})
        request = Request("POST", f"{self._path}/fork", body=body, work_s=SILENT_WORK_S)
        return await self._transport.call(request)

    async def checkpoint(self, name: str, *, step: str | None = None) -> Checkpoint:
        """Keeps its files as they are, for `rollback` and `fork`."""
        body = {"name": name, "step": step or new_token()}
        request = Request("POST", f"{self._path}/checkpoints", body=body, work_s=SILENT_WORK_S)
        return Checkpoint.from_json(await self._transport.call(request))

    async def list_checkpoints(self) -> list[Checkpoint]:
        answer = await self._transport.call(Request("GET", f"{self._path}/checkpoints"))
        return [Checkpoint.from_json(fields) for fields in answer["checkpoints"]]

    async def delete_checkpoint(self, name: str) -> None:
        await self._transport.call(Request("DELETE", f"{self._path}/checkpoints/{segment(name)}"))

    async def rollback(self, name: str, *, step: str | None = None) -> SandboxInfo:
        """Puts its files back as the checkpoint has them. A VM gets its memory back too.

        A container's processes and shells end.
        """
        body = {"checkpoint": name, "step": step or new_token()}
        request = Request("POST", f"{self._path}/rollback", body=body, work_s=SILENT_WORK_S)
        return await self._update(request)

    def trajectory(self, start: int = 0) -> AsyncGenerator[TrajectoryEntry, None]:
        """What is logged so far, from the index `start` on. Also after the stop."""
        return read_trajectory(self._transport, self._path, start)

    async def read_logged(self, index: int, *, max_bytes: int | None = _READ_LIMIT_BYTES) -> bytes:
        """The file or tar that the trajectory's entry `index` wrote or read."""
        sink = io.BytesIO()
        request = Request("GET", f"{self._path}/trajectory/{index:d}/content")
        await transfer.receive(self._transport, request, sink, max_bytes)
        return sink.getvalue()

    async def stop(self) -> None:
        """Kills its processes and frees its files. Safe to repeat; survives cancellation."""
        deleting = current_pool().spawn(self._transport.call(Request("DELETE", self._path)))
        try:
            await asyncio.shield(deleting)
        except asyncio.CancelledError:
            await asyncio.wait([deleting], timeout=CLEANUP_WAIT_S)
            raise

    async def snapshot(
        self,
        name: str,
        *,
        exclude: Sequence[str] = (),
        keep_traces: bool = False,
        replace: bool = False,
        step: str | None = None,
    ) -> Snapshot:
        """Stores its files as the image `name`, without the changes that `exclude` matches."""
        body = {
            "name": name,
            "exclude": list_of(exclude, "exclude"),
            "keep_traces": keep_traces,
            "replace": replace,
            "step": step or new_token(),
        }
        request = Request("POST", f"{self._path}/snapshot", body=body, work_s=SILENT_WORK_S)
        return Snapshot.from_json(await self._transport.call(request))

    async def usage(self) -> Usage:
        """Its CPU time and memory now. It is no step."""
        return Usage.from_json(await self._transport.call(Request("GET", f"{self._path}/usage")))

    async def run_shell(self, command: str, **options: Unpack[CommandOptions]) -> CommandResult:
        """Runs `command` in bash. A failure or timeout of the command is a result."""
        return await self._run(_launch_body({"command": command}, options))

    async def run(self, argv: Sequence[str], **options: Unpack[CommandOptions]) -> CommandResult:
        """Runs a program with its arguments, without a shell."""
        if isinstance(argv, str):
            raise TypeError("run takes a list of arguments; run_shell takes text")
        return await self._run(_launch_body({"argv": list(argv)}, options))

    async def _run(self, body: Json) -> CommandResult:
        if isinstance(body.get("stdin"), bytes | bytearray):
            body["stdin_base64"] = base64.b64encode(body.pop("stdin")).decode()
        timeout_s = body.get("timeout_s", _DEFAULT_TIMEOUT_S)
        work_s = (
            max(timeout_s, 0)
            + _HELD_S
            + (max(_STALLED_S, timeout_s) if body.get("clock") == "fair" else 0)
        )
        request = Request("POST", f"{self._path}/commands", body=body, work_s=work_s)
        shell = body.get("shell")
        if shell is None:
            return await self._send_command(request)
        share_s = int(request.work_s) + 1
        self._shell_queue_s[shell] += share_s
        request.work_s = self._shell_queue_s[shell]
        try:
            return await self._send_command(request)
        finally:
            self._shell_queue_s[shell] -= share_s

    async def _send_command(self, request: Request) -> CommandResult:
        answer = await call_through_pauses(self._transport, request, self._path)
        return CommandResult.from_json(answer)

    async def verify(
        self,
        command: str | Sequence[str],
        *,
        keep: Sequence[str],
        **options: Unpack[VerifyOptions],
    ) -> VerifyResult:
        """Runs text for bash, or a program, in a new sandbox that has only the changes in `keep`.

        This sandbox sees nothing of it. A failure or timeout of the tests is a result.
        """
        what = {"command" if isinstance(command, str) else "argv": command, "keep": keep}
        body = verify_body(_launch_body(what, options))
        work_s = SILENT_WORK_S + max(body.get("timeout_s", 0), 0) + max(body.get("wait_s", 0), 0)
        request = Request("POST", f"{self._path}/verify", body=body, work_s=work_s)
        return VerifyResult.from_json(await self._transport.call(request))

    async def start(
        self, command: str | Sequence[str], **options: Unpack[ProcessOptions]
    ) -> Process:
        """Starts text for bash, or a program with its arguments, in the background."""
        what: Json = {"command": command} if isinstance(command, str) else {"argv": list(command)}
        body = _launch_body(what, options)
        if "terminal" in body:
            rows, cols = body["terminal"]
            body["terminal"] = {"rows": rows, "cols": cols}
        request = Request("POST", f"{self._path}/processes", body=body, work_s=_HELD_S)
        return self._process(await self._transport.call(request))

    async def get_process(self, process_id: int) -> Process:
        request = Request("GET", f"{self._path}/processes/{process_id:d}")
        return self._process(await self._transport.call(request))

    async def list_processes(self) -> list[Process]:
        answer = await self._transport.call(Request("GET", f"{self._path}/processes"))
        return [self._process(fields) for fields in answer["processes"]]

    def _process(self, fields: Json) -> Process:
        return Process(self._transport, self._path, ProcessInfo.from_json(fields))

    async def write_file(
        self,
        path: str,
        data: str | bytes,
        *,
        mode: int | None = None,
        user: str | None = None,
        step: str | None = None,
    ) -> None:
        """Makes parent folders. The file appears whole or not at all."""
        source = io.BytesIO(data.encode() if isinstance(data, str) else data)
        await self._write(source, path, user, step, mode)

    async def upload_file(
        self,
        local: LocalPath,
        path: str,
        *,
        mode: int | None = None,
        user: str | None = None,
        step: str | None = None,
    ) -> None:
        with open(local, "rb") as source:
            await self._write(source, path, user, step, mode)

    async def upload_folder(
        self, local: LocalPath, path: str, *, user: str | None = None, step: str | None = None
    ) -> None:
        """Copies the content of `local` into `path`, with modes, times and links."""
        request = self._put("folders", path, user, step)
        await transfer.send_folder(self._transport, request, Path(local))

    async def read_file(
        self,
        path: str,
        *,
        max_bytes: int | None = _READ_LIMIT_BYTES,
        user: str | None = None,
        step: str | None = None,
    ) -> bytes:
        """The whole file, in memory. The sandbox chooses its size, hence `max_bytes`."""
        sink = io.BytesIO()
        request = self._get("files", path, user, step)
        await transfer.receive(self._transport, request, sink, max_bytes)
        return sink.getvalue()

    async def read_text(
        self,
        path: str,
        *,
        max_bytes: int | None = _READ_LIMIT_BYTES,
        user: str | None = None,
        step: str | None = None,
    ) -> str:
        """As `read_file`, decoded as UTF-8 with replacement characters."""
        data = await self.read_file(path, max_bytes=max_bytes, user=user, step=step)
        return data.decode(errors="replace")

    def stream_file(
        self, path: str, *, user: str | None = None, step: str | None = None
    ) -> AsyncGenerator[bytes, None]:
        """The file in pieces. Once one has been handed over, only a durable rollout retries."""
        return transfer.stream(self._transport, self._get("files", path, user, step))

    async def download_file(
        self,
        path: str,
        local: LocalPath,
        *,
        max_bytes: int | None = None,
        user: str | None = None,
        step: str | None = None,
    ) -> None:
        """`local` appears whole or not at all."""
        request = self._get("files", path, user, step)
        await transfer.receive_file(self._transport, request, Path(local), max_bytes)

    async def download_folder(
        self,
        path: str,
        local: LocalPath,
        *,
        max_bytes: int | None = None,
        user: str | None = None,
        step: str | None = None,
    ) -> None:
        """Copies the content of `path` into `local`. Nothing lands, or points, outside it."""
        request = self._get("folders", path, user, step)
        await transfer.receive_folder(self._transport, request, Path(local), max_bytes)

    async def _write(
        self, source: IO[bytes], path: str, user: str | None, step: str | None, mode: int | None
    ) -> None:
        # A file appears whole or not at all, so a write that a crash cut short can be done anew.
        for tries_left in reversed(range(_WRITE_TRIES if step is None else 1)):
            try:
                request = self._put("files", path, user, step, mode)
                return await transfer.send(self._transport, request, source)
            except DSecError as error:
                if error.code != "step_interrupted" or not tries_left or not source.seekable():
                    raise
                source.seek(0)

    def _put(
        self, route: str, path: str, user: str | None, step: str | None, mode: int | None = None
    ) -> Request:
        query = {"path": path, "user": user, "step": step or new_token()}
        if mode is not None:
            query["mode"] = f"{mode:o}"
        return Request("PUT", f"{self._path}/{route}", query)

    def _get(self, route: str, path: str, user: str | None, step: str | None) -> Request:
        # A read is safe to repeat as it is, and a step would make the server store the bytes.
        return Request("GET", f"{self._path}/{route}", {"path": path, "user": user, "step": step})


def _launch_body(what: Json, options: Mapping[str, object]) -> Json:
    return {**what, **to_json(options), "step": options.get("step") or new_token()}
