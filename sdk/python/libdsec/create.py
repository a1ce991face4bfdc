"""Creates a sandbox such that a caller who gives up leaves none behind."""

import asyncio
import math
import time
import warnings

from .answers import SandboxInfo
from .errors import DSecError, DSecWarning, PlatformError
from .pool import CLEANUP_WAIT_S, current_pool
from .retry import Retry
from .transport import Json, Request, Transport, new_token, read_json, segment

# Lets the server's own refusal arrive, which says more than a timeout of ours would.
_ANSWER_GRACE_S = 5.0


def _is_unanswered(error: DSecError) -> bool:
    return error.status is None or error.code == "node_unavailable"


class Creation:
    def __init__(
        self, transport: Transport, body: Json, timeout_s: float, *, longest_try_s: float = math.inf
    ) -> None:
        self._transport = transport
        # A caller's key may name a sandbox that was there before, and finds it again later.
        self._ours = "key" not in body
        self._body = {"key": new_token(), **body}
        self._timeout_s = timeout_s
        self._longest_try_s = longest_try_s
        self._deadline = time.monotonic() + timeout_s
        self._abandoned = False
        self._may_exist = False

    async def run(self) -> SandboxInfo:
        pool = current_pool()
        # Its own task: only the answer tells for sure which sandbox there is to delete.
        sending = pool.spawn(self._send())
        try:
            await asyncio.wait([sending], timeout=self._timeout_s + _ANSWER_GRACE_S)
            if not sending.done():
                message = f"no sandbox after {self._timeout_s:g} s"
                raise PlatformError("timeout", message, executed="unknown")
            info = SandboxInfo.from_json(sending.result())
            for warning in info.warnings:
                warnings.warn(warning, DSecWarning, stacklevel=3)  # May be set to raise.
            return info
        except BaseException as error:
            self._abandoned = True
            if self._ours and not isinstance(error, GeneratorExit):
                await asyncio.wait([pool.spawn(self._discard(sending))], timeout=CLEANUP_WAIT_S)
            raise

    async def _send(self) -> Json:
        retry = Retry(self._transport.retry_s, work_s=self._timeout_s)
        wait_s = self._timeout_s
        import_failure: DSecError | None = None
        was_missing = False
        while not self._abandoned:
            wait_s = min(wait_s, self._longest_try_s)
            body = {**self._body, "wait_s": wait_s}
            request = Request("POST", "/v1/sandboxes", body=body, work_s=wait_s)
            existed, self._may_exist = self._may_exist, True
            try:
                async with self._transport.attempt(request) as response:
                    return await read_json(response)
            except DSecError as error:
                self._may_exist = existed or error.executed != "no"
                if error.code == "store_unavailable":
                    import_failure = error
                if time.monotonic() >= self._deadline:
                    # The last try has no time to see its import fail as the others did.
                    cause = import_failure if error.code == "image_importing" else None
                    self._give_up(cause or error)
                # A full server is worth the whole timeout; a missing server, node or registry only
                # the usual window, which the wait for room must not have used up.
                is_missing = _is_unanswered(error) or error is import_failure
                if is_missing and not was_missing:
                    retry.progressed()
                was_missing = is_missing
                await retry.pause(error, until=None if is_missing else self._deadline)
            wait_s = round(max(self._deadline - time.monotonic(), 0), 3)
        raise PlatformError("timeout", "the create was abandoned")

    def _give_up(self, error: DSecError) -> None:
        if self._may_exist and _is_unanswered(error):
            error.executed = "unknown"
        raise error

    async def _discard(self, sending: "asyncio.Task[Json]") -> None:
        await asyncio.wait([sending])
        if not sending.cancelled() and sending.exception() is None:
            found = [sending.result()]
        elif self._may_exist:
            query = {"key": self._body["key"], "job": self._body.get("job")}
            found = (await self._transport.call(Request("GET", "/v1/sandboxes", query)))[
                "sandboxes"
            ]
        else:
            return
        for sandbox in found:
            await self._transport.call(Request("DELETE", f"/v1/sandboxes/{segment(sandbox['id'])}"))
