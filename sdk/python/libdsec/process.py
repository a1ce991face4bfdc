"""A handle on a background process or terminal."""

import asyncio
import contextlib
import dataclasses
import io
from collections.abc import AsyncGenerator
from signal import Signals

from .answers import ProcessInfo
from .errors import DSecError
from .output import OutputChunk, OutputCursor
from .transport import Json, Request, Transport, new_token, read_events
from .upload import Upload

_STDIN_PIECE_BYTES = 1 << 20
_STDIN_WAIT_S = 30


class Process:
    """Leaving its `async with` block kills it. Dropping it does not."""

    def __init__(self, transport: Transport, sandbox_path: str, info: ProcessInfo) -> None:
        self.id = info.id
        self.info = info
        self._transport = transport
        self._path = f"{sandbox_path}/processes/{info.id}"
        self._cursor = OutputCursor()

    def __repr__(self) -> str:
        return f"Process({self.id}, pid={self.info.pid})"

    async def __aenter__(self) -> "Process":
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            await self.kill()
        except DSecError as failure:
            already_gone = failure.code in ("not_found", "sandbox_stopped")
            if error is None and not already_gone:
                raise

    async def refresh(self) -> ProcessInfo:
        """Fetches `info` again."""
        self.info = ProcessInfo.from_json(await self._transport.call(Request("GET", self._path)))
        return self.info

    def output(self, offset: int | None = None) -> AsyncGenerator[OutputChunk, None]:
        """Its output until it ends, from `offset` or from where this handle last stopped."""
        if offset is not None:
            self._cursor = OutputCursor(offset)
        return self._follow(self._cursor, self._output_events(self._cursor))

    async def wait(self, timeout_s: float | None = None) -> ProcessInfo:
        """Waits for its end, or raises TimeoutError and leaves it running.

        This counts as a reader, so only the last 1 MiB is left for `output` afterwards.
        """
        try:
            await asyncio.wait_for(self._drain(), timeout_s)
        except asyncio.TimeoutError:  # Not the built-in one before Python 3.11.
            raise self._still_running(timeout_s) from None
        return self.info

    def _still_running(self, timeout_s: float | None) -> TimeoutError:
        return TimeoutError(f"process {self.id} still runs after {timeout_s} s")

    async def write(
        self, data: str | bytes, *, close: bool = False, step: str | None = None
    ) -> None:
        """Sends `data` to its input, and with `close` then ends the input."""
        data = data.encode() if isinstance(data, str) else data
        step = step or new_token()
        starts = range(0, max(len(data), 1), _STDIN_PIECE_BYTES)
        for start in starts:
            query = {
                "step": f"{step}+{start}" if start else step,
                "close": "true" if close and start == starts[-1] else None,
            }
            body = Upload(io.BytesIO(data[start : start + _STDIN_PIECE_BYTES]))
            request = Request("POST", f"{self._path}/stdin", query, body, _STDIN_WAIT_S)
            await self._transport.call(request)

    async def close_stdin(self, *, step: str | None = None) -> None:
        """On a terminal, types Ctrl-D."""
        await self.write(b"", close=True, step=step)

    async def signal(self, signal: int | str, *, step: str | None = None) -> None:
        """Signals its process group. Takes a name such as "SIGTERM", or a Linux number."""
        if isinstance(signal, Signals):
            signal = signal.name  # This system's numbers may not be Linux's.
        body = {"signal": signal, "step": step or new_token()}
        await self._transport.call(Request("POST", f"{self._path}/signal", body=body))

    async def resize(self, rows: int, cols: int) -> None:
        body = {"rows": rows, "cols": cols}
        await self._transport.call(Request("POST", f"{self._path}/resize", body=body))

    async def kill(self) -> None:
        """Kills it and all that it started."""
        await self._transport.call(Request("DELETE", self._path))

    async def _drain(self) -> None:
        cursor = OutputCursor(self._cursor.offset)
        async with contextlib.aclosing(self._follow(cursor, self._events(cursor))) as chunks:
            async for _ in chunks:
                pass

    async def _follow(
        self, cursor: OutputCursor, events: AsyncGenerator[Json, None]
    ) -> AsyncGenerator[OutputChunk, None]:
        async with contextlib.aclosing(events):
            async for event in events:
                for chunk in self._take(event, cursor):
                    yield chunk

    def _output_events(self, cursor: OutputCursor) -> AsyncGenerator[Json, None]:
        return self._events(cursor)

    async def _events(self, cursor: OutputCursor) -> AsyncGenerator[Json, None]:
        """Up to the exit. The reader advances `cursor`, which says where to reconnect."""
        request = Request("GET", f"{self._path}/output")
        retry = self._transport.retry_for(request)
        while True:
            request.query = {"offset": cursor.offset}
            try:
                async with (
                    self._transport.attempt(request) as response,
                    contextlib.aclosing(read_events(response)) as events,
                ):
                    async for event in events:
                        position = cursor.offset
                        yield event
                        if event.get("event") == "exit":
                            return
                        if event.get("event") == "heartbeat" or cursor.offset > position:
                            retry.progressed()
            except DSecError as error:
                await self._transport.before_retry(request, error, retry)

    def _take(self, event: Json, cursor: OutputCursor) -> list[OutputChunk]:
        if event.get("event") == "output":
            return cursor.advance(event)
        if event.get("event") == "exit":
            self.info = dataclasses.replace(
                self.info, running=False, outcome=event["outcome"], exit_code=event["exit_code"]
            )
            return cursor.flush()
        return []
