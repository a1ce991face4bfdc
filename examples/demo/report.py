"""Shows rewards, timings and the audit."""

import math
import sys
from collections import Counter

from .audit import Check
from .rollout import Record
from .tasks import Task

_MARKS_SHOWN = 32


def print_rewards(tasks: list[Task], rollouts: list[Record]) -> None:
    print(f"\n{'Task':<23}{'Bug':<34}{'Reward':>6}  Rollouts")
    for number, task in enumerate(tasks):
        group = [rollout for rollout in rollouts if rollout.task == number]
        if group:
            marks = " ".join(_mark(rollout) for rollout in group[:_MARKS_SHOWN])
            print(f"{task.method:<23}{task.symptom:<34}{_mean_reward(group):>6}  {marks}")
    print(f"{'All':<57}{_mean_reward(rollouts):>6}\n")
    _print_outcomes(rollouts)


def print_audit(rollouts: list[Record], checks: list[Check]) -> None:
    replayed = sum(rollout.steps_replayed for rollout in rollouts)
    run = sum(rollout.steps_run for rollout in rollouts)
    print(f"\nThe last trainer replayed {replayed} steps and ran {run}. The trajectory shows:")
    for check in checks:
        verdict = "ok" if check.holds else "FAILED"
        print(f"{verdict:<7}{check.passed:>5} of {check.total:<5}{check.claim}")


def _print_outcomes(rollouts: list[Record]) -> None:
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


def print_timings(rollouts: list[Record]) -> None:
    rows = {
        "create": [seconds for rollout in rollouts for seconds in rollout.create_s],
        "command": [seconds for rollout in rollouts for seconds in rollout.command_s],
    }
    print(f"\n{'Time, under load':<16}{'p50':>10}{'p99':>10}")
    for name, samples in rows.items():
        if samples:
            print(f"{name:<16}{_percentile(samples, 50):>10}{_percentile(samples, 99):>10}")


def _percentile(samples: list[float], percent: int) -> str:
    seconds = sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _mean_reward(rollouts: list[Record]) -> str:
    rewards = [rollout.reward for rollout in rollouts if rollout.reward is not None]
    return f"{sum(rewards) / len(rewards):.2f}" if rewards else "-"


def _kind(rollout: Record) -> str:
    if rollout.fault:
        return "!"
    if rollout.reward:
        return "+"
    return "t" if rollout.edited_tests else "."


def _mark(rollout: Record) -> str:
    return _paint(_kind(rollout))


def _paint(kind: str) -> str:
    colour = {"+": "1;32", ".": "2", "t": "33", "!": "1;31"}[kind]
    return f"\x1b[{colour}m{kind}\x1b[0m" if sys.stdout.isatty() else kind
