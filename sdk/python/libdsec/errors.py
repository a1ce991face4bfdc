"""Errors, split by whose fault they are. What a command did is a result, never an error."""

from collections.abc import Mapping
from typing import Any, ClassVar


class DSecWarning(UserWarning):
    """The request worked, but not all of it was honoured."""


class DSecError(Exception):
    """A failed request.

    `retryable` says that the same call is safe to make again, and `executed` ("no", "yes" or
    "unknown") whether the work ran. `status` is None if the server gave no answer.
    """

    fault: ClassVar[str]

    def __init__(
        self,
        code: str,
        message: str,
        *,
        retryable: bool = False,
        executed: str = "no",
        status: int | None = None,
        retry_after_s: float | None = None,
        stop_reason: str | None = None,
    ) -> None:
        # Pickling calls the class with these two, then restores the attributes.
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.retryable = retryable
        self.executed = executed
        self.status = status
        self.retry_after_s = retry_after_s
        self.stop_reason = stop_reason

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class PlatformError(DSecError):
    """The platform failed. Leave the rollout out of training: it says nothing about the policy."""

    fault = "platform"


class RequestError(DSecError):
    """The caller, or the sandbox itself, is at fault."""

    fault = "caller"


class StepDiverged(RequestError):
    """A step was logged with another request. The message shows both."""


class Superseded(RequestError):
    """A later trainer has taken over the rollout, so this one must let go of it."""


class RolloutEnded(PlatformError):
    """A rollout's sandbox has expired or was deleted, which is not the policy's doing."""


_SPECIFIC = {"step_diverged": StepDiverged, "superseded": Superseded}
# The stops that a sandbox brings on itself.
_OWN_DOING = ("disk_limit", "guest_halted", "guest_unresponsive")


def error_from(
    fields: Mapping[str, Any], status: int | None = None, retry_after_s: float | None = None
) -> DSecError:
    """The exception for the `error` object of an answer."""
    # A fault that this version doesn't know must not be held against the policy.
    code = str(fields.get("code", "unknown"))
    kind = _SPECIFIC.get(code, RequestError) if fields.get("fault") == "caller" else PlatformError
    return kind(
        code,
        str(fields.get("message", "")),
        retryable=fields.get("retryable") is True,
        executed=str(fields.get("executed", "unknown")),
        status=status,
        retry_after_s=retry_after_s,
        stop_reason=fields.get("stop_reason"),
    )


def ended_from(error: DSecError) -> RolloutEnded | None:
    """What a rollout raises for `error`, if that is of a stop which its policy did not cause."""
    if error.code != "sandbox_stopped" or error.stop_reason in _OWN_DOING:
        return None
    return RolloutEnded(
        error.code,
        error.message,
        executed=error.executed,
        status=error.status,
        stop_reason=error.stop_reason,
    )


def is_outage(error: DSecError) -> bool:
    """Whether the server, or the node that it needed, could not be reached."""
    return error.code in ("unreachable", "node_unavailable")


def fields_of(error: DSecError) -> dict[str, Any]:
    """The inverse of `error_from`, with the status."""
    names = ("code", "message", "fault", "retryable", "executed", "status", "stop_reason")
    return {name: getattr(error, name) for name in names}


def bad_answer(detail: str, status: int | None = None) -> PlatformError:
    message = f"{detail}; is this a dsec server?"
    return PlatformError("bad_answer", message, executed="unknown", status=status)
