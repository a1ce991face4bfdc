"""Makes tasks by changing one operator of the project each."""

from dataclasses import dataclass

from .operators import operators_of
from .project import Project

_FILE = "src/cachetools/__init__.py"

# The method, its last operator of this kind, what that becomes, and what a user would notice.
_BUGS = [
    ("Cache.__setitem__", ">", ">=", "evicts before the cache is full"),
    ("Cache.__delitem__", "-=", "+=", "deleting makes the cache larger"),
    ("Cache.pop", "is", "is not", "ignores the default"),
    ("LFUCache.__getitem__", "-=", "+=", "evicts the most used item"),
    ("TTLCache.__contains__", "<", "<=", "an item outlives its time"),
    ("TTLCache.__setitem__", "+", "-", "items expire at once"),
    ("TTLCache.expire", "<", ">", "removes the wrong items"),
    ("TLRUCache.expire", "<", "<=", "keeps items that are due"),
]


@dataclass(frozen=True)
class Task:
    method: str
    symptom: str
    path: str
    broken_source: bytes


def make_tasks(project: Project) -> list[Task]:
    source = project.sources[_FILE].decode()
    tasks = []
    for method, right, wrong, symptom in _BUGS:
        operator = [each for each in operators_of(source, method) if each.text == right][-1]
        tasks.append(Task(method, symptom, _FILE, operator.replaced(source, wrong).encode()))
    return tasks
