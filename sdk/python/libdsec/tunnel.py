"""Connections that the server has switched from HTTP to raw bytes, which aiohttp cannot give."""

import asyncio
import base64
import contextlib
import json
import socket
import ssl
from urllib.parse import unquote, urlsplit

from .errors import DSecError, PlatformError, bad_answer, error_from, is_outage
from .transport import Request, Transport

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_CONNECT_S = 10
# The answer may wait for the resume of a VM.
_ANSWER_S = 600
_LARGEST_ERROR = 1 << 16
_PIECE = 1 << 18


async def open_tunnel(transport: Transport, path: str) -> Streams:
    request = Request("GET", path)
    retry = transport.retry_for(request)
    while True:
        request.path = transport.locate(path)
        try:
            return await _attempt(transport, request.path)
        except DSecError as error:
            await transport.before_retry(request, error, retry)


async def join(one: Streams, other: Streams) -> None:
    """Carries bytes both ways until each has ended, and closes both."""
    try:
        await asyncio.gather(_pour(one[0], other[1]), _pour(other[0], one[1]))
    except OSError:
        pass
    finally:
        one[1].close()
        other[1].close()


async def _pour(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    while piece := await source.read(_PIECE):
        if sink.is_closing():
            raise ConnectionResetError
        sink.write(piece)
        await sink.drain()
    if sink.can_write_eof():
        sink.write_eof()
    else:  # asyncio's TLS cannot end one direction.
        sink.close()


async def _attempt(transport: Transport, path: str) -> Streams:
    base, proxy = transport.route
    parts = urlsplit(base)
    headers = {"Host": parts.netloc, "Connection": "Upgrade", "Upgrade": "tcp", **transport.headers}
    try:
        with contextlib.ExitStack() as on_failure:
            reader, writer = await asyncio.wait_for(_reach(base, proxy), _CONNECT_S)
            on_failure.callback(writer.close)
            writer.write(_head(f"GET {parts.path}{path}", headers))
            await asyncio.wait_for(_expect_switch(reader, base), _ANSWER_S)
            on_failure.pop_all()
            return reader, writer
    except PlatformError as error:
        if is_outage(error):
            transport.pass_over(base)
        raise
    except ssl.SSLCertVerificationError as cause:
        raise PlatformError("tls_failed", f"cannot trust {base}: {cause}") from cause
    except (OSError, EOFError, asyncio.TimeoutError) as cause:
        transport.pass_over(base)
        message = f'cannot reach {base} ({cause or "timed out"}); is "dsec serve" running?'
        raise PlatformError("unreachable", message, retryable=True) from cause
    except (asyncio.LimitOverrunError, ValueError, IndexError) as cause:
        raise bad_answer(f"{base} did not answer in HTTP") from cause


def _head(start: str, headers: dict[str, str]) -> bytes:
    lines = [f"{start} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return ("\r\n".join(lines) + "\r\n\r\n").encode()


async def _reach(base: str, proxy: str | None) -> Streams:
    parts = urlsplit(base)
    host = parts.hostname or ""
    secure = parts.scheme == "https"
    port = parts.port or (443 if secure else 80)
    if proxy is None:
        return await asyncio.open_connection(host, port, ssl=secure or None)
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    through = await asyncio.to_thread(_through_proxy, proxy, authority)
    return await asyncio.open_connection(
        sock=through, ssl=secure or None, server_hostname=host if secure else None
    )


def _through_proxy(proxy: str, authority: str) -> socket.socket:
    parts = urlsplit(proxy)
    headers = {"Host": authority}
    if parts.username is not None:
        login = unquote(f"{parts.username}:{parts.password or ''}").encode()
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    with contextlib.ExitStack() as on_failure:
        address = (parts.hostname or "", parts.port or 80)
        through = on_failure.enter_context(socket.create_connection(address, _CONNECT_S))
        through.sendall(_head(f"CONNECT {authority}", headers))
        answer = b""
        # The server says nothing until it is asked, so no byte of its own is taken here.
        while not answer.endswith(b"\r\n\r\n") and len(answer) < _LARGEST_ERROR:
            if not (piece := through.recv(4096)):
                break
            answer += piece
        if answer.split()[1:2] != [b"200"]:
            raise ConnectionError(f"its proxy answered {answer[:40]!r}")
        on_failure.pop_all()
        return through


async def _expect_switch(reader: asyncio.StreamReader, base: str) -> None:
    start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
    status = int(start.split()[1])
    if status == 101:
        return
    headers = {name.lower(): value for name, _, value in (line.partition(":") for line in lines)}
    body = await reader.readexactly(min(int(headers.get("content-length", 0)), _LARGEST_ERROR))
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
        raise error_from(json.loads(body)["error"], status)
    if status in (502, 503, 504):  # A proxy in front, while the server restarts.
        raise ConnectionError(f"it answered {status}")
    raise bad_answer(f"{base} answered {status} {body[:80]!r}", status)
