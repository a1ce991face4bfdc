"""The client's calls for rollouts whose agent program dsec runs."""

import functools
import importlib.resources
import json
import warnings
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from .answers import Answer, CommandResult, Job
from .arguments import DSecContainerRunArgs, create_body, list_of, to_json
from .backends import with_fields
from .errors import DSecError, DSecWarning, RequestError, ended_from, error_from
from .jobs import job_path
from .transport import Json, Request, Transport, segment
from .verify import VerifyResult, verify_body

# Any user can write here, whatever the worker's image.
_MODULE_FOLDER = "/tmp/.dsec"
# Done in the worker, since only there is the image's own PYTHONPATH known.
_EXTEND_PATH = f'export PYTHONPATH="{_MODULE_FOLDER}${{PYTHONPATH:+:$PYTHONPATH}}"'
_COLLECT_WAIT_S = 60


@dataclass(frozen=True, kw_only=True)
class HostedRollout(Answer):
    """`state` is queued, running or finished. A finished one has either `program` or `error`.

    `sandbox` and `worker` are ids. `cursor` is set by `collect`, which goes on from it.
    """

    key: str
    state: str
    job: str = ""
    sandbox: str | None = None
    worker: str | None = None
    program: CommandResult | None = None
    verify: VerifyResult | None = None
    cursor: str | None = None

    _nested: ClassVar[dict[str, type[Answer]]] = {"program": CommandResult, "verify": VerifyResult}

    @property
    def result_text(self) -> str | None:
        """What the program left in $DSEC_RESULT."""
        return self.raw.get("result")

    @functools.cached_property
    def result(self) -> Any:
        """`result_text`, parsed as JSON. None if the program left none."""
        try:
            return None if self.result_text is None else json.loads(self.result_text)
        except (ValueError, RecursionError) as cause:
            message = f"the result of {self.key!r} is not JSON ({cause}); see result_text"
            raise RequestError("bad_result", message, executed="yes") from None

    @property
    def error(self) -> DSecError | None:
        """Why the program has no result of its own. Its failure is in `program`, not here."""
        fields = self.raw.get("error")
        error = error_from(fields) if fields else None
        return error and (ended_from(error) or error)

    def raise_for_error(self) -> None:
        if error := self.error:
            raise error


class HostedCalls:
    """A part of `DSecClient`."""

    _transport: Transport

    async def submit(
        self,
        job: str,
        key: str,
        *,
        sandbox: DSecContainerRunArgs | str,
        worker: DSecContainerRunArgs | str,
        command: str | None = None,
        argv: Sequence[str] | None = None,
        files: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        login: bool = False,
        timeout_s: float | None = None,
        keep_sandbox: bool = False,
        verify: Mapping[str, object] | None = None,
        ship_module: bool = True,
        backend: str | None = None,
        isolation: str | None = None,
    ) -> HostedRollout:
        """Has dsec run a program in `worker`, to act on `sandbox`. The same key gives the same one.

        With `ship_module`, the program can import `dsec_worker`. `backend` and `isolation` are
        those of `sandbox`. `verify` has the fields of a verify, which runs once the program has
        ended; the program sees none of them.
        """
        if (command is None) == (argv is None):
            raise TypeError("submit takes either command or argv")
        fields = {
            "key": key,
            "sandbox": with_fields(
                _member_body(sandbox, job), backend=backend, isolation=isolation
            ),
            "worker": _member_body(worker, job),
            "command": command,
            "argv": None if argv is None else list_of(argv, "argv"),
            "files": files,
            "env": env,
            "cwd": cwd,
            "user": user,
            "login": login,
            "timeout_s": timeout_s,
            "keep_sandbox": keep_sandbox,
            "verify": None if verify is None else verify_body(verify),
        }
        body = to_json(fields)
        if ship_module:
            _add_module(body)
        request = Request("POST", f"{job_path(job)}/rollouts", body=body)
        return HostedRollout.from_json(await self._transport.call(request))

    async def get_rollout(self, job: str, key: str) -> HostedRollout:
        request = Request("GET", f"{job_path(job)}/rollouts/{segment(key)}")
        return HostedRollout.from_json(await self._transport.call(request))

    async def collect(
        self, job: str, cursor: str | None = None
    ) -> AsyncGenerator[HostedRollout, None]:
        """The job's rollouts in the order that they finish, until none is pending.

        It starts with the first ever, or after the one whose `cursor` is given.
        """
        while True:
            # One at a time, so that each has a cursor of its own.
            query = {"cursor": cursor, "limit": 1, "wait_s": _COLLECT_WAIT_S}
            request = Request("GET", f"{job_path(job)}/rollouts", query, work_s=_COLLECT_WAIT_S)
            page = await self._transport.call(request)
            cursor = page["next_cursor"]
            for fields in page["rollouts"]:
                yield replace(HostedRollout.from_json(fields), cursor=cursor)
            if not page["rollouts"] and not page["pending"]:
                if lost := ", ".join(page.get("lost_nodes") or ()):
                    message = f"rollouts on lost nodes ({lost}) are missing; submit those again"
                    warnings.warn(message, DSecWarning, stacklevel=2)
                return

    async def set_model(
        self,
        job: str,
        url: str,
        *,
        api_key: str | None = None,
        policy_version: str | int | None = None,
        extra_body: Mapping[str, object] | None = None,
    ) -> Job:
        """Sends the job's model calls to an OpenAI-compatible base URL, with `extra_body` set."""
        fields = {
            "url": url,
            "api_key": api_key,
            "policy_version": None if policy_version is None else str(policy_version),
            "extra_body": json.dumps(dict(extra_body), allow_nan=False) if extra_body else None,
        }
        request = Request("PUT", f"{job_path(job)}/model", body=to_json(fields))
        return Job.from_json(await self._transport.call(request))

    async def clear_model(self, job: str) -> None:
        """The model is away: calls wait for the next `set_model`, with their sandboxes paused."""
        await self._transport.call(Request("DELETE", f"{job_path(job)}/model"))


def _member_body(args: DSecContainerRunArgs | str, job: str) -> Json:
    body = create_body(args)
    if body.get("job") == job:  # The server refuses any other.
        del body["job"]
    if body.pop("durable", None) is True:  # "auto" asks only for what can be had.
        raise ValueError("a hosted rollout cannot be durable; submit it again if its node is lost")
    return body


def _add_module(body: Json) -> None:
    body["files"] = {f"{_MODULE_FOLDER}/dsec_worker.py": _module_source(), **body.get("files", {})}
    if "command" in body:
        body["command"] = f"{_EXTEND_PATH}; {body['command']}"
    elif body["argv"]:
        body["argv"] = ["/bin/sh", "-c", f'{_EXTEND_PATH}; exec "$@"', "sh", *body["argv"]]


@functools.cache
def _module_source() -> str:
    return importlib.resources.files("libdsec").joinpath("worker.py").read_text(encoding="utf-8")
