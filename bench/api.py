"""A lean keep-alive client, since the load shares its cores with the server.

Like the SDK, it gives every create a key and every command a step.
"""

import contextlib
import json
import socket
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

from tests.harness import Client

AnyApi = TypeVar("AnyApi", bound="Api")

ECHO = "echo hi"

Timer = Callable[[], contextlib.AbstractContextManager[None]]


class Api:
    def __init__(self, server: Client) -> None:
        self._socket = server.connect()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._headers = (
            f"Host: dsec\r\nAuthorization: Bearer {server.api_key}\r\n"
            "Content-Type: application/json\r\n"
        )

    def __enter__(self: AnyApi) -> AnyApi:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def create_and_echo(self, image: str = "base", layers: list[str] | None = None) -> str:
        """Makes a sandbox, checks its first command's result, and returns its id."""
        sandbox = self.create_bare(image, layers)
        self.echo(sandbox)
        return sandbox

    def create_bare(self, image: str = "base", layers: list[str] | None = None) -> str:
        body = {"image": image, "layers": layers, "key": uuid.uuid4().hex}
        return str(self._call("POST", "", body)["id"])

    def echo(
        self, sandbox: str, shell: str | None = None, timer: Timer = contextlib.nullcontext
    ) -> None:
        body = {"command": ECHO, "step": uuid.uuid4().hex, "shell": shell}
        result = self._call("POST", f"/{sandbox}/commands", body, timer)
        if result["stdout"] != "hi\n":
            raise RuntimeError(f"{ECHO} gave {result}")

    def delete(self, sandbox: str) -> None:
        self._call("DELETE", f"/{sandbox}", None)

    def _call(
        self,
        method: str,
        route: str,
        body: dict[str, Any] | None,
        timer: Timer = contextlib.nullcontext,
        under: str = "/v1/sandboxes",
    ) -> Any:
        """The timer runs from the request's first byte to the answer's last."""
        text = json.dumps(body) if body else ""
        head = f"{method} {under}{route} HTTP/1.1\r\n{self._headers}"
        request = f"{head}Content-Length: {len(text)}\r\n\r\n{text}".encode()
        with timer():
            self._socket.sendall(request)
            # These answers come in one piece. One that did not would fail to parse below.
            received = self._socket.recv(16384)
        fields, _, answer = received.partition(b"\r\n\r\n")
        if not fields.startswith(b"HTTP/1.1 2"):
            raise RuntimeError(f"{method} {route}: {received!r}")
        return None if fields.startswith(b"HTTP/1.1 204") else json.loads(answer)
