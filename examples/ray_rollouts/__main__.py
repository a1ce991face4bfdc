"""Runs each rollout as a Ray task, kills its worker part-way, and checks what the retry does.

It uses the server or the cluster that DSEC_URL names, or else this machine's. That needs `base`.
"""

import argparse
import sys
import uuid

from libdsec import DSecError, SyncDSecClient

from ..cluster.ledger import TURNS
from .local_ray import local_ray
from .workers import Killer, Outcome, roll_out


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m examples.ray_rollouts", description=__doc__)
    parser.add_argument("--rollouts", type=int, default=8, help="how many in all (default 8)")
    parser.add_argument("--workers", type=int, default=4, help="how many at once (default 4)")
    flags = parser.parse_args()
    if min(flags.rollouts, flags.workers) < 1:
        parser.error("--rollouts and --workers must be at least 1")
    return flags


def run_on_ray(
    client: SyncDSecClient, job: str, kill_turns: dict[str, int], workers: int
) -> list[Outcome]:
    with local_ray(workers) as ray:
        killer = ray.remote(num_cpus=0)(Killer).remote(kill_turns)
        task = ray.remote(max_retries=3)(roll_out)
        return list(ray.get([task.remote(client.aio, job, key, killer) for key in kill_turns]))


def count_commands(client: SyncDSecClient, job: str) -> int:
    return sum(entry.command_result is not None for entry in client.trajectory(job))


def report(kill_turns: dict[str, int], outcomes: list[Outcome], commands: int) -> bool:
    """Whether every rollout was killed, fast-forwarded, and ran each command once."""
    print("Rollout     Killed at turn  Attempts  Steps replayed  Steps run  Reward")
    for (key, turn), outcome in zip(kill_turns.items(), outcomes, strict=True):
        print(
            f"{key:12}{turn:14}{outcome.attempts:10}{outcome.steps_replayed:16}"
            f"{outcome.steps_run:11}{outcome.reward:8g}"
        )
    resumed = sum(outcome.steps_replayed > 0 for outcome in outcomes)
    right = sum(outcome.reward == 1 for outcome in outcomes)
    wanted_commands = len(outcomes) * (TURNS + 1)
    print(f"\nFast-forwarded   {resumed} of {len(outcomes)}")
    print(f"Rewards right    {right} of {len(outcomes)}")
    print(f"Commands logged  {commands} of {wanted_commands}")
    return resumed == right == len(outcomes) and commands == wanted_commands


def main() -> int:
    flags = parse_flags()
    job = f"ray-{uuid.uuid4().hex[:8]}"
    kill_turns = {f"ledger-{number}": 1 + number % (TURNS - 2) for number in range(flags.rollouts)}
    try:
        with SyncDSecClient() as client:
            try:
                outcomes = run_on_ray(client, job, kill_turns, flags.workers)
                commands = count_commands(client, job)
            finally:
                client.delete_job(job)
    except DSecError as error:
        print(f"ray_rollouts: {error}", file=sys.stderr)
        return 1
    return 0 if report(kill_turns, outcomes, commands) else 1


sys.exit(main())
