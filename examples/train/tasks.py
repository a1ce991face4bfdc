"""Small chores in a folder, each with a command that does it."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """The model sees `request` alone. `setup` makes the files that it starts with."""

    request: str
    setup: str
    solution: str


def _chores(name: str) -> list[Task]:
    setup = f"echo first > {name}.txt; echo second > {name}.log"
    solutions = {
        f"Rename {name}.txt to {name}.md": f"mv {name}.txt {name}.md",
        f"Delete {name}.log": f"rm {name}.log",
        f"Create a directory named {name}": f"mkdir {name}",
    }
    return [Task(request, setup, solution) for request, solution in solutions.items()]


def _tasks(names: Sequence[str]) -> list[Task]:
    return [task for name in names for task in _chores(name)]


TRAINING = _tasks(["notes", "draft", "report", "data"])
HELD_OUT = _tasks(["budget", "index"])  # The same chores, on names that training never sees.
