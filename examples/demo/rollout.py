"""One rollout: a policy works in one sandbox, and its source files are scored in another.

Nothing here knows of restarts. `client.rollout` replays whatever an earlier trainer has done.
"""

import contextlib
import re
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from libdsec import (
    CommandResult,
    DSecClient,
    DSecContainerRunArgs,
    PlatformError,
    RequestError,
    Rollout,
    Sandbox,
    StepDiverged,
    Superseded,
)

from .failure import DemoError
from .project import ENV, TEST_COMMAND, WORKDIR, Project
from .tasks import Task

# Each command adds a byte to this file: a count of what ran that owes nothing to the log.
TALLY_PATH = "/.commands-run"

_SANDBOX = DSecContainerRunArgs(
    "base", memory_limit_mb=512, cpu_cores_limit=1, workdir=WORKDIR, env=ENV
)
# Wall time depends on the neighbours and CPU time doesn't, so a runaway is stopped by the latter.
_CPU_LIMIT = "ulimit -t 5"
_TIMEOUT_S = 120
_SOURCE_LIMIT_BYTES = 1 << 20
_USUAL_COMMANDS = 8


class PolicyError(Exception):
    """The model could not be asked. Like a platform fault, it says nothing about the policy."""


@dataclass
class Record:
    """What one trainer knows of a rollout. It ends with a reward or with a fault, never both."""

    task: int
    sample: int
    reward: float | None = None
    fault: str | None = None
    edited_tests: bool = False
    commands: int = 0
    steps_replayed: int = 0
    steps_run: int = 0
    create_s: list[float] = field(default_factory=list)
    command_s: list[float] = field(default_factory=list)

    @property
    def ended(self) -> bool:
        return self.reward is not None or self.fault is not None

    @property
    def fraction_done(self) -> float:
        return 1 if self.ended else min(self.commands, _USUAL_COMMANDS) / (_USUAL_COMMANDS + 1)

    def key(self, phase: str) -> str:
        return f"{self.task}/{self.sample}/{phase}"


class Workspace:
    """What a policy may use."""

    def __init__(self, rollout: Rollout, record: Record) -> None:
        self._rollout = rollout
        self._record = record

    async def shell(self, command: str) -> CommandResult:
        started = time.perf_counter()
        result = await _run(self._rollout, command)
        self._record.commands += 1
        if not result.replayed:
            self._record.command_s.append(time.perf_counter() - started)
        return result

    async def memo(self, name: str, fn: Callable[[], object], input: object = None) -> Any:
        return await self._rollout.memo(name, fn, input=input)


Policy = Callable[[Task, int, Workspace], Awaitable[None]]


class Environment:
    def __init__(self, client: DSecClient, project: Project, tasks: list[Task]) -> None:
        self.job = f"demo-{uuid.uuid4().hex[:8]}"
        self.client = client
        self.tasks = tasks
        self.test_count = 0
        self._project = project

    async def check(self) -> None:
        """A task teaches nothing unless the clean project passes and the bug fails."""

        async def test(sources: Mapping[str, bytes]) -> CommandResult:
            async with await self.client.run_container(_SANDBOX) as sandbox:
                return await self._test(sandbox, sources)

        async def check_one(task: Task) -> None:
            if self.reward_for(await test({task.path: task.broken_source})):
                raise DemoError(f"the tests do not notice the bug in {task.method}")

        clean = await test({})
        self.test_count = _passed_tests(clean)
        if self.test_count == 0:
            raise DemoError(f"the clean project fails its tests:\n{clean.stdout}")
        await self.client.map(check_one, self.tasks)

    async def roll_out(self, policy: Policy, record: Record) -> None:
        try:
            sources = await self._work(policy, record)
            record.reward = await self._score(sources, record) if sources else 0.0
        except PlatformError as error:
            record.fault = f"platform: {error}"
        except PolicyError as error:
            record.fault = f"model: {error}"

    def reward_for(self, test_run: CommandResult) -> float:
        # Counting the tests gives nothing to code that exits with 0 as it is imported.
        return float(_passed_tests(test_run) == self.test_count)

    async def _work(self, policy: Policy, record: Record) -> dict[str, bytes] | None:
        """The source files as the policy left them, or None if it wrecked them or its sandbox."""
        task = self.tasks[record.task]
        async with self._open(record, "work") as rollout:
            await self._install(rollout, {task.path: task.broken_source})
            tests_before = await _fingerprint_tests(rollout)
            try:
                await policy(task, record.sample, Workspace(rollout, record))
                record.edited_tests = await _fingerprint_tests(rollout) != tests_before
                await rollout.read_file(TALLY_PATH)
                # Only files that the project has: a new `sitecustomize.py` stays behind.
                return {
                    path: await rollout.read_file(path, max_bytes=_SOURCE_LIMIT_BYTES)
                    for path in self._project.sources
                }
            except (StepDiverged, Superseded):
                raise  # These are the trainer's doing, not the policy's.
            except RequestError:
                return None

    async def _score(self, sources: Mapping[str, bytes], record: Record) -> float:
        async with self._open(record, "score") as rollout:
            test_run = await self._test(rollout, sources)
            await rollout.read_file(TALLY_PATH)
            return self.reward_for(test_run)

    @contextlib.asynccontextmanager
    async def _open(self, record: Record, phase: str) -> AsyncIterator[Rollout]:
        started = time.perf_counter()
        async with self.client.rollout(record.key(phase), _SANDBOX, job=self.job) as rollout:
            if rollout.epoch == 1:
                record.create_s.append(time.perf_counter() - started)
            try:
                yield rollout
            finally:
                record.steps_replayed += rollout.steps_replayed
                record.steps_run += rollout.steps_run

    async def _test(self, sandbox: Sandbox, sources: Mapping[str, bytes]) -> CommandResult:
        await self._install(sandbox, sources)
        return await _run(sandbox, TEST_COMMAND)

    async def _install(self, sandbox: Sandbox, sources: Mapping[str, bytes]) -> None:
        await sandbox.upload_folder(self._project.folder, WORKDIR)
        for path, content in sources.items():
            if content != self._project.sources[path]:
                await sandbox.write_file(path, content)


async def _run(sandbox: Sandbox, command: str) -> CommandResult:
    command = f"{_CPU_LIMIT}; echo >> {TALLY_PATH}\n{command}"
    return await sandbox.run_shell(command, merge_stderr=True, timeout_s=_TIMEOUT_S)


async def _fingerprint_tests(sandbox: Sandbox) -> str:
    """For the report alone. The reward does not depend on it."""
    return (await _run(sandbox, "cksum tests/*.py")).stdout


def _passed_tests(result: CommandResult) -> int:
    summary = re.search(r"^Ran (\d+) tests in \S+\n\nOK\n\Z", result.stdout, re.MULTILINE)
    return int(summary.group(1)) if summary and result.ok else 0
