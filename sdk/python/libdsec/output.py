"""Turns a process's output events into text, across reconnects and split characters."""

import base64
import codecs
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class OutputChunk:
    """A piece of "stdout" or "stderr".

    `data` is exact. `text` holds the characters that this piece completes. `offset` counts the
    bytes of both streams before it, and `dropped_bytes` those lost just before it.
    """

    stream: str
    text: str
    data: bytes
    offset: int
    dropped_bytes: int = 0

    @property
    def next_offset(self) -> int:
        return self.offset + len(self.data)


class OutputCursor:
    """A reader's position, with the start of any character that is still incomplete."""

    def __init__(self, offset: int = 0) -> None:
        self.offset = offset
        self._partial: dict[str, bytes] = {}

    def advance(self, event: dict[str, Any]) -> list[OutputChunk]:
        data = base64.b64decode(event["data_base64"])
        start = event["offset"]
        if start < self.offset:  # Sent again after a reconnect.
            data = data[self.offset - start :]
            start = self.offset
        if not data:
            return []

        dropped = start - self.offset
        # Bytes from both sides of a gap must not join into a character that was never written.
        chunks = self.flush() if dropped else []
        stream = event["stream"]
        undecoded = self._partial.get(stream, b"") + data
        text, used = codecs.utf_8_decode(undecoded, "replace", False)
        self._partial[stream] = undecoded[used:]
        self.offset = start + len(data)
        return [*chunks, OutputChunk(stream, text, data, start, dropped)]

    def flush(self) -> list[OutputChunk]:
        """Replacement characters for what will never be completed."""
        partial, self._partial = self._partial, {}
        return [
            OutputChunk(stream, data.decode(errors="replace"), b"", self.offset)
            for stream, data in partial.items()
            if data
        ]
