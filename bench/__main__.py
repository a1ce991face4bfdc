"""`python -m bench`: runs the measures, prints a table and writes JSON."""

import argparse
import os
import shutil
import signal
import sys
from pathlib import Path

from tests.harness.server import REPOSITORY, binary
from tests.harness.stores import find_weed

from . import (
    burst,
    cluster,
    cold,
    composition,
    crowding,
    e2b,
    fncall,
    footprint,
    history,
    network,
    packing,
    preemption,
    report,
    simulation,
    soak,
    speed,
    states,
    verify,
    vms,
)
from .setting import Scale

# Density is first: kernel caches that other measures leave would hide some of its growth.
MEASURES = {
    "density": footprint.density,
    "streams": footprint.streams,
    "create": speed.create,
    "sustained": speed.sustained,
    "command": speed.command,
    "e2b": e2b.command,
    "fncall": fncall.fncall,
    "no-pool": speed.create_without_pool,
    "layers": speed.create_with_layers,
    "logging": history.logging,
    "fast-forward": history.fast_forward,
    "pause": states.pause,
    "fork": states.fork,
    "verify": verify.overhead,
    "preemption": preemption.preemption,
    "network-create": network.create,
    "download": network.download,
    "active": packing.active,
    "reclaim": packing.reclaim,
    "stampede": packing.stampede,
    "classes": crowding.classes,
    "rewards": crowding.rewards,
    "soak": soak.soak,
    "forwarding": cluster.forwarding,
    "etcd-writes": cluster.etcd_writes,
    "chaos": cluster.chaos,
    "simulation": simulation.simulation,
    "vm-create": vms.create,
    "vm-density": vms.density,
    "vm-dax": vms.shared_reads,
    "vm-pause": vms.pauses,
    "backends": vms.costs,
}
# These use the large images and a store behind a limited link.
STORE_MEASURES = {
    "cold": cold.first_result,
    "fetched": cold.fetched_for_tests,
    "crowd": cold.crowd,
    "burst": burst.burst,
    "three-layers": composition.three_layers,
    "snapshot": composition.snapshot,
}
MEASURES |= STORE_MEASURES
STORE_PROGRAMS = {
    "curl": "curl",
    "docker-registry": "docker-registry",
    "fincore": "util-linux-extra",
    "igzip": "isal",
    "mkfs.ext4": "e2fsprogs",
    "mmdebstrap": "mmdebstrap",
    "tc": "iproute2",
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
    if STORE_MEASURES.keys() & (arguments.only or MEASURES):
        missing = [package for name, package in STORE_PROGRAMS.items() if not shutil.which(name)]
        if missing:
            parser.error(f"install these Debian packages: {' '.join(missing)}")
        if not find_weed():
            parser.error("SeaweedFS, the store, is not installed; run `make tools`")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it cleans up.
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
