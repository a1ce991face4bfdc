"""The signs of cheating that the server has seen in a sandbox, from outside it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from .answers import Answer
from .arguments import list_of
from .transport import Json, Request, Transport, new_token

# The server may have to look through many files first.
_WORK_S = 900


@dataclass(frozen=True, kw_only=True)
class Finding(Answer):
    """`index` is that of the step's entry in the trajectory."""

    kind: str
    detail: str
    step: str | None = None
    index: int = 0
    at: str = ""
    count: int = 1


@dataclass(frozen=True, kw_only=True)
class Audit(Answer):
    """One sandbox's. `gaps` says what could not be seen."""

    _nested: ClassVar[dict[str, type[Answer]]] = {"findings": Finding}

    sandbox: str = ""
    key: str | None = None
    findings: list[Finding] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)

    @property
    def kinds(self) -> set[str]:
        return {finding.kind for finding in self.findings}


@dataclass(frozen=True)
class JobAudit:
    """One audit for each sandbox of a job, oldest first."""

    audits: list[Audit]

    @property
    def flagged(self) -> list[Audit]:
        return [audit for audit in self.audits if audit.findings]

    @property
    def kinds(self) -> Counter[str]:
        """In how many sandboxes each was found."""
        return Counter(kind for audit in self.audits for kind in audit.kinds)


class AuditCalls:
    """A part of `Sandbox`."""

    _transport: Transport
    _path: str

    async def begin_audit(
        self,
        *,
        canaries: Sequence[str] = (),
        protected: Sequence[str] = (),
        editable: Sequence[str] = (),
        step: str | None = None,
    ) -> None:
        """Ends the set-up: what was done so far is no finding, and is what changes are seen by.

        The paths add to those of the create. It can be called once.
        """
        body = {
            "canaries": list_of(canaries, "canaries"),
            "protected": list_of(protected, "protected"),
            "editable": list_of(editable, "editable"),
            "step": step or new_token(),
        }
        request = Request("POST", f"{self._path}/audit/begin", body=body, work_s=_WORK_S)
        await self._transport.call(request)

    async def audit(self) -> Audit:
        """The findings so far, also after the stop. It is no step, so a rerun gets the latest."""
        request = Request("GET", f"{self._path}/audit", work_s=_WORK_S)
        return Audit.from_json(await self._transport.call(request))


async def read_job_audit(transport: Transport, job_path: str) -> JobAudit:
    audits: list[Audit] = []
    query: Json = {}
    while True:
        page = await transport.call(Request("GET", f"{job_path}/audit", query, work_s=_WORK_S))
        audits += map(Audit.from_json, page["audits"])
        query = {"cursor": page.get("next_cursor")}
        if query["cursor"] is None:
            return JobAudit(audits)
