"""Plants bugs in a real project, runs a burst of rollouts that try to fix them, and scores each."""

import argparse
import asyncio
import contextlib
import functools
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from libdsec import DSecClient, DSecError

from . import project
from .failure import DemoError
from .model import ModelPolicy
from .report import print_report, show_progress
from .rollout import Environment, Policy, Rollout
from .scripted import ScriptedPolicy
from .server import ENDING_SIGNALS, own_server
from .tasks import make_tasks

_BUILD = Path(__file__).resolve().parents[2] / "build"


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m examples.demo", description=__doc__)
    flag = parser.add_argument
    flag("--rollouts", type=int, default=64, help="how many run at once (default 64)")
    flag("--seed", type=int, default=0, help="of the script's guesses")
    flag("--model-url", help="an OpenAI-compatible endpoint; its key is $OPENAI_API_KEY")
    flag("--model", default=os.environ.get("OPENAI_MODEL"), help="default: $OPENAI_MODEL")
    flag("--running-server", action="store_true", help="use the server that `dsec env` names")
    flag("--dsec", type=Path, default=_BUILD / "bin/dsec", help="the server's binary")
    flag("--state-dir", type=Path, default=_BUILD / "demo-state", help="of the demo's own server")
    flag("--base-source", default="builtin:base", help="what to import if `base` is missing")
    flags = parser.parse_args()
    if flags.rollouts < 1:
        parser.error("--rollouts must be at least 1")
    if flags.model_url and not flags.model_url.startswith(("http://", "https://")):
        parser.error("--model-url must be a URL such as http://127.0.0.1:8000/v1")
    if flags.model_url and not flags.model:
        parser.error("--model-url needs --model, or $OPENAI_MODEL")
    return flags


def choose_policy(flags: argparse.Namespace) -> Policy:
    if flags.model_url:
        return ModelPolicy(flags.model_url, flags.model, os.environ.get("OPENAI_API_KEY"))
    return ScriptedPolicy(flags.seed)


async def ensure_base(client: DSecClient, source: str) -> None:
    if all(image.name != "base" for image in await client.list_images()):
        print("Making the base image. This happens once, and can take a few minutes.", flush=True)
        is_path = os.path.exists(source)
        await client.import_image(Path(source) if is_path else source, "base", progress=True)


async def run(flags: argparse.Namespace, code: project.Project) -> list[Rollout]:
    async with DSecClient(state_dir=None if flags.running_server else flags.state_dir) as client:
        await ensure_base(client, flags.base_source)
        tasks = make_tasks(code)
        environment = Environment(client, code)
        await environment.check(tasks)
        print(
            f"The clean project passes its {environment.test_count} tests, "
            f"and each of {len(tasks)} planted bugs fails them.\n",
            flush=True,
        )

        rollouts = [Rollout(tasks[n % len(tasks)], n // len(tasks)) for n in range(flags.rollouts)]
        roll_out = functools.partial(environment.roll_out, choose_policy(flags))
        started = time.perf_counter()
        progress = asyncio.create_task(show_progress(rollouts))
        try:
            await client.map(roll_out, rollouts, concurrency=len(rollouts))
        finally:
            progress.cancel()
            await asyncio.wait([progress])
        print_report(tasks, rollouts, time.perf_counter() - started)
        return rollouts


def main() -> int:
    flags = parse_flags()
    # Each way of being told to end takes Ctrl-C's path, which cleans up.
    for number in ENDING_SIGNALS:
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with contextlib.ExitStack() as stack:
            print(f"Project: {project.NAME} {project.VERSION}, by Thomas Kemmer", flush=True)
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            code = project.fetch(_BUILD / "demo-cache", Path(folder))
            if not flags.running_server:
                stack.enter_context(own_server(flags.dsec, flags.state_dir))
            rollouts = asyncio.run(run(flags, code))
    except (DemoError, DSecError) as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("demo: interrupted", file=sys.stderr)
        return 130
    return 1 if any(rollout.fault for rollout in rollouts) else 0


sys.exit(main())
