"""What a sealed verifier costs, beyond running the same command in the agent's own sandbox."""

import time
import uuid

from .api import ECHO, Timer
from .report import Row, compared, megabytes
from .rollout_api import RolloutApi
from .setting import Scale, running_server
from .timing import PAUSE_S, Samples

TARGET_CREATES = 3
FILE_BYTES = 100_000


class VerifyApi(RolloutApi):
    def timed_create(self, timer: Timer) -> str:
        return str(self._call("POST", "", {"image": "base", "key": uuid.uuid4().hex}, timer)["id"])

    def verify(self, sandbox: str, timer: Timer) -> None:
        body = {
            "command": ECHO,
            "keep": ["/work"],
            "restore": ["/**/conftest.py"],
            "files": {"/work/tests/test_hidden.py": "assert True\n"},
            "step": uuid.uuid4().hex,
        }
        result = self._call("POST", f"/{sandbox}/verify", body, timer)
        if (result["stdout"], result["dropped"]) != ("hi\n", ["/tmp/scratch"]):
            raise RuntimeError(f"the verify gave {result}")

    def create_agent(self, files: int) -> str:
        sandbox = self.create()
        work = f"head -c {files * FILE_BYTES} /dev/urandom | split -b {FILE_BYTES} -a 4 - /work/"
        self.run(sandbox, f"mkdir /work; {work}; touch /tmp/scratch", uuid.uuid4().hex)
        return sandbox


def overhead(scale: Scale) -> list[Row]:
    creates, commands, idle, busy, large, copies = (Samples() for _ in range(6))
    files = scale.of(1000)
    with running_server() as server, VerifyApi(server) as api:
        quiet, serving = api.create_agent(1), api.create_agent(1)
        api.run(serving, "sleep 86400 &", "serve")
        for _ in range(scale.of(300)):
            api.delete(api.timed_create(creates.take))
            time.sleep(PAUSE_S)
            api.echo(quiet, timer=commands.take)
            time.sleep(PAUSE_S)
            api.verify(quiet, idle.take)
            time.sleep(PAUSE_S)
            api.verify(serving, busy.take)
            time.sleep(PAUSE_S)

        agent = api.create_agent(files)
        for number in range(scale.of(10)):
            api.verify(agent, large.take)
            time.sleep(25 * PAUSE_S)
            with copies.take():
                api.run(agent, "cp -a /work /copy", f"copy {number}")
            api.run(agent, "rm -r /copy", f"remove {number}")
            time.sleep(25 * PAUSE_S)

    def row(measure: str, verifies: Samples) -> Row:
        ratio = (verifies.p50 - commands.p50) / creates.p50
        return Row(
            measure=measure,
            dsec=str(verifies),
            peer=f"a command {commands}; a create {creates}",
            result=f"{ratio:.1f} creates more",
            target=f"{TARGET_CREATES} creates",
            met=ratio <= TARGET_CREATES,
            figures={
                "dsec": verifies.figures(),
                "command": commands.figures(),
                "create": creates.figures(),
                "creates_more": ratio,
            },
        )

    size = megabytes(files * FILE_BYTES)
    return [
        row("Verify with one kept file", idle),
        row("The same, with a process to freeze", busy),
        compared(
            f"Verify with {files:,} kept files, {size}", large, "cp -a in the sandbox", copies
        ),
    ]
