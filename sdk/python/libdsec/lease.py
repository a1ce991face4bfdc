"""Holds a job's lease, from a thread that no work of the trainer's can keep busy."""

import asyncio
import concurrent.futures
import threading
from typing import Any

from .arguments import to_json
from .errors import DSecError, PlatformError
from .retry import Retry
from .transport import Request, Transport

_RENEWALS_PER_TTL = 3
_LEAST_PATIENCE_S = 1.0


class Lease:
    """A normal exit from its block releases it. An exception leaves it to lapse.

    Renewal never gives up. `error` is why the latest one failed, or None.
    """

    def __init__(
        self,
        transport: Transport,
        job: str,
        path: str,
        ttl_s: float,
        remove_after_s: float | None,
        trainers: dict[str, int],
    ) -> None:
        self.error: DSecError | None = None
        self._transport = transport
        self._job = job
        self._path = path
        self._trainers = trainers
        self._trainer: int | None = None
        self._ttl_s = ttl_s
        self._remove_after_s = remove_after_s
        self._held: _Renewer | None = None

    def __repr__(self) -> str:
        return f"Lease({self._path!r}, ttl_s={self._ttl_s:g})"

    def __reduce__(self) -> tuple[Any, ...]:
        # The copy is not held until its own block is entered.
        terms = (self._ttl_s, self._remove_after_s)
        return Lease, (self._transport, self._job, self._path, *terms, self._trainers)

    def _request(self, **fields: object) -> Request:
        terms = {"ttl_s": self._ttl_s, "remove_after_s": self._remove_after_s}
        return Request("PUT", self._path, body=to_json(terms | fields))

    async def __aenter__(self) -> "Lease":
        if self._held:
            raise RuntimeError("this lease is held already")
        job = await self._transport.call(self._request(new_trainer=True))
        self._trainer = self._trainers[self._job] = job["lease"]["trainer"]
        self._held = _Renewer(self)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        held, self._held = self._held, None
        if held is None:
            return
        held.leaving.set_result(None)
        if error is None:
            # A renewal that arrived after the release would take the lease again.
            await asyncio.wrap_future(held.ended)
            await self._transport.call(Request("DELETE", self._path, {"trainer": self._trainer}))

    async def _renew_until(self, leaving: "asyncio.Future[None]") -> None:
        interval_s = self._ttl_s / _RENEWALS_PER_TTL
        # A connection that hangs must not use up the time that another try would need.
        patience_s = max(interval_s, _LEAST_PATIENCE_S)
        wait_s = interval_s
        while True:
            await asyncio.wait([leaving], timeout=wait_s)
            if leaving.done():
                return
            try:
                await asyncio.wait_for(self._transport.call(self._request(), Retry(0)), patience_s)
                self.error = None
            except DSecError as error:
                self.error = error
            except asyncio.TimeoutError:
                message = f"no answer to a renewal in {patience_s:g} s"
                self.error = PlatformError("timeout", message, executed="unknown")
            wait_s = min(interval_s, _LEAST_PATIENCE_S) if self.error else interval_s


class _Renewer(threading.Thread):
    def __init__(self, lease: Lease) -> None:
        super().__init__(name="libdsec-lease", daemon=True)
        self.leaving: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.ended: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.ended.set_running_or_notify_cancel()  # Now a waiter's cancellation can't reach it.
        self._lease = lease
        self.start()

    def run(self) -> None:
        try:
            asyncio.run(self._renew())
        finally:
            self.ended.set_result(None)

    async def _renew(self) -> None:
        await self._lease._renew_until(asyncio.wrap_future(self.leaving))
