"""Loaded by schemathesis: gives its requests real things to act on, and adds three checks."""

import io
import json
import os
import re
import tarfile
import zlib

import jsonschema_rs
import schemathesis
from harness import Client, wait_until
from schemathesis.core.parameters import ParameterLocation

# The platform's faults that a request may meet, since this server has no QEMU and little room.
EXPECTED_FAULTS = {"unsupported", "no_capacity"}
# A refusal for one field's type or bounds, all of which the document must state. The
# languages are left out, since a server's config names them.
SHAPE_REFUSAL = re.compile(
    r'^(unknown (field|query parameter)|the body |"(?!language").*" (is required$|must be (true'
    r"|a number$|from|a whole number|a string|an object|a list|non-empty|one of|free of NUL"
    r"|keyed by)))"
)

PORT = 8000
BASE = {"image": "base"}
FNCALL = BASE | {"language": "bash", "wait_s": 60}
# Generated requests seldom name what exists. In most of the valid ones, these take over.
REAL_FIELDS = {
    "POST /v1/sandboxes": BASE,
    "POST /v1/fncalls": FNCALL,
    "POST /v1/fncalls/batch": FNCALL | {"inputs": [""]},
    "POST /v1/sandboxes/{id}/rollback": {"checkpoint": "kept"},
    "POST /v1/sandboxes/{id}/commands": {"command": "true"},
    "POST /v1/sandboxes/{id}/processes": {"command": "true"},
    "POST /v1/sandboxes/{id}/verify": {"command": "true"},
    "POST /v1/jobs/{job}/rollouts": {"command": "true", "sandbox": BASE, "worker": BASE},
    "PUT /v1/jobs/{job}/model": {"url": "http://127.0.0.1:1/v1"},
    "GET /v1/sandboxes/{id}/files": {"path": "/tmp/file"},
    "GET /v1/sandboxes/{id}/folders": {"path": "/tmp"},
    "GET /v1/images/archive": {"name": "small"},
    "GET /v1/images/inspect": {"name": "base"},
    "POST /v1/images/verify": {"name": "small"},
    "POST /v1/images/warm": {"name": "small"},
    "DELETE /v1/images": {"name": "small"},
}
NO_WAITING = {
    label: {"wait_s": 0}
    for label in (
        "POST /v1/sandboxes",
        "POST /v1/sandboxes/{id}/fork",
        "POST /v1/sandboxes/{id}/verify",
        "POST /v1/fncalls",
        "POST /v1/fncalls/batch",
        "GET /v1/jobs/{job}/rollouts",
    )
}


def small_tar():
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("file"))
    return content.getvalue()


class World:
    """What one operation's requests act on. The next operation gets it all anew."""

    def __init__(self, server):
        self.server = server
        self.label = None
        self.parts = {}
        self.has_succeeded = False

    def prepare(self, operation):
        if operation.label == self.label:
            return
        self.has_succeeded = False
        self.label, server = operation.label, self.server
        server.delete("/v1/jobs/job").expect(204)
        for sandbox in server.sandboxes():
            server.delete(f"/v1/sandboxes/{sandbox['id']}").expect(204)
        self.parts = {"job": "job", "project": "project", "port": PORT, "name": "kept", "key": "k"}
        path = operation.path
        if path.startswith("/v1/images"):
            server.put("/v1/images/archive", small_tar(), name="small").expect(200)
        elif path.startswith("/v1/projects/"):
            server.post("/v1/projects", {"name": "project"}).expect(201, 409)
        elif path.startswith("/v1/keys/"):
            self.parts["id"] = server.make_key()["id"]
        elif path.endswith("/rollouts/{key}"):
            rollout = {"key": "k", "command": "true", "sandbox": BASE, "worker": BASE}
            server.post("/v1/jobs/job/rollouts", rollout).expect(200, 201)
        elif path.startswith(("/v1/sandboxes/", "/v1/jobs/")):
            self.furnish(server.create(job="job"), path)

    def furnish(self, sandbox, path):
        sandbox.write("/tmp/file", bytes(100_000), step="logged")
        self.parts |= {"id": sandbox.id, "index": sandbox.trajectory("write_file")[0]["index"]}
        if "/checkpoints" in path or path.endswith("/rollback"):
            sandbox.checkpoint("kept")
        if "{process}" in path:
            # Reading its output waits for its end.
            command = "echo hi" if path.endswith("/output") else "cat >/dev/null; sleep 600"
            route = sandbox.start(command, terminal={"rows": 24, "cols": 80})
            self.parts["process"] = int(route.rpartition("/")[2])
        if "/http/" in path:
            sandbox.write("/tmp/serve.py", SERVICE.encode())
            sandbox.start("python3 /tmp/serve.py")
            route = f"{sandbox.route}/ports/{PORT}/http/"
            wait_until(lambda: self.server.get(route).status == 200, "the service")


SERVICE = f"""
from wsgiref.simple_server import make_server

def answer(request, start):
    start("200 OK", [("Content-Type", "text/plain")])
    return []

make_server("127.0.0.1", {PORT}, answer).serve_forever()
"""


schemathesis.serializer.alias("application/x-tar", "application/octet-stream")
world = World(Client(os.environ["DSEC_URL"], os.environ["DSEC_API_KEY"]))


@schemathesis.hook
def before_call(_, case, kwargs):
    """Points four requests in five at things that exist, and keeps all from waiting."""
    label = case.operation.label
    world.prepare(case.operation)
    is_valid = case.meta is not None and case.meta.generation.mode.is_positive
    has_valid_path = case.meta is not None and not case.meta.is_negative_at(ParameterLocation.PATH)
    fields = dict(NO_WAITING.get(label, {}))
    chance = zlib.crc32(ascii((case.path_parameters, case.query, case.body)).encode())
    if chance % 5 != 0 or not world.has_succeeded:
        fields |= REAL_FIELDS.get(label, {})
        if has_valid_path and case.path_parameters:
            parts = case.path_parameters.items()
            case.path_parameters = {name: world.parts.get(name, value) for name, value in parts}
        if is_valid and case.media_type == "application/x-tar":
            case.body = small_tar().decode()
    # Names are also taken from earlier answers. Without `base`, the server would build it.
    for part in (case.query, case.body):
        is_change = case.method != "GET" and isinstance(part, dict)
        if is_change and str(part.get("name")).startswith("base"):
            part["name"] = "small"
    if is_valid and fields and case.media_type == "application/json":
        if case.body.get("argv") or case.body.get("command") is not None:
            fields.pop("command", None)
        case.body = case.body | fields
    elif is_valid and fields:
        case.query = (case.query or {}) | fields


@schemathesis.hook
def after_call(_, case, response):
    if response.status_code < 300 and not world.has_succeeded:
        world.has_succeeded = True
        with open("succeeded", "a") as labels:
            print(case.operation.label, file=labels)


def error_of(response):
    """That of the answer, or of a stream's last line."""
    kind = response.headers.get("content-type")
    if kind == ["application/x-ndjson"] and response.content:
        last = [json.loads(line) for line in response.content.splitlines()][-1]
        return last["error"] if last.get("event") == "error" else None
    is_error = response.status_code >= 400 and kind == ["application/json"] and response.content
    return response.json()["error"] if is_error else None


@schemathesis.check
def check_faults(_, response, case):
    error = error_of(response)
    if error and error["fault"] == "platform":
        assert error["code"] in EXPECTED_FAULTS, error
    else:
        assert response.status_code < 500


@schemathesis.check
def check_shape(_, response, case):
    """A body is refused for its shape if, and only if, the document forbids it."""
    content = case.operation.definition.raw.get("requestBody", {}).get("content", {})
    if case.media_type != "application/json" or case.media_type not in content:
        return
    if response.status_code in (401, 404, 405, 410) or not isinstance(case.body, dict):
        return
    message = (error_of(response) or {}).get("message", "")
    if jsonschema_rs.is_valid(content[case.media_type]["schema"], case.body):
        assert not SHAPE_REFUSAL.match(message), f"the document allows it, but: {message}"
    else:
        assert response.status_code in (400, 413), f"the document forbids it, but: {message}"


@schemathesis.check
def check_no_undescribed_field(_, response, case):
    described = case.operation.definition.raw["responses"].get(str(response.status_code), {})
    if schema := described.get("content", {}).get("application/json", {}).get("schema"):
        schemas = case.operation.schema.raw_schema["components"]["schemas"]
        properties = schemas[schema["$ref"].rpartition("/")[2]]["properties"]
        assert not response.json().keys() - properties.keys()
