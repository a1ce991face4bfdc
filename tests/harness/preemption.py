"""Runs trainer.py under seeded `kill -9`s of itself and the server, and counts what went wrong.

The trainer needs the SDK in this Python. A test runs a short form, and `make bench` the full one.
"""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from . import host
from .client import Json
from .server import Server
from .waiting import wait_until

PATIENCE_S = 600


@dataclass(frozen=True)
class Plan:
    rollouts: int
    turns: int
    concurrency: int
    kills: int = 0
    seed: int = 0


@dataclass
class Outcome:
    seconds: float = 0
    rewards: dict[str, int] = field(default_factory=dict)
    lost: int = 0  # Commands of the log that left no line in their sandbox, or that it lacks.
    repeated: int = 0  # Lines, entries and sandboxes beyond one for each.
    kills: Counter[str] = field(default_factory=Counter)  # By victim.
    kills_in_a_command: Counter[str] = field(default_factory=Counter)


class Trainer:
    def __init__(self, server: Server, job: str, plan: Plan) -> None:
        self._server = server
        self._progress = server.folder / f"{job}.progress"
        self._output = server.folder / f"{job}.json"
        self._progress.touch()
        program = Path(__file__).with_name("trainer.py")
        # One for each kill, so that the work cannot end before them, however late they come.
        held = random.Random(plan.seed).sample(range(plan.rollouts * plan.turns), plan.kills)
        numbers = (plan.rollouts, plan.turns, plan.concurrency, *held)
        self._command = list(map(str, (sys.executable, program, job, self._progress, *numbers)))
        self._finished: set[str] = set()
        self._progress_read = 0
        self.start()

    def start(self) -> None:
        with self._output.open("w") as output:
            self._process = subprocess.Popen(
                self._command, stdout=output, env=self._server.client_env
            )

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def turns_finished(self) -> int:
        """Over all its lives, counting each turn once."""
        assert self._process.poll() in (None, 0, -signal.SIGKILL), "the trainer failed"
        with self._progress.open("rb") as progress:
            progress.seek(self._progress_read)
            whole_lines, newline, _ = progress.read().decode().rpartition("\n")
        self._progress_read += len(whole_lines + newline)
        self._finished.update(whole_lines.splitlines())
        return len(self._finished)

    def wait_for_turns(self, count: int) -> None:
        wait_until(lambda: self.turns_finished() >= count, f"turn {count}", PATIENCE_S)

    def results(self) -> list[Json]:
        assert self._process.wait(PATIENCE_S) == 0, "the trainer failed"
        results: list[Json] = json.loads(self._output.read_text())
        return results


def end_sleep(pid: int) -> None:
    os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not host.is_alive(pid), "a held turn to go on")


def kill_repeatedly(server: Server, trainer: Trainer, plan: Plan, outcome: Outcome) -> None:
    """Each kill finds one command between its two effects, and the other rollouts anywhere."""
    chance = random.Random(plan.seed)
    victims = [("trainer", "server")[number % 2] for number in range(plan.kills)]
    chance.shuffle(victims)

    for victim in victims:
        held = wait_until(lambda: server.sandbox_process("sleep 3600"), "a held turn", PATIENCE_S)
        time.sleep(chance.uniform(0, 0.01))  # Picks the moment; it waits for nothing.
        if victim == "trainer":
            trainer.close()
        else:
            server.kill()
        outcome.kills[victim] += 1
        outcome.kills_in_a_command[victim] += host.is_alive(held)
        start = (trainer if victim == "trainer" else server).start
        finished = trainer.turns_finished()
        # The command ends either while the victim is down, or after its return.
        if chance.random() < 0.5:
            end_sleep(held)
            start()
        else:
            start()
            end_sleep(held)
        trainer.wait_for_turns(finished + 1)


def audit(server: Server, job: str, plan: Plan, results: list[Json], outcome: Outcome) -> None:
    """Holds the lines that commands left in each sandbox against the model's logged words."""
    sandboxes = server.sandboxes(job=job, state="all")
    assert {sandbox["stop_reason"] for sandbox in sandboxes} == {"deleted"}, sandboxes
    outcome.repeated += len(sandboxes) - plan.rollouts
    ids = {sandbox["key"]: sandbox["id"] for sandbox in sandboxes}
    log = server.get(f"/v1/jobs/{job}/trajectory").expect(200).json_lines()

    for result in results:
        entries = [entry for entry in log if entry["sandbox"] == ids[result["key"]]]
        values = [entry["result"]["value"] for entry in entries if entry["kind"] == "memo"]
        meant = Counter(f"{turn} {value['words']}" for turn, value in enumerate(values))
        ran: Counter[str] = Counter(result["runs"])
        answers = [entry["result"] or {} for entry in entries if entry["kind"] == "command"]
        logged = sum("stdout" in answer for answer in answers)
        outcome.lost += (meant - ran).total() + max(plan.turns - logged, 0)
        outcome.repeated += (ran - meant).total() + max(logged - plan.turns, 0)
        outcome.rewards[result["key"]] = result["reward"]


def run(server: Server, job: str, plan: Plan) -> Outcome:
    outcome = Outcome()
    start = time.monotonic()
    with contextlib.closing(Trainer(server, job, plan)) as trainer:
        kill_repeatedly(server, trainer, plan, outcome)
        results = trainer.results()
    outcome.seconds = time.monotonic() - start
    audit(server, job, plan, results, outcome)
    return outcome
