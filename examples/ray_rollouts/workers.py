"""What runs in Ray's processes: a task for each rollout, and the actor that kills their workers."""

import asyncio
import os
import signal
from dataclasses import dataclass
from typing import Any

from libdsec import DSecClient

from ..cluster.ledger import SANDBOX, TURNS, keep_ledger


@dataclass(frozen=True)
class Outcome:
    reward: float
    attempts: int
    steps_replayed: int
    steps_run: int


def roll_out(client: DSecClient, job: str, key: str, killer: Any) -> Outcome:
    """Ray runs it again from the top when its worker dies. The key is all that it needs."""
    reports = []

    async def report(turn: int) -> None:
        # Not awaited, so that the kill tends to find the command in flight.
        reports.append(killer.consider.remote(key, turn, os.getpid()))
        if turn == TURNS - 1:
            await asyncio.gather(*reports)  # It must not find the worker at its next task.

    async def attempt() -> Outcome:
        async with client, client.rollout(key, SANDBOX, job=job) as rollout:
            reward = await keep_ledger(rollout, report)
            return Outcome(reward, rollout.epoch, rollout.steps_replayed, rollout.steps_run)

    return asyncio.run(attempt())


class Killer:
    """Stands for preemption: kills each rollout's worker once, at the turn that is planned."""

    def __init__(self, turns: dict[str, int]) -> None:
        self._turns = turns

    def consider(self, key: str, turn: int, pid: int) -> None:
        if self._turns.get(key) == turn:
            del self._turns[key]
            os.kill(pid, signal.SIGKILL)
