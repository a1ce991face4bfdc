"""The servers of `Internet`: the web, an echo, and a proxy."""

import base64
import contextlib
import gzip
import http.server
import json
import os
import select
import socket
import socketserver
import ssl
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

MEBIBYTE = bytes(range(256)) * 4096


class WebServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, address: Any, handler: Any, certificate: Path | None = None) -> None:
        super().__init__(address, handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Connections are cut on purpose all the time."""


class Echo(socketserver.BaseRequestHandler):
    """Speaks first, and says goodbye after the client has finished."""

    def handle(self) -> None:
        self.request.sendall(b"ready\n")
        while piece := self.request.recv(65536):
            self.request.sendall(piece)
        self.request.sendall(b"bye\n")


class Web(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Any

    def log_message(self, *_: Any) -> None:
        pass

    def read_body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def begin(self, status: int, headers: dict[str, Any]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def answer(self, body: bytes, status: int = 200, headers: dict[str, Any] | None = None) -> None:
        self.begin(status, {"Content-Length": len(body)} | (headers or {}))
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def send_chunk(self, piece: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def do_GET(self) -> None:
        internet = self.server.internet
        url, body = urlsplit(self.path), self.read_body()
        query = dict(parse_qsl(url.query))
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = {"method": self.command, "path": self.path, "headers": headers, "size": len(body)}
        internet.requests.append(seen)
        credential = self.headers.get("Authorization", "")
        match url.path:
            case "/":
                self.answer(f"hello from {self.connection.getsockname()[0]}\n".encode())
            case "/echo":
                self.answer(json.dumps(seen).encode(), headers={"X-Seen": credential})
            case "/echo-in-pieces":
                self.begin(200, {"Transfer-Encoding": "chunked"})
                for piece in (*(bytes([byte]) for byte in credential.encode()), b""):
                    self.send_chunk(piece)
            case "/echo-compressed":
                self.answer(gzip.compress(credential.encode()), 200, {"Content-Encoding": "gzip"})
            case "/random":
                self.answer(os.urandom(16).hex().encode(), int(query.get("status", 200)))
            case "/big":
                self.begin(200, {"Content-Length": int(query["mib"]) * len(MEBIBYTE)})
                for _ in range(int(query["mib"])):
                    self.wfile.write(MEBIBYTE)
            case "/held":
                self.begin(200, {"Transfer-Encoding": "chunked"})
                self.send_chunk(b"first\n")
                internet.release.wait(120)
                self.send_chunk(b"last\n")
                self.send_chunk(b"")
            case "/socket":
                self.begin(101, {"Connection": "Upgrade", "Upgrade": "websocket"})
                self.wfile.write(self.rfile.readline().upper())
                self.close_connection = True
            case path if ".git/" in path:
                self.run_git(path, url.query, body)
            case path:
                self.send_file(internet.files / path.lstrip("/"))

    do_POST = do_PUT = do_HEAD = do_TRACE = do_GET

    def send_file(self, path: Path) -> None:
        path = path / "index.html" if path.is_dir() else path
        kind = "text/html" if path.suffix == ".html" else "application/octet-stream"
        if path.is_file():
            self.answer(path.read_bytes(), headers={"Content-Type": kind})
        else:
            self.answer(b"", 404)

    def run_git(self, path: str, query: str, body: bytes) -> None:
        env = {
            "GIT_PROJECT_ROOT": str(self.server.internet.files),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        said = subprocess.check_output(["/usr/bin/git", "http-backend"], input=body, env=env)
        head, _, content = said.partition(b"\r\n\r\n")
        self.answer(content, 200, dict(line.split(": ", 1) for line in head.decode().splitlines()))


class Proxy(socketserver.StreamRequestHandler):
    """Wants a password, tunnels only to 443, and takes every name for its own machine."""

    rbufsize = 0
    server: Any

    def handle(self) -> None:
        lines = list(iter(self.rfile.readline, b"\r\n"))
        method, target, _ = lines[0].decode().split()
        self.server.internet.proxied.append(f"{method} {target}")
        password = b"Proxy-Authorization: Basic %s\r\n" % base64.b64encode(b"user:proxy-password")
        if password not in lines or (method == "CONNECT" and not target.endswith(":443")):
            status = 403 if password in lines else 407
            self.wfile.write(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % status)
            return
        with socket.create_connection(("127.0.0.1", 443 if method == "CONNECT" else 80)) as far:
            if method == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                lines.remove(password)
                far.sendall(b"".join(lines) + b"\r\n")
            self.carry({self.connection: far, far: self.connection})

    @staticmethod
    def carry(ends: dict[Any, Any]) -> None:
        with contextlib.suppress(OSError):
            while ready := select.select(list(ends), [], [], 120)[0]:
                if not (piece := ready[0].recv(65536)):
                    return
                ends[ready[0]].sendall(piece)
