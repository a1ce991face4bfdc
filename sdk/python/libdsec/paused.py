"""Waits for a command whose sandbox may be paused half-way, for any length of time."""

import asyncio

from .errors import PlatformError
from .transport import Json, Request, Transport

_FIRST_POLL_S = 0.05
_LONGEST_POLL_S = 5.0
# A pause may have come and gone between two looks. Only a row of silences proves a fault.
_UNEXPLAINED_SILENCES = 3


async def call_through_pauses(transport: Transport, request: Request, sandbox_path: str) -> Json:
    """Sending a step again joins it, but also resumes the sandbox. So the pause is waited out."""
    unexplained = 0
    while True:
        try:
            return await transport.call(request)
        except PlatformError as silence:
            if silence.code != "timeout":
                raise
            try:
                was_paused = await _wait_while_paused(transport, sandbox_path)
            except PlatformError as failure:
                raise silence from failure  # It alone says that the command may have run.
            unexplained = 0 if was_paused else unexplained + 1
            if unexplained == _UNEXPLAINED_SILENCES:
                raise


async def _wait_while_paused(transport: Transport, sandbox_path: str) -> bool:
    was_paused = False
    poll_s = _FIRST_POLL_S
    while (await transport.call(Request("GET", sandbox_path))).get("state") == "paused":
        was_paused = True
        await asyncio.sleep(poll_s)
        poll_s = min(2 * poll_s, _LONGEST_POLL_S)
    return was_paused
