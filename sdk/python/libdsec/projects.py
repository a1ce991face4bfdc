"""The client's calls on projects, their quotas and use, and API keys."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal, TypedDict

from .answers import Answer
from .arguments import to_json
from .transport import Request, Transport, named_path

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Quotas(TypedDict, total=False):
    """Keyword arguments of `create_project` and `set_quota`. 0 is no quota."""

    max_sandboxes: int | None
    max_cpu_cores: float | None
    max_memory_mb: int | None
    max_creates_per_s: float | None


@dataclass(frozen=True, kw_only=True)
class Project(Answer):
    name: str
    created_at: str = ""
    max_sandboxes: int = 0
    max_cpu_cores: float = 0
    max_memory_mb: int = 0
    max_creates_per_s: float = 0


@dataclass(frozen=True, kw_only=True)
class Consumption(Answer):
    """`cpu_s` is what commands and FnCalls used. The other times are what sandboxes held."""

    live_sandboxes: int = 0
    creates: int = 0
    sandbox_s: float = 0
    cpu_limit_core_s: float = 0
    memory_limit_mb_s: float = 0
    commands: int = 0
    fncalls: int = 0
    cpu_s: float = 0


@dataclass(frozen=True, kw_only=True)
class JobConsumption(Consumption):
    project: str = ""
    job: str | None = None


@dataclass(frozen=True, kw_only=True)
class ProjectUsage(Answer):
    """Of a project and those below it. What `unreachable_nodes` have recorded is left out."""

    total: Consumption
    jobs: list[JobConsumption] = field(default_factory=list)
    unreachable_nodes: list[str] = field(default_factory=list)

    _nested: ClassVar[dict[str, type[Answer]]] = {"total": Consumption, "jobs": JobConsumption}


@dataclass(frozen=True, kw_only=True)
class ApiKey(Answer):
    id: str
    name: str = ""
    project: str = ""
    role: str = ""
    created_at: str = ""
    expires_at: str | None = None
    created_by: str | None = None


@dataclass(frozen=True, kw_only=True)
class NewApiKey(ApiKey):
    """`key` is the secret, which is never shown again."""

    key: str = field(repr=False)


class ProjectCalls:
    """A part of `DSecClient`."""

    _transport: Transport

    async def create_project(self, name: str, **quotas: Unpack[Quotas]) -> Project:
        body = to_json({"name": name, **quotas})
        # A second one would fail with `name_exists`.
        request = Request("POST", "/v1/projects", body=body, repeatable=False)
        return Project.from_json(await self._transport.call(request))

    async def list_projects(self) -> list[Project]:
        answer = await self._transport.call(Request("GET", "/v1/projects"))
        return [Project.from_json(fields) for fields in answer["projects"]]

    async def get_project(self, name: str) -> Project:
        request = Request("GET", named_path("projects", name))
        return Project.from_json(await self._transport.call(request))

    async def set_quota(self, name: str, **quotas: Unpack[Quotas]) -> Project:
        """Changes those that are given."""
        request = Request("PUT", named_path("projects", name), body=to_json(quotas))
        return Project.from_json(await self._transport.call(request))

    async def delete_project(self, name: str) -> None:
        """It must be empty. Its keys go with it."""
        await self._transport.call(Request("DELETE", named_path("projects", name)))

    async def project_usage(self, name: str, *, days: int | None = None) -> ProjectUsage:
        """Over the last `days`, by default 30."""
        request = Request("GET", f"{named_path('projects', name)}/usage", {"days": days})
        return ProjectUsage.from_json(await self._transport.call(request))

    async def create_key(
        self,
        *,
        role: Literal["viewer", "runner", "admin"] | None = None,
        project: str | None = None,
        expires_in_s: float | None = None,
        name: str | None = None,
    ) -> NewApiKey:
        """By default a runner's, in this client's project. Not sent again if it may have run."""
        fields = {"role": role, "project": project, "expires_in_s": expires_in_s, "name": name}
        request = Request("POST", "/v1/keys", body=to_json(fields), repeatable=False)
        return NewApiKey.from_json(await self._transport.call(request))

    async def list_keys(self) -> list[ApiKey]:
        answer = await self._transport.call(Request("GET", "/v1/keys"))
        return [ApiKey.from_json(fields) for fields in answer["keys"]]

    async def revoke_key(self, key_id: str) -> None:
        """Also revokes the keys that were made with it."""
        await self._transport.call(Request("DELETE", named_path("keys", key_id)))
