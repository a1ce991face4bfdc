"""What E2B's protocol adds to a command."""

import contextlib
import json

from tests.harness.e2b_calls import STREAM_TYPE, E2BSandbox, envelope

from .api import ECHO, Api, Timer
from .report import Row
from .setting import Scale, running_server
from .timing import Samples

RUN_LENGTH = 50


class E2BApi(Api):
    """Both routes run the same program, as the same user."""

    def through_v1(self, sandbox: E2BSandbox, argv: list[str], timer: Timer) -> None:
        result = self._call("POST", f"/{sandbox.id}/commands", {"argv": argv}, timer)
        if result["stdout"] != "hi\n":
            raise RuntimeError(f"{ECHO} gave {result}")

    def through_e2b(self, sandbox: E2BSandbox, argv: list[str], timer: Timer) -> None:
        body = envelope({"process": {"cmd": argv[0], "args": argv[1:]}, "stdin": False})
        headers = sandbox.headers | {"Content-Type": STREAM_TYPE, "Content-Length": len(body)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        head = f"POST /process.Process/Start HTTP/1.1\r\nHost: dsec\r\n{lines}\r\n".encode()
        received = b""
        with timer():
            self._socket.sendall(head + body)
            while not received.endswith(b"\r\n0\r\n\r\n"):
                received += self._socket.recv(16384)
        if b'"stdout":"aGkK"' not in received or b'"exitCode":0' not in received:
            raise RuntimeError(f"{json.dumps(argv)} gave {received!r}")


def command(scale: Scale) -> list[Row]:
    programs = {
        "A command through E2B's route": ["/bin/bash", "-l", "-c", ECHO],  # As its SDKs send it.
        "The same, with no shell": ["/bin/echo", "hi"],
    }
    rows = []
    with running_server() as server, E2BApi(server) as api:
        for measure, argv in programs.items():
            own, foreign = Samples(), Samples()
            # Each has a sandbox and runs of its own, so neither pays for what the other leaves.
            routes = [
                (api.through_v1, E2BSandbox(server), own),
                (api.through_e2b, E2BSandbox(server), foreign),
            ]
            for turn in range(1 + scale.of(20)):
                for run, sandbox, samples in routes:
                    for _ in range(RUN_LENGTH):
                        run(sandbox, argv, samples.take if turn > 0 else contextlib.nullcontext)
            ratio = foreign.p50 / own.p50
            rows.append(
                Row(
                    measure=measure,
                    dsec=str(foreign),
                    peer=f"/v1 {own}",
                    result=f"{ratio:.2f}x",
                    target="1.5x",
                    met=ratio <= 1.5,
                    figures={"dsec": foreign.figures(), "peer": own.figures(), "ratio": ratio},
                )
            )
    return rows
