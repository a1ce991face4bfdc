"""The lean client, with the routes of rollouts."""

import contextlib
import json
import uuid

from .api import ECHO, Api, Timer

# About as long as a logged command with its result.
MEMO_VALUE = json.dumps({"text": "x" * 200})


class RolloutApi(Api):
    def create(self, image: str = "base", job: str | None = None) -> str:
        body = {"image": image, "job": job, "key": uuid.uuid4().hex}
        return str(self._call("POST", "", body)["id"])

    def run(self, sandbox: str, command: str, step: str, shell: str | None = None) -> bool:
        """Whether it was replayed."""
        body = {"command": command, "step": step, "shell": shell}
        result = self._call("POST", f"/{sandbox}/commands", body)
        if result["exit_code"] != 0:
            raise RuntimeError(f"{command} gave {result}")
        return bool(result["replayed"])

    def memo(
        self, sandbox: str, step: str, value: str | None, timer: Timer = contextlib.nullcontext
    ) -> bool:
        """Whether it was replayed. With no value it only looks."""
        body = {"step": step, "name": "model", "value": value}
        return bool(self._call("POST", f"/{sandbox}/memos", body, timer)["replayed"])

    def take_step(self, sandbox: str, number: int) -> bool:
        """A step of a rollout, in which memos and commands take turns. Whether it was replayed."""
        if number % 2:
            return self.run(sandbox, ECHO, str(number), shell="main")
        return self.memo(sandbox, str(number), MEMO_VALUE)

    def check_health(self, timer: Timer = contextlib.nullcontext) -> None:
        """The least that a request can cost."""
        request = f"GET /healthz HTTP/1.1\r\n{self._headers}\r\n".encode()
        with timer():
            self._socket.sendall(request)
            received = self._socket.recv(16384)
        if not received.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"/healthz: {received!r}")
