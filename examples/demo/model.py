"""A policy that asks an OpenAI-compatible chat endpoint for each command."""

import asyncio
import functools
import re

import aiohttp
from libdsec import CommandResult
from libdsec.endpoint import proxy_for

from .project import NAME, TEST_COMMAND
from .rollout import PolicyError, Workspace
from .tasks import Task

_MAX_STEPS = 15
_ATTEMPTS = 4
_OBSERVATION_CHARS = 6000
_COMMAND_BLOCK = re.compile(r"```(?:bash|sh|shell)?[ \t]*\n(.*?)```", re.DOTALL)
_INSTRUCTIONS = f"""\
You fix a bug in {NAME}, a Python project in the current directory, with no network.
Answer with one ```bash block, and you will see its output. Each block runs in a new shell.
`{TEST_COMMAND}` runs the tests. Only changes under src/ count.
You have {_MAX_STEPS} commands. When you are done, answer without a block."""


class ModelPolicy:
    def __init__(self, url: str, model: str, api_key: str | None) -> None:
        self._url = url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._model = model
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}

    async def __call__(self, task: Task, sample: int, workspace: Workspace) -> None:
        messages = [
            {"role": "system", "content": _INSTRUCTIONS},
            {"role": "user", "content": f"Bug report for {task.method}: {task.symptom}."},
        ]
        async with aiohttp.ClientSession(headers=self._headers) as session:
            for _ in range(_MAX_STEPS):
                # A restarted trainer gets the logged reply, since a new sample would differ.
                ask = functools.partial(self._complete, session, messages)
                reply = await workspace.memo("model", ask, messages[-1])
                block = _COMMAND_BLOCK.search(reply)
                if block is None:
                    return
                result = await workspace.shell(block.group(1))
                messages.append({"role": "assistant", "content": reply})
                messages.append({"role": "user", "content": _observation(result)})

    async def _complete(
        self, session: aiohttp.ClientSession, messages: list[dict[str, str]]
    ) -> str:
        body = {"model": self._model, "messages": messages}
        for attempt in range(_ATTEMPTS):
            await asyncio.sleep(2**attempt - 1)
            try:
                async with session.post(self._url, json=body, proxy=proxy_for(self._url)) as answer:
                    if answer.ok:
                        choice = (await answer.json(content_type=None))["choices"][0]
                        return str(choice["message"].get("content") or "")
                    problem = f"status {answer.status}, {(await answer.text())[:200]}"
                    if answer.status < 500 and answer.status != 429:
                        break
            except (aiohttp.ClientError, asyncio.TimeoutError) as error:
                problem = str(error) or "timed out"
            except (ValueError, LookupError, TypeError):
                problem = "the answer is not a chat completion"
                break
        raise PolicyError(f"{self._url}: {problem}")


def _observation(result: CommandResult) -> str:
    output = result.stdout
    if len(output) > _OBSERVATION_CHARS:
        half = _OBSERVATION_CHARS // 2
        output = f"{output[:half]}\n[...]\n{output[-half:]}"
    return f"[{result.outcome}, exit code {result.exit_code}]\n{output}"
