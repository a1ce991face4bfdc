"""Scores a group of commands for one task, each in a fork of one prepared sandbox."""

import sys
from collections.abc import Sequence

from libdsec import DSecContainerRunArgs, PlatformError, RequestError, SyncDSecClient, SyncSandbox

from .tasks import Task

# Commands run without root, so they cannot change the tools that judge them.
_USER = "nobody"
_LIST_FILES = "find /work -printf '%y %p\\n' -type f -exec sha256sum {} ';' | sort"
# Wall time depends on the neighbours and CPU time doesn't, so a runaway is stopped by the latter.
_CPU_LIMIT = "ulimit -t 2"
_TIMEOUT_S = 30


class Scorer:
    """A reward is 1 if the command succeeds and leaves the same files as the solution, else 0.

    After a platform fault it is None: that says nothing about the command.
    """

    def __init__(self, client: SyncDSecClient, job: str) -> None:
        self._client = client
        self._args = DSecContainerRunArgs(
            "base",
            memory_limit_mb=256,
            cpu_cores_limit=1,
            disk_limit_mb=64,
            pids_limit=64,
            workdir="/work",
            job=job,
        )

    def score(self, task: Task, commands: Sequence[str]) -> list[float | None]:
        try:
            with self._client.run_container(self._args, timeout=600) as prepared:
                _run_own(prepared, f"{task.setup}; chown -R {_USER} /work")
                forks = prepared.fork(len(commands))
                expected = _run_own(prepared, f"{task.solution}; {_LIST_FILES}")
        except PlatformError as error:
            # Any forks stay until the job is deleted.
            print(f"left out a group: {error}", file=sys.stderr)
            return [None] * len(commands)
        return self._client.map(
            lambda sample: _score(forks[sample], commands[sample], expected), range(len(commands))
        )


def _run_own(sandbox: SyncSandbox, script: str) -> str:
    """If a script of ours fails, the task is broken, and must not pass for a hard one."""
    result = sandbox.run_shell(f"set -e -o pipefail; {script}")
    if not result.ok:
        raise RuntimeError(f"{script!r} failed: {result.stderr}")
    return result.stdout


def _score(sandbox: SyncSandbox, command: str, expected: str) -> float | None:
    try:
        with sandbox:
            return float(_solves(sandbox, command, expected))
    except PlatformError as error:
        print(f"left out {command!r}: {error}", file=sys.stderr)
        return None


def _solves(sandbox: SyncSandbox, command: str, expected: str) -> bool:
    if "\0" in command:  # No shell takes it, so dsec would refuse the request.
        return False
    try:
        result = sandbox.run_shell(f"{_CPU_LIMIT}\n{command}", user=_USER, timeout_s=_TIMEOUT_S)
        return result.ok and sandbox.run_shell(_LIST_FILES, timeout_s=_TIMEOUT_S).stdout == expected
    except RequestError:
        if sandbox.refresh().stop_reason == "disk_limit":
            return False
        raise  # Such as a job that was deleted: not the command's doing.
