"""For the program of a hosted rollout, which imports this file as `dsec_worker`.

    import dsec_worker as dsec

    reply = dsec.chat([{"role": "user", "content": "Give one shell command."}])
    dsec.finish({"reward": float(dsec.run_shell(reply.text).ok)})

It needs Python 3.7 and its standard library alone, and may be called from any thread. No call has
a timeout, since the worker may be paused for hours; the rollout's own `timeout_s` ends a hang.
"""

from __future__ import annotations

import base64
import http.client
import json
import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

if TYPE_CHECKING:
    _Fields = dict[str, Any]
else:
    _Fields = dict

_FIRST_DELAY_S = 0.05
_LONGEST_DELAY_S = 2.0


class Error(Exception):
    """A failed call. `fault` is caller or platform, or model if the endpoint refused."""

    def __init__(self, status: int, fields: Mapping[str, Any]) -> None:
        super().__init__(status, fields)
        self.status = status
        self.fault = str(fields.get("fault", "model"))
        self.code = str(fields.get("code") or status)
        self.message = str(fields.get("message", ""))
        self.retryable = fields.get("retryable") is True

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Result(_Fields):
    """What a command did. Its fields are also attributes: `stdout`, `exit_code`, `outcome`..."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    @property
    def ok(self) -> bool:
        return bool(self["outcome"] == "exited" and self["exit_code"] == 0)


class Reply(_Fields):
    """The model's answer, as the endpoint gave it."""

    policy_version: str | None = None

    @property
    def text(self) -> str:
        """Of the first choice."""
        choice = self["choices"][0]
        return choice.get("text") or (choice.get("message") or {}).get("content") or ""


def run_shell(command: str, **options: Any) -> Result:
    """Runs `command` in the agent's sandbox. `options` are a command's, such as `timeout_s`."""
    fields = {**options, "command": command, "step": options.get("step") or _new_step()}
    if isinstance(fields.get("stdin"), bytes):
        fields["stdin_base64"] = base64.b64encode(fields.pop("stdin")).decode()
    return Result(json.loads(_send("POST", _sandbox_url("commands"), fields).body))


def read_file(path: str, *, user: str | None = None) -> bytes:
    return _send("GET", _sandbox_url("files", path=path, user=user, step=_new_step())).body


def write_file(
    path: str, data: str | bytes, *, mode: int | None = None, user: str | None = None
) -> None:
    """Makes parent folders. The file appears whole or not at all."""
    content = data.encode() if isinstance(data, str) else data
    octal = None if mode is None else f"{mode:o}"
    url = _sandbox_url("files", path=path, user=user, mode=octal, step=_new_step())
    _send("PUT", url, content)


def chat(messages: Sequence[Mapping[str, Any]], **fields: Any) -> Reply:
    """A chat completion. While the model is away, it waits."""
    return _ask_model("chat/completions", {"messages": list(messages), **fields})


def complete(prompt: str | Sequence[int], **fields: Any) -> Reply:
    """A plain completion, of text or of token ids."""
    return _ask_model("completions", {"prompt": prompt, **fields})


def finish(result: object) -> None:
    """Leaves `result`, as JSON, for the trainer to collect once the program has ended."""
    text = json.dumps(result)
    with open(_variable("DSEC_RESULT"), "w", encoding="utf-8") as file:
        file.write(text)


class _Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


def _ask_model(route: str, fields: Mapping[str, Any]) -> Reply:
    if fields.get("stream"):
        raise ValueError("dsec_worker does not stream; point an OpenAI client at $OPENAI_BASE_URL")
    url = f"{_variable('OPENAI_BASE_URL').rstrip('/')}/{route}"
    answer = _send("POST", url, fields, _new_step())
    reply = Reply(json.loads(answer.body))
    reply.policy_version = answer.headers.get("Dsec-Policy-Version")
    return reply


def _send(
    method: str, url: str, body: Mapping[str, Any] | bytes | None = None, step: str | None = None
) -> _Answer:
    """Every request has a step, so sending it again is safe, for as long as the server is away."""
    headers = {"Authorization": f"Bearer {_variable('DSEC_API_KEY')}"}
    if step:
        headers["Idempotency-Key"] = step
    if isinstance(body, Mapping):
        headers["Content-Type"] = "application/json"
        body = json.dumps(body, allow_nan=False).encode()
    delay_s = _FIRST_DELAY_S
    while True:
        try:
            answer = _attempt(method, url, body, headers)
        except (ConnectionError, http.client.IncompleteRead, http.client.BadStatusLine):
            pass
        else:
            if answer.status < 300:
                return answer
            error = _error_of(answer)
            if not error.retryable:
                raise error
        time.sleep(delay_s)
        delay_s = min(2 * delay_s, _LONGEST_DELAY_S)


def _attempt(method: str, url: str, body: bytes | None, headers: Mapping[str, str]) -> _Answer:
    # Not urllib, which would follow the image's proxy variables.
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=None)
    try:
        target = f"{parts.path}?{parts.query}" if parts.query else parts.path
        try:
            connection.request(method, target, body, headers)
        except (BrokenPipeError, ConnectionResetError):
            # A refusal may come before all of the body is read, and must not pass for an outage.
            if connection.sock is None:
                raise
        response = connection.getresponse()
        return _Answer(response.status, response.headers, response.read())
    finally:
        connection.close()


def _error_of(answer: _Answer) -> Error:
    try:
        fields = dict(json.loads(answer.body)["error"])
    except (ValueError, LookupError, TypeError):
        fields = {"message": answer.body[:500].decode(errors="replace")}
    return Error(answer.status, fields)


def _sandbox_url(route: str, **query: str | None) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    sandbox = f"{_variable('DSEC_URL').rstrip('/')}/v1/sandboxes/{_variable('DSEC_SANDBOX_ID')}"
    return f"{sandbox}/{route}?{urlencode(given, quote_via=quote)}"


def _variable(name: str) -> str:
    if name not in os.environ:
        raise RuntimeError(f"{name} is not set; dsec_worker works only in a hosted rollout")
    return os.environ[name]


def _new_step() -> str:
    return os.urandom(16).hex()
