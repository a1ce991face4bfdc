"""Runs the SDK's rollouts under seeded crashes, partitions and restarts of etcd, and counts harm.

It needs the SDK in this Python, and a thread that has entered the cluster. A test runs a short
form, and `make bench` a longer one. The seed fixes the faults' order and the rollouts' moves.
"""

import asyncio
import contextlib
import http.client
import itertools
import random
import time
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from libdsec import DSecClient, DSecError, DSecWarning, Rollout

from .client import Client, Sandbox
from .cluster import Cluster, Node, create_patiently

FAULTS = ("crash", "partition", "etcd member", "etcd")
PROJECT = JOB = "chaos"
PATIENCE_S = 120
MODULUS = 1_000_003


@dataclass(frozen=True)
class Plan:
    faults: int
    turns: int
    concurrency: int  # Above the quota, so that creates keep pressing on it.
    quota: int
    seed: int = 0


@dataclass
class Outcome:
    seconds: float = 0
    rollouts: int = 0
    right_rewards: int = 0
    failures: list[str] = field(default_factory=list)  # Of rollouts that raised an error.
    steps: int = 0
    lost: int = 0  # Acknowledged commands that left no line in the final sandbox.
    doubled: int = 0  # Lines beyond one for each.
    moves: int = 0
    probes: int = 0  # Steps sent to a cut-off owner after its rollout had moved.
    stale_answers: int = 0  # Those, and the SDK's steps, that an old owner acknowledged.
    most_live: int = 0
    faults: Counter[str] = field(default_factory=Counter)


@dataclass
class Life:
    """A sandbox was surely live from its first answer until the last step that it took was sent."""

    node: str
    first_answer: float
    last_request: float = 0


def most_at_once(lives: list[Life]) -> int:
    """A lower bound. A list would be no proof, since it does not see all nodes at one moment."""
    spans = [(it.first_answer, it.last_request) for it in lives]
    return max((sum(start <= at <= end for start, end in spans) for at, _ in spans), default=0)


async def until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, f"waited {PATIENCE_S} s for {what}"
        await asyncio.sleep(0.01)


class Workload:
    """Rollouts, one after another in each worker, and all that was acknowledged to them."""

    def __init__(self, client: DSecClient, plan: Plan, outcome: Outcome) -> None:
        self.owners: dict[str, str] = {}  # By key, the sandbox of each rollout that has steps left.
        self.lives: dict[str, Life] = {}
        self.replaced_at: dict[str, float] = {}
        self.may_begin = asyncio.Event()
        self.may_end = asyncio.Event()
        self.is_over = False
        self._client = client
        self._plan = plan
        self._outcome = outcome
        self._numbers = itertools.count()

    async def work(self) -> None:
        while await self.may_begin.wait() and not self.is_over:
            key = f"sample-{next(self._numbers)}"
            self._outcome.rollouts += 1
            try:
                async with self._client.rollout(
                    key, "base", job=JOB, timeout=PATIENCE_S
                ) as rollout:
                    await self._play(key, rollout)
            except DSecError as error:
                self._outcome.failures.append(f"{key}: {error}")
                self.owners.pop(key, None)

    async def _play(self, key: str, rollout: Rollout) -> None:
        """Each command leaves a line in /srv/lines, and folds its move into /srv/state."""
        chance = random.Random(f"{self._plan.seed} {key}")
        shell = chance.choice([None, "main"])
        acknowledged: Counter[str] = Counter()
        reward = 1
        await self._run(key, rollout, f"echo {reward} > /srv/state")
        for turn in range(self._plan.turns):
            move = chance.randrange(100)
            command = f"""
                echo {turn}:{move} >> /srv/lines
                sleep {0.02 + move / 2000:.3f}
                echo $((($(< /srv/state) * 101 + {move}) % {MODULUS})) > /srv/state"""
            await self._run(key, rollout, command, shell)
            acknowledged[f"{turn}:{move}"] += 1
            reward = (reward * 101 + move) % MODULUS
            if shell is None and turn == self._plan.turns // 2:
                await rollout.checkpoint("half")

        await self.may_end.wait()
        del self.owners[key]
        found = await self._run(None, rollout, "cat /srv/state /srv/lines")
        state, *lines = found.split() or [""]
        self._outcome.right_rewards += state == str(reward)
        self._outcome.lost += (acknowledged - Counter(lines)).total()
        self._outcome.doubled += (Counter(lines) - acknowledged).total()
        self._outcome.moves += rollout.recovery.moves if rollout.recovery else 0

    async def _run(
        self, key: str | None, rollout: Rollout, command: str, shell: str | None = None
    ) -> str:
        earlier, sent = rollout.id, time.monotonic()
        result = await rollout.run_shell(command, shell=shell)
        now = time.monotonic()
        self._outcome.steps += 1
        self._outcome.stale_answers += sent > self.replaced_at.get(rollout.id, now)
        if rollout.id != earlier:
            self.replaced_at.setdefault(earlier, now)
        self.lives.setdefault(rollout.id, Life(rollout.info.node, now)).last_request = sent
        if key:
            self.owners[key] = rollout.id
        return result.stdout


class Faults:
    """One at a time. Each is mended before the next."""

    def __init__(
        self, cluster: Cluster, api_key: str | None, workload: Workload, outcome: Outcome
    ) -> None:
        self._cluster = cluster
        self._api_key = api_key
        self._workload = workload
        self._outcome = outcome

    async def inflict(self, fault: str, chance: random.Random) -> None:
        if fault in ("crash", "partition"):
            await self._lose_a_node(fault, chance)
        elif fault == "etcd member":
            chance.choice(self._cluster.etcd.members).kill()
            await self.wait_for_steps(10)
        else:
            self._cluster.etcd.stop()
            node = chance.choice(self._cluster.nodes)
            await asyncio.to_thread(self._cluster.wait_for, node, [node], state="no_lease")
        await asyncio.to_thread(self._cluster.repair)
        self._outcome.faults[fault] += 1

    async def wait_for_steps(self, count: int) -> None:
        goal = self._outcome.steps + count
        await until(lambda: self._outcome.steps >= goal, f"steps; {self._outcome}")

    async def _lose_a_node(self, fault: str, chance: random.Random) -> None:
        workload = self._workload
        workload.may_end.clear()  # So that the victim surely has a rollout to move.
        await until(lambda: workload.owners, "a rollout to be under way")
        nodes = {key: workload.lives[sandbox].node for key, sandbox in workload.owners.items()}
        victim = self._cluster.named(chance.choice(sorted(nodes.values())))
        stranded = {key: workload.owners[key] for key in nodes if nodes[key] == victim.name}
        (victim.crash if fault == "crash" else victim.cut_off)()
        workload.may_begin.clear()  # New rollouts could keep the stranded ones from the quota.
        workload.may_end.set()

        await asyncio.to_thread(self._cluster.wait_for, victim, state="lost")
        for key, old_id in stranded.items():
            await asyncio.to_thread(self._take_over, victim, key, old_id)
        if fault == "partition":
            await asyncio.to_thread(self._probe_and_heal, victim, list(stranded.values()))
        workload.may_begin.set()

    def _take_over(self, victim: Node, key: str, old_id: str) -> None:
        """Races with the SDK, which does the same once it hears of the loss."""
        survivor = self._cluster.others(victim)[0].with_key(self._api_key)
        new = create_patiently(survivor, job=JOB, key=key, durable="auto")
        assert new.id != old_id, f"{key} is still at lost node {victim.name}"
        self._workload.replaced_at.setdefault(old_id, time.monotonic())

    def _probe_and_heal(self, victim: Node, old_ids: list[str]) -> None:
        """The probes come from the victim's own side of the cut. It may hold them until the end."""
        stale = [Sandbox(victim.with_key(self._api_key), {"id": old_id}) for old_id in old_ids]
        with victim.namespace.entered():
            probes = [it.begin("echo stale >> /srv/lines", step="probe") for it in stale]
            victim.get("/healthz").expect(200)  # It has seen the probes once this is answered.
        victim.heal()
        for probe in probes:
            self._outcome.probes += 1
            with contextlib.suppress(ConnectionError, http.client.HTTPException):
                self._outcome.stale_answers += Client.receive(probe).status == 200


async def _run(cluster: Cluster, plan: Plan, api_key: str | None, outcome: Outcome) -> None:
    chance = random.Random(plan.seed)
    schedule = list(itertools.islice(itertools.cycle(FAULTS), plan.faults))
    chance.shuffle(schedule)
    async with DSecClient(cluster.urls, api_key, retry_s=PATIENCE_S) as client:
        workload = Workload(client, plan, outcome)
        faults = Faults(cluster, api_key, workload, outcome)
        workload.may_begin.set()
        workload.may_end.set()
        workers = [asyncio.create_task(workload.work()) for _ in range(plan.concurrency)]
        for fault in schedule:
            await faults.wait_for_steps(chance.randint(plan.turns, 3 * plan.turns))
            await faults.inflict(fault, chance)
        workload.is_over = True
        await asyncio.wait_for(asyncio.gather(*workers), 2 * PATIENCE_S)
    outcome.most_live = most_at_once(list(workload.lives.values()))


def run(cluster: Cluster, plan: Plan) -> Outcome:
    cluster.nodes[0].make_project(PROJECT, max_sandboxes=plan.quota)
    api_key = cluster.member(PROJECT)[0].api_key
    outcome = Outcome()
    start = time.monotonic()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DSecWarning)  # The lines and the reward tell more.
        asyncio.run(_run(cluster, plan, api_key, outcome))
    outcome.seconds = time.monotonic() - start
    return outcome
