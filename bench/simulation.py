"""The paper's scale, simulated with this machine's costs. See bench/simulator."""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from tests.harness.server import binary

from .api import Api
from .report import Row, megabytes
from .setting import Scale, running_server
from .timing import share_out

HOP_US = 500
BURSTS = {
    "fresh": "",
    "stale": ", reports 10 s old",
    "failing": ", reports 10 s old, 8 nodes silent",
}


def burst_row(setting: str, bursts: list[dict[str, Any]], node_rate: float) -> Row:
    rate = min(burst["rate"] for burst in bursts)
    above = max(burst["fullest"] for burst in bursts) - 1
    worst = max(bursts, key=lambda burst: burst["last_s"])
    late = f"; {worst['late']:,} that met one took {worst['last_s']:.0f} s" if worst["late"] else ""
    return Row(
        measure=f"Simulated: bursts of 32,000 on 160 nodes with 380,000 live{setting}",
        dsec=f"{rate:,.0f} a second{late}",
        peer=f"one real node {node_rate:.0f}",
        result=f"fullest node {above:.1%} above the mean",
        target="20,000; within 10%",
        met=rate >= 20_000 and above <= 0.1,
        figures={"bursts": bursts, "node_rate": node_rate},
    )


def day_row(lifecycles: int, hours: list[dict[str, int]]) -> Row:
    def peak(span: list[dict[str, int]]) -> dict[str, int]:
        return {name: max(hour[name] for hour in span) for name in span[0]}

    early, late = peak(hours[6:12]), peak(hours[18:])
    growth = max(late[name] / max(early[name], 1) for name in late) - 1
    return Row(
        measure=f"Simulated: a day of {lifecycles:,} lifecycles, kept for 4 hours",
        dsec=f"{late['keys']:,} keys; on one node {late['rows']:,} sandboxes, "
        f"{late['steps']:,} steps, {megabytes(late['bytes'])}",
        result=f"{growth:+.1%} from the second quarter to the last",
        target="bounded",
        met=growth < 0.1,
        figures={"hours": hours},
    )


def placement_row(costs: dict[str, list[float]]) -> Row:
    small, large = (statistics.median(costs[nodes]) for nodes in ("160", "1600"))
    return Row(
        measure="Choosing a node among 1,600",
        dsec=f"{large:.0f} ns",
        peer=f"among 160 {small:.0f} ns",
        result=f"{large / small:.2f}x as long",
        target="under 2x",
        met=large < 2 * small,
        figures=costs,
    )


def creates_per_second(count: int) -> float:
    """Of this machine, in a burst that is far larger than its warm pool."""
    with running_server() as server:

        def create(turns: Iterator[int]) -> None:
            with Api(server) as api:
                for _ in turns:
                    api.create_bare()

        start = time.perf_counter()
        share_out(count, create)
        return count / (time.perf_counter() - start)


def simulation(scale: Scale) -> list[Row]:
    node_rate = creates_per_second(scale.of(2500))
    lifecycles = scale.of(3_000_000)
    with tempfile.TemporaryDirectory(prefix="dsec-simulator-") as directory:
        arguments = (round(1e6 / node_rate), HOP_US, lifecycles, directory)
        command = [str(part) for part in (binary().with_name("dsec-simulator"), *arguments)]
        figures = json.loads(subprocess.check_output(command))
    return [
        *(burst_row(setting, figures[name], node_rate) for name, setting in BURSTS.items()),
        day_row(lifecycles, figures["day"]),
        placement_row(figures["placement_ns"]),
    ]
