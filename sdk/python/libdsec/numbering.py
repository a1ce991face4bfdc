"""Names a rollout's steps such that a rerun gives each call the name that it had before."""

import contextlib
import hashlib
import threading
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from .errors import DSecError, RequestError, fields_of


@dataclass(slots=True)
class _Scope:
    """The rollout itself, or the function of one memo. A rerun skips the latter as a whole."""

    prefix: str
    next_number: int = 1
    # The failed steps whose calls may come again, by number.
    held: dict[int, "Held"] = field(default_factory=dict)


@dataclass(slots=True)
class Step:
    """`scope` is None if the name is not a number of ours."""

    name: str
    kind: str
    arguments: object = None
    scope: _Scope | None = None
    number: int = 0


@dataclass(frozen=True, slots=True)
class Held:
    """A step that may have left nothing in the log. `error` is None unless dsec raised it."""

    name: str
    call: bytes
    error: dict[str, Any] | None


_inside: ContextVar[Mapping["Numbering", _Scope] | None] = ContextVar("inside", default=None)


class Numbering:
    """Steps are 1, 2, 3; those inside memo 3 are 3.1, 3.2; those of a fork's fork 2:7, 2:8.

    A fork inherits its parent's steps, perhaps some that were called after it, hence the prefix.
    """

    def __init__(self, generation: int = 0, first_number: int = 1) -> None:
        self._generation = generation
        self._top = _Scope(f"{generation}:" if generation else "", first_number)
        # Failures that the caller went on from. A rerun must see them too.
        self.given_up: list[Held] = []
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def take(self, kind: str, arguments: object, given: str | None = None) -> Step:
        """The next number, unless this call repeats one that has just failed."""
        if given:
            return Step(given, kind)
        scope = (_inside.get() or {}).get(self, self._top)
        with self._lock:
            number = self._take_held(scope, kind, arguments) if scope.held else None
            if number is None:
                number = scope.next_number
                scope.next_number += 1
        return Step(f"{scope.prefix}{number}", kind, arguments, scope, number)

    def fail(self, step: Step, error: BaseException) -> None:
        if step.scope is None or _will_replay(error):
            return
        ours = {"call": step.kind, **fields_of(error)} if isinstance(error, DSecError) else None
        held = Held(step.name, _identify(step.kind, step.arguments), ours)
        with self._lock:
            step.scope.held[step.number] = held

    def end(self) -> None:
        """No call will come again."""
        with self._lock:
            self._give_up(self._top)

    @contextlib.contextmanager
    def inside(self, step: Step) -> Iterator[None]:
        token = _inside.set({**(_inside.get() or {}), self: _Scope(f"{step.name}.")})
        try:
            yield
        finally:
            _inside.reset(token)

    def of_fork(self, step: Step) -> "Numbering":
        return Numbering(self._generation + 1, step.number + 1)

    def _take_held(self, scope: _Scope, kind: str, arguments: object) -> int | None:
        call = _identify(kind, arguments)
        for number in sorted(scope.held):
            if scope.held[number].call == call:
                del scope.held[number]
                return number
        # After other work, the same call is a new one: running the tests again, say.
        self._give_up(scope)
        return None

    def _give_up(self, scope: _Scope) -> None:
        self.given_up += [held for held in scope.held.values() if held.error]
        scope.held.clear()


def _will_replay(error: BaseException) -> bool:
    """Whether the step is used up, so that sending it again could only give this error again."""
    if not isinstance(error, DSecError) or error.retryable:
        return False
    is_final = error.executed == "yes" or error.code == "step_interrupted"
    return is_final or isinstance(error, RequestError)


def _identify(kind: str, arguments: object) -> bytes:
    return hashlib.sha256(ascii((kind, arguments)).encode()).digest()
