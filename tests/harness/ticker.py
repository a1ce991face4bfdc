"""A process in a sandbox whose progress shows from outside, since a command would resume it."""

import uuid

from . import host
from .client import Sandbox
from .server import Server
from .waiting import wait_until

# Nothing writes to the pipe, so each `read` sleeps, with no fork.
LOOP = "exec 3<> <(:); while :; do read -t 0.005 -u 3; done"


class Ticker:
    def __init__(self, server: Server, sandbox: Sandbox) -> None:
        name = f"ticker-{uuid.uuid4().hex}"
        sandbox.start(f"exec -a {name} bash -c '{LOOP}'")

        def find() -> int | None:
            named = (p for p in server.sandbox_processes() if host.command_line(p).startswith(name))
            return next((pid for pid in named if _wakings(pid) > 5), None)

        self.pid = wait_until(find, "the ticker to start")

    @property
    def ticks(self) -> int:
        return _wakings(self.pid)

    def wait(self, ticks: int = 20) -> None:
        goal = self.ticks + ticks
        wait_until(lambda: self.ticks >= goal, "the ticker to go on")

    def stands_still_beside(self, running: "Ticker") -> bool:
        before = self.ticks
        running.wait()
        return host.is_alive(self.pid) and self.ticks == before


def _wakings(pid: int) -> int:
    return int(host.status(pid).get("voluntary_ctxt_switches", 0))
