"""Runs coroutines for synchronous callers, on one event loop in a thread of its own.

So the caller may be any thread, including one that already runs a loop, as a notebook's does.
"""

import asyncio
import atexit
import concurrent.futures
import contextlib
import os
import sys
import threading
from collections.abc import AsyncIterator, Coroutine, Iterator
from typing import Any, TypeVar

from .pool import CLEANUP_WAIT_S

T = TypeVar("T")


class _Portal:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, name="libdsec", daemon=True)
        self.thread.start()


_portal: _Portal | None = None
_portal_lock = threading.Lock()


def run(work: Coroutine[Any, Any, T]) -> T:
    portal = _portal or _start()
    if threading.current_thread() is portal.thread:
        work.close()
        raise RuntimeError("a callback from libdsec cannot make synchronous libdsec calls")
    ended = threading.Event()

    async def run_and_tell() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = asyncio.run_coroutine_threadsafe(run_and_tell(), portal.loop)
    try:
        return future.result()
    except BaseException:
        # On Ctrl-C the process may be about to exit, so the call's clean-up is waited for.
        if future.cancel():
            ended.wait(CLEANUP_WAIT_S + 1)
        raise


def run_from_finalizer(work: Coroutine[Any, Any, None]) -> None:
    """As `run`, but the collector may also call it in the loop's own thread, which cannot wait."""
    if _portal is not None and threading.current_thread() is _portal.thread:
        asyncio.run_coroutine_threadsafe(work, _portal.loop)
    else:
        run(work)


def iterate(source: AsyncIterator[T]) -> Iterator[T]:
    """If the caller leaves early, the loop closes `source` once it is dropped."""

    async def take() -> list[T]:
        try:
            return [await anext(source)]
        except StopAsyncIteration:
            return []

    while taken := run(take()):
        yield taken[0]


def _start() -> _Portal:
    global _portal
    with _portal_lock:
        if _portal is None:
            _portal = _Portal()
        return _portal


def _forget_after_fork() -> None:
    # The loop's thread does not exist in the child, and the lock may have been held.
    global _portal, _portal_lock
    _portal = None
    _portal_lock = threading.Lock()


@atexit.register
def _close_connections() -> None:
    if _portal is not None:
        closing = asyncio.run_coroutine_threadsafe(_portal.loop.shutdown_asyncgens(), _portal.loop)
        with contextlib.suppress(concurrent.futures.TimeoutError):
            closing.result(CLEANUP_WAIT_S)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_after_fork)
