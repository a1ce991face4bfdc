"""Runs a burst of rollouts that fix bugs in a real project, and kills their trainer half-way."""

import argparse
import asyncio
import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

from libdsec import DSecClient, DSecError

from . import project
from .audit import Logs, audit, read_logs
from .failure import DemoError
from .flags import parse_flags
from .model import ModelPolicy
from .preemption import run_trainer, wait_for_pause
from .report import print_audit, print_rewards, print_timings
from .rollout import Environment, Policy, Record
from .scripted import ScriptedPolicy
from .server import end_as_on_ctrl_c, own_server
from .tasks import make_tasks
from .trainer import LEASE_TTL_S, Plan

_BUILD = Path(__file__).resolve().parents[2] / "build"


def choose_policy(flags: argparse.Namespace) -> Policy:
    if flags.model_url:
        return ModelPolicy(flags.model_url, flags.model, os.environ.get("OPENAI_API_KEY"))
    return ScriptedPolicy(flags.seed)


async def ensure_base(client: DSecClient, source: str) -> None:
    if all(image.name != "base" for image in await client.list_images()):
        print("Making the base image. This happens once, and can take a few minutes.", flush=True)
        is_path = os.path.exists(source)
        await client.import_image(Path(source) if is_path else source, "base", progress=True)


async def run(flags: argparse.Namespace, code: project.Project) -> bool:
    async with DSecClient(state_dir=None if flags.running_server else flags.state_dir) as client:
        await ensure_base(client, flags.base_source)
        environment = Environment(client, code, make_tasks(code))
        try:
            await environment.prepare()
            print(
                f"The clean project passes its {environment.test_count} tests, "
                f"and each of {len(environment.tasks)} planted bugs fails them.\n",
                flush=True,
            )
            plan = Plan(environment, choose_policy(flags), flags.rollouts)
            return await train(plan, kill=not flags.no_kill)
        finally:
            await environment.clean_up()


async def train(plan: Plan, *, kill: bool) -> bool:
    """Whether every rollout was scored, and the audit found nothing."""
    environment = plan.environment
    started = time.perf_counter()
    before: list[Record] = []
    at_kill: Logs = {}
    if kill:
        before = await run_trainer(plan, "Trainer 1", kill_at=0.5)
        print(f"kill -9 of the trainer. Its lease lapses in {LEASE_TTL_S:g} s.", flush=True)
        paused = await wait_for_pause(environment.client, environment.job)
        at_kill = await read_logs(environment)
        print(f"dsec has paused {paused} sandboxes. The same trainer starts again.", flush=True)
    records = await run_trainer(plan, "Trainer 2" if kill else "Trainer")
    elapsed_s = time.perf_counter() - started

    logs = await read_logs(environment)
    checks = audit(environment, records, at_kill, logs)
    print_rewards(environment.tasks, records)
    print_audit(records, checks)
    print_timings(before + records)
    steps = sum(record.steps_replayed + record.steps_run for record in records)
    print(f"\n{len(records)} rollouts, {len(logs)} sandboxes, {steps} steps in {elapsed_s:.1f} s")
    return all(check.holds for check in checks) and not any(record.fault for record in records)


def main(flags: argparse.Namespace) -> int:
    end_as_on_ctrl_c()
    try:
        with contextlib.ExitStack() as stack:
            print(f"Project: {project.NAME} {project.VERSION}, by Thomas Kemmer", flush=True)
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            code = project.fetch(flags.cache_dir, Path(folder))
            if not flags.running_server:
                stack.enter_context(own_server(flags.dsec, flags.state_dir))
            succeeded = asyncio.run(run(flags, code))
    except (DemoError, DSecError) as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("demo: interrupted", file=sys.stderr)
        return 130
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main(parse_flags("python -m examples.demo", _BUILD / "bin/dsec", _BUILD)))
