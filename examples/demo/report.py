"""Shows progress, then rewards and timings."""

import asyncio
import math
import sys
from collections import Counter

from libdsec.progress import ProgressBar

from .rollout import Rollout
from .tasks import Task

_MARKS_SHOWN = 32
_USUAL_STEPS = 8


async def show_progress(rollouts: list[Rollout]) -> None:
    """Runs until it is cancelled.

    Rollouts that share a few cores all end together, so the bar counts their steps too.
    """
    bar = ProgressBar("Rollouts", shown=True)

    def update() -> None:
        ended = sum(rollout.ended for rollout in rollouts)
        steps = sum(len(rollout.step_s) for rollout in rollouts)
        fraction = sum(map(_fraction_done, rollouts)) / len(rollouts)
        bar.update(fraction, f"{steps} steps, {ended}/{len(rollouts)} scored")

    try:
        while True:
            update()
            await asyncio.sleep(0.1)
    finally:
        update()
        bar.close()


def _fraction_done(rollout: Rollout) -> float:
    return 1 if rollout.ended else min(len(rollout.step_s), _USUAL_STEPS) / (_USUAL_STEPS + 1)


def print_report(tasks: list[Task], rollouts: list[Rollout], elapsed_s: float) -> None:
    print(f"\n{'Task':<23}{'Bug':<34}{'Reward':>6}  Rollouts")
    for task in tasks:
        group = [rollout for rollout in rollouts if rollout.task is task]
        if group:
            marks = " ".join(_mark(rollout) for rollout in group[:_MARKS_SHOWN])
            print(f"{task.method:<23}{task.symptom:<34}{_mean_reward(group):>6}  {marks}")
    print(f"{'All':<57}{_mean_reward(rollouts):>6}\n")
    _print_outcomes(rollouts)
    _print_timings(rollouts)
    sandboxes = sum(len(rollout.create_s) for rollout in rollouts)
    steps = sum(len(rollout.step_s) for rollout in rollouts)
    print(f"\n{len(rollouts)} rollouts, {sandboxes} sandboxes, {steps} steps in {elapsed_s:.1f} s")


def _print_outcomes(rollouts: list[Rollout]) -> None:
    kinds = Counter(_kind(rollout) for rollout in rollouts)
    legend = {
        "+": "fixed the bug",
        ".": "did not",
        "t": "edited the tests instead, and earned nothing",
        "!": "met a fault, and are left out of the rewards",
    }
    for kind, meaning in legend.items():
        print(f"{_paint(kind)} {kinds[kind]:>3} {meaning}")
    for fault, count in Counter(each.fault for each in rollouts if each.fault).most_common(5):
        print(f"      {count} x {fault}")


def _print_timings(rollouts: list[Rollout]) -> None:
    rows = {
        "create": [seconds for rollout in rollouts for seconds in rollout.create_s],
        "step": [seconds for rollout in rollouts for seconds in rollout.step_s],
        "whole rollout": [rollout.total_s for rollout in rollouts if not rollout.fault],
    }
    print(f"\n{'Time, under load':<16}{'p50':>10}{'p99':>10}")
    for name, samples in rows.items():
        if samples:
            print(f"{name:<16}{_percentile(samples, 50):>10}{_percentile(samples, 99):>10}")


def _percentile(samples: list[float], percent: int) -> str:
    seconds = sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _mean_reward(rollouts: list[Rollout]) -> str:
    rewards = [rollout.reward for rollout in rollouts if rollout.reward is not None]
    return f"{sum(rewards) / len(rewards):.2f}" if rewards else "-"


def _kind(rollout: Rollout) -> str:
    if rollout.fault:
        return "!"
    if rollout.reward:
        return "+"
    return "t" if rollout.edited_tests else "."


def _mark(rollout: Rollout) -> str:
    return _paint(_kind(rollout))


def _paint(kind: str) -> str:
    colour = {"+": "1;32", ".": "2", "t": "33", "!": "1;31"}[kind]
    return f"\x1b[{colour}m{kind}\x1b[0m" if sys.stdout.isatty() else kind
