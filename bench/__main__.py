"""`python -m bench`: runs the measures, prints a table and writes JSON."""

import argparse
import os
import shutil
import sys
from pathlib import Path

from tests.harness.server import REPOSITORY, binary

from . import footprint, report, speed
from .setting import Scale

# Density is first: kernel caches that other measures leave would hide some of its growth.
MEASURES = {
    "density": footprint.density,
    "streams": footprint.streams,
    "create": speed.create,
    "sustained": speed.sustained,
    "command": speed.command,
    "no-pool": speed.create_without_pool,
    "layers": speed.create_with_layers,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, help="default: all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies counts and sizes")
    parser.add_argument("--json", type=Path, default=REPOSITORY / "build/bench.json")
    parser.add_argument("--check", action="store_true", help="exit with 1 if a target is missed")
    arguments = parser.parse_args()
    if arguments.scale <= 0:
        parser.error("--scale must be above 0")
    if os.geteuid() != 0:
        parser.error("the server and runc need root; use sudo")
    if not binary().exists():
        parser.error(f"{binary()} is not built; run `make build`")
    if not shutil.which("runc"):
        parser.error("runc, the peer, is not installed")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    rows: list[report.Row] = []
    for name, measure in MEASURES.items():
        if name in (arguments.only or MEASURES):
            print(f"measuring {name}...", file=sys.stderr)
            rows += measure(Scale(arguments.scale))
    print(report.table(rows))
    arguments.json.write_text(report.as_json(rows, arguments.scale))
    print(f"\nScale {arguments.scale:g}. Every figure is in {arguments.json}")
    return int(arguments.check and any(row.met is False for row in rows))


sys.exit(main())
