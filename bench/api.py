"""A lean keep-alive client, since the load shares its cores with the server.

Like the SDK, it gives every create a key and every command a step.
"""

import json
import socket
import uuid
from typing import Any

from tests.harness import Client

ECHO = "echo hi"


class Api:
    def __init__(self, server: Client) -> None:
        self._socket = server.connect()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb")
        self._headers = (
            f"Host: dsec\r\nAuthorization: Bearer {server.api_key}\r\n"
            "Content-Type: application/json\r\n"
        )

    def __enter__(self) -> "Api":
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()
        self._socket.close()

    def create_and_echo(self, image: str = "base") -> str:
        """Makes a sandbox, checks its first command's result, and returns its id."""
        created = self._call("POST", "", {"image": image, "key": uuid.uuid4().hex})
        self.echo(created["id"])
        return str(created["id"])

    def echo(self, sandbox: str, shell: str | None = None) -> None:
        body = {"command": ECHO, "step": uuid.uuid4().hex, "shell": shell}
        result = self._call("POST", f"/{sandbox}/commands", body)
        if result["stdout"] != "hi\n":
            raise RuntimeError(f"{ECHO} gave {result}")

    def delete(self, sandbox: str) -> None:
        self._call("DELETE", f"/{sandbox}", None)

    def _call(self, method: str, route: str, body: dict[str, Any] | None) -> Any:
        text = json.dumps(body) if body else ""
        head = f"{method} /v1/sandboxes{route} HTTP/1.1\r\n{self._headers}"
        self._socket.sendall(f"{head}Content-Length: {len(text)}\r\n\r\n{text}".encode())
        status = self._reader.readline()
        length = 0
        while line := self._reader.readline().strip().lower():
            if line.startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        answer = self._reader.read(length)
        if not status.startswith(b"HTTP/1.1 2"):
            raise RuntimeError(f"{method} {route}: {status!r} {answer!r}")
        return json.loads(answer) if answer else None
