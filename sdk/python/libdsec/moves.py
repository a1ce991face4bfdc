"""Follows a durable rollout to its new sandbox, when its node is lost or drained."""

import asyncio
import contextlib
import re
import warnings
from collections.abc import AsyncIterator

import aiohttp

from .answers import SandboxInfo
from .create import Creation
from .endpoint import Endpoint
from .errors import DSecError, DSecWarning
from .pool import current_pool
from .retry import Retry
from .transport import Json, Request, Transport, sandbox_path
from .upload import Upload

# The new node runs the steps since the last checkpoint again, and has no room for us meanwhile.
_MOVE_S = 3600.0
# Short tries, since the node that is asked may go silent too.
_MOVE_TRY_S = 60.0
_SANDBOX_PATH = re.compile("/v1/sandboxes/[^/]+")


class MovingTransport(Transport):
    """For one sandbox. A path may have any id that it has had, and is sent with the latest.

    `create` is the body that made it, or None if it is not durable.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        retry_s: float,
        info: SandboxInfo,
        create: Json | None,
        *,
        epoch: int | None = None,
        first_url: str | None = None,
    ) -> None:
        super().__init__(endpoint, retry_s, info.node_url, epoch=epoch, first_url=first_url)
        self.info = info
        self.create = create
        self._moving: asyncio.Task[None] | None = None

    @property
    def follows_moves(self) -> bool:
        return self.create is not None

    def locate(self, path: str) -> str:
        found = _SANDBOX_PATH.match(path) if self.follows_moves else None
        return sandbox_path(self.info.id) + path[found.end() :] if found else path

    @contextlib.asynccontextmanager
    async def attempt(self, request: Request) -> AsyncIterator[aiohttp.ClientResponse]:
        request.path = self.locate(request.path)  # So a failure tells which id it is about.
        async with super().attempt(request) as response:
            yield response

    async def before_retry(self, request: Request, error: DSecError, retry: Retry) -> None:
        found = _SANDBOX_PATH.match(request.path)
        is_stop = request.method == "DELETE" and _SANDBOX_PATH.fullmatch(request.path)
        may_move = self.follows_moves and not is_stop
        if not (found and may_move and await self._is_loss(request, error, found[0])):
            return await super().before_retry(request, error, retry)
        retry.count_move(error)
        try:
            moved = await self.move_from(found[0])
        except DSecError as failure:
            raise error from failure
        if not moved:
            raise error
        retry.progressed()

    async def move_from(self, lost_path: str) -> bool:
        """Whether the sandbox is elsewhere now. Callers at the same time share one create."""
        if self.create is not None and lost_path == sandbox_path(self.info.id):
            moving = self._moving
            if moving is None or moving.done() or moving.get_loop() != asyncio.get_running_loop():
                moving = self._moving = current_pool().spawn(self._move(self.create))
            await asyncio.shield(moving)
        return lost_path != sandbox_path(self.info.id)

    async def _move(self, create: Json) -> None:
        plain = self.plain()
        info = await Creation(plain, create, _MOVE_S, longest_try_s=_MOVE_TRY_S).run()
        # Without a recovery it is a blank sandbox under a forgotten key, and no place to go on.
        if info.id != self.info.id and info.recovery is not None:
            self.info = info
            self._lay_routes(info.node_url, plain.route[0])
            warn_of_recovery(info)

    async def _is_loss(self, request: Request, error: DSecError, path: str) -> bool:
        """A dead node may just be silent, and the refusal of an upload may only break its pipe."""
        if error.code == "timeout":
            retry = None
        elif error.code == "unreachable" and isinstance(request.body, Upload):
            retry = Retry(0)
        else:
            return error.code == "sandbox_lost"
        try:
            return (await self.plain().call(Request("GET", path), retry)).get("state") == "lost"
        except DSecError as failure:
            return failure.code == "sandbox_lost"


def warn_of_recovery(info: SandboxInfo) -> None:
    recovery = info.recovery
    if recovery is None:
        return
    flaws = [f"not restored: {text}" for text in recovery.not_restored]
    if recovery.differences:
        first = recovery.differences[0]
        flaws.append(
            f"{len(recovery.differences)} of its steps differed when run again, "
            f"first entry {first.index} ({first.what})"
        )
    if flaws:
        message = f"rollout {info.key!r} has moved to {info.id}, but {'; '.join(flaws)}"
        warnings.warn(message, DSecWarning, stacklevel=2)
