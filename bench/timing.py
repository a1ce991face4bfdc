"""Samples of elapsed time, and the ways of taking them."""

import math
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.harness import Server, wait_until

from .api import Api
from .setting import CONCURRENCY

# Lets the kernel finish one sample's deferred work, so that the next is not charged for it.
PAUSE_S = 0.02


class Samples:
    def __init__(self) -> None:
        self._ms: list[float] = []

    @contextmanager
    def take(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.add(time.perf_counter() - start)

    def add(self, seconds: float) -> None:
        self._ms.append(seconds * 1000)

    def percentile(self, rank: int) -> float:
        return sorted(self._ms)[math.ceil(len(self._ms) * rank / 100) - 1]

    @property
    def p50(self) -> float:
        return self.percentile(50)

    def figures(self) -> dict[str, float]:
        return {"p50_ms": self.p50, "p99_ms": self.percentile(99), "samples": len(self._ms)}

    def __str__(self) -> str:
        digits = 2 if self.p50 < 100 else 0
        return f"{self.p50:,.{digits}f} / {self.percentile(99):,.{digits}f} ms"


def share_out(count: int, work: Callable[[Iterator[int]], None]) -> None:
    """Runs `work` in several threads, which take their turns from one supply of `count`."""
    turns = iter(range(count))
    with ThreadPoolExecutor(CONCURRENCY) as pool:
        for worker in [pool.submit(work, turns) for _ in range(CONCURRENCY)]:
            worker.result()


def all_at_once(count: int, work: Callable[[int], object]) -> None:
    """Runs `work` for each number below `count`, each in a thread of its own."""
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(work, range(count)))


def sample_create(
    server: Server, api: Api, samples: Samples, image: str = "base", layers: list[str] | None = None
) -> None:
    """Times one create and first command, then deletes the sandbox and waits for quiet."""
    live = server.state_dir / "containers/live"
    time.sleep(PAUSE_S)
    with samples.take():
        sandbox = api.create_and_echo(image, layers)
    containers = set(os.listdir(live))
    api.delete(sandbox)
    time.sleep(PAUSE_S)
    wait_until(lambda: containers.difference(os.listdir(live)), "the teardown")
