"""When to send a failed request again, and when to give up."""

import asyncio
import random
import time

from .errors import DSecError, is_outage

_FIRST_DELAY_S = 0.05
_LONGEST_DELAY_S = 2.0
# A connection that lasted this long reached a working server, so its loss is a new outage.
_HEALTHY_CONNECTION_S = 5.0
# A step may be what kills its nodes.
_MOST_MOVES = 3


class Retry:
    """The state of one call. It may keep failing for `window_s`, counted from the first failure.

    Work that takes up to `work_s` may see several outages, and gets a window for each. A request
    that isn't `repeatable` is sent again only if it is known not to have run.
    """

    __slots__ = (
        "_deadline",
        "_failures",
        "_may_have_run",
        "_moves",
        "_repeatable",
        "_saw_logged_loss",
        "_sent_at",
        "_window_s",
        "_work_ends",
    )

    def __init__(self, window_s: float, *, work_s: float = 0, repeatable: bool = True) -> None:
        self._window_s = window_s
        self._repeatable = repeatable
        self._sent_at = time.monotonic()
        self._work_ends = self._sent_at + work_s
        self._deadline = 0.0
        self._failures = 0
        self._may_have_run = False
        self._moves = 0
        self._saw_logged_loss = False

    def progressed(self) -> None:
        self._failures = 0

    def count_move(self, loss: DSecError) -> None:
        """Raises `loss` if another move would not help."""
        # It may be the step's logged answer, which every later sandbox would give too.
        is_logged = loss.executed == "yes"
        if self._moves == _MOST_MOVES or (is_logged and self._saw_logged_loss):
            raise loss
        self._moves += 1
        self._saw_logged_loss |= is_logged

    async def pause(self, error: DSecError, *, until: float | None = None) -> None:
        """Sleeps until the next attempt, or raises `error`. `until` replaces the deadline."""
        now = time.monotonic()
        lost = is_outage(error)
        if lost:
            self._may_have_run |= error.executed != "no"
            if self._may_have_run:
                # A refused connection says nothing about the attempts before it.
                error.executed = "unknown"
                error.retryable = False
        if not (error.retryable or (lost and self._repeatable)):
            raise error

        was_healthy = lost and now - self._sent_at >= _HEALTHY_CONNECTION_S
        if was_healthy and error.executed != "no" and now < self._work_ends:
            self.progressed()
        if self._failures == 0:
            self._deadline = now + self._window_s
        left_s = (self._deadline if until is None else until) - now
        least_s = error.retry_after_s or 0.0
        if left_s <= least_s:
            raise error

        await asyncio.sleep(min(least_s + self._backoff_s(), left_s))
        self._failures += 1
        self._sent_at = time.monotonic()

    def _backoff_s(self) -> float:
        ceiling = min(_FIRST_DELAY_S * 2.0 ** min(self._failures, 16), _LONGEST_DELAY_S)
        return _jitter.uniform(ceiling / 2, ceiling)


# Trainers seed the global generator: using it would disturb their runs and align their retries.
_jitter = random.SystemRandom()
