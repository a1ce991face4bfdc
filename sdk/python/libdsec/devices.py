"""A VM's serial console, and a full VM's screen, keyboard and mouse."""

import asyncio
import base64
import io
import time
from collections.abc import Sequence
from dataclasses import dataclass

from . import transfer
from .answers import Answer
from .arguments import list_of
from .transport import Json, Request, Transport, new_token

# For the longest text, behind the resume of a paused VM.
_WORK_S = 600
_POLL_S = 0.1
_KEPT_BYTES = 1 << 20
_SHOWN_BYTES = 200
_LARGEST_SCREENSHOT = 256 << 20


@dataclass(frozen=True, kw_only=True)
class ConsoleOutput(Answer):
    """`offset` is past the one asked for if those bytes are no longer kept."""

    output: str = ""
    offset: int
    next_offset: int

    @property
    def output_bytes(self) -> bytes:
        encoded = self.raw.get("output_base64")
        return base64.b64decode(encoded) if encoded else self.output.encode()


class DeviceCalls:
    """A part of `Sandbox`."""

    _transport: Transport
    _path: str

    async def read_console(self, offset: int = 0) -> ConsoleOutput:
        """What the guest has printed from `offset` on, without waiting. The last 1 MiB is kept."""
        return ConsoleOutput.from_json(await self._fetch_console(offset))

    async def wait_for_console(
        self, text: str, *, offset: int = 0, timeout_s: float = 120
    ) -> ConsoleOutput:
        """The output from `offset` to the end of the first `text`, or else TimeoutError."""
        return seen_or_timeout(await self._watch_console(text, offset, timeout_s))

    async def write_console(self, data: str, *, step: str | None = None) -> None:
        """At most 4096 bytes, as if typed. No newline is added."""
        await self._send_input("console", {"input": data}, step)

    async def screenshot(self, *, step: str | None = None) -> bytes:
        """The screen, as a PNG. With a step, the log keeps it."""
        sink = io.BytesIO()
        request = Request("GET", f"{self._path}/screenshot", {"step": step}, work_s=_WORK_S)
        await transfer.receive(self._transport, request, sink, _LARGEST_SCREENSHOT)
        return sink.getvalue()

    async def type_text(self, text: str, *, step: str | None = None) -> None:
        """At most 4096 ASCII characters, on a US keyboard."""
        await self._send_input("keyboard", {"text": text}, step)

    async def press_keys(self, keys: Sequence[str], *, step: str | None = None) -> None:
        """At most 256 in turn, such as ["ctrl+alt+f2", "enter"]."""
        await self._send_input("keyboard", {"keys": list_of(keys, "keys")}, step)

    async def mouse(
        self,
        x: int,
        y: int,
        button: str = "none",
        *,
        action: str = "click",
        step: str | None = None,
    ) -> None:
        """Moves to that pixel, then uses `button`: left, middle, right, wheel_up or wheel_down.

        `action` is click, double_click, press or release.
        """
        await self._send_input("mouse", {"x": x, "y": y, "button": button, "action": action}, step)

    async def _send_input(self, device: str, fields: Json, step: str | None) -> None:
        body = {**fields, "step": step or new_token()}
        request = Request("POST", f"{self._path}/{device}", body=body, work_s=_WORK_S)
        await self._transport.call(request)

    async def _fetch_console(self, offset: int) -> Json:
        request = Request("GET", f"{self._path}/console", {"offset": offset})
        return await self._transport.call(request)

    async def _watch_console(self, text: str, offset: int, timeout_s: float) -> Json:
        """A timeout is an answer too, so that a rollout can log it."""
        wanted = text.encode()
        deadline = time.monotonic() + timeout_s
        seen = b""
        while True:
            page = ConsoleOutput.from_json(await self._fetch_console(offset))
            follows = page.offset == offset
            seen = (seen[-_KEPT_BYTES:] if follows else b"") + page.output_bytes
            offset = page.next_offset
            if (found := seen.find(wanted)) >= 0:
                return _fields_of(seen[: found + len(wanted)], offset - len(seen))
            if time.monotonic() >= deadline:
                last = seen[-_SHOWN_BYTES:].decode(errors="replace")
                return {"timeout": f"no {text!r} on the console in {timeout_s:g} s, after {last!r}"}
            await asyncio.sleep(_POLL_S)


def seen_or_timeout(fields: Json) -> ConsoleOutput:
    if "timeout" in fields:
        raise TimeoutError(fields["timeout"])
    return ConsoleOutput.from_json(fields)


def _fields_of(data: bytes, offset: int) -> Json:
    output = data.decode(errors="replace")
    fields = {"output": output, "offset": offset, "next_offset": offset + len(data)}
    if output.encode() != data:
        fields["output_base64"] = base64.b64encode(data).decode()
    return fields
