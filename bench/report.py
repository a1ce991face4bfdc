"""The results, as a Markdown table and as JSON."""

import json
import os
import re
import subprocess
from dataclasses import asdict, dataclass
from datetime import datetime, timezone
from typing import Any

from tests.harness import host

from .timing import Samples

HEADINGS = ("Measure", "dsec (p50 / p99)", "Peer (p50 / p99)", "Result", "Target", "")
VERDICTS = {True: "met", False: "MISSED", None: ""}


@dataclass(kw_only=True)
class Row:
    measure: str
    dsec: str
    peer: str = ""
    result: str = ""
    target: str = ""
    met: bool | None = None  # None: for information.
    figures: dict[str, Any]


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.{1 if size < 1e8 else 0}f} MB"


def compared(
    measure: str, dsec: Samples, peer_name: str, peer: Samples, times_faster: int | None = None
) -> Row:
    """A row that compares medians."""
    speedup = peer.p50 / dsec.p50
    return Row(
        measure=measure,
        dsec=str(dsec),
        peer=f"{peer_name} {peer}",
        result=f"{speedup:.1f}x faster" if speedup >= 1 else f"{1 / speedup:.2f}x as slow",
        target=f"{times_faster}x faster" if times_faster else "",
        met=speedup >= times_faster if times_faster else None,
        figures={"dsec": dsec.figures(), "peer": peer.figures(), "speedup": speedup},
    )


def table(rows: list[Row]) -> str:
    cells = [(r.measure, r.dsec, r.peer, r.result, r.target, VERDICTS[r.met]) for r in rows]
    widths = [max(3, *map(len, column)) for column in zip(HEADINGS, *cells, strict=True)]
    lines = [HEADINGS, ["-" * width for width in widths], *cells]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def machine() -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", host.read("/proc/cpuinfo"))
    return {
        "cpu": model[1] if model else os.uname().machine,
        "cores": len(os.sched_getaffinity(0)),
        "memory_mib": int(host.read("/proc/meminfo").split()[1]) // 1024,
        "kernel": os.uname().release,
        "runc": subprocess.check_output(["runc", "--version"], text=True).splitlines()[0],
    }


def as_json(rows: list[Row], scale: float) -> str:
    document = {
        "measured_at": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "machine": machine(),
        "scale": scale,
        "rows": [asdict(row) for row in rows],
    }
    return json.dumps(document, indent=2) + "\n"
