"""A rollout's background process: a rerun sees of it what the first run saw."""

import base64
import contextlib
import dataclasses
from collections.abc import AsyncGenerator, Coroutine
from typing import Any

from .answers import ProcessInfo
from .journal import Journal, Memo
from .numbered import numbered
from .output import OutputCursor
from .process import Process
from .transport import Json


class RolloutProcess(Process):
    """Only a normal exit from its block kills it, since a rerun will need it."""

    def __init__(self, journal: Journal, sandbox_path: str, info: ProcessInfo, step: str) -> None:
        super().__init__(journal.transport, sandbox_path, info)
        self._journal = journal
        self._step = step

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            await super().__aexit__(kind, error, trace)

    write = numbered(Process.write)
    close_stdin = numbered(Process.close_stdin)
    signal = numbered(Process.signal)

    def refresh(self) -> Coroutine[Any, Any, ProcessInfo]:
        async def fetch() -> Json:
            return _fields_of(await Process.refresh(self))

        return self._journal.observe("process", self.id, fetch).then(self._adopt)

    def wait(self, timeout_s: float | None = None) -> Coroutine[Any, Any, ProcessInfo]:
        async def fetch() -> Json | None:
            try:
                return _fields_of(await Process.wait(self, timeout_s))
            except TimeoutError:
                return None

        def use(fields: Json | None) -> ProcessInfo:
            if fields is None:
                raise self._still_running(timeout_s)
            return self._adopt(fields)

        return self._journal.observe("wait", self.id, fetch).then(use)

    def resize(self, rows: int, cols: int) -> Coroutine[Any, Any, None]:
        size = {"process": self.id, "rows": rows, "cols": cols}
        return self._journal.observe(
            "resize", size, lambda: Process.resize(self, rows, cols)
        ).done()

    def kill(self) -> Coroutine[Any, Any, None]:
        return self._journal.observe("kill", self.id, lambda: Process.kill(self)).done()

    def _adopt(self, fields: Json) -> ProcessInfo:
        self.info = ProcessInfo.from_json(fields)
        return self.info

    async def _output_events(self, cursor: OutputCursor) -> AsyncGenerator[Json, None]:
        """Each piece is logged before it is seen, so a rerun gets the same pieces.

        A piece is named by its offset and takes no number, so reading may stop and start anywhere.
        """
        while True:
            memo = self._piece_at(cursor)
            if await memo.look():
                yield memo.value
            else:
                async with contextlib.aclosing(self._events(cursor)) as events:
                    async for event in events:
                        if not _is_news(event, cursor):
                            continue
                        memo = self._piece_at(cursor)
                        await memo.log(event)
                        yield memo.value
                        if memo.value != event:  # It was logged before, and cut elsewhere.
                            break
            if memo.value["event"] == "exit":
                return

    def _piece_at(self, cursor: OutputCursor) -> Memo:
        return Memo(self._journal, "dsec.output", None, f"{self._step}/{self.id}@{cursor.offset}")


def _is_news(event: Json, cursor: OutputCursor) -> bool:
    if event.get("event") == "output":
        size = len(base64.b64decode(event["data_base64"]))
        return bool(size and event["offset"] + size > cursor.offset)
    return event.get("event") == "exit"


def _fields_of(info: ProcessInfo) -> Json:
    # After a wait, `raw` is older than the fields.
    fields = dataclasses.asdict(info)
    return {**fields.pop("raw"), **fields}
