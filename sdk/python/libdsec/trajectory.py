"""Reads a trajectory log, as typed entries."""

import contextlib
import functools
import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Any

from .answers import Answer, CommandResult
from .errors import DSecError, error_from
from .transport import Json, Request, Transport, read_events
from .verify import VerifyResult

# How vLLM names tokens under `return_tokens_as_token_ids`.
_TOKEN_ID = re.compile(r"token_id:(\d+)")


@dataclass(frozen=True, kw_only=True)
class TrajectoryEntry(Answer):
    """`result` is None while the step runs, or if it was cut off."""

    sandbox: str
    index: int
    kind: str
    step: str | None = None
    at: str = ""
    request: dict[str, Any] = field(default_factory=dict)
    result: dict[str, Any] | None = None
    hash: str = ""

    @property
    def error(self) -> DSecError | None:
        fields = (self.result or {}).get("error")
        return error_from(fields) if fields else None

    @property
    def command_result(self) -> CommandResult | None:
        """None unless this is a command that has a result."""
        if self.kind != "command" or self.result is None or self.error:
            return None
        return CommandResult.from_json({"index": self.index, **self.result})

    @property
    def verify_result(self) -> VerifyResult | None:
        """None unless this is a verify that has a result."""
        if self.kind != "verify" or self.result is None or self.error:
            return None
        return VerifyResult.from_json(self.result)


@dataclass(frozen=True, kw_only=True)
class ModelChoice:
    """One sample. What the endpoint did not give is None."""

    text: str = ""
    prompt_token_ids: list[int] | None = None
    token_ids: list[int] | None = None
    logprobs: list[float | None] | None = None
    finish_reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class ModelEntry(TrajectoryEntry):
    """A hosted rollout's call to the model. The text and tokens are those of the first choice."""

    @property
    def status(self) -> int | None:
        return (self.result or {}).get("status")

    @property
    def policy_version(self) -> str | None:
        return (self.result or {}).get("policy_version")

    @property
    def response(self) -> Any:
        """The endpoint's answer, or the list of its chunks."""
        return (self.result or {}).get("response")

    @functools.cached_property
    def choices(self) -> list[ModelChoice]:
        """Of a chat or a plain completion, streamed or not."""
        chunks = self.response if isinstance(self.response, list) else [self.response]
        prompt_token_ids = None
        pieces: dict[int, list[Json]] = {}
        for chunk in chunks:
            if isinstance(chunk, dict):
                prompt_token_ids = prompt_token_ids or chunk.get("prompt_token_ids")
                for piece in chunk.get("choices") or []:
                    pieces.setdefault(piece.get("index") or 0, []).append(piece)
        return [_join(pieces[index], prompt_token_ids) for index in sorted(pieces)]

    @property
    def _first(self) -> ModelChoice:
        return self.choices[0] if self.choices else ModelChoice()

    @property
    def text(self) -> str:
        return self._first.text

    @property
    def prompt_token_ids(self) -> list[int] | None:
        return self._first.prompt_token_ids

    @property
    def token_ids(self) -> list[int] | None:
        return self._first.token_ids

    @property
    def logprobs(self) -> list[float | None] | None:
        return self._first.logprobs


def _join(pieces: list[Json], prompt_token_ids: list[int] | None) -> ModelChoice:
    texts: list[str] = []
    token_ids: list[int] = []
    tokens: list[str] = []
    logprobs: list[float | None] = []
    finish_reason = None
    for piece in pieces:
        message = piece.get("message") or piece.get("delta") or {}
        text = piece.get("text") or message.get("content")
        if isinstance(text, str):
            texts.append(text)
        token_ids += piece.get("token_ids") or []
        prompt_token_ids = prompt_token_ids or piece.get("prompt_token_ids")
        finish_reason = piece.get("finish_reason") or finish_reason
        # A chat has a list of objects, and a plain completion an object of lists.
        scores = piece.get("logprobs") or {}
        for scored in scores.get("content") or []:
            tokens.append(scored.get("token") or "")
            logprobs.append(scored.get("logprob"))
        tokens += scores.get("tokens") or []
        logprobs += scores.get("token_logprobs") or []
    return ModelChoice(
        text="".join(texts),
        prompt_token_ids=prompt_token_ids,
        token_ids=token_ids or _ids_named_by(tokens),
        logprobs=logprobs or None,
        finish_reason=finish_reason,
    )


def _ids_named_by(tokens: list[str]) -> list[int] | None:
    ids = [int(found[1]) for found in map(_TOKEN_ID.fullmatch, tokens) if found]
    return ids if ids and len(ids) == len(tokens) else None


async def read_trajectory(
    transport: Transport, owner_path: str, start: int | None = None
) -> AsyncGenerator[TrajectoryEntry, None]:
    """Of a sandbox from `start` on, or of a job. No entry comes twice after a reconnect."""
    request = Request("GET", f"{owner_path}/trajectory")
    retry = transport.retry_for(request)
    next_indexes: dict[str, int] = {}
    while True:
        if start is not None:
            request.query = {"from": max(next_indexes.values(), default=start)}
        try:
            async with (
                transport.attempt(request) as response,
                contextlib.aclosing(read_events(response, may_end=True)) as lines,
            ):
                async for line in lines:
                    if "event" in line:
                        continue
                    kind = ModelEntry if line.get("kind") == "model" else TrajectoryEntry
                    entry = kind.from_json(line)
                    if entry.index >= next_indexes.get(entry.sandbox, 0):
                        next_indexes[entry.sandbox] = entry.index + 1
                        yield entry
                        retry.progressed()
                return
        except DSecError as error:
            await transport.before_retry(request, error, retry)
