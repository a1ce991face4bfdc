"""Turns a method that takes `step` into one that gets its rollout's next number."""

import functools
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Concatenate, ParamSpec, TypeVar

from .journal import Journal
from .numbering import Step

P = ParamSpec("P")
H = TypeVar("H")
T = TypeVar("T")

# A retry may change these, as the server allows.
_NOT_COMPARED = ("step", "timeout_s", "max_output_bytes")


def take_step(journal: Journal, kind: str, args: object, options: Mapping[str, Any]) -> Step:
    compared = sorted(item for item in options.items() if item[0] not in _NOT_COMPARED)
    return journal.numbering.take(kind, (args, compared), options.get("step"))


def numbered(
    method: Callable[Concatenate[H, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[H, P], Coroutine[Any, Any, T]]:
    """For a class with `_journal`. The number is taken by the call, not when it is awaited."""

    def call(self: Any, /, *args: Any, **options: Any) -> Coroutine[Any, Any, T]:
        journal: Journal = self._journal
        step = take_step(journal, method.__name__, args, options)
        return journal.perform(step, lambda name: method(self, *args, **{**options, "step": name}))

    functools.update_wrapper(call, method)
    return call
