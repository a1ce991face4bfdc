"""The client's calls that act on a whole job."""

from collections.abc import AsyncGenerator

from .answers import Job, JobChange
from .audit import JobAudit, read_job_audit
from .lease import Lease
from .sandbox import PAUSE_WORK_S
from .trajectory import TrajectoryEntry, read_trajectory
from .transport import Request, Transport, segment


def job_path(job: str) -> str:
    if not isinstance(job, str) or not job:
        raise ValueError(f"a job's name is a text that is not empty, not {job!r}")
    return f"/v1/jobs/{segment(job)}"


class JobCalls:
    """A part of `DSecClient`."""

    _transport: Transport
    _trainers: dict[str, int]  # By job: the number that this client's latest lease got.

    async def get_job(self, job: str) -> Job:
        return Job.from_json(await self._transport.call(Request("GET", job_path(job))))

    async def delete_job(self, job: str) -> None:
        """Stops every sandbox of the job."""
        await self._transport.call(Request("DELETE", job_path(job)))

    async def pause_job(self, job: str, *, wait_reclaim: bool = False) -> JobChange:
        """Returns when all are frozen, or with `wait_reclaim` when their memory is given back."""
        query = {"wait_reclaim": "true"} if wait_reclaim else None
        request = Request("POST", f"{job_path(job)}/pause", query, work_s=PAUSE_WORK_S)
        return JobChange.from_json(await self._transport.call(request))

    async def resume_job(self, job: str) -> JobChange:
        request = Request("POST", f"{job_path(job)}/resume", work_s=PAUSE_WORK_S)
        return JobChange.from_json(await self._transport.call(request))

    def lease(self, job: str, ttl_s: float = 60, *, remove_after_s: float | None = None) -> Lease:
        """For `async with`: the job pauses `ttl_s` after this process is gone.

        It is removed `remove_after_s` after that: by default a day, and with 0 never.
        """
        return Lease(
            self._transport, job, f"{job_path(job)}/lease", ttl_s, remove_after_s, self._trainers
        )

    async def audit_job(self, job: str) -> JobAudit:
        """The findings of each sandbox of the job, stopped ones too."""
        return await read_job_audit(self._transport, job_path(job))

    def trajectory(self, job: str) -> AsyncGenerator[TrajectoryEntry, None]:
        """What is logged so far for each sandbox of the job, oldest first, stopped ones too."""
        return read_trajectory(self._transport, job_path(job))
