"""A loopback proxy in front of an S3 server, which counts what passes and can spoil it."""

import contextlib
import http.client
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from .throttle import Throttle

PIECE = 256 << 10


@dataclass(frozen=True)
class Request:
    method: str
    target: str  # The path and the query.
    headers: dict[str, str]  # With names in lower case.


@dataclass
class Fault:
    kind: str = "none"
    value: Any = None
    when: Callable[[Request], object] = lambda _: True
    times: float = float("inf")


class FaultyProxy:
    """Point dsec at it with `{**seaweedfs.env, **proxy.env}`.

    One fault holds at a time, until `heal`. Each takes `when=`, a test of the `Request`, and
    `times=`, the number of requests to spoil.
    """

    def __init__(self, upstream: str, tls: ssl.SSLContext | None = None) -> None:
        self.upstream = urlsplit(upstream).netloc
        self.log: list[Request] = []
        self.connections = 0
        self.bytes_read = 0  # Of the bodies of answers.
        self.bytes_written = 0  # Of the bodies of requests.
        self.hung = 0  # Requests that are waiting for `heal`.
        self._fault = Fault()
        self._changed = threading.Condition()
        self._server = _Server(("127.0.0.1", 0), _Relay)
        self._server.proxy = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.env = {"AWS_ENDPOINT_URL": self.endpoint, "AWS_ENDPOINT_URL_S3": self.endpoint}
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self) -> "FaultyProxy":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.refuse()
        self._server.shutdown()
        self._server.server_close()

    @property
    def requests(self) -> int:
        return len(self.log)

    def reset_counts(self) -> None:
        with self._changed:
            self.log = []
            self.connections = self.bytes_read = self.bytes_written = 0

    def heal(self) -> None:
        self._switch(Fault())

    def refuse(self, **scope: Any) -> None:
        """Resets the connection in place of an answer."""
        self._switch(Fault("refuse", **scope))

    def hang(self, **scope: Any) -> None:
        self._switch(Fault("hang", **scope))

    def slow(self, delay_s: float = 0, bytes_per_s: float | None = None, **scope: Any) -> None:
        """Delays each answer, and limits the speed of all answers together."""
        self._switch(Fault("slow", (delay_s, Throttle(bytes_per_s)), **scope))

    def answer(self, status: int = 503, code: str = "SlowDown", **scope: Any) -> None:
        """Gives an S3 error without asking the server."""
        self._switch(Fault("answer", (status, code), **scope))

    def cut_bodies(self, **scope: Any) -> None:
        """Closes the connection halfway through the body."""
        self._switch(Fault("cut", **scope))

    def flip_bytes(self, **scope: Any) -> None:
        """Inverts one byte in every 4096 of the body."""
        self._switch(Fault("flip", **scope))

    def lose_answers(self, **scope: Any) -> None:
        """Lets the server do the work, and then resets the connection."""
        self._switch(Fault("lose", **scope))

    def _switch(self, fault: Fault) -> None:
        with self._changed:
            self._fault = fault
            self._changed.notify_all()

    def _count(self, name: str, more: int) -> None:
        with self._changed:
            setattr(self, name, getattr(self, name) + more)

    def _fault_for(self, request: Request) -> Fault:
        with self._changed:
            self.log.append(request)
            while (fault := self._fault).times > 0 and fault.when(request):
                fault.times -= 1
                if fault.kind != "hang":
                    return fault
                self.hung += 1
                self._changed.wait_for(lambda: self._fault is not fault)
                self.hung -= 1
            return Fault()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    proxy: FaultyProxy


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.proxy._count("connections", 1)
        self._upstream = http.client.HTTPConnection(self.server.proxy.upstream, timeout=120)
        with contextlib.closing(self._upstream), contextlib.suppress(OSError):
            super().handle()

    def _reset(self) -> None:
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def _relay(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        self.server.proxy._count("bytes_written", len(body))
        fault = self.server.proxy._fault_for(Request(self.command, self.path, dict(headers)))
        if fault.kind == "refuse":
            return self._reset()
        if fault.kind == "answer":
            status, code = fault.value
            error = f"<Error><Code>{code}</Code><Message>Injected.</Message></Error>".encode()
            return self._send(status, [("Content-Length", str(len(error)))], error, Fault())
        self._upstream.request(self.command, self.path, body or None, headers)
        answer = self._upstream.getresponse()
        content = answer.read()
        if fault.kind == "lose":
            return self._reset()
        fields = [field for field in answer.getheaders() if field[0] != "Transfer-Encoding"]
        if answer.getheader("Content-Length") is None:
            fields.append(("Content-Length", str(len(content))))
        return self._send(answer.status, fields, content, fault)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _relay

    def _send(self, status: int, fields: list[tuple[str, str]], body: bytes, fault: Fault) -> None:
        delay_s, throttle = fault.value if fault.kind == "slow" else (0, Throttle())
        if fault.kind == "cut":
            body = body[: len(body) // 2]
            self.close_connection = True
        elif fault.kind == "flip":
            spoilt = bytearray(body)
            spoilt[::4096] = bytes(byte ^ 0xFF for byte in body[::4096])
            body = bytes(spoilt)
        time.sleep(delay_s)
        self.send_response_only(status)
        for name, value in fields:
            self.send_header(name, value)
        self.end_headers()
        for start in range(0, 0 if self.command == "HEAD" else len(body), PIECE):
            piece = body[start : start + PIECE]
            throttle.carry(len(piece))
            self.server.proxy._count("bytes_read", len(piece))
            self.wfile.write(piece)
