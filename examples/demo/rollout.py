"""One rollout: a policy works in one sandbox, and its source files are scored in another."""

import re
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from libdsec import (
    CommandResult,
    DSecClient,
    DSecContainerRunArgs,
    PlatformError,
    RequestError,
    Sandbox,
)

from .failure import DemoError
from .project import ENV, TEST_COMMAND, WORKDIR, Project
from .tasks import Task

Shell = Callable[[str], Awaitable[CommandResult]]
Policy = Callable[[Task, int, Shell], Awaitable[None]]

# Wall time depends on the neighbours and CPU time doesn't, so a runaway is stopped by the latter.
_CPU_LIMIT = "ulimit -t 5"
_TIMEOUT_S = 120
_SOURCE_LIMIT_BYTES = 1 << 20


class PolicyError(Exception):
    """The model could not be asked. Like a platform fault, it says nothing about the policy."""


@dataclass
class Rollout:
    """It ends with a reward or with a fault, never both."""

    task: Task
    sample: int
    reward: float | None = None
    fault: str | None = None
    edited_tests: bool = False
    create_s: list[float] = field(default_factory=list)
    step_s: list[float] = field(default_factory=list)
    total_s: float = 0

    @property
    def ended(self) -> bool:
        return self.reward is not None or self.fault is not None


class Environment:
    def __init__(self, client: DSecClient, project: Project) -> None:
        self._job = f"demo-{uuid.uuid4().hex[:8]}"
        self.test_count = 0
        self._client = client
        self._project = project

    async def check(self, tasks: list[Task]) -> None:
        """A task teaches nothing unless the clean project passes and the bug fails."""
        clean = await self._test(self._project.sources, [])
        self.test_count = _passed_tests(clean)
        if self.test_count == 0:
            raise DemoError(f"the clean project fails its tests:\n{clean.stdout}")

        async def check_one(task: Task) -> None:
            if await self._score({**self._project.sources, task.path: task.broken_source}, []):
                raise DemoError(f"the tests do not notice the bug in {task.method}")

        await self._client.map(check_one, tasks)

    async def roll_out(self, policy: Policy, rollout: Rollout) -> None:
        started = time.perf_counter()
        try:
            sources = await self._work(policy, rollout)
            rollout.reward = await self._score(sources, rollout.create_s) if sources else 0.0
        except PlatformError as error:
            rollout.fault = f"platform: {error}"
        except PolicyError as error:
            rollout.fault = f"model: {error}"
        rollout.total_s = time.perf_counter() - started

    async def _work(self, policy: Policy, rollout: Rollout) -> dict[str, bytes] | None:
        """The source files as the policy left them, or None if it wrecked them or its sandbox."""
        task = rollout.task
        async with await self._create(rollout.create_s) as sandbox:

            async def shell(command: str) -> CommandResult:
                started = time.perf_counter()
                result = await _run(sandbox, command)
                rollout.step_s.append(time.perf_counter() - started)
                return result

            await self._install(sandbox, {task.path: task.broken_source})
            tests_before = await _fingerprint_tests(sandbox)
            try:
                await policy(task, rollout.sample, shell)
                rollout.edited_tests = await _fingerprint_tests(sandbox) != tests_before
                # Only files that the project has: a new `sitecustomize.py` stays behind.
                return {
                    path: await sandbox.read_file(path, max_bytes=_SOURCE_LIMIT_BYTES)
                    for path in self._project.sources
                }
            except RequestError:
                return None

    async def _score(self, sources: Mapping[str, bytes], create_s: list[float]) -> float:
        # Counting the tests gives nothing to code that exits with 0 as it is imported.
        return float(_passed_tests(await self._test(sources, create_s)) == self.test_count)

    async def _test(self, sources: Mapping[str, bytes], create_s: list[float]) -> CommandResult:
        async with await self._create(create_s) as sandbox:
            await self._install(sandbox, sources)
            return await _run(sandbox, TEST_COMMAND)

    async def _create(self, create_s: list[float]) -> Sandbox:
        args = DSecContainerRunArgs(
            "base", memory_limit_mb=512, cpu_cores_limit=1, workdir=WORKDIR, env=ENV, job=self._job
        )
        started = time.perf_counter()
        sandbox = await self._client.run_container(args)
        create_s.append(time.perf_counter() - started)
        return sandbox

    async def _install(self, sandbox: Sandbox, sources: Mapping[str, bytes]) -> None:
        await sandbox.upload_folder(self._project.folder, WORKDIR)
        for path, content in sources.items():
            if content != self._project.sources[path]:
                await sandbox.write_file(path, content)


async def _run(sandbox: Sandbox, command: str) -> CommandResult:
    command = f"{_CPU_LIMIT}; {command}"
    return await sandbox.run_shell(command, merge_stderr=True, timeout_s=_TIMEOUT_S)


async def _fingerprint_tests(sandbox: Sandbox) -> str:
    """For the report alone. The reward does not depend on it."""
    return (await _run(sandbox, "cksum tests/*.py")).stdout


def _passed_tests(result: CommandResult) -> int:
    summary = re.search(r"^Ran (\d+) tests in \S+\n\nOK\n\Z", result.stdout, re.MULTILINE)
    return int(summary.group(1)) if summary and result.ok else 0
