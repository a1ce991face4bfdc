"""What neighbours do to a sandbox's speed, and to its rewards."""

import contextlib
import os
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from tests.harness import Sandbox, Server
from tests.harness.load import ENDLESS

from .report import Row
from .rollout_api import RolloutApi
from .setting import Scale, running_server
from .timing import Samples

CORES = len(os.sched_getaffinity(0))
OVERLOAD = 8
TIMEOUT_S = 0.3
# Each sort's share of all.
SOLUTIONS = {"correct": 0.9, "too slow": 0.06, "endless": 0.04}


@contextlib.contextmanager
def spinners(server: Server, count: int, qos: str = "latency") -> Iterator[None]:
    for _ in range(count):
        server.create(job="spinners", qos=qos).start(ENDLESS)
    time.sleep(0.5)
    yield
    server.delete("/v1/jobs/spinners").expect(204)


def counting(rounds: float) -> str:
    return f"python3 -Sc 'for _ in range({int(rounds)}): pass'"


def rounds_a_second(sandbox: Sandbox) -> float:
    rounds = 10_000_000
    return rounds * 1000 / min(int(sandbox.run(counting(rounds))["wall_ms"]) for _ in range(3))


def classes(scale: Scale) -> list[Row]:
    names = ("quiet", "batch", "latency")
    work, health = ({name: Samples() for name in names} for _ in range(2))
    with running_server() as server, RolloutApi(server) as api:
        sandbox = server.create()
        command = counting(0.1 * rounds_a_second(sandbox))
        for _ in range(scale.of(4)):
            for name in names:
                with spinners(
                    server, 0 if name == "quiet" else 4 * CORES, qos=name.replace("quiet", "batch")
                ):
                    for _turn in range(10):
                        with work[name].take():
                            sandbox.output(command)
                        for _check in range(10):
                            time.sleep(0.005)
                            api.check_health(health[name].take)

    def row(measure: str, name: str, most: float | None = None) -> Row:
        slowdown = work[name].p50 / work["quiet"].p50 - 1
        return Row(
            measure=measure,
            dsec=str(work[name]),
            peer=f"a quiet node {work['quiet']}",
            result=f"{slowdown:+.1%}",
            target=f"under {most:.0%}" if most else "",
            met=slowdown < most if most else None,
            figures={"dsec": work[name].figures(), "peer": work["quiet"].figures()},
        )

    return [
        row("Latency work, with batch work on every core", "batch", 0.1),
        row("The same without classes", "latency"),
        Row(
            measure="The server's answer, with every core taken",
            dsec=str(health["latency"]),
            peer=f"a quiet node {health['quiet']}",
            figures={"dsec": health["latency"].figures(), "peer": health["quiet"].figures()},
        ),
    ]


def outcomes(sandbox: Sandbox, commands: list[str], at_once: int, clock: str) -> list[str]:
    def verify(command: str) -> str:
        answer = sandbox.try_verify(command, keep=[], timeout_s=TIMEOUT_S, clock=clock)
        if answer.status != 200:
            return "fault"
        return "passed" if answer.json()["exit_code"] == 0 else str(answer.json()["outcome"])

    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(verify, commands))


def solutions(sandbox: Sandbox, sorts: list[str], choose: random.Random) -> list[str]:
    rounds = statistics.median(rounds_a_second(sandbox) for _ in range(3))
    forks = 500_000 / int(sandbox.run("for i in {1..500}; do /bin/true; done")["wall_ms"])
    shapes: list[Callable[[float], str]] = [
        lambda seconds: counting(seconds * rounds),
        lambda seconds: f"{counting(seconds * rounds)} & {counting(seconds * rounds)}; wait",
        lambda seconds: f"sleep {seconds / 2:.3f}; {counting(seconds / 2 * rounds)}",
        lambda seconds: f"for i in {{1..{int(seconds * forks)}}}; do /bin/true; done",
    ]
    shares = {"correct": (0.1, 0.5), "too slow": (1.6, 2.5)}
    return [
        choose.choice(shapes)(TIMEOUT_S * choose.uniform(*shares[sort]))
        if sort in shares
        else ENDLESS
        for sort in sorts
    ]


def rewards(scale: Scale) -> list[Row]:
    choose = random.Random(1)
    sorts = choose.choices(list(SOLUTIONS), list(SOLUTIONS.values()), k=scale.of(500))
    # Half of the load is the verifiers themselves.
    half = OVERLOAD * CORES // 2
    with running_server() as server:
        sandbox = server.create()
        commands = solutions(sandbox, sorts, choose)
        quiet = outcomes(sandbox, commands, 1, "fair")
        with spinners(server, half):
            loaded = {
                clock: outcomes(sandbox, commands, half + 1, clock) for clock in ("fair", "wall")
            }

    def row(clock: str) -> Row:
        pairs = [
            pair for pair in zip(sorts, quiet, loaded[clock], strict=True) if pair[2] != "fault"
        ]
        flips = Counter(sort for sort, before, after in pairs if before != after)
        endless = {after for sort, _, after in pairs if sort == "endless"}
        holds = not flips and len(pairs) >= 0.99 * len(sorts) and endless == {"timed_out"}
        return Row(
            measure=f"Rewards flipped by {OVERLOAD}x overload, {clock} clock",
            dsec=f"{flips.total()} of {len(sorts)}",
            peer=f"{quiet.count('passed')} pass when quiet; {sorts.count('correct')} are correct",
            result=f"{len(pairs)} results; endless loops: {', '.join(sorted(endless))}",
            target="none, with 99% results" if clock == "fair" else "",
            met=holds if clock == "fair" else None,
            figures={
                "flipped": [
                    it
                    for it, *seen in zip(commands, quiet, loaded[clock], strict=True)
                    if seen[0] != seen[1]
                ][:20],
                "flips": dict(flips),
                "results": len(pairs),
                "verifications": len(sorts),
            },
        )

    return [row("fair"), row("wall")]
