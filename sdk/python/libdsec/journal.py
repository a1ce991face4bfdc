"""Sends a rollout's steps and memos, and keeps a rerun on the path of the first run."""

import contextlib
import inspect
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, TypeVar

import aiohttp

from .answers import SandboxInfo
from .arguments import to_json
from .endpoint import Endpoint
from .errors import (
    DSecError,
    RequestError,
    StepDiverged,
    Superseded,
    ended_from,
    error_from,
    fields_of,
)
from .memo_json import encode_input, encode_value
from .moves import MovingTransport
from .numbering import Numbering, Step, rebuild
from .retry import Retry
from .transport import Json, Request, read_json, was_replayed

T = TypeVar("T")

# The memo that fills the number of a failed step which the caller did not try again.
_FAILURE = "dsec.failure"


class EpochTransport(MovingTransport):
    """Sends the epoch with every request, and counts the steps that are answered."""

    def __init__(
        self,
        endpoint: Endpoint,
        retry_s: float,
        info: SandboxInfo,
        create: Json | None,
        epoch: int,
        replayed: int = 0,
        run: int = 0,
        *,
        first_url: str | None = None,
    ) -> None:
        super().__init__(endpoint, retry_s, info, create, epoch=epoch, first_url=first_url)
        self.epoch = epoch
        self.replayed = replayed
        self.run = run

    def __reduce__(self) -> tuple[Any, ...]:
        place = (self.endpoint, self.retry_s, self.info, self.create)
        return EpochTransport, (*place, self.epoch, self.replayed, self.run)

    def count(self, replayed: bool) -> None:
        if replayed:
            self.replayed += 1
        else:
            self.run += 1

    async def call(self, request: Request, retry: Retry | None = None) -> Json:
        answer = await self.fetch(request, read_json, retry)
        if isinstance(request.body, dict) and "step" in request.body:
            self.count(answer.get("replayed") is True)
        return answer

    @contextlib.asynccontextmanager
    async def attempt(self, request: Request) -> AsyncIterator[aiohttp.ClientResponse]:
        async with super().attempt(request) as response:
            yield response
            if request.query and "step" in request.query:
                self.count(was_replayed(response))


class Journal:
    """Shared by a rollout and its processes."""

    def __init__(
        self,
        transport: EpochTransport,
        sandbox_path: str,
        numbering: Numbering,
        trainer: int | None,
    ) -> None:
        self.transport = transport
        self.trainer = trainer
        self.numbering = numbering
        self._memos_path = f"{sandbox_path}/memos"
        self._divergence: str | None = None

    def check_not_diverged(self) -> None:
        """A loop that shows errors to its model would otherwise go on to live steps."""
        if self._divergence is not None:
            message = f"this rollout has diverged: {self._divergence}"
            raise StepDiverged("step_diverged", message, status=409)

    async def perform(self, step: Step, work: Callable[[str], Awaitable[T]]) -> T:
        async with self.performing(step):
            return await work(step.name)

    @contextlib.asynccontextmanager
    async def performing(self, step: Step) -> AsyncIterator[None]:
        """Around all that sends `step`."""
        self.check_not_diverged()
        try:
            if self.numbering.given_up:
                await self.log_failures()
            try:
                yield
            except StepDiverged as divergence:
                await self._raise_logged_failure(step)
                self._divergence = self._divergence or divergence.message
                raise
        except BaseException as error:
            if not isinstance(error, GeneratorExit):  # The reader of a stream has had enough.
                self.numbering.fail(step, error)
            if isinstance(error, DSecError) and (ended := ended_from(error)):
                raise ended from None
            raise

    async def log_failures(self) -> None:
        """Or a rerun would run those steps, after the ones that followed them."""
        for held in list(self.numbering.given_up):
            try:
                await self.exchange(held.name, _FAILURE, None, encode_value(held.error, "an error"))
            except DSecError as error:
                # Either the step did reach the log, or the next one will be refused as this is.
                if not isinstance(error, RequestError) and error.code != "sandbox_lost":
                    raise
            with contextlib.suppress(ValueError):  # A concurrent step was quicker.
                self.numbering.given_up.remove(held)

    async def _raise_logged_failure(self, step: Step) -> None:
        try:
            logged = await self.exchange(step.name, _FAILURE, None)
        except StepDiverged:
            return
        if logged is not None:
            raise _logged_error(json.loads(logged)) from None

    async def exchange(
        self, step: str, name: str, input: str | None, value: str | None = None
    ) -> str | None:
        """Logs `value` unless one is logged. Gives the one that is, or None."""
        body = to_json({"step": step, "name": name, "input": input, "value": value})
        answer = await self.transport.fetch(Request("POST", self._memos_path, body=body), read_json)
        logged: str | None = answer.get("value")
        if logged is not None:
            self.transport.count(value is None or answer.get("replayed") is True)
        return logged

    def observe(
        self, name: str, input: object, fetch: Callable[[], Awaitable[Any]]
    ) -> "Observation":
        """For a call that takes no step in the API, and that a rerun must not make again."""
        return Observation(Memo(self, f"dsec.{name}", input), fetch)


class Memo:
    """Takes its number as it is made. `value` is there after a `look` that finds it, or a `log`."""

    def __init__(self, journal: Journal, name: str, input: object, step: str | None = None) -> None:
        self.value: Any = None
        self._journal = journal
        self._name = name
        self._input = None if input is None else encode_input(input, f"the input of memo {name!r}")
        self.step = journal.numbering.take("memo", (name, self._input), step)

    async def resolve(self, fn: Callable[[], object]) -> Any:
        if not await self.look():
            with self.computing():
                value = fn()
                if inspect.isawaitable(value):
                    value = await value
            await self.log(value)
        return self.value

    async def look(self) -> bool:
        async with self._journal.performing(self.step):
            return await self._exchange(None)

    @contextlib.contextmanager
    def computing(self) -> Iterator[None]:
        numbering = self._journal.numbering
        try:
            with numbering.inside(self.step):
                yield
        except BaseException as error:
            numbering.fail(self.step, error)
            raise

    async def log(self, value: object) -> None:
        async with self._journal.performing(self.step):
            await self._exchange(encode_value(value, f"the value of memo {self._name!r}"))

    async def _exchange(self, value: str | None) -> bool:
        logged = await self._journal.exchange(self.step.name, self._name, self._input, value)
        if logged is not None:
            self.value = json.loads(logged)
        return logged is not None


class Observation:
    """A memo of an answer, or of the caller's error, as a step would have."""

    def __init__(self, memo: Memo, fetch: Callable[[], Awaitable[Any]]) -> None:
        self.step = memo.step.name
        self._memo = memo
        self._fetch = fetch

    async def then(self, use: Callable[[Any], T]) -> T:
        outcome = await self._memo.resolve(self._outcome)
        if "error" in outcome:
            raise _logged_error(outcome["error"])
        return use(outcome["answer"])

    async def done(self) -> None:
        await self.then(lambda answer: None)

    async def _outcome(self) -> Json:
        try:
            return {"answer": await self._fetch()}
        except RequestError as error:
            if error.retryable or isinstance(error, Superseded):
                raise
            return {"error": fields_of(error)}


def _logged_error(fields: Json) -> Exception:
    return rebuild(fields) if "classes" in fields else error_from(fields, fields.get("status"))
