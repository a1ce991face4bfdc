"""A plain HTTP client. It never retries unasked, so that tests see just what the server does."""

import base64
import contextlib
import http.client
import json
import socket
import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from .waiting import wait_until

TIMEOUT_S = 90
Json = dict[str, Any]


def project_route(name: str) -> str:
    return f"/v1/projects/{quote(name, safe='')}"


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    def json_lines(self) -> list[Json]:
        return [json.loads(line) for line in self.body.splitlines()]

    def expect(self, *statuses: int) -> "Response":
        assert self.status in statuses, f"not {statuses} but {self.status}: {self.body[:2000]!r}"
        return self

    def error(self, status: int, code: str, naming: str = "", fault: str = "caller") -> Json:
        """Checks that this is that error, in the contract's form, and returns it."""
        error: Json = self.expect(status).json()["error"]
        assert (error["code"], error["fault"]) == (code, fault), error
        assert error["message"] and naming in error["message"], f"{naming!r} is not in {error}"
        assert isinstance(error["retryable"], bool), error
        assert error["executed"] in ("no", "yes", "unknown"), error
        return error


class Client:
    """Each request has a connection of its own, so threads may share a client."""

    def __init__(self, url: str, api_key: str | None, epoch: int | None = None) -> None:
        self.url = url
        self.api_key = api_key
        self.epoch = epoch
        self.project: str | None = None
        self.tls: ssl.SSLContext | None = None

    def with_key(self, api_key: str | None, project: str | None = None) -> "Client":
        """A client of the same server, which acts in `project` if that is given."""
        other = Client(self.url, api_key)
        other.project, other.tls = project, self.tls
        return other

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return parts.hostname or "", 80 if parts.port is None else parts.port

    def send(
        self,
        method: str,
        route: str,
        body: Any = None,
        *,
        query: Json | None = None,
        headers: dict[str, str] | None = None,
        timeout_s: float = TIMEOUT_S,
    ) -> http.client.HTTPConnection:
        """Sends a request without waiting for the answer. The caller closes the connection.

        A dict goes as JSON, bytes go as they are, and an iterator of bytes goes in chunks.
        """
        sent = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        if self.epoch is not None:
            sent["Dsec-Epoch"] = str(self.epoch)
        if self.project is not None:
            sent["Dsec-Project"] = self.project
        if isinstance(body, dict):
            body = json.dumps(body).encode()
            sent["Content-Type"] = "application/json"
        if query:
            route += "?" + urlencode(query, doseq=True)
        connection = http.client.HTTPConnection(*self.address, timeout=timeout_s)
        connection.sock = self.connect(timeout_s)
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A server may refuse a body before all of it has arrived; its answer can still be read.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.request(method, route, body, sent | (headers or {}))
        return connection

    @staticmethod
    def receive(connection: http.client.HTTPConnection) -> Response:
        """Reads the answer to `send`, and closes the connection."""
        with contextlib.closing(connection):
            answer = connection.getresponse()
            return Response(answer.status, answer.headers, answer.read())

    def persist(self, method: str, route: str, body: Any = None) -> Response:
        """Sends a request until it is answered, for tests that kill the server meanwhile."""

        def attempt() -> Response | None:
            try:
                return self.request(method, route, body)
            except (ConnectionError, http.client.HTTPException):
                return None

        return wait_until(attempt, f"an answer to {method} {route}")

    def request(self, method: str, route: str, body: Any = None, **options: Any) -> Response:
        return self.receive(self.send(method, route, body, **options))

    def get(self, route: str, **query: Any) -> Response:
        return self.request("GET", route, query=query)

    def post(self, route: str, body: Any = None, **query: Any) -> Response:
        return self.request("POST", route, body, query=query)

    def put(self, route: str, body: Any = None, **query: Any) -> Response:
        return self.request("PUT", route, body, query=query)

    def delete(self, route: str, **query: Any) -> Response:
        return self.request("DELETE", route, query=query)

    def connect(self, timeout_s: float = TIMEOUT_S) -> socket.socket:
        """A bare connection, for requests that no HTTP library would send."""
        plain = socket.create_connection(self.address, timeout=timeout_s)
        return self.tls.wrap_socket(plain, server_hostname=self.address[0]) if self.tls else plain

    def create(self, image: str = "base", **fields: Any) -> "Sandbox":
        # The first VM of an image boots, which under emulation takes long.
        is_vm = fields.get("backend", "container") != "container" or "isolation" in fields
        body = {"image": image} | ({"wait_s": 900} if is_vm else {}) | fields
        answer = self.request("POST", "/v1/sandboxes", body, timeout_s=900 if is_vm else TIMEOUT_S)
        return Sandbox(self, answer.expect(200, 201).json())

    def try_create(self, image: str = "base", **fields: Any) -> Response:
        return self.post("/v1/sandboxes", {"image": image} | fields)

    def sandboxes(self, **query: Any) -> list[Json]:
        """Every page of the listing."""
        found: list[Json] = []
        while True:
            page = self.get("/v1/sandboxes", **query).expect(200).json()
            found += page["sandboxes"]
            if page["next_cursor"] is None:
                return found
            query["cursor"] = page["next_cursor"]

    def image_names(self) -> set[str]:
        """Of images and layers."""
        return {image["name"] for image in self.get("/v1/images").expect(200).json()["images"]}

    def import_image(self, source: object, name: str, **fields: Any) -> Json:
        """Imports a source or path, and returns the image."""
        image: Json = self.finish("/v1/images", source=str(source), name=name, **fields)["image"]
        return image

    def import_layer(self, source: object, name: str, **fields: Any) -> Json:
        layer: Json = self.finish("/v1/layers", source=str(source), name=name, **fields)["image"]
        return layer

    def last_event(self, route: str, **body: Any) -> Json:
        """Posts to a route that answers with events."""
        last: Json = self.request("POST", route, body, timeout_s=1800).expect(200).json_lines()[-1]
        return last

    def finish(self, route: str, **body: Any) -> Json:
        """The same for work that must succeed."""
        last = self.last_event(route, **body)
        assert last["event"] == "done", last
        return last

    def store(self) -> Json:
        status: Json = self.get("/v1/store").expect(200).json()
        return status

    def usage(self, **query: Any) -> Json:
        usage: Json = self.get("/v1/usage", **query).expect(200).json()
        return usage

    def job(self, name: str) -> Json:
        job: Json = self.get(f"/v1/jobs/{name}").expect(200).json()
        return job

    def make_project(self, name: str, **quotas: float) -> Json:
        project: Json = self.post("/v1/projects", {"name": name} | quotas).expect(201).json()
        return project

    def make_key(self, **fields: Any) -> Json:
        key: Json = self.post("/v1/keys", fields).expect(201).json()
        return key

    def member(self, project: str, role: str = "runner") -> "Client":
        """A client with a new key of that project."""
        return self.with_key(self.make_key(project=project, role=role)["key"])

    def project_usage(self, name: str) -> Json:
        usage: Json = self.get(f"{project_route(name)}/usage").expect(200).json()
        return usage


class Sandbox:
    """One sandbox. `created` is the answer to its create; `route` is where its routes start."""

    def __init__(self, client: Client, created: Json) -> None:
        self.client = client
        self.created = created
        self.id: str = created["id"]
        self.route = f"/v1/sandboxes/{self.id}"

    def through(self, client: Client) -> "Sandbox":
        """This sandbox as another key, or a client of another node, reaches it."""
        return Sandbox(client, self.created)

    def describe(self) -> Json:
        description: Json = self.client.get(self.route).expect(200).json()
        return description

    def usage(self) -> Json:
        usage: Json = self.client.get(f"{self.route}/usage").expect(200).json()
        return usage

    def state(self) -> str:
        return str(self.describe()["state"])

    def wait_for_state(self, state: str) -> None:
        wait_until(lambda: self.state() == state, f"{self.id} to be {state}")

    def delete(self) -> None:
        self.client.delete(self.route).expect(204)

    def try_run(self, command: str | None = None, **fields: Any) -> Response:
        """The raw answer to a command, for tests that expect an error."""
        body = fields if command is None else {"command": command, **fields}
        return self.client.post(f"{self.route}/commands", body)

    def run(self, command: str | None = None, **fields: Any) -> Json:
        """The result of a command, whatever its outcome."""
        result: Json = self.try_run(command, **fields).expect(200).json()
        return result

    def output(self, command: str | None = None, **fields: Any) -> str:
        """The standard output of a command that must succeed."""
        result = self.run(command, **fields)
        assert (result["outcome"], result["exit_code"]) == ("exited", 0), result
        return str(result["stdout"])

    def begin(self, command: str, **fields: Any) -> http.client.HTTPConnection:
        """Sends a command without waiting; pass the connection to `Client.receive`, or close it."""
        return self.client.send("POST", f"{self.route}/commands", {"command": command, **fields})

    def try_verify(self, command: str, **fields: Any) -> Response:
        return self.client.post(f"{self.route}/verify", {"command": command, **fields})

    def verify(self, command: str, **fields: Any) -> Json:
        result: Json = self.try_verify(command, **fields).expect(200).json()
        return result

    def snapshot(self, name: str, **fields: Any) -> Json:
        answer = self.client.post(f"{self.route}/snapshot", {"name": name, **fields})
        taken: Json = answer.expect(201).json()
        return taken

    def pause(self) -> Json:
        description: Json = self.client.post(f"{self.route}/pause").expect(200).json()
        return description

    def resume(self) -> Json:
        description: Json = self.client.post(f"{self.route}/resume").expect(200).json()
        return description

    def fork(self, **fields: Any) -> list["Sandbox"]:
        answer = self.client.post(f"{self.route}/fork", fields).expect(201).json()
        return [Sandbox(self.client, created) for created in answer["sandboxes"]]

    def checkpoint(self, name: str, **fields: Any) -> Json:
        answer = self.client.post(f"{self.route}/checkpoints", {"name": name, **fields})
        taken: Json = answer.expect(201).json()
        return taken

    def rollback(self, checkpoint: str, **fields: Any) -> Json:
        answer = self.client.post(f"{self.route}/rollback", {"checkpoint": checkpoint, **fields})
        description: Json = answer.expect(200).json()
        return description

    def take_epoch(self, claim: str) -> "Sandbox":
        """This sandbox as a new trainer holds it: every request has that trainer's epoch."""
        answer = self.client.post(f"{self.route}/epoch", {"claim": claim}).expect(200).json()
        trainer = self.client.with_key(self.client.api_key, self.client.project)
        trainer.epoch = answer["epoch"]
        return self.through(trainer)

    def try_memo(self, step: str, name: str = "model", **fields: Any) -> Response:
        return self.client.post(f"{self.route}/memos", {"step": step, "name": name, **fields})

    def memo(self, step: str, name: str = "model", **fields: Any) -> Json:
        answer: Json = self.try_memo(step, name, **fields).expect(200).json()
        return answer

    def set_rules(self, rules: dict[str, bool], **fields: Any) -> Json:
        answer = self.client.put(f"{self.route}/network", {"network_rules": rules, **fields})
        description: Json = answer.expect(200).json()
        return description

    def trajectory(self, *kinds: str) -> list[Json]:
        """The entries of an undamaged log: all, or those of `kinds`."""
        entries = self.client.get(f"{self.route}/trajectory").expect(200).json_lines()
        assert "error" not in entries[-1], entries[-1]
        return [entry for entry in entries if not kinds or entry["kind"] in kinds]

    def begin_audit(self, **fields: Any) -> None:
        self.client.post(f"{self.route}/audit/begin", fields).expect(204)

    def audit(self) -> Json:
        audit: Json = self.client.get(f"{self.route}/audit").expect(200).json()
        return audit

    def findings(self) -> list[tuple[str, str, str | None]]:
        """The kind, detail and step of each."""
        return [(it["kind"], it["detail"], it["step"]) for it in self.audit()["findings"]]

    def wait_for(self, command: str) -> None:
        """Repeats a command until it succeeds."""
        wait_until(lambda: self.run(command)["exit_code"] == 0, f"{command!r} to succeed")

    def write(self, path: str, content: Any, **query: Any) -> None:
        self.client.put(f"{self.route}/files", content, path=path, **query).expect(204)

    def read(self, path: str, **query: Any) -> bytes:
        return self.client.get(f"{self.route}/files", path=path, **query).expect(200).body

    def start(self, command: str, **fields: Any) -> str:
        """Starts a background process, and returns its route."""
        answer = self.client.post(f"{self.route}/processes", {"command": command, **fields})
        return f"{self.route}/processes/{answer.expect(201).json()['id']}"

    def events(self, process_route: str, offset: int = 0, *, beats: bool = False) -> Iterator[Json]:
        """A process's output lines as they arrive, with `data_base64` decoded into `data`.

        Heartbeats come only with `beats`, since a slow machine can put one anywhere.
        """
        connection = self.client.send("GET", f"{process_route}/output", query={"offset": offset})
        with contextlib.closing(connection):
            answer = connection.getresponse()
            assert answer.status == 200, answer.read()
            heard = time.monotonic()
            for line in answer:
                event = json.loads(line)
                if beats or event["event"] != "heartbeat":
                    yield event | {"data": base64.b64decode(event.get("data_base64", ""))}
                    heard = time.monotonic()
                assert time.monotonic() - heard < 300, "the process has fallen silent"
