"""E2B's API over plain HTTP, for where its SDK cannot go: its threads stay in one namespace."""

import base64
import json
from typing import Any

from .client import Client, Json, Response

STREAM_TYPE = "application/connect+json"


def settings_for(server: Client) -> dict[str, str]:
    """Without all of these, E2B's SDKs would call its cloud."""
    return {
        "E2B_API_URL": server.url,
        "E2B_SANDBOX_URL": server.url,
        "E2B_API_KEY": server.api_key or "",
        "E2B_DOMAIN": "localhost",
    }


def envelope(message: Json) -> bytes:
    text = json.dumps(message).encode()
    return b"\0" + len(text).to_bytes(4, "big") + text


def messages_in(body: bytes) -> list[Json]:
    messages = []
    while body:
        end = 5 + int.from_bytes(body[1:5], "big")
        messages.append(json.loads(body[5:end]))
        body = body[end:]
    return messages


def stdout_in(messages: list[Json]) -> str:
    pieces = (message.get("event", {}).get("data", {}).get("stdout", "") for message in messages)
    return b"".join(map(base64.b64decode, pieces)).decode()


def error_in(answer: Response) -> Json:
    """Empty if there is none. A stream has it in its last message."""
    if answer.headers["Content-Type"] == STREAM_TYPE:
        return dict(messages_in(answer.expect(200).body)[-1].get("error", {}))
    return dict(answer.json()) if answer.status >= 400 else {}


def control(client: Client, method: str, route: str, body: Any = None) -> Response:
    headers = {"X-API-Key": client.api_key or ""}
    return client.with_key(None).request(method, route, body, headers=headers)


class E2BSandbox:
    def __init__(self, client: Client, **fields: Any) -> None:
        body = {"templateID": "base", "allow_internet_access": False} | fields
        self.created: Json = control(client, "POST", "/v2/sandboxes", body).expect(201).json()
        self.id: str = self.created["sandboxID"]
        self.client = client
        self.headers = {
            "E2b-Sandbox-Id": self.id,
            "X-Access-Token": self.created["envdAccessToken"],
        }

    def envd(self, method: str, route: str, body: Any = None, **headers: str) -> Response:
        sent = self.headers | {name.replace("_", "-"): value for name, value in headers.items()}
        return self.client.with_key(None).request(method, route, body, headers=sent)

    def start(self, command: str) -> Response:
        request = envelope({"process": {"cmd": "bash", "args": ["-c", command]}, "stdin": False})
        return self.envd("POST", "/process.Process/Start", request, Content_Type=STREAM_TYPE)

    def output(self, command: str) -> str:
        return stdout_in(messages_in(self.start(command).expect(200).body))
