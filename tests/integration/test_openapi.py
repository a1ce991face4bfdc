"""The OpenAPI document is valid, and true of the server."""

import re

import jsonschema
import openapi_spec_validator
import pytest

SANDBOX = "/v1/sandboxes/{id}"
PROCESS = SANDBOX + "/processes/{process}"
JOB = "/v1/jobs/{job}"
PROJECT = "/v1/projects/{project}"
ANY_METHOD = {"get", "head", "post", "put", "patch", "delete", "options"}
ROUTES = {
    "/v1/sandboxes": {"get", "post"},
    SANDBOX: {"get", "delete"},
    SANDBOX + "/commands": {"post"},
    SANDBOX + "/snapshot": {"post"},
    SANDBOX + "/lifetime": {"put"},
    SANDBOX + "/files": {"get", "put"},
    SANDBOX + "/folders": {"get", "put"},
    SANDBOX + "/processes": {"get", "post"},
    PROCESS: {"get", "delete"},
    PROCESS + "/output": {"get"},
    PROCESS + "/stdin": {"post"},
    PROCESS + "/signal": {"post"},
    PROCESS + "/resize": {"post"},
    SANDBOX + "/trajectory": {"get"},
    SANDBOX + "/trajectory/{index}/content": {"get"},
    SANDBOX + "/audit": {"get"},
    SANDBOX + "/audit/begin": {"post"},
    SANDBOX + "/changes": {"get"},
    SANDBOX + "/epoch": {"post"},
    SANDBOX + "/memos": {"post"},
    SANDBOX + "/pause": {"post"},
    SANDBOX + "/resume": {"post"},
    SANDBOX + "/fork": {"post"},
    SANDBOX + "/checkpoints": {"get", "post"},
    SANDBOX + "/checkpoints/{name}": {"delete"},
    SANDBOX + "/rollback": {"post"},
    SANDBOX + "/verify": {"post"},
    SANDBOX + "/network": {"put"},
    "/v1/recordings": {"get"},
    "/v1/recordings/{name}": {"delete"},
    SANDBOX + "/console": {"get", "post"},
    SANDBOX + "/screenshot": {"get"},
    SANDBOX + "/keyboard": {"post"},
    SANDBOX + "/mouse": {"post"},
    SANDBOX + "/usage": {"get"},
    "/v1/usage": {"get"},
    "/v1/activity": {"get"},
    SANDBOX + "/vnc": {"get"},
    SANDBOX + "/ports/{port}/http/{path}": ANY_METHOD,
    SANDBOX + "/ports/{port}/tcp": {"get"},
    JOB: {"get", "delete"},
    JOB + "/trajectory": {"get"},
    JOB + "/audit": {"get"},
    JOB + "/pause": {"post"},
    JOB + "/resume": {"post"},
    JOB + "/lease": {"put", "delete"},
    JOB + "/model": {"put", "delete"},
    JOB + "/rollouts": {"get", "post"},
    JOB + "/rollouts/{key}": {"get"},
    "/v1/images": {"get", "post", "delete"},
    "/v1/images/archive": {"get", "put"},
    "/v1/images/inspect": {"get"},
    "/v1/images/verify": {"post"},
    "/v1/images/warm": {"post"},
    "/v1/layers": {"post"},
    "/v1/layers/archive": {"put"},
    "/v1/fncalls": {"post"},
    "/v1/fncalls/batch": {"post"},
    "/v1/gc": {"post"},
    "/v1/store": {"get"},
    "/v1/nodes": {"get"},
    "/v1/nodes/{node}": {"delete"},
    "/v1/nodes/{node}/cordon": {"post"},
    "/v1/nodes/{node}/uncordon": {"post"},
    "/v1/nodes/{node}/drain": {"post"},
    "/v1/projects": {"get", "post"},
    PROJECT: {"get", "put", "delete"},
    PROJECT + "/usage": {"get"},
    "/v1/keys": {"get", "post"},
    "/v1/keys/{id}": {"delete"},
}


@pytest.fixture
def document(server):
    return server.get("/openapi.json").expect(200).json()


def schema_of(document, message):
    """The schema of a request body or an answer, able to resolve its references."""
    components = document.get("components", {})
    if "$ref" in message:
        message = components["responses"][message["$ref"].rpartition("/")[2]]
    schema = message["content"]["application/json"]["schema"]
    if "$ref" in schema:
        schema = components["schemas"][schema["$ref"].rpartition("/")[2]]
    return schema | {"components": components}


def test_the_document_is_valid(document):
    openapi_spec_validator.validate(document)


def test_the_document_lists_exactly_the_routes(document):
    paths = document["paths"]
    listed = {path: set(paths[path]) - {"parameters"} for path in paths if path.startswith("/v1/")}
    assert listed == ROUTES


def test_answers_match_their_schemas_and_have_no_undescribed_field(server, sandbox, document):
    base = {"image": "base"}
    calls = [
        ("post", "/v1/sandboxes", {"image": "base", "job": "j", "labels": {"a": "b"}}),
        ("post", "/v1/sandboxes", {"image": "absent"}),
        ("get", "/v1/sandboxes", None),
        ("get", SANDBOX, None),
        ("post", SANDBOX + "/commands", {"command": r"printf '\377'"}),
        ("post", SANDBOX + "/processes", {"command": "sleep 600"}),
        ("get", SANDBOX + "/processes", None),
        ("post", "/v1/fncalls", base | {"language": "c", "code": "int main() {}"}),
        ("post", "/v1/fncalls/batch", base | {"language": "py", "code": "", "inputs": [""]}),
        ("get", "/v1/images", None),
        ("post", SANDBOX + "/epoch", {"claim": "c"}),
        ("post", SANDBOX + "/memos", {"step": "m", "name": "n"}),
        ("post", SANDBOX + "/memos", {"step": "m", "name": "n", "value": "1"}),
        ("post", SANDBOX + "/pause", {}),
        ("post", SANDBOX + "/resume", {}),
        ("post", SANDBOX + "/fork", {}),
        ("post", SANDBOX + "/checkpoints", {"name": "c"}),
        ("get", SANDBOX + "/checkpoints", None),
        ("post", SANDBOX + "/rollback", {"checkpoint": "c"}),
        ("put", JOB + "/lease", {"ttl_s": 600}),
        ("put", JOB + "/model", {"url": "http://127.0.0.1:1/v1"}),
        ("post", JOB + "/pause", {}),
        ("post", JOB + "/resume", {}),
        ("get", JOB, None),
        ("get", SANDBOX + "/audit", None),
        ("get", SANDBOX + "/changes", None),
        ("get", JOB + "/audit", None),
        ("post", JOB + "/rollouts", {"key": "k", "sandbox": base, "worker": base, "command": ":"}),
        ("get", JOB + "/rollouts", None),
        ("get", "/v1/nodes", None),
        ("get", "/v1/activity", None),
        ("post", "/v1/projects", {"name": "described"}),
        ("put", PROJECT, {"max_sandboxes": 1}),
        ("get", PROJECT, None),
        ("get", PROJECT + "/usage", None),
        ("get", "/v1/projects", None),
        ("post", "/v1/keys", {"project": "described"}),
        ("get", "/v1/keys", None),
    ]
    for method, path, body in calls:
        route = path.format(id=sandbox.id, job="j", project="described")
        answer = server.request(method.upper(), route, body)
        responses = document["paths"][path][method]["responses"]
        schema = schema_of(document, responses.get(str(answer.status)) or responses["default"])
        jsonschema.validate(answer.json(), schema)
        assert answer.json().keys() <= schema["properties"].keys(), path
        assert answer.status < 300 or body == {"image": "absent"}, answer.json()
    server.delete("/v1/jobs/j").expect(204)
    server.delete("/v1/projects/described").expect(204)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/sandboxes", {"image": "base"}),
        (SANDBOX + "/commands", {"command": "true"}),
        ("/v1/fncalls", {"image": "base", "language": "bash", "code": ""}),
    ],
)
def test_every_stated_range_is_enforced(server, sandbox, document, path, body):
    schema = schema_of(document, document["paths"][path]["post"]["requestBody"])
    outside = [
        (field, rules[bound] + step)
        for field, rules in schema["properties"].items()
        for bound, step in (("minimum", -1), ("maximum", 1))
        if bound in rules
    ]
    assert outside
    for field, value in outside:
        answer = server.post(re.sub("{id}", sandbox.id, path), body | {field: value})
        answer.error(400, "invalid_request", field)
