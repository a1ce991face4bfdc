"""Runs the rollouts, and takes two nodes from under them. A rollout does nothing about that."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from libdsec import DSecClient, Node, PlatformError

from ..demo.failure import DemoError
from ..demo.server import OwnServer
from .ledger import SANDBOX, TURNS, keep_ledger

_JOB = "cluster-demo"
_PATIENCE_S = 120
_CRASH_TURN = TURNS // 3
_DRAIN_TURN = 2 * TURNS // 3


@dataclass
class Record:
    """It ends with a reward or with a fault."""

    key: str
    turn: int = 0
    first_node: str = ""
    last_node: str = ""
    moves: int = 0
    steps_rerun: int = 0
    reward: float | None = None
    fault: str | None = None


@dataclass
class Trial:
    client: DSecClient
    servers: dict[str, OwnServer]
    records: list[Record]
    _crashed: asyncio.Event = field(default_factory=asyncio.Event)
    _drained: asyncio.Event = field(default_factory=asyncio.Event)

    async def run(self) -> None:
        await self._wait_for_nodes("all nodes to join", self._all_are_ready)
        rollouts = self.client.map(self._roll_out, self.records, concurrency=len(self.records))
        await asyncio.gather(rollouts, self._disturb())

    async def _roll_out(self, record: Record) -> None:
        async def keep_pace(turn: int) -> None:
            # Only so that both faults find every rollout under way, however fast the machine is.
            record.turn = turn
            if turn == _DRAIN_TURN:
                await self._crashed.wait()
            if turn == TURNS - 1:
                await self._drained.wait()

        try:
            async with self.client.rollout(record.key, SANDBOX, job=_JOB) as rollout:
                record.first_node = rollout.info.node
                reward = await keep_ledger(rollout, keep_pace)
                record.last_node = (await rollout.refresh()).node
                if recovery := rollout.recovery:
                    record.moves = recovery.moves
                    record.steps_rerun = recovery.steps_rerun
            record.reward = reward
        except PlatformError as error:
            record.fault = str(error)

    async def _disturb(self) -> None:
        await self._wait_for_turn(_CRASH_TURN)
        victim = await self._busiest_node()
        print(f"kill -9 of {victim.name}, with {victim.durable} rollouts.", flush=True)
        started = time.monotonic()
        await asyncio.to_thread(self.servers[victim.name].crash)
        self._crashed.set()

        # A rollout that was already waiting there has yet to take a step, and so to move.
        await self._wait_for_turn(_DRAIN_TURN + 1)
        print(f"All go on, {time.monotonic() - started:.1f} s later.", flush=True)
        leaving = await self._busiest_node()
        print(f"Drain of {leaving.name}, with {leaving.durable} rollouts.", flush=True)
        await self.client.drain_node(leaving.name)
        await self._wait_for_nodes(
            f"{leaving.name} to drain",
            lambda nodes: any(node.name == leaving.name and node.durable == 0 for node in nodes),
        )
        self._drained.set()

    async def _busiest_node(self) -> Node:
        listed = await self.client.list_nodes()
        return max(listed.nodes, key=lambda node: node.durable or 0)

    def _all_are_ready(self, nodes: list[Node]) -> bool:
        return {node.name for node in nodes if node.state == "ready"} == set(self.servers)

    async def _wait_for_turn(self, turn: int) -> None:
        # Each of a rollout's calls has a deadline, after which it has a fault.
        while any(record.turn < turn and not record.fault for record in self.records):
            await asyncio.sleep(0.02)

    async def _wait_for_nodes(self, what: str, holds: Callable[[list[Node]], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not holds((await self.client.list_nodes()).nodes):
            if time.monotonic() > deadline:
                raise DemoError(f"waited {_PATIENCE_S} s for {what}")
            await asyncio.sleep(0.1)
