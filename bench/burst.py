"""Whole tasks in many different images, all started at once on an empty node."""

import time
from collections.abc import Callable

from .large_images import TASK_IMAGES, task_image
from .remote import remote_with
from .report import Row, megabytes
from .setting import Scale
from .timing import all_at_once
from .workloads import task_command


def seconds_for(count: int, run: Callable[[str, str], None]) -> float:
    start = time.perf_counter()
    all_at_once(count, lambda number: run(task_image(number), task_command(number)))
    return time.perf_counter() - start


def time_row(measure: str, seconds: float, peer: str, peer_s: float) -> Row:
    speedup = peer_s / seconds
    return Row(
        measure=measure,
        dsec=f"{seconds:.1f} s",
        peer=f"{peer} {peer_s:.1f} s",
        result=f"{speedup:.2f}x faster" if speedup >= 1 else f"{1 / speedup:.2f}x as slow",
        figures={"seconds": seconds, "peer_seconds": peer_s, "speedup": speedup},
    )


def writes_row(measure: str, written: int, peer_written: int) -> Row:
    saved = 1 - written / peer_written
    return Row(
        measure=measure,
        dsec=megabytes(written),
        peer=f"pull and runc {megabytes(peer_written)}",
        result=f"{saved:.0%} fewer",
        target="70% fewer",
        met=saved >= 0.7,
        figures={"written_bytes": written, "peer_written_bytes": peer_written},
    )


def burst(scale: Scale) -> list[Row]:
    count = min(scale.of(TASK_IMAGES), TASK_IMAGES)
    rows = []
    with remote_with(*map(task_image, range(count))) as remote:
        before = remote.link.fetched_bytes()
        with remote.puller() as puller:
            pulled_s = seconds_for(count, puller.run)
            pulled_bytes = remote.link.fetched_bytes() - before
            pulled_writes = puller.written_bytes()
            # What the tasks take with nothing to pull bounds what any way of loading can gain.
            local_s = seconds_for(count, puller.run)

        for start in ("nothing learned", "learned"):  # The first run teaches the store.
            with remote.node() as node:
                seconds = seconds_for(count, node.run)
                row = time_row(
                    f"Tasks in {count} images, {start}", seconds, "pull and runc", pulled_s
                )
                row.target, row.met = "2x faster", pulled_s >= 2 * seconds
                row.figures["fetched_bytes"] = node.fetched_bytes()
                row.figures["peer_fetched_bytes"] = pulled_bytes
                row.figures["cache"] = node.cache_counters()
                writes = writes_row(
                    f"Their disk writes, {start}", node.written_bytes(), pulled_writes
                )
                rows += [row, writes]
    rows.append(time_row(f"Tasks in {count} images, learned", seconds, "runc, all pulled", local_s))
    return rows
