"""Many rollouts of real work on one node: their speed, their memory, and a burst."""

import asyncio
import contextlib
import itertools
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from libdsec import DSecClient, DSecContainerRunArgs, Sandbox

from examples.demo import project
from tests.harness import Server, host
from tests.harness.load import MIB, capacity
from tests.harness.server import REPOSITORY

from .report import Row
from .setting import Scale, running_server
from .timing import Samples

CORES = len(os.sched_getaffinity(0))
ARGS = DSecContainerRunArgs(
    "task", workdir=project.WORKDIR, env={"PYTHONPATH": "src", "PYTHONWARNINGS": "ignore"}
)
SOURCE = f"src/{project.NAME}/__init__.py"
PROGRAM = '#include <stdio.h>\nint main() { puts("hi"); }'
COMPILE = f"echo '{PROGRAM}' | cc -O2 -x c - -o /tmp/m"
# A rollout takes these in turn.
TURNS = (
    "grep -rn 'def __' src tests | head -50",
    f"sed -n 1,200p {SOURCE}",
    f"echo '# A note.' >>{SOURCE}; git diff --stat",
    "find . -name '*.py' | xargs wc -l",
    COMPILE,
    "python3 -m unittest tests.test_lru tests.test_ttl tests.test_cached",
)
TEST_SUITE = f"cp -r /usr/lib/python3.11 /tmp/build && {COMPILE} && python3 -m pytest -q"


@contextlib.contextmanager
def node_with_task(config: str = "") -> Iterator[Server]:
    with running_server(config) as server, tempfile.TemporaryDirectory() as folder:
        code = project.fetch(REPOSITORY / "build/demo-cache", Path(folder))
        server.import_layer(code.folder, "code", at=project.WORKDIR)
        sandbox = server.create(layers=["code"], workdir=project.WORKDIR)
        sandbox.output("git init -q && git add -A && git commit -qm Task")
        sandbox.snapshot("task", keep_traces=True)
        sandbox.delete()
        yield server


async def run(sandbox: Sandbox, command: str, samples: Samples | None = None) -> float:
    """Gives its CPU seconds."""
    with (samples or Samples()).take():
        result = await sandbox.run_shell(command)
    if not result.ok:
        raise RuntimeError(f"{command} gave {result}")
    return result.cpu_ms / 1000


async def create_all(client: DSecClient, count: int) -> list[Sandbox]:
    return await client.map(lambda _: client.run_container(ARGS), range(count), concurrency=8)


async def take_turns(server: Server, count: int, seconds: int) -> Row:
    quiet, crowded = Samples(), Samples()
    async with DSecClient(server.url, server.api_key) as client:
        [alone] = await create_all(client, 1)
        used = [await run(alone, command, quiet) for command in TURNS * 40]
        sandboxes = await create_all(client, count)
        await client.map(lambda sandbox: run(sandbox, TURNS[-1]), sandboxes, concurrency=CORES)
        end = time.monotonic() + seconds

        async def roll_out(number: int) -> float:
            choose, total = random.Random(number), 0.0
            for command in itertools.islice(itertools.cycle(TURNS), number % len(TURNS), None):
                wait_s = choose.expovariate(1 / (98 * statistics.fmean(used[-600:])))
                if time.monotonic() + wait_s > end:
                    break
                await asyncio.sleep(wait_s)
                used.append(await run(sandboxes[number], command, crowded))
                total += used[-1]
            return total

        share = sum(await asyncio.gather(*map(roll_out, range(count)))) / count / seconds
    ratio = crowded.percentile(99) / quiet.percentile(99)
    return Row(
        measure=f"Commands of {count // CORES} rollouts to a core, each using {share:.2%}",
        dsec=str(crowded),
        peer=f"a quiet node {quiet}",
        result=f"p99 {ratio:.2f}x",
        target="2x at most",
        met=ratio <= 2 and share >= 0.0095,
        figures={"dsec": crowded.figures(), "peer": quiet.figures(), "core_share": share},
    )


def active(scale: Scale) -> list[Row]:
    with node_with_task() as server:
        rows = []
        for each in (50, 25):
            rows.append(asyncio.run(take_turns(server, each * CORES, scale.of(60))))
            for sandbox in server.sandboxes():
                server.delete(f"/v1/sandboxes/{sandbox['id']}")
        rows[1].target, rows[1].met = "", None
        return rows


def charged_mib(server: Server) -> float:
    """To all of its sandboxes together, file cache included."""
    names = ("memory.current", "memory.usage_in_bytes")
    files = (top / "sandboxes" / name for top in server.cgroups() for name in names)
    return sum(int(host.read(file) or 0) for file in files) / MIB


async def held_while_idle(server: Server, count: int, seconds: int) -> tuple[float, float]:
    """The sandboxes' mean and last MiB, each."""
    async with DSecClient(server.url, server.api_key) as client:
        sandboxes = await create_all(client, count)
        before = charged_mib(server)
        await client.map(lambda sandbox: run(sandbox, TEST_SUITE), sandboxes, concurrency=CORES)
    held = []
    for _ in range(seconds):
        held.append((charged_mib(server) - before) / count)
        await asyncio.sleep(1)
    return sum(held) / len(held), held[-1]


def reclaim(scale: Scale) -> list[Row]:
    count, seconds = scale.of(20), scale.of(90)
    held = []
    for config in ("", "memory.idle_s = 0"):
        with node_with_task(config) as server:
            warm = server.create("task", workdir=project.WORKDIR, env=ARGS.env)
            warm.output(TEST_SUITE)
            warm.delete()
            time.sleep(2)
            held.append(asyncio.run(held_while_idle(server, count, seconds)))
    (mean, last), (plain_mean, plain_last) = held
    return [
        Row(
            measure=f"Memory of each idle sandbox over {seconds} s, after a test suite",
            dsec=f"{mean:.1f} MiB; at the end {last:.1f}",
            peer=f"without reclaim {plain_mean:.1f} MiB; at the end {plain_last:.1f}",
            result=f"{1 - mean / plain_mean:.0%} less",
            target="50% less",
            met=mean <= plain_mean / 2,
            figures={"mean_mib": mean, "last_mib": last, "peer_mean_mib": plain_mean},
        )
    ]


async def all_at_once(server: Server, count: int, command: str) -> int:
    """Gives how many failed."""
    async with DSecClient(server.url, server.api_key) as client:
        sandboxes = await create_all(client, count)
        results = await asyncio.gather(
            *(sandbox.run_shell(command) for sandbox in sandboxes), return_exceptions=True
        )
    return sum(isinstance(result, BaseException) or not result.ok for result in results)


def stampede(scale: Scale) -> list[Row]:
    count, each_mib, node_mib = scale.of(2000), 50, 6144
    # The memory is held while the tests run.
    code = f'import unittest; a = b"x" * {each_mib * MIB}; unittest.main("tests.test_lru")'
    command = f"python3 -c '{code}'"
    with node_with_task(capacity(node_mib)) as server:
        began = time.perf_counter()
        failed = asyncio.run(all_at_once(server, count, command))
        seconds = time.perf_counter() - began
    return [
        Row(
            measure=f"{count:,} test runs of {each_mib} MiB at once, in {node_mib // 1024} GiB",
            dsec=f"{failed} failed; {seconds:.0f} s",
            target="none",
            met=failed == 0,
            figures={"failed": failed, "seconds": seconds},
        )
    ]
