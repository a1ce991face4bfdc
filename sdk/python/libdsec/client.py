"""The entry point: sandboxes, rollouts, jobs, images and bursts."""

import dataclasses
import os
import warnings
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Iterable,
    Mapping,
    Sequence,
)
from typing import Literal, TypeVar, overload

from .answers import SandboxInfo
from .arguments import DSecContainerRunArgs, create_body
from .backends import body_for, with_fields
from .burst import map_tasks
from .create import Creation
from .endpoint import find_endpoint, find_project
from .errors import DSecWarning
from .fncall import FnCalls
from .hosted import HostedCalls
from .images import ImageCalls
from .jobs import JobCalls
from .network import RecordingCalls
from .nodes import NodeCalls
from .pool import current_pool
from .projects import ProjectCalls
from .retry import Retry
from .rollout import RolloutBlock
from .sandbox import Sandbox
from .transport import Json, Request, Transport, segment
from .usage import NodeUsage

T = TypeVar("T")
R = TypeVar("R")

_OPEN_RETRY_S = 2.0
_PAGE_SIZE = 1000


class DSecClient(
    ImageCalls, JobCalls, HostedCalls, FnCalls, RecordingCalls, NodeCalls, ProjectCalls
):
    """A connection to dsec, made on first use. Closing it stops no sandbox.

    The server is named by `url` and `api_key`, or by the `client.json` in `state_dir`; by default
    by DSEC_URL and DSEC_API_KEY, else by the default state directory. A call that fails in a way
    that is safe to repeat is retried for `retry_s` seconds.

    It acts in `project`, by default DSEC_PROJECT, else its key's. With `direct`, a sandbox's
    requests go straight to its node, for as long as that answers.
    """

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        api_key: str | None = None,
        *,
        state_dir: str | os.PathLike[str] | None = None,
        retry_s: float = 60,
        project: str | None = None,
        direct: bool = False,
    ) -> None:
        found = find_endpoint(url, api_key, state_dir)
        endpoint = dataclasses.replace(found, project=find_project(project), direct=direct)
        self._transport = Transport(endpoint, retry_s)
        self._trainers = {}

    def __repr__(self) -> str:
        return f"DSecClient({','.join(self._transport.endpoint.urls)!r})"

    async def __aenter__(self) -> "DSecClient":
        await self.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def open(self) -> None:
        """Checks the address and the key, so that a mistake shows at once. Optional."""
        retry = Retry(min(self._transport.retry_s, _OPEN_RETRY_S))
        await self._transport.call(Request("GET", "/v1/sandboxes", {"limit": 1}), retry)

    async def close(self) -> None:
        """Frees idle connections. The client and its sandboxes stay usable."""
        await current_pool().close_if_idle()

    async def run_container(
        self, args: DSecContainerRunArgs | str, timeout: float = 120
    ) -> Sandbox:
        """Creates a container from `args` or an image's name, waiting up to `timeout` for room."""
        return await self._create(body_for("container", args), timeout)

    async def run_microvm(self, args: DSecContainerRunArgs | str, timeout: float = 600) -> Sandbox:
        """As `run_container`, under a kernel of its own. It takes `DSecMicroVMRunArgs` too."""
        return await self._create(body_for("microvm", args), timeout)

    async def run_fullvm(self, args: DSecContainerRunArgs | str, timeout: float = 600) -> Sandbox:
        """As `run_container`, from an imported disk. It takes `DSecFullVMRunArgs` too."""
        return await self._create(body_for("fullvm", args), timeout)

    async def run_sandbox(
        self,
        args: DSecContainerRunArgs | str,
        timeout: float = 600,
        *,
        backend: str | None = None,
        isolation: str | None = None,
    ) -> Sandbox:
        """Creates whichever is asked for. `isolation` is process, kernel or machine."""
        body = with_fields(create_body(args), backend=backend, isolation=isolation)
        return await self._create(body, timeout)

    async def usage(
        self,
        *,
        job: str | None = None,
        sort: Literal["cpu", "memory"] = "cpu",
        limit: int = 20,
        node: str | None = None,
    ) -> NodeUsage:
        """The load of `node` or the one that answers, and its heaviest jobs and sandboxes."""
        query = {"job": job, "sort": sort, "limit": limit}
        request = Request("GET", "/v1/usage", query, node=node)
        return NodeUsage.from_json(await self._transport.call(request))

    async def _create(self, body: Json, timeout: float) -> Sandbox:
        return Sandbox(self._transport, await Creation(self._transport, body, timeout).run())

    def rollout(
        self,
        key: str,
        args: DSecContainerRunArgs | str,
        *,
        job: str | None = None,
        timeout: float = 120,
        backend: str | None = None,
        isolation: str | None = None,
    ) -> RolloutBlock:
        """For `async with`: the sandbox that `key` names, with steps that a rerun replays.

        A normal exit stops it. An exception or cancellation leaves it, to be taken up again.
        Unless `args` says otherwise, it is durable wherever it can be.
        """
        body = create_body(args)
        if not isinstance(key, str) or not key:
            raise ValueError("a rollout needs a key: a text, one for each sample and attempt")
        body = with_fields(body, key=key, job=job, backend=backend, isolation=isolation)
        body.setdefault("durable", "auto")
        return RolloutBlock(self._transport, body, timeout, self._trainers)

    async def get_sandbox(self, sandbox_id: str) -> Sandbox:
        answer = await self._transport.call(Request("GET", f"/v1/sandboxes/{segment(sandbox_id)}"))
        return Sandbox(self._transport, SandboxInfo.from_json(answer))

    async def list_sandboxes(
        self,
        *,
        job: str | None = None,
        key: str | None = None,
        state: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> list[Sandbox]:
        """Oldest first. Live ones, unless `state` names another or is "all"."""
        pairs = [f"{name}={value}" for name, value in (labels or {}).items()]
        query = {"job": job, "key": key, "state": state, "label": pairs, "limit": _PAGE_SIZE}
        found: list[Sandbox] = []
        unreachable: set[str] = set()
        while True:
            page = await self._transport.call(Request("GET", "/v1/sandboxes", query))
            for fields in page["sandboxes"]:
                found.append(Sandbox(self._transport, SandboxInfo.from_json(fields)))
            unreachable.update(page.get("unreachable_nodes") or ())
            query["cursor"] = page.get("next_cursor")
            if query["cursor"] is None:
                break
        if unreachable:
            message = (
                f"the list leaves out nodes that do not answer: {', '.join(sorted(unreachable))}"
            )
            warnings.warn(message, DSecWarning, stacklevel=2)
        # A cluster's pages come node by node.
        return sorted(found, key=lambda sandbox: sandbox.info.created_at)

    @overload
    async def map(
        self,
        function: Callable[[T], Awaitable[R]],
        items: Iterable[T] | AsyncIterable[T],
        *,
        concurrency: int = ...,
        return_exceptions: Literal[False] = ...,
        progress: bool | str = ...,
    ) -> list[R]: ...

    @overload
    async def map(
        self,
        function: Callable[[T], Awaitable[R]],
        items: Iterable[T] | AsyncIterable[T],
        *,
        concurrency: int = ...,
        return_exceptions: bool,
        progress: bool | str = ...,
    ) -> list[R | Exception]: ...

    async def map(
        self,
        function: Callable[[T], Awaitable[R]],
        items: Iterable[T] | AsyncIterable[T],
        *,
        concurrency: int = 64,
        return_exceptions: bool = False,
        progress: bool | str = False,
    ) -> list[R] | list[R | Exception]:
        """Awaits `function(item)` for each item, `concurrency` at a time; results keep their order.

        An item is taken only when there is room for it. The first exception cancels the rest and
        is raised, unless `return_exceptions` puts it among the results. `progress` is True, or a
        label, for a bar on standard error.
        """
        return await map_tasks(function, items, concurrency, return_exceptions, progress)
