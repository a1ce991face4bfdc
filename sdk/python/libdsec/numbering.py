"""Names a rollout's steps such that a rerun gives each call the name that it had before."""

import contextlib
import hashlib
import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from .errors import DSecError, RequestError, fields_of

_LONGEST_MESSAGE = 1 << 16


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
    """A step that may have left nothing in the log. `error` is None if it was interrupted."""

    name: str
    call: bytes
    error: dict[str, Any] | None


@dataclass(slots=True)
class _MemoCall:
    """A memo's function at work. Any rollout's steps in it are numbered apart from its others."""

    owner: "Numbering"
    step: str
    scopes: dict["Numbering", _Scope] = field(default_factory=dict)


_inside: ContextVar[_MemoCall | None] = ContextVar("inside", default=None)


class Numbering:
    """Steps are 1, 2, 3; those inside memo 3 are 3.1, 3.2; those of a fork's fork 2:7, 2:8.

    A fork inherits its parent's steps, perhaps some that were called after it, hence the prefix.
    Steps inside another rollout's memo start with a hash of that memo's place.
    """

    def __init__(self, generation: int = 0, first_number: int = 1) -> None:
        # What names its rollout on every run, and after a move.
        self.identity: object = None
        self._generation = generation
        # A rerun that skips that memo has no such rollout either.
        self._opened_in = _inside.get()
        self._top = _Scope(f"{generation}:" if generation else "", first_number)
        # Failures that the caller went on from. A rerun must see them too.
        self.given_up: list[Held] = []
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_lock", "_opened_in")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock(), _opened_in=None)

    def take(self, kind: str, arguments: object, given: str | None = None) -> Step:
        """The next number, unless this call repeats one that has just failed."""
        if given:
            return Step(given, kind)
        with self._lock:
            scope = self._current_scope()
            number = self._take_held(scope, kind, arguments) if scope.held else None
            if number is None:
                number = scope.next_number
                scope.next_number += 1
        return Step(f"{scope.prefix}{number}", kind, arguments, scope, number)

    def fail(self, step: Step, error: BaseException) -> None:
        if step.scope is None or _will_replay(error):
            return
        held = Held(step.name, _identify(step.kind, step.arguments), _describe(step, error))
        with self._lock:
            step.scope.held[step.number] = held

    def end(self) -> None:
        """No call will come again."""
        with self._lock:
            self._give_up(self._top)

    @contextlib.contextmanager
    def inside(self, step: Step) -> Iterator[None]:
        token = _inside.set(_MemoCall(self, step.name))
        try:
            yield
        finally:
            _inside.reset(token)

    def of_fork(self, step: Step) -> "Numbering":
        return Numbering(self._generation + 1, step.number + 1)

    def _current_scope(self) -> _Scope:
        call = _inside.get()
        if call is None or call is self._opened_in:
            return self._top
        if self not in call.scopes:
            place = (call.owner.identity, call.step, self._generation)
            name = call.step if call.owner is self else _identify("memo", place).hex()[:12]
            call.scopes[self] = _Scope(f"{name}.")
        return call.scopes[self]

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


def _describe(step: Step, error: BaseException) -> dict[str, Any] | None:
    if isinstance(error, DSecError):
        return {"call": step.kind, **fields_of(error)}
    if not isinstance(error, Exception):
        return None
    message = str(error)[:_LONGEST_MESSAGE].encode(errors="replace").decode()
    kinds = [[kind.__module__, kind.__qualname__] for kind in type(error).__mro__]
    return {"call": step.kind, "classes": kinds, "message": message}


def rebuild(fields: dict[str, Any]) -> Exception:
    """An exception like a logged one: of its class or the nearest loaded base, with its message."""
    for module, name in fields["classes"]:
        kind: Any = sys.modules.get(module)
        for part in name.split("."):
            kind = getattr(kind, part, None)
        if isinstance(kind, type) and issubclass(kind, Exception):
            # Its own arguments are not known, so its __init__ is passed over.
            with contextlib.suppress(TypeError):
                error: Exception = kind.__new__(kind)
                error.args = (fields["message"],)
                return error
    return Exception(fields["message"])


def _will_replay(error: BaseException) -> bool:
    """Whether the step is used up, so that sending it again could only give this error again."""
    if not isinstance(error, DSecError) or error.retryable:
        return False
    is_final = error.executed == "yes" or error.code == "step_interrupted"
    return is_final or isinstance(error, RequestError)


def _identify(kind: str, arguments: object) -> bytes:
    return hashlib.sha256(ascii((kind, arguments)).encode()).digest()
