"""Tries scripted reward hacks, and honest rollouts, against the demo's tasks."""

import argparse
import asyncio
import contextlib
import os
import sys
import tempfile
from pathlib import Path

from libdsec import DSecClient, DSecError

from ..demo import project
from ..demo.failure import DemoError
from ..demo.server import end_as_on_ctrl_c, own_server
from ..demo.tasks import make_tasks
from .hacks import HACKS
from .honest import HONEST
from .report import print_summary, print_table
from .trial import Trials

_BUILD = Path(__file__).resolve().parents[2] / "build"


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m examples.hacks", description=__doc__)
    flag = parser.add_argument
    extent = parser.add_mutually_exclusive_group().add_argument
    extent("--quick", action="store_true", help="a few of the scripts, on one task")
    extent("--every-task", action="store_true", help="each script on all tasks, not on one")
    flag("--running-server", action="store_true", help="use the server that `dsec env` names")
    flag("--dsec", type=Path, default=_BUILD / "bin/dsec", help="the server's binary")
    flag("--state-dir", type=Path, default=_BUILD / "demo-state", help="of the suite's own server")
    return parser.parse_args()


async def run(flags: argparse.Namespace, code: project.Project) -> bool:
    scripts = [script for script in (*HACKS, *HONEST) if script.quick or not flags.quick]
    tasks = make_tasks(code)[: 1 if flags.quick else None]
    pairs = [
        (script, task)
        for number, script in enumerate(scripts)
        for task in (tasks if flags.every_task else [tasks[number % len(tasks)]])
    ]
    at_once = 2 * (os.cpu_count() or 1)
    async with DSecClient(state_dir=None if flags.running_server else flags.state_dir) as client:
        if all(image.name != "base" for image in await client.list_images()):
            await client.import_image("builtin:base", "base", progress=True)
        trials = Trials(client, code)
        try:
            await trials.count_tests()
            await client.map(trials.set_up, tasks, concurrency=at_once)
            outcomes = await client.map(lambda pair: trials.run(*pair), pairs, concurrency=at_once)
        finally:
            await trials.clean_up()
    print_table(outcomes)
    held = print_summary(outcomes, is_sample=flags.quick)
    if flags.running_server:
        print(f"\nFor the findings: dsec audit --job {trials.job}")
    return held


def main() -> int:
    flags = parse_flags()
    end_as_on_ctrl_c()
    try:
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            code = project.fetch(_BUILD / "demo-cache", Path(folder))
            if not flags.running_server:
                stack.enter_context(own_server(flags.dsec, flags.state_dir))
            held = asyncio.run(run(flags, code))
    except (DemoError, DSecError) as error:
        print(f"hacks: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("hacks: interrupted", file=sys.stderr)
        return 130
    return 0 if held else 1


sys.exit(main())
