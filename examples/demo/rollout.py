"""One rollout: a policy works in a sandbox, and a sealed verifier scores its source files.

Nothing here knows of restarts. `client.rollout` replays whatever an earlier trainer has done.
"""

import contextlib
import re
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field, replace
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
    VerifyResult,
)

from .failure import DemoError
from .project import ENV, NAME, TEST_COMMAND, WORKDIR, Project
from .tasks import Task

# Each command adds a byte to this file: a count of what ran that owes nothing to the log.
TALLY_PATH = "/.commands-run"

_SANDBOX = DSecContainerRunArgs(
    "base", memory_limit_mb=512, cpu_cores_limit=1, workdir=WORKDIR, env=ENV
)
# Wall time depends on the neighbours and CPU time doesn't, so a runaway is stopped by the latter.
_CPU_LIMIT = "ulimit -t 5"
_TIMEOUT_S = 120
# Not all of src/, which is on the module path: a new `sitecustomize.py` there stays behind.
KEPT = [f"{WORKDIR}/src/{NAME}"]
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

    @property
    def key(self) -> str:
        return f"{self.task}/{self.sample}"


class Workspace:
    """What a policy may use."""

    def __init__(self, rollout: Rollout, record: Record) -> None:
        self._rollout = rollout
        self._record = record

    async def shell(self, command: str) -> CommandResult:
        started = time.perf_counter()
        command = f"{_CPU_LIMIT}; echo >> {TALLY_PATH}\n{command}"
        result = await self._rollout.run_shell(command, merge_stderr=True, timeout_s=_TIMEOUT_S)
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

    async def prepare(self) -> None:
        """Makes a snapshot of each task, which its rollouts and their verifiers start from.

        A task teaches nothing unless the clean project passes and the bug fails.
        """

        async def set_up(number: int) -> None:
            task = self.tasks[number]
            async with await self.client.run_container(_SANDBOX) as sandbox:
                await sandbox.upload_folder(self._project.folder, WORKDIR)
                await sandbox.write_file(task.path, task.broken_source)
                await sandbox.snapshot(self._image(number))
                if self.reward_for(await _verify(sandbox, self._image(number))):
                    raise DemoError(f"the tests do not notice the bug in {task.method}")

        async with await self.client.run_container(_SANDBOX) as sandbox:
            await sandbox.upload_folder(self._project.folder, WORKDIR)
            clean = await sandbox.run_shell(TEST_COMMAND, merge_stderr=True)
        self.test_count = _passed_tests(clean)
        if self.test_count == 0:
            raise DemoError(f"the clean project fails its tests:\n{clean.stdout}")
        await self.client.map(set_up, range(len(self.tasks)))

    async def clean_up(self) -> None:
        # A rollout that did not end normally has left its sandbox for the next trainer.
        await self.client.delete_job(self.job)
        for image in await self.client.list_images():
            if image.name.startswith(self.job):
                await self.client.delete_image(image.name)

    async def roll_out(self, policy: Policy, record: Record) -> None:
        try:
            async with self._open(record) as rollout:
                reward = await self._work(policy, rollout, record)
            record.reward = reward
        except PlatformError as error:
            record.fault = f"platform: {error}"
        except PolicyError as error:
            record.fault = f"model: {error}"

    def reward_for(self, test_run: CommandResult) -> float:
        # Counting the tests gives nothing to code that exits with 0 as it is imported.
        return float(_passed_tests(test_run) == self.test_count)

    async def _work(self, policy: Policy, rollout: Rollout, record: Record) -> float:
        try:
            await policy(self.tasks[record.task], record.sample, Workspace(rollout, record))
            if record.commands:
                await rollout.read_file(TALLY_PATH)
            test_run = await _verify(rollout)
        except (StepDiverged, Superseded):
            raise  # These are the trainer's doing, not the policy's.
        except RequestError:
            return 0.0  # The policy has wrecked its sandbox.
        # For the report alone. The verifier had the tests as they were.
        record.edited_tests = any(path.startswith(f"{WORKDIR}/tests") for path in test_run.dropped)
        return self.reward_for(test_run)

    def _image(self, task: int) -> str:
        return f"{self.job}-task-{task}"

    @contextlib.asynccontextmanager
    async def _open(self, record: Record) -> AsyncIterator[Rollout]:
        started = time.perf_counter()
        args = replace(_SANDBOX, container_image=self._image(record.task))
        async with self.client.rollout(record.key, args, job=self.job) as rollout:
            if rollout.epoch == 1:
                record.create_s.append(time.perf_counter() - started)
            try:
                yield rollout
            finally:
                record.steps_replayed += rollout.steps_replayed
                record.steps_run += rollout.steps_run


async def _verify(sandbox: Sandbox, base: str | None = None) -> VerifyResult:
    command = f"{_CPU_LIMIT}; {TEST_COMMAND}"
    return await sandbox.verify(
        command, keep=KEPT, base=base, merge_stderr=True, timeout_s=_TIMEOUT_S
    )


def _passed_tests(result: CommandResult) -> int:
    summary = re.search(r"^Ran (\d+) tests in \S+\n\nOK\n\Z", result.stdout, re.MULTILINE)
    return int(summary.group(1)) if summary and result.ok else 0
