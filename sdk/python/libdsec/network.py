"""The client's calls on recordings of sandboxes' HTTP and HTTPS."""

from dataclasses import dataclass

from .answers import Answer
from .transport import Request, Transport, segment


@dataclass(frozen=True, kw_only=True)
class RecordingInfo(Answer):
    name: str
    responses: int = 0
    size_bytes: int = 0


class RecordingCalls:
    """A part of `DSecClient`."""

    _transport: Transport

    async def list_recordings(self) -> list[RecordingInfo]:
        answer = await self._transport.call(Request("GET", "/v1/recordings"))
        return [RecordingInfo.from_json(fields) for fields in answer["recordings"]]

    async def delete_recording(self, name: str) -> None:
        await self._transport.call(Request("DELETE", f"/v1/recordings/{segment(name)}"))
