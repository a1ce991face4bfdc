"""What the tests' hosted programs import. It runs in a worker, with the standard library alone."""

import http.client
import json
import os
import time
from typing import Any
from urllib.parse import urlsplit

SANDBOX = f"/v1/sandboxes/{os.environ['DSEC_SANDBOX_ID']}"


def call(
    method: str, route: str, body: Any = None, key: str = "", step: str = ""
) -> tuple[int, dict[str, str], str]:
    """The status, headers and text of an answer. It tries again while the server is down."""
    headers = {"Authorization": f"Bearer {key or os.environ['DSEC_API_KEY']}"}
    if step:
        headers["Idempotency-Key"] = step
    data = json.dumps(body) if isinstance(body, dict) else body
    while True:
        connection = http.client.HTTPConnection(urlsplit(os.environ["DSEC_URL"]).netloc)
        try:
            connection.request(method, route, data, headers)
            answer = connection.getresponse()
            found = {name.lower(): value for name, value in answer.getheaders()}
            return answer.status, found, answer.read().decode()
        except (ConnectionError, http.client.HTTPException):
            time.sleep(0.02)
        finally:
            connection.close()


def run(command: str, step: str | None = None) -> str:
    status, _, text = call("POST", f"{SANDBOX}/commands", {"command": command, "step": step})
    assert status == 200, text
    return str(json.loads(text)["stdout"])


def chat(prompt: str, step: str = "", **fields: Any) -> tuple[int, dict[str, str], str]:
    body = {"model": "policy", "messages": [{"role": "user", "content": prompt}], **fields}
    return call("POST", "/v1/chat/completions", body, os.environ["OPENAI_API_KEY"], step)


def ask(prompt: str, step: str = "") -> list[str]:
    """The model's text and its policy version."""
    status, headers, text = chat(prompt, step)
    assert status == 200, text
    return [json.loads(text)["choices"][0]["message"]["content"], headers["dsec-policy-version"]]


def finish(result: Any) -> None:
    with open(os.environ["DSEC_RESULT"], "w") as file:
        json.dump(result, file)
