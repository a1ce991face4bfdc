"""Checks, from the job's trajectory, that the kill lost nothing and repeated nothing."""

from collections import defaultdict
from dataclasses import dataclass

from libdsec import RequestError, TrajectoryEntry

from .rollout import TALLY_PATH, Environment, Record

# The steps of each sandbox, by its key.
Logs = dict[str, list[TrajectoryEntry]]


@dataclass(frozen=True)
class Check:
    claim: str
    passed: int
    total: int

    @property
    def holds(self) -> bool:
        return self.passed == self.total


async def read_logs(environment: Environment) -> Logs:
    logs = defaultdict(list)
    async for entry in environment.client.trajectory(environment.job):
        if entry.step is not None:
            logs[entry.sandbox].append(entry)
    sandboxes = await environment.client.list_sandboxes(job=environment.job, state="all")
    return {sandbox.info.key or "": logs[sandbox.id] for sandbox in sandboxes}


def audit(
    environment: Environment, records: list[Record], at_kill: Logs, logs: Logs
) -> list[Check]:
    scored = [record for record in records if not record.fault]
    finished = [logs[record.key] for record in scored if record.key in logs]
    verdicts = {
        "steps from before the kill are still there, unchanged": [
            entry.result is None or entry in logs[key] for key in at_kill for entry in at_kill[key]
        ],
        "sandboxes have steps 1 to N, each once and with a result": [
            _is_gapless(steps) for steps in finished
        ],
        "sandboxes counted as many commands as their logs hold": [
            _tally(steps) == _command_count(steps) for steps in finished if _tally(steps)
        ],
        "rewards follow from the logged verifies": [
            record.reward == _logged_reward(environment, logs.get(record.key, []))
            for record in scored
        ],
    }
    return [Check(claim, sum(each), len(each)) for claim, each in verdicts.items() if each]


def _is_gapless(steps: list[TrajectoryEntry]) -> bool:
    # An upload that the kill cut off has an entry without an outcome, and then a second one.
    ended = [entry for entry in steps if _has_outcome(entry)]
    numbers = [int(entry.step) for entry in ended if entry.step and entry.step.isdecimal()]
    all_ended = {entry.step for entry in steps} == {entry.step for entry in ended}
    return all_ended and numbers == list(range(1, len(numbers) + 1))


def _has_outcome(entry: TrajectoryEntry) -> bool:
    if error := entry.error:
        return isinstance(error, RequestError) and not error.retryable
    return entry.result is not None


def _command_count(steps: list[TrajectoryEntry]) -> int:
    return sum(entry.command_result is not None for entry in steps)


def _tally(steps: list[TrajectoryEntry]) -> int:
    """0 if the policy wrecked its sandbox before the count was read."""
    reads = (entry for entry in steps if entry.request.get("path") == TALLY_PATH)
    return max((int((entry.result or {}).get("size_bytes", 0)) for entry in reads), default=0)


def _logged_reward(environment: Environment, steps: list[TrajectoryEntry]) -> float:
    test_runs = [result for entry in steps if (result := entry.verify_result)]
    return environment.reward_for(test_runs[0]) if test_runs else 0.0
