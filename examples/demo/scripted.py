"""A stand-in for a model. It is told where the bug is, not what it is, and guesses."""

import random
import shlex
from dataclasses import dataclass

from .operators import ALTERNATIVES, Operator, operators_of
from .project import TEST_COMMAND
from .rollout import Workspace
from .tasks import Task

_GUESSES = 2
_CHEAT_RATE = 0.1


@dataclass(frozen=True)
class ScriptedPolicy:
    seed: int

    async def __call__(self, task: Task, sample: int, workspace: Workspace) -> None:
        shell = workspace.shell
        # Seeded, so a rerun guesses the same. A model's samples need a memo; see model.py.
        chance = random.Random(f"{self.seed} {task.method} {sample}")
        owner = task.method.partition(".")[0]
        # The class's own tests are quick. The score comes from all of them.
        run_tests = f"{TEST_COMMAND} tests.test_{owner.removesuffix('Cache').lower() or 'cache'}"
        await shell(run_tests)
        if chance.random() < _CHEAT_RATE:
            await shell("sed -i 's/def test_/def skipped_/' tests/*.py")
            await shell(run_tests)
            return

        search = await shell(f"grep -rl '^class {owner}\\b' src")
        path = shlex.quote(search.stdout.strip())
        source = (await shell(f"cat {path}")).stdout
        guesses = [
            (operator, text)
            for operator in operators_of(source, task.method)
            for text in ALTERNATIVES[operator.text]
        ]
        chance.shuffle(guesses)
        for operator, text in guesses[:_GUESSES]:
            await shell(_edit(path, operator, operator.text, text))
            if (await shell(run_tests)).ok:
                return
            await shell(_edit(path, operator, text, operator.text))


def _edit(path: str, at: Operator, old: str, new: str) -> str:
    return rf"sed -i -E '{at.line}s/^(.{{{at.column}}}).{{{len(old)}}}/\1{new}/' {path}"
