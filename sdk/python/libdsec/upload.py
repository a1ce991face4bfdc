"""A request body that streams from a file, and starts again from the top on each attempt."""

import asyncio
import io
import threading
from typing import IO

from aiohttp.abc import AbstractStreamWriter
from aiohttp.payload import Payload

CHUNK_BYTES = 1 << 20
_STALL_S = 60.0


class Upload(Payload):
    def __init__(self, source: IO[bytes]) -> None:
        super().__init__(source, content_type="application/octet-stream")
        self._source = source
        self._length = source.seek(0, io.SEEK_END)
        # A read from an abandoned attempt may still be running in its thread.
        self._position_lock = threading.Lock()
        self.started = False
        # aiohttp reports a failed read of ours as a network error, which would be retried.
        self.failure: OSError | None = None

    @property
    def size(self) -> int:
        return self._length

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("an upload is not text")

    async def write(self, writer: AbstractStreamWriter) -> None:
        self.started = True
        offset = 0
        while offset < self._length:
            if isinstance(self._source, io.BytesIO):
                chunk = self._read(offset)
            else:
                chunk = await asyncio.to_thread(self._read, offset)
            await asyncio.wait_for(writer.write(chunk), _STALL_S)
            offset += len(chunk)

    def _read(self, offset: int) -> bytes:
        try:
            with self._position_lock:
                self._source.seek(offset)
                chunk = self._source.read(min(CHUNK_BYTES, self._length - offset))
            if not chunk:
                raise OSError(f"{self._source.name} shrank while it was being uploaded")
        except OSError as failure:
            self.failure = failure
            raise
        return chunk
