"""A sandbox's TCP ports, reached through the API: by URL, by raw connection, or as a local port."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import time
from dataclasses import dataclass, field

from .errors import DSecError
from .pool import current_pool
from .transport import Transport
from .tunnel import Streams, join, open_tunnel

_POLL_S = 0.1


@dataclass(frozen=True)
class HttpEndpoint:
    """Append a path to `url`, and send `headers`, which hold the API key."""

    url: str
    headers: dict[str, str] = field(repr=False)

    @property
    def websocket_url(self) -> str:
        return "ws" + self.url.removeprefix("http")


class Forward:
    """A port on 127.0.0.1 that leads to the sandbox's, during an `async with` block.

    Any user of this machine can reach it. `error` is why a connection was last turned away.
    """

    def __init__(self, transport: Transport, path: str, local_port: int) -> None:
        self.port = local_port
        self.error: DSecError | None = None
        self._transport = transport
        self._path = path
        self._server: asyncio.Server | None = None
        self._carrying: set[asyncio.Task[None]] = set()

    def __repr__(self) -> str:
        return f"Forward({self.url!r})"

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    async def __aenter__(self) -> Forward:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", self.port)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, kind: object, error: object, trace: object) -> None:
        if self._server:
            self._server.close()
        for task in self._carrying:
            task.cancel()
        await asyncio.gather(*self._carrying, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._carry((reader, writer)))
        self._carrying.add(task)
        task.add_done_callback(self._carrying.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _carry(self, local: Streams) -> None:
        try:
            await join(local, await open_tunnel(self._transport, self._path))
        except DSecError as error:
            self.error = error


class PortCalls:
    """A part of `Sandbox`. What goes through a port is no step: it is not logged or replayed."""

    _transport: Transport
    _path: str

    def http_endpoint(self, port: int) -> HttpEndpoint:
        """For any HTTP or WebSocket client. Your own Authorization header goes to the service."""
        headers = dict(self._transport.headers)
        del headers["Authorization"], headers["User-Agent"]
        headers["Dsec-Key"] = self._transport.endpoint.api_key
        path = self._transport.locate(self._port_path(port))
        return HttpEndpoint(f"{self._transport.route[0]}{path}/http", headers)

    async def connect(self, port: int, *, wait_s: float = 0) -> Streams:
        """As `asyncio.open_connection`. If the port is closed, it tries for up to `wait_s`."""
        deadline = time.monotonic() + wait_s
        while True:
            try:
                return await open_tunnel(self._transport, f"{self._port_path(port)}/tcp")
            except DSecError as error:
                if error.code != "port_closed" or time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(_POLL_S)

    async def wait_for_port(self, port: int, *, timeout_s: float = 60) -> None:
        """Until a connection is accepted, or else the error port_closed."""
        _, writer = await self.connect(port, wait_s=timeout_s)
        writer.close()
        with contextlib.suppress(OSError):
            await writer.wait_closed()

    def forward(self, port: int, local_port: int = 0) -> Forward:
        """For `async with`. With `local_port` 0, a free one is picked."""
        return Forward(self._transport, f"{self._port_path(port)}/tcp", local_port)

    def _port_path(self, port: int) -> str:
        if not 0 < port < 65536:
            raise ValueError(f"the port must be from 1 to 65535, not {port}")
        return f"{self._path}/ports/{port:d}"


async def as_socket(streams: Streams) -> socket.socket:
    """A blocking socket, which the running loop joins to `streams` until both ends are done."""
    ours, theirs = socket.socketpair()
    current_pool().spawn(join(await asyncio.open_connection(sock=ours), streams))
    return theirs
