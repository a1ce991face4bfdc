"""Whether anything grows, or fails, over very many lifecycles."""

import re
import time
from collections import deque
from collections.abc import Iterator

from tests.harness import Server, host

from .api import Api
from .report import Row
from .setting import Scale, running_server
from .timing import share_out

ROUNDS = 10


def holdings(server: Server) -> dict[str, int]:
    """The dying cgroups of v1 can be counted only for the whole host."""
    stats = "".join(host.read(top / "cgroup.stat") for top in server.cgroups())
    processes = [server.pid, *server.processes()]
    return {
        "server MiB": int(host.status(server.pid)["VmRSS"].split()[0]) // 1024,
        "descriptors": len(host.descriptors(server.pid)),
        "mounts": sum(host.read(f"/proc/{pid}/mountinfo").count("\n") for pid in processes),
        "cgroups": len(server.container_cgroups()),
        "dying cgroups": sum(map(int, re.findall(r"nr_dying_descendants (\d+)", stats))),
        "memory cgroups of the host": sum(
            map(int, re.findall(r"^memory\s\d+\s(\d+)", host.read("/proc/cgroups"), re.M))
        ),
    }


def soak(scale: Scale) -> list[Row]:
    count = scale.of(100_000) // ROUNDS
    failures: list[str] = []
    seen = []
    with running_server("memory.idle_s = 0.5") as server:

        def live_and_die(turns: Iterator[int]) -> None:
            """One in twenty stays until it has been reclaimed, and then runs another command."""
            staying: deque[str] = deque()
            with Api(server) as api:
                for turn in turns:
                    try:
                        if turn % 20 > 0:
                            api.delete(api.create_and_echo())
                            continue
                        staying.append(api.create_and_echo())
                        if len(staying) > 4:
                            api.echo(staying[0])
                            api.delete(staying.popleft())
                    except RuntimeError as error:
                        failures.append(str(error))
                for sandbox in staying:
                    api.delete(sandbox)

        began = time.perf_counter()
        for _ in range(ROUNDS):
            share_out(count, live_and_die)
            time.sleep(2)
            seen.append(holdings(server))
        seconds = time.perf_counter() - began

    def row(name: str) -> Row:
        values = [holding[name] for holding in seen]
        early, late = max(values[: ROUNDS // 2]), max(values[ROUNDS // 2 :])
        return Row(
            measure=f"Soak: {name}",
            dsec=f"at most {late} in the second half",
            peer=f"{early} in the first",
            target="bounded",
            met=late <= 1.2 * early + 8,
            figures={"after_each_tenth": values},
        )

    failed = Row(
        measure=f"Soak of {count * ROUNDS:,} lifecycles",
        dsec=f"{len(failures)} failed; {seconds:.0f} s",
        target="none",
        met=not failures,
        figures={"failures": failures[:10], "seconds": seconds},
    )
    return [failed, *map(row, seen[0])]
