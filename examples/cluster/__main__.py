"""Runs durable rollouts on three nodes of this machine, crashes one node, and drains another."""

import argparse
import asyncio
import json
import sys
from pathlib import Path

from libdsec import DSecClient, DSecError, Node

from ..demo.failure import DemoError
from ..demo.server import OwnServer, end_as_on_ctrl_c
from .machines import images_with_base, own_cluster
from .trial import Record, Trial

_BUILD = Path(__file__).resolve().parents[2] / "build"


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m examples.cluster", description=__doc__)
    flag = parser.add_argument
    flag("--rollouts", type=int, default=36, help="how many run at once (default 36)")
    flag("--dsec", type=Path, default=_BUILD / "bin/dsec", help="the server's binary")
    flag("--images", type=Path, help="a store that has `base`, to copy (default: `make demo`'s)")
    flag("--temp-dir", type=Path, default=Path("/var/tmp"), help="on a disk (default /var/tmp)")
    flags = parser.parse_args()
    if flags.rollouts < 1:
        parser.error("--rollouts must be at least 1")
    if not flags.temp_dir.is_dir():
        parser.error(f"--temp-dir {flags.temp_dir} is not a folder")
    return flags


async def run(servers: dict[str, OwnServer], records: list[Record]) -> None:
    files = [json.loads((each.state_dir / "client.json").read_text()) for each in servers.values()]
    urls = [file["url"] for file in files]
    print(f"{len(records)} rollouts on {', '.join(urls)}", flush=True)
    # The first node's key is the cluster's.
    async with DSecClient(urls, files[0]["api_key"]) as client:
        await Trial(client, servers, records).run()
        print_report((await client.list_nodes()).nodes, records)


def print_report(nodes: list[Node], records: list[Record]) -> None:
    print(f"\n{'Node':8}{'State':13}{'Scheduling':12}{'Began':>6}{'Ended':>7}")
    for node in sorted(nodes, key=lambda node: node.name):
        began = sum(record.first_node == node.name for record in records)
        ended = sum(record.last_node == node.name for record in records)
        print(f"{node.name:8}{node.state:13}{node.scheduling:12}{began:6}{ended:7}")
    faulted = [record for record in records if record.fault]
    print(f"\nMoves            {sum(record.moves for record in records)}")
    print(f"Steps run again  {sum(record.steps_rerun for record in records)}, in the last moves")
    print(f"Rewards right    {sum(record.reward == 1 for record in records)} of {len(records)}")
    print(f"Platform faults  {len(faulted)}")
    for record in faulted:
        print(f"  {record.key}: {record.fault}")


def main() -> int:
    flags = parse_flags()
    records = [Record(f"ledger-{number}") for number in range(flags.rollouts)]
    end_as_on_ctrl_c()
    try:
        images = flags.images or images_with_base(flags.dsec, _BUILD / "demo-state")
        with own_cluster(flags.dsec, images, flags.temp_dir.resolve()) as servers:
            asyncio.run(run(servers, records))
    except (DemoError, DSecError) as error:
        print(f"cluster demo: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("cluster demo: interrupted", file=sys.stderr)
        return 130
    return 0 if all(record.reward == 1 for record in records) else 1


sys.exit(main())
