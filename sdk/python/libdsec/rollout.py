"""A sandbox whose steps are numbered, so that a restarted trainer replays them and goes on."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

from . import transfer
from .answers import Checkpoint, ProcessInfo, Recovery, SandboxInfo
from .arguments import ProcessOptions, to_json
from .create import Creation
from .devices import ConsoleOutput, seen_or_timeout
from .errors import DSecError
from .journal import EpochTransport, Journal, Memo
from .moves import MovingTransport, warn_of_recovery
from .numbered import numbered, take_step
from .numbering import Numbering, Step
from .process import Process
from .rollout_process import RolloutProcess
from .sandbox import Forks, LocalPath, Sandbox
from .transport import Json, Request, Transport, new_token, sandbox_path

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")


class Rollout(Sandbox):
    """Each call takes the next step number as it is made, and a rerun gets the logged answer.

    Only `info`, `refresh`, `trajectory` and `read_logged` tell of the present. A normal exit from
    its block stops it; an exception or cancellation leaves it. A durable one follows its sandbox
    to another node, and `id` and `info` then tell of the new one.
    """

    def __init__(self, journal: Journal) -> None:
        super().__init__(journal.transport, journal.transport.info)
        self._journal = journal

    def __reduce__(self) -> tuple[Any, ...]:
        return Rollout, (self._journal,)

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            self._journal.check_not_diverged()
            await self.stop()

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def info(self) -> SandboxInfo:
        return self._journal.transport.info

    @property
    def recovery(self) -> Recovery | None:
        """The report of its last move, if it has made one."""
        return self.info.recovery

    async def refresh(self) -> SandboxInfo:
        info = await super().refresh()
        # A description is the one answer in which a loss is no error.
        if info.state == "lost" and await self._journal.transport.move_from(sandbox_path(info.id)):
            return self.info
        return info

    async def _update(self, request: Request) -> SandboxInfo:
        info = SandboxInfo.from_json(await self._transport.call(request))
        if info.id == self.id:  # A logged answer may tell of the sandbox before a move.
            self._journal.transport.info = info
        return info

    @property
    def epoch(self) -> int:
        """1 for the first trainer to open it, 2 for the next, and so on."""
        return self._journal.transport.epoch

    @property
    def steps_replayed(self) -> int:
        """Steps that were answered from the log, or joined in flight."""
        return self._journal.transport.replayed

    @property
    def steps_run(self) -> int:
        return self._journal.transport.run

    @overload
    def memo(
        self, name: str, fn: Callable[[], object], *, input: object = ..., decode: None = ...
    ) -> Coroutine[Any, Any, Any]: ...

    @overload
    def memo(
        self,
        name: str,
        fn: Callable[[], object],
        *,
        input: object = ...,
        decode: Callable[[Any], T],
    ) -> Coroutine[Any, Any, T]: ...

    def memo(
        self,
        name: str,
        fn: Callable[[], object],
        *,
        input: object = None,
        decode: Callable[[Any], T] | None = None,
    ) -> Coroutine[Any, Any, Any]:
        """The logged value, or else what `fn` gives, which is then logged. `fn` may be async.

        The value goes through JSON on every run, and then through `decode`. A rerun with another
        `name` or `input` raises StepDiverged.
        """
        memo = self._new_memo(name, fn, input)

        async def resolve() -> Any:
            value = await memo.resolve(fn)
            return decode(value) if decode else value

        return resolve()

    def _new_memo(self, name: str, fn: object, input: object) -> Memo:
        if not callable(fn):
            raise TypeError(f"memo {name!r} needs a function, such as `lambda: policy(history)`")
        return Memo(self._journal, name, input)

    async def stop(self) -> None:
        """Its log stays, so a rerun replays all of it."""
        self._journal.numbering.end()
        await self._journal.log_failures()
        await super().stop()

    run_shell = numbered(Sandbox.run_shell)
    run = numbered(Sandbox.run)
    verify = numbered(Sandbox.verify)
    write_file = numbered(Sandbox.write_file)
    upload_file = numbered(Sandbox.upload_file)
    read_file = numbered(Sandbox.read_file)
    read_text = numbered(Sandbox.read_text)
    download_file = numbered(Sandbox.download_file)
    download_folder = numbered(Sandbox.download_folder)
    begin_audit = numbered(Sandbox.begin_audit)
    snapshot = numbered(Sandbox.snapshot)
    checkpoint = numbered(Sandbox.checkpoint)
    rollback = numbered(Sandbox.rollback)
    set_network_rules = numbered(Sandbox.set_network_rules)
    write_console = numbered(Sandbox.write_console)
    screenshot = numbered(Sandbox.screenshot)
    type_text = numbered(Sandbox.type_text)
    press_keys = numbered(Sandbox.press_keys)
    mouse = numbered(Sandbox.mouse)

    def upload_folder(
        self, local: LocalPath, path: str, *, user: str | None = None, step: str | None = None
    ) -> Coroutine[Any, Any, None]:
        """Names, content, modes and links must be the same on a rerun. Times need not be.

        Every file gets the time of the first upload. A constant would hide edits from `make`.
        """

        async def upload(name: str) -> None:
            mtime = await self._first_time_of(name)
            request = self._put("folders", path, user, name)
            await transfer.send_folder(self._transport, request, Path(local), mtime)

        return self._journal.perform(self._take("upload_folder", step, local, path, user), upload)

    async def _first_time_of(self, step: str) -> int:
        clock = Memo(self._journal, "dsec.time", None, f"{step}.time")
        try:
            await clock.log(int(time.time()))
        except DSecError as error:
            if error.status != 410:
                raise
            return 0  # Nothing more can run, and the step itself tells what the log has instead.
        return int(clock.value)

    def stream_file(
        self, path: str, *, user: str | None = None, step: str | None = None
    ) -> AsyncGenerator[bytes, None]:
        taken = self._take("stream_file", step, path, user)
        pieces = super().stream_file(path, user=user, step=taken.name)

        async def stream() -> AsyncGenerator[bytes, None]:
            async with self._journal.performing(taken), contextlib.aclosing(pieces):
                async for piece in pieces:
                    yield piece

        return stream()

    def fork(
        self,
        count: int = 1,
        *,
        checkpoint: str | None = None,
        wait_s: float | None = None,
        step: str | None = None,
    ) -> Coroutine[Any, Any, Forks[Rollout]]:
        """Copies that are rollouts too. A rerun gets the same ones. Each is stopped by itself."""
        taken = self._take("fork", step, count, checkpoint)

        def take_over(fields: Json) -> Coroutine[Any, Any, Rollout]:
            info = SandboxInfo.from_json(fields)
            numbering = self._journal.numbering.of_fork(taken)
            return _take_over(self._transport, info, None, numbering, self._journal.trainer)

        async def fork(name: str) -> Forks[Rollout]:
            answer = await self._fork(count, checkpoint, wait_s, name)
            copies = await asyncio.gather(*map(take_over, answer["sandboxes"]))
            return Forks(copies, answer["carried"], answer["replayed"])

        return self._journal.perform(taken, fork)

    def start(
        self, command: str | Sequence[str], **options: Unpack[ProcessOptions]
    ) -> Coroutine[Any, Any, Process]:
        async def start(name: str) -> Process:
            options["step"] = name
            process = await Sandbox.start(self, command, **options)
            return self._logged_process(process.info.raw, name)

        return self._journal.perform(take_step(self._journal, "start", command, options), start)

    def get_process(self, process_id: int) -> Coroutine[Any, Any, Process]:
        async def fetch() -> Json:
            return (await Sandbox.get_process(self, process_id)).info.raw

        seen = self._journal.observe("process", process_id, fetch)
        return seen.then(lambda fields: self._logged_process(fields, seen.step))

    def list_processes(self) -> Coroutine[Any, Any, list[Process]]:
        async def fetch() -> list[Json]:
            return [process.info.raw for process in await Sandbox.list_processes(self)]

        seen = self._journal.observe("processes", None, fetch)
        return seen.then(lambda listed: [self._logged_process(each, seen.step) for each in listed])

    def list_checkpoints(self) -> Coroutine[Any, Any, list[Checkpoint]]:
        async def fetch() -> list[Json]:
            return [checkpoint.raw for checkpoint in await Sandbox.list_checkpoints(self)]

        seen = self._journal.observe("checkpoints", None, fetch)
        return seen.then(lambda listed: [Checkpoint.from_json(each) for each in listed])

    def delete_checkpoint(self, name: str) -> Coroutine[Any, Any, None]:
        delete = super().delete_checkpoint
        return self._journal.observe("delete_checkpoint", name, lambda: delete(name)).done()

    def read_console(self, offset: int = 0) -> Coroutine[Any, Any, ConsoleOutput]:
        seen = self._journal.observe("console", offset, lambda: self._fetch_console(offset))
        return seen.then(ConsoleOutput.from_json)

    def wait_for_console(
        self, text: str, *, offset: int = 0, timeout_s: float = 120
    ) -> Coroutine[Any, Any, ConsoleOutput]:
        seen = self._journal.observe(
            "console_wait", [text, offset], lambda: self._watch_console(text, offset, timeout_s)
        )
        return seen.then(seen_or_timeout)

    def pause(self) -> Coroutine[Any, Any, SandboxInfo]:
        return self._change_state("pause", super().pause)

    def resume(self) -> Coroutine[Any, Any, SandboxInfo]:
        return self._change_state("resume", super().resume)

    def _change_state(
        self, name: str, change: Callable[[], Coroutine[Any, Any, SandboxInfo]]
    ) -> Coroutine[Any, Any, SandboxInfo]:
        async def fetch() -> Json:
            return (await change()).raw

        return self._journal.observe(name, None, fetch).then(SandboxInfo.from_json)

    def _take(self, kind: str, step: str | None, *arguments: object) -> Step:
        return self._journal.numbering.take(kind, arguments, step)

    def _logged_process(self, fields: Json, step: str) -> Process:
        return RolloutProcess(self._journal, self._path, ProcessInfo.from_json(fields), step)


class RolloutBlock:
    """What `client.rollout` gives. Enter it, or await it for a rollout that outlives a block."""

    def __init__(
        self, transport: Transport, body: Json, timeout_s: float, trainers: Mapping[str, int]
    ) -> None:
        self._transport = transport
        self._trainers = trainers
        self._body = body
        self._timeout_s = timeout_s
        self._entered: Rollout | None = None

    async def open(self) -> Rollout:
        """Gets or creates the sandbox, and shuts out whoever opened it before."""
        info = await Creation(self._transport, self._body, self._timeout_s).run()
        trainer = self._trainers.get(self._body.get("job", ""))
        warn_of_recovery(info)
        create = self._body if info.durable else None
        return await _take_over(self._transport, info, create, Numbering(), trainer)

    def __await__(self) -> Generator[Any, None, Rollout]:
        return self.open().__await__()

    async def __aenter__(self) -> Rollout:
        self._entered = await self.open()
        return self._entered

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        rollout, self._entered = self._entered, None
        if rollout is not None:
            await rollout.__aexit__(kind, error, trace)


async def _take_over(
    origin: Transport,
    info: SandboxInfo,
    create: Json | None,
    numbering: Numbering,
    trainer: int | None,
) -> Rollout:
    endpoint, retry_s = origin.endpoint, origin.retry_s
    path = sandbox_path(info.id)
    body = to_json({"claim": new_token(), "trainer": trainer})
    opening = MovingTransport(endpoint, retry_s, info, create, first_url=origin.route[0])
    answer = await opening.call(Request("POST", f"{path}/epoch", body=body))
    numbering.identity = (info.job, info.key) if info.key else info.id
    fenced = EpochTransport(
        endpoint, retry_s, opening.info, create, answer["epoch"], first_url=opening.route[0]
    )
    return Rollout(Journal(fenced, path, numbering, trainer))
