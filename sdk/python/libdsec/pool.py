"""One connection pool for each event loop, shared by every client in the process.

Clients therefore hold nothing but an address: they can be pickled, forked and moved between
loops, and a thousand sandboxes unpickled in one worker share their connections.
"""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncGenerator, Coroutine
from typing import Any, TypeVar

import aiohttp

from .liveness import Liveness

T = TypeVar("T")

# How long a cancelled call holds up its caller to avoid stranding a sandbox.
CLEANUP_WAIT_S = 2.0


class Pool:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self.liveness = Liveness()
        self._in_flight = 0
        self._next_limit_check = 64
        self._background: set[asyncio.Task[Any]] = set()
        # A loop offers one hook at its shutdown: it closes the async generators that it started.
        self._shutdown_hook = self._close_at_shutdown()
        with contextlib.suppress(StopIteration):
            self._shutdown_hook.asend(None).send(None)

    def __enter__(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                # With a limit, long commands would starve the calls that could end them.
                connector=aiohttp.TCPConnector(limit=0, socket_factory=self.liveness.make_socket),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("Accept", "Accept-Encoding"),
                auto_decompress=False,
            )
        self._in_flight += 1
        if self._in_flight == self._next_limit_check:
            self._next_limit_check *= 2
            _allow_descriptors(2 * self._next_limit_check)
        return self._session

    def __exit__(self, *exception: object) -> None:
        self._in_flight -= 1

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Runs `work` to its end even if the caller goes away."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._forget)
        return task

    async def close_if_idle(self) -> None:
        if self._session is not None and self._in_flight == 0:
            session, self._session = self._session, None
            await session.close()

    def _forget(self, task: "asyncio.Task[Any]") -> None:
        self._background.discard(task)
        if not task.cancelled():
            task.exception()  # Marks it as seen: there may be nobody left to tell.

    async def _close_at_shutdown(self) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            _pools.pop(asyncio.get_running_loop(), None)
            if self._session is not None:
                await self._session.close()


_pools: dict[asyncio.AbstractEventLoop, Pool] = {}


def current_pool() -> Pool:
    loop = asyncio.get_running_loop()
    pool = _pools.get(loop)
    if pool is None:
        for other in list(_pools):
            if other.is_closed():  # Closed by hand, without the shutdown hook.
                _pools.pop(other, None)
        pool = _pools[loop] = Pool()
    return pool


def _allow_descriptors(wanted: int) -> None:
    """Each call in flight holds a socket, and the usual soft limit is 1,024, or 256 on macOS."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if hard != resource.RLIM_INFINITY:
            wanted = min(wanted, hard)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _disown_after_fork() -> None:
    if not _pools:
        return
    import ctypes

    # The child shares the parent's epoll set. If it ever finalised these connections, even at
    # exit, it would unregister them for the parent too. So they are leaked.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(_pools)))
    _pools.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_after_fork)
