"""What sandboxes and streams cost the host and the server."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator

from tests.harness import Sandbox, Server, host

from .api import Api
from .report import Row, compared
from .setting import CONCURRENCY, Scale, running_server
from .timing import PAUSE_S, Samples, sample_create, share_out

MIB = 1 << 20
BLANKS = 4  # The default of container.warm_pool.
MEMORY_PARTS = (
    *("Slab", "Percpu", "PageTables", "KernelStack", "VmallocUsed"),
    *("AnonPages", "Shmem", "Cached", "Buffers"),
)


def host_memory_kib() -> dict[str, int]:
    """All memory that is not free, as `total`, and its main parts.

    MemAvailable would flatter: it leaves out reclaimable slab and file cache. MemFree alone would
    be noisy: it leaves out the free pages that each CPU holds, which can be hundreds of MiB.
    """
    meminfo = {
        name: int(size) for name, size in re.findall(r"(\S+): +(\d+)", host.read("/proc/meminfo"))
    }
    held_pages = sum(map(int, re.findall(r"\bcount: +(\d+)", host.read("/proc/zoneinfo"))))
    free = meminfo["MemFree"] + held_pages * os.sysconf("SC_PAGE_SIZE") // 1024
    return {"total": meminfo["MemTotal"] - free} | {part: meminfo[part] for part in MEMORY_PARTS}


def cpu_seconds(pids: set[int]) -> float:
    stats = (host.read(f"/proc/{pid}/stat").rpartition(")")[2].split() for pid in pids)
    ticks = sum(int(fields[11]) + int(fields[12]) for fields in stats if fields)
    return ticks / os.sysconf("SC_CLK_TCK")


def idle_cpu_percent(server: Server, seconds: int) -> float:
    """Of one core, for the server, its helpers and every agent together."""
    pids = {server.pid, *server.processes()}
    before = cpu_seconds(pids)
    time.sleep(seconds)
    return (cpu_seconds(pids) - before) / seconds * 100


def sample_creates(server: Server, count: int) -> Samples:
    samples = Samples()
    with Api(server) as api:
        for _ in range(count):
            sample_create(server, api, samples)
    return samples


def density(scale: Scale) -> list[Row]:
    count = scale.of(10_000)
    sandboxes: list[str] = []
    answers, wakes = Samples(), Samples()
    with running_server(f"admission.max_sandboxes = {count + 1}") as server:

        def fill(turns: Iterator[int]) -> None:
            with Api(server) as api:
                sandboxes.extend(api.create_and_echo() for _ in turns)

        def ask_each(turns: Iterator[int]) -> None:
            with Api(server) as api:
                for number in turns:
                    api.echo(sandboxes[number], timer=answers.take)

        def growth_kib() -> dict[str, float]:
            return {part: (kib - before[part]) / count for part, kib in host_memory_kib().items()}

        with_none = sample_creates(server, scale.of(100))
        time.sleep(scale.of(5))  # The kernel frees what those creates used only after a while.
        before = host_memory_kib()
        share_out(count, fill)
        share_out(count, ask_each)
        fresh_kib = growth_kib()
        began = time.monotonic()
        while len(server.container_cgroups()) > BLANKS and time.monotonic() < began + 900:
            time.sleep(3)
        settle_s = time.monotonic() - began
        time.sleep(3)
        each_kib = growth_kib()
        cpu_percent = idle_cpu_percent(server, scale.of(10))
        with_many = sample_creates(server, scale.of(100))
        with Api(server) as api:
            for sandbox in sandboxes[: scale.of(100)]:
                time.sleep(PAUSE_S)
                api.echo(sandbox, timer=wakes.take)

    crowded = compared(f"Create with {count:,} alive", with_many, "none alive", with_none)
    has_targets = count <= 3200  # That is --scale 0.32.
    if has_targets:
        crowded.target, crowded.met = "1.5x as slow", with_many.p50 <= 1.5 * with_none.p50
    return [
        Row(
            measure=f"Host memory for each of {count:,} idle",
            dsec=f"{each_kib['total']:.0f} KiB",
            result=f"{fresh_kib['total']:.0f} KiB {settle_s:.0f} s earlier, at the last answer",
            target="1024 KiB",
            met=each_kib["total"] <= 1024,
            figures={"kib_each": each_kib, "fresh_kib_each": fresh_kib},
        ),
        Row(
            measure=f"CPU with {count:,} idle",
            dsec=f"{cpu_percent:.2f}% of a core",
            target="under 1%" if has_targets else "",
            met=cpu_percent < 1 if has_targets else None,
            figures={"percent": cpu_percent},
        ),
        crowded,
        Row(
            measure="A command in one that was reclaimed", dsec=str(wakes), figures=wakes.figures()
        ),
        Row(
            measure=f"A command in each of the {count:,}, {CONCURRENCY} at a time",
            dsec=str(answers),
            figures=answers.figures(),
        ),
    ]


def server_growth(measure: str, prepare: str, work: Callable[[Sandbox], None]) -> Row:
    """How far the peak resident size of a new server rises during `work`."""
    with running_server() as server:
        sandbox = server.create()
        sandbox.output(prepare)
        before_kib = int(host.status(server.pid)["VmRSS"].split()[0])
        start = time.perf_counter()
        work(sandbox)
        seconds = time.perf_counter() - start
        growth_mib = (int(host.status(server.pid)["VmHWM"].split()[0]) - before_kib) / 1024
    return Row(
        measure=f"Server growth: {measure}",
        dsec=f"{growth_mib:.1f} MiB, in {seconds:.1f} s",
        target="under 64 MiB",
        met=growth_mib < 64,
        figures={"growth_mib": growth_mib, "seconds": seconds},
    )


def streams(scale: Scale) -> list[Row]:
    size_mib, flood_s = scale.of(1024), scale.of(10)

    def upload(sandbox: Sandbox) -> None:
        piece = os.urandom(MIB)
        sandbox.write("/big", (piece for _ in range(size_mib)), step="in")
        assert int(sandbox.output("stat -c %s /big")) == size_mib * MIB

    def download(sandbox: Sandbox) -> None:
        request = sandbox.client.send("GET", f"{sandbox.route}/files?path=/big")
        with contextlib.closing(request):
            answer = request.getresponse()
            assert sum(map(len, iter(lambda: answer.read(MIB), b""))) == size_mib * MIB

    def flood(sandbox: Sandbox) -> None:
        result = sandbox.run("yes", timeout_s=flood_s, step="flood")
        assert result["outcome"] == "timed_out" and result["truncated"]

    return [
        server_growth(f"{size_mib:,} MiB in", "true", upload),
        server_growth(f"{size_mib:,} MiB out", f"head -c {size_mib}M /dev/zero > /big", download),
        server_growth(f"`yes` for {flood_s} s", "true", flood),
    ]
