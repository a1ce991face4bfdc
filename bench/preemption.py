"""Rollouts under `kill -9`s of their trainer and the server, beside an undisturbed run."""

from dataclasses import replace

from tests.harness.preemption import Plan, run

from .report import Row
from .setting import Scale, running_server


def preemption(scale: Scale) -> list[Row]:
    rollouts = scale.of(200)
    plan = Plan(rollouts, turns=16, concurrency=min(16, max(rollouts // 4, 1)))
    with running_server() as server:
        calm = run(server, "undisturbed", plan)
        outcome = run(server, "preempted", replace(plan, kills=scale.of(100)))

    equal = sum(outcome.rewards[key] == reward for key, reward in calm.rewards.items())
    kills, in_a_command = outcome.kills.total(), outcome.kills_in_a_command.total()
    return [
        Row(
            measure=f"{rollouts} rollouts under {kills} kills, {in_a_command} in mid-command",
            dsec=f"{outcome.lost} lost, {outcome.repeated} run twice, {outcome.seconds:.0f} s",
            peer=f"undisturbed {calm.seconds:.0f} s",
            result=f"{equal} rewards equal",
            target="none; all equal",
            met=(outcome.lost, outcome.repeated, equal) == (0, 0, rollouts),
            figures={
                "commands": rollouts * plan.turns,
                "concurrency": plan.concurrency,
                "seed": plan.seed,
                "kills": dict(outcome.kills),
                "kills_in_a_command": dict(outcome.kills_in_a_command),
                "lost": outcome.lost,
                "repeated": outcome.repeated,
                "rewards_equal": equal,
                "seconds": outcome.seconds,
                "undisturbed_seconds": calm.seconds,
            },
        )
    ]
