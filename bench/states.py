"""Pausing, resuming and forking, beside the creates that they spare."""

import time
import uuid
from collections.abc import Iterator
from typing import Any

from tests.harness import Server, host, wait_until

from .footprint import MIB, host_memory_kib
from .report import Row, compared, megabytes
from .rollout_api import RolloutApi
from .setting import Scale, running_server
from .speed import DEFAULT_WARM_POOL
from .timing import PAUSE_S, Samples, share_out

JOB = "paused"
# Each sandbox of the job has a persistent shell, a background process and 1 MiB of new files.
LIVE_WORK = "head -c 1M /dev/urandom > /tmp/data; sleep 86400 &"
STILL_ALIVE = "kill -0 $! && cat /tmp/data > /dev/null"
FORKS = 16
FILE_BYTES = 100_000


def create_many(server: Server, count: int, job: str, image: str = "base") -> None:
    def create(turns: Iterator[int]) -> None:
        with RolloutApi(server) as api:
            for _ in turns:
                api.create(image, job)

    share_out(count, create)


def remove_job(server: Server, job: str) -> None:
    """Waits for the teardown too, so that the next sample is not charged for it."""
    server.delete(f"/v1/jobs/{job}").expect(204)
    goal = len(server.sandboxes(limit=1000)) + DEFAULT_WARM_POOL
    wait_until(lambda: len(server.container_folders()) <= goal, "the teardown", 600)
    time.sleep(10 * PAUSE_S)


def run_in_each(server: Server, sandboxes: list[str], command: str) -> None:
    def run(turns: Iterator[int]) -> None:
        with RolloutApi(server) as api:
            for turn in turns:
                api.run(sandboxes[turn], command, uuid.uuid4().hex, shell="main")

    share_out(len(sandboxes), run)


def change_job(server: Server, verb: str, changed: int, **query: str) -> Any:
    answer = server.request("POST", f"/v1/jobs/{JOB}/{verb}", query=query, timeout_s=1800)
    if answer.expect(200).json()["changed"] != changed:
        raise RuntimeError(f"the {verb} should have changed {changed}: {answer.json()}")
    return answer.json()


def memory_given_back(server: Server, count: int, empty_kib: int, settle_s: int) -> Row:
    time.sleep(settle_s)
    before = host_memory_kib()
    began = time.perf_counter()
    reclaimed_mib = change_job(server, "pause", count, wait_reclaim="true")["reclaimed_bytes"] / MIB
    seconds = time.perf_counter() - began
    time.sleep(settle_s)
    freed_kib = {part: before[part] - kib for part, kib in host_memory_kib().items()}
    change_job(server, "resume", count)

    used_mib, freed_mib = (before["total"] - empty_kib) / 1024, freed_kib["total"] / 1024
    has_swap = len(host.read("/proc/swaps").splitlines()) > 1
    return Row(
        measure=f"Memory given back by {count:,}, {'with' if has_swap else 'without'} swap",
        dsec=f"{freed_mib:,.0f} MiB (reports {reclaimed_mib:,.0f}), in {seconds:.1f} s",
        peer=f"running {used_mib:,.0f} MiB",
        result=f"{freed_mib / used_mib:.0%}",
        figures={
            "swap": has_swap,
            "running_mib": used_mib,
            "freed_kib": freed_kib,
            "reclaimed_mib": reclaimed_mib,
            "seconds": seconds,
        },
    )


def pause(scale: Scale) -> list[Row]:
    count, peer_count = scale.of(1000), scale.of(200)
    pauses, resumes, creates = Samples(), Samples(), Samples()
    with running_server() as server:
        time.sleep(scale.of(5))  # The kernel frees what earlier measures used only after a while.
        empty_kib = host_memory_kib()["total"]
        create_many(server, count, JOB)
        sandboxes = [sandbox["id"] for sandbox in server.sandboxes(job=JOB, limit=1000)]
        run_in_each(server, sandboxes, LIVE_WORK)
        memory = memory_given_back(server, count, empty_kib, scale.of(5))

        for _ in range(scale.of(5)):
            run_in_each(server, sandboxes, STILL_ALIVE)
            with creates.take():
                create_many(server, peer_count, "peer")
            remove_job(server, "peer")
            with pauses.take():
                change_job(server, "pause", count)
            change_job(server, "pause", 0, wait_reclaim="true")
            with resumes.take():
                change_job(server, "resume", count)
        run_in_each(server, sandboxes, STILL_ALIVE)

    peer = f"{peer_count} creates"
    return [
        compared(f"Pause a job of {count:,}", pauses, peer, creates, times_faster=1),
        compared(f"Resume a job of {count:,}", resumes, peer, creates, times_faster=1),
        memory,
    ]


def fork(scale: Scale) -> list[Row]:
    """Each sample has a random change of its own, which the store cannot already have."""
    files = 100
    change = f"cd /srv; for n in $(seq {files}); do head -c {FILE_BYTES} /dev/urandom > $n; done"
    forks, snapshots = Samples(), Samples()
    with running_server() as server:
        for _ in range(scale.of(30)):
            for samples in (forks, snapshots):
                parent = server.create(job="family")
                parent.output(change)
                time.sleep(PAUSE_S)
                with samples.take():
                    if samples is forks:
                        parent.fork(count=FORKS)
                    else:
                        create_many(server, FORKS, "family", parent.snapshot(parent.id)["name"])
                family = [sandbox["id"] for sandbox in server.sandboxes(job="family")]
                run_in_each(server, family, f"test -s /srv/{files}")
                remove_job(server, "family")

    measure = f"Fork {FORKS} with {megabytes(files * FILE_BYTES)} of changes"
    return [compared(measure, forks, f"snapshot and {FORKS} creates", snapshots, times_faster=1)]
