"""Local servers that hand out images: a real registry, a gate for it, and a mock Docker daemon."""

import base64
import contextlib
import http.client
import json
import re
import socketserver
import subprocess
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from .waiting import wait_until

USER = "trainer"
PASSWORD = "correct-horse"


def skopeo_copy(source: str, destination: str, *flags: str) -> str:
    subprocess.run(["skopeo", "copy", "--quiet", *flags, source, destination], check=True)
    return destination


@dataclass
class Registry:
    host: str
    log: Path

    def push(self, source: str, name: str, *flags: str) -> str:
        """Gives the image's reference."""
        reference = f"{self.host}/{name}"
        login = ["--dest-tls-verify=false", f"--dest-creds={USER}:{PASSWORD}"]
        skopeo_copy(source, f"docker://{reference}", *login, *flags)
        return reference

    def auth(self, password: str = PASSWORD) -> str:
        """The text of a containers-auth.json."""
        secret = base64.b64encode(f"{USER}:{password}".encode()).decode()
        return json.dumps({"auths": {self.host: {"auth": secret}}})

    def pulls(self, repository: str) -> int:
        return self.log.read_text().count(f'"GET /v2/{repository}/manifests/')


@contextlib.contextmanager
def run_registry(folder: Path) -> Iterator[Registry]:
    """A registry on loopback, in plain HTTP, that wants USER and PASSWORD."""
    users = str(folder / "htpasswd")
    subprocess.run(["htpasswd", "-Bbc", "-C4", users, USER, PASSWORD], check=True)
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": "127.0.0.1:0"},
        "auth": {"htpasswd": {"realm": "test", "path": users}},
    }
    (folder / "config.yml").write_text(json.dumps(config))
    log = folder / "log"
    command = ["docker-registry", "serve", str(folder / "config.yml")]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        try:
            listening = wait_until(
                lambda: re.search(r"listening on ([\d.:]+)", log.read_text()), "the registry"
            )
            yield Registry(listening[1], log)
        finally:
            process.kill()


@contextlib.contextmanager
def serving(server: socketserver.BaseServer) -> Iterator[None]:
    with server:
        thread = threading.Thread(target=server.serve_forever, args=[0.02])
        thread.start()
        try:
            yield
        finally:
            server.shutdown()
            thread.join()


@dataclass
class Gate:
    """`check` sees the repository of each request for a manifest, and may give a status for it."""

    host: str = ""
    check: Callable[[str], int | None] = lambda repository: None
    admitted: list[str] = field(default_factory=list)


@contextlib.contextmanager
def run_gate(registry: Registry) -> Iterator[Gate]:
    """A front for the registry that needs no login, and can refuse or hold a pull."""
    gate = Gate()
    login = json.loads(registry.auth())["auths"][registry.host]["auth"]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if manifest := re.match(r"/v2/(.+)/manifests/", self.path):
                if status := gate.check(manifest[1]):
                    code = "TOOMANYREQUESTS" if status == 429 else "UNKNOWN"
                    body = json.dumps({"errors": [{"code": code, "message": "refused"}]})
                    # Retry-After spares the test skopeo's own waits.
                    headers = {"Retry-After": "0", "Content-Type": "application/json"}
                    return self.answer(status, headers, body.encode())
                gate.admitted.append(manifest[1])
            accept = ",".join(self.headers.get_all("Accept", []))
            with contextlib.closing(http.client.HTTPConnection(registry.host)) as upstream:
                headers = {"Accept": accept, "Authorization": f"Basic {login}"}
                upstream.request("GET", self.path, headers=headers)
                answer = upstream.getresponse()
                kind = {"Content-Type": answer.getheader("Content-Type", "")}
                self.answer(answer.status, kind, answer.read())

        def answer(self, status: int, headers: dict[str, str], body: bytes) -> None:
            self.send_response(status)
            for name, value in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError):
                # skopeo tries TLS first, whose greeting may hold no line end to stop at.
                if self.rfile.peek(1)[:1] == b"G":  # type: ignore[attr-defined]
                    super().handle()

        def log_message(self, *arguments: Any) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    gate.host = f"127.0.0.1:{server.server_port}"
    with serving(server):
        yield gate


@contextlib.contextmanager
def run_mock_daemon(socket_path: Path, saved: dict[str, bytes]) -> Iterator[str]:
    """Answers `docker save` for the given names, and gives a DOCKER_HOST."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            found = [archive for name, archive in saved.items() if name in unquote(self.path)]
            body = found[0] if found else b'{"message": "reference does not exist"}'
            self.send_response(200 if found else 404)
            self.send_header("Content-Type", "application/x-tar" if found else "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments: Any) -> None:
            """The default needs a peer's address, which a unix socket lacks."""

    with serving(socketserver.UnixStreamServer(str(socket_path), Handler)):
        yield f"unix://{socket_path}"
