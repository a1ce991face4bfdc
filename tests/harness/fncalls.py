"""FnCalls over HTTP, and calls that stay running until a test lets them go."""

import contextlib
import os
import signal
import uuid
from collections.abc import Iterator
from typing import Any

from . import host
from .client import Client, Json, Response
from .server import Server
from .waiting import wait_until


def body_of(code: str, language: str = "python", **fields: Any) -> Json:
    return {"image": "base", "language": language, "code": code} | fields


def try_call(server: Client, code: str, language: str = "python", **fields: Any) -> Response:
    route = "/v1/fncalls/batch" if {"inputs", "inputs_base64"} & set(fields) else "/v1/fncalls"
    return server.post(route, body_of(code, language, **fields))


def call(server: Client, code: str, language: str = "python", **fields: Any) -> Json:
    """A batch, if it has inputs."""
    result: Json = try_call(server, code, language, **fields).expect(200).json()
    return result


def output(server: Client, code: str, language: str = "python", **fields: Any) -> str:
    result = call(server, code, language, **fields)
    assert (result["outcome"], result["exit_code"]) == ("exited", 0), result
    return str(result["stdout"])


class HeldCall:
    """Sent at once. It sleeps under a command line of its own, by which the test finds it."""

    def __init__(self, server: Server, **fields: Any) -> None:
        self._server = server
        self._command = f"sleep 600.{uuid.uuid4().int % 10**9}"
        body = body_of(f"{self._command}; true", "bash", timeout_s=600, **fields)
        self.connection = server.send("POST", "/v1/fncalls", body)

    def find(self) -> int | None:
        return self._server.sandbox_process(self._command)

    def running(self) -> int:
        return wait_until(self.find, "the call to run")

    def worker(self) -> int:
        """The host's pid of its PID 1."""
        pid = self.running()
        while not host.status(pid)["NSpid"].endswith("\t1"):
            pid = int(host.status(pid)["PPid"])
        return pid

    def finish(self) -> Json:
        os.kill(self.running(), signal.SIGTERM)
        result: Json = self._server.receive(self.connection).expect(200).json()
        return result


@contextlib.contextmanager
def held_call(server: Server, **fields: Any) -> Iterator[HeldCall]:
    held = HeldCall(server, **fields)
    with contextlib.closing(held.connection):
        yield held
