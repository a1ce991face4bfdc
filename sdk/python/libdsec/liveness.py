"""Tells a long command from a node that has fallen silent, and cuts connections to that."""

import asyncio
import contextlib
import socket
import weakref
from collections import Counter
from collections.abc import Iterator

import aiohttp
from yarl import URL

PROBE_EVERY_S = 5.0
# Of a second each. They are counted, so that a caller who blocks the loop uses up only one.
TICKS_FOR_ANSWER = 20

_TCP_OPTIONS = {
    "TCP_KEEPIDLE": 10,
    "TCP_KEEPALIVE": 10,
    "TCP_KEEPINTVL": 5,
    "TCP_KEEPCNT": 4,
    "TCP_USER_TIMEOUT": 60_000,  # Keepalive does not run while data waits to be acknowledged.
}


class Liveness:
    def __init__(self) -> None:
        self._peers: weakref.WeakKeyDictionary[socket.socket, object] = weakref.WeakKeyDictionary()
        self._calls: Counter[str] = Counter()
        self._watchers: dict[str, asyncio.Task[None]] = {}

    def make_socket(self, address: aiohttp.AddrInfoType) -> socket.socket:
        """The kernel then notices a machine that has gone."""
        made = socket.socket(*address[:3])
        made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _TCP_OPTIONS.items():
            with contextlib.suppress(AttributeError, OSError):  # Not every system has each.
                made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        self._peers[made] = address[4][:2]
        return made

    @contextlib.contextmanager
    def watching(self, session: aiohttp.ClientSession, url: str) -> Iterator[None]:
        """Around a call. This notices a server that is stuck on a machine that is up."""
        self._calls[url] += 1
        if url not in self._watchers:
            self._watchers[url] = asyncio.create_task(self._watch(session, url))
        try:
            yield
        finally:
            self._calls[url] -= 1
            if self._calls[url] == 0:
                self._watchers.pop(url).cancel()

    async def _watch(self, session: aiohttp.ClientSession, url: str) -> None:
        while True:
            await asyncio.sleep(PROBE_EVERY_S)
            if await _is_silent(session, url):
                with contextlib.suppress(OSError):
                    await self._cut(URL(url))

    async def _cut(self, url: URL) -> None:
        found = await asyncio.get_running_loop().getaddrinfo(url.host, url.port)
        addresses = {address[4][:2] for address in found}
        for made, peer in list(self._peers.items()):
            if peer in addresses:
                with contextlib.suppress(OSError):
                    made.shutdown(socket.SHUT_RDWR)


async def _is_silent(session: aiohttp.ClientSession, url: str) -> bool:
    async def ask() -> None:
        with contextlib.suppress(aiohttp.ClientError, asyncio.TimeoutError, OSError):
            async with session.get(f"{url}/healthz", allow_redirects=False) as response:
                await response.read()

    probe = asyncio.create_task(ask())
    try:
        for _ in range(TICKS_FOR_ANSWER):
            await asyncio.wait([probe], timeout=1)
        return not probe.done()
    finally:
        probe.cancel()
