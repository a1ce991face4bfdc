"""Sends requests, and turns every way they can fail into a DSecError."""

import asyncio
import contextlib
import functools
import json
import os
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
from yarl import URL

from .endpoint import Endpoint, proxy_for
from .errors import DSecError, PlatformError, bad_answer, error_from, is_outage
from .pool import current_pool
from .retry import Retry
from .upload import Upload

T = TypeVar("T")
Json = dict[str, Any]

# How long the server may be silent, beyond the time that the work itself is allowed.
GRACE_S = 60.0
_CONNECT_S = 10.0
_GATEWAY_STATUSES = (502, 503, 504)


@dataclass(slots=True)
class Request:
    method: str
    path: str
    query: Mapping[str, object] | None = None
    body: Json | Upload | None = None
    work_s: float = 0
    repeatable: bool = True
    node: str | None = None  # The one to answer, for a route that tells of one node.


def new_token() -> str:
    """A key or step that nobody else has, even in a forked child or a seeded run."""
    return os.urandom(16).hex()


def segment(name: str) -> str:
    return quote(name, safe="")


def sandbox_path(sandbox_id: str) -> str:
    return f"/v1/sandboxes/{segment(sandbox_id)}"


def named_path(collection: str, name: str) -> str:
    if not isinstance(name, str) or not name:
        raise ValueError(f"expected the name of one of the {collection}, not {name!r}")
    return f"/v1/{collection}/{segment(name)}"


class Transport:
    """A direct one tries `node_url` first. Of the endpoint's URLs it starts with `first_url`."""

    def __init__(
        self,
        endpoint: Endpoint,
        retry_s: float,
        node_url: str | None = None,
        *,
        epoch: int | None = None,
        first_url: str | None = None,
    ) -> None:
        self.endpoint = endpoint
        self.retry_s = retry_s
        self._lay_routes(node_url, first_url)
        self.headers = {"Authorization": f"Bearer {endpoint.api_key}", "User-Agent": "libdsec"}
        if endpoint.project:
            self.headers["Dsec-Project"] = endpoint.project
        if epoch is not None:
            self.headers["Dsec-Epoch"] = str(epoch)
        self._json_headers = {**self.headers, "Content-Type": "application/json"}

    def __reduce__(self) -> tuple[Any, ...]:
        # Proxies are a matter for the machine that unpickles it.
        return Transport, (self.endpoint, self.retry_s, self._node_url)

    def _lay_routes(self, node_url: str | None, first_url: str | None) -> None:
        urls = self.endpoint.urls
        start = urls.index(first_url) if first_url in urls else 0
        urls = urls[start:] + urls[:start]
        if node_url and self.endpoint.direct:
            own = node_url.rstrip("/")
            urls = (own, *(url for url in urls if url != own))
        self._node_url = node_url
        # The index first: another thread may be reading both, and the list may get shorter.
        self._current = 0
        self._routes = [(url, proxy_for(url)) for url in urls]

    def toward(self, node_url: str | None) -> "Transport":
        """The transport for a sandbox on that node."""
        if not self.endpoint.direct or node_url in (None, self._node_url):
            return self
        return Transport(self.endpoint, self.retry_s, node_url, first_url=self.route[0])

    def plain(self) -> "Transport":
        """One that is tied to no sandbox, node or epoch."""
        return Transport(self.endpoint, self.retry_s, first_url=self.route[0])

    @property
    def follows_moves(self) -> bool:
        return False

    def locate(self, path: str) -> str:
        """Where what was at `path` is now."""
        return path

    @property
    def route(self) -> tuple[str, str | None]:
        """The URL that is in use, and its proxy."""
        return self._routes[self._current]

    def pass_over(self, url: str) -> None:
        """Goes on to the next URL, if that one is still in use."""
        if self.route[0] == url:
            self._current = (self._current + 1) % len(self._routes)

    def retry_for(self, request: Request) -> Retry:
        return Retry(self.retry_s, work_s=request.work_s, repeatable=request.repeatable)

    async def before_retry(self, request: Request, error: DSecError, retry: Retry) -> None:
        """Returns when `request` is worth sending again, or raises `error`."""
        await retry.pause(error)

    async def call(self, request: Request, retry: Retry | None = None) -> Json:
        return await self.fetch(request, read_json, retry)

    async def fetch(
        self,
        request: Request,
        read: Callable[[aiohttp.ClientResponse], Awaitable[T]],
        retry: Retry | None = None,
    ) -> T:
        """Sends `request` until `read` has taken one whole answer."""
        retry = retry or self.retry_for(request)
        while True:
            try:
                async with self.attempt(request) as response:
                    return await read(response)
            except DSecError as error:
                await self.before_retry(request, error, retry)

    @contextlib.asynccontextmanager
    async def attempt(self, request: Request) -> AsyncIterator[aiohttp.ClientResponse]:
        """One try. Also translates the failures of reading the answer inside the block."""
        base, proxy = self.route
        body = request.body
        is_json = isinstance(body, dict)
        headers = self._json_headers if is_json else self.headers
        if request.node:
            headers = {**headers, "Dsec-Node": request.node}
        pool = current_pool()
        try:
            with pool as session, contextlib.ExitStack() as stack:
                if len(self._routes) > 1 and proxy is None:
                    stack.enter_context(pool.liveness.watching(session, base))
                async with session.request(
                    request.method,
                    URL(base + request.path + _query_string(request.query), encoded=True),
                    data=_encode_json(body).encode() if is_json else body,
                    headers=headers,
                    timeout=_timeout(request.work_s + GRACE_S),
                    proxy=proxy,
                    allow_redirects=False,
                ) as response:
                    if response.status >= 300:
                        raise await _read_error(response)
                    yield response
        except (aiohttp.ClientError, asyncio.TimeoutError, ConnectionError) as cause:
            if isinstance(body, Upload) and body.failure:
                raise body.failure from None
            raise self._fail_over(base, _connection_error(base, request, cause)) from cause
        except PlatformError as error:
            self._fail_over(base, error)
            raise

    def _fail_over(self, failed: str, error: PlatformError) -> PlatformError:
        if is_outage(error) or error.code == "timeout":
            self.pass_over(failed)
        return error


async def read_json(response: aiohttp.ClientResponse) -> Json:
    body = await response.read()
    return {"replayed": was_replayed(response)} if response.status == 204 else _parse_object(body)


def was_replayed(response: aiohttp.ClientResponse) -> bool:
    return response.headers.get("Dsec-Replayed") == "true"


async def read_events(
    response: aiohttp.ClientResponse, *, may_end: bool = False
) -> AsyncGenerator[Json, None]:
    """The JSON Lines of a stream.

    Without `may_end`, the caller leaves at its last event, so any end is a loss.
    """
    pending = bytearray()
    async for piece in response.content.iter_any():
        pending += piece
        if b"\n" not in piece:
            continue
        *lines, rest = bytes(pending).split(b"\n")
        pending = bytearray(rest)
        for line in filter(bytes.strip, lines):
            event = _parse_object(line)
            if event.get("event") == "error":
                raise error_from(event.get("error") or {})
            yield event
    if pending or not may_end:
        raise aiohttp.ClientPayloadError("the stream ended early")


_encode_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=os.fspath).encode


def _parse_object(text: bytes) -> Json:
    with contextlib.suppress(ValueError):
        value = json.loads(text)
        if isinstance(value, dict):
            return value
    raise bad_answer(f"expected a JSON object, got {text[:80]!r}")


def _query_string(query: Mapping[str, object] | None) -> str:
    if not query:
        return ""
    given = {name: value for name, value in query.items() if value is not None}
    return "?" + urlencode(given, doseq=True, quote_via=quote)


@functools.lru_cache(maxsize=64)
def _timeout(silence_s: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_S, sock_read=silence_s)


async def _read_error(response: aiohttp.ClientResponse) -> DSecError:
    body = await response.read()
    status = response.status
    header = response.headers.get("Retry-After", "")
    retry_after_s = float(header) if header.isdecimal() else None
    with contextlib.suppress(DSecError):
        fields = _parse_object(body).get("error")
        if isinstance(fields, dict):
            return error_from(fields, status, retry_after_s)
    detail = f"{response.url.origin()} answered {status} {body[:80]!r}"
    if status in _GATEWAY_STATUSES:  # A proxy in front, while the server restarts.
        return PlatformError(
            "unreachable", detail, executed="unknown", status=status, retry_after_s=retry_after_s
        )
    return bad_answer(detail, status)


def _connection_error(base: str, request: Request, cause: Exception) -> PlatformError:
    if isinstance(cause, aiohttp.ClientSSLError):
        return PlatformError("tls_failed", f"cannot trust {base}: {cause}")
    if isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        # aiohttp resends a PUT by itself, so the refused connection may have been its second.
        sent = isinstance(request.body, Upload) and request.body.started
        reason = getattr(cause, "strerror", None) or "timed out"
        return PlatformError(
            "unreachable",
            f'cannot connect to {base} ({reason}); is "dsec serve" running?',
            retryable=not sent,
            executed="unknown" if sent else "no",
        )
    if isinstance(cause, asyncio.TimeoutError):
        message = f"{base} was silent for {request.work_s + GRACE_S:.0f} s"
        return PlatformError("timeout", message, executed="unknown")
    if isinstance(cause, aiohttp.ClientResponseError):
        # Its own text would be no clearer, and its repr holds the request's key.
        return bad_answer(f"{base} did not answer in HTTP ({cause.message})")
    message = f"lost the connection to {base} ({cause or type(cause).__name__})"
    return PlatformError("unreachable", message, executed="unknown")
