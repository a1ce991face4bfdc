"""Bad requests get an error in the contract's form that names the cause, and leave nothing."""

import json

import pytest
from harness import oci, wait_until
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

MIB = 1 << 20


def refused(answer, naming=""):
    error = answer.error(400, "invalid_request", naming)
    assert (error["retryable"], error["executed"]) == (False, "no")


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"null", b'"base"', b'{"image": "base"} x', b'{"image": "\xff"}', b"\0"],
)
def test_a_body_that_is_not_a_json_object_is_refused(server, body):
    refused(server.post("/v1/sandboxes", body))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("image", None),
        ("image", 7),
        ("memory_limt_mb", 64),
        ("backend", "teapot"),
        ("memory_limit_mb", "64"),
        ("memory_limit_mb", -1),
        ("memory_limit_mb", 15),
        ("memory_limit_mb", 64.5),
        ("memory_limit_mb", True),
        ("memory_limit_mb", 2**63),
        ("memory_limit_mb", 10**30),
        ("memory_request_mb", -1),
        ("cpu_cores_limit", 0),
        ("cpu_cores_limit", -0.5),
        ("cpu_cores_limit", 1e300),
        ("disk_limit_mb", -1),
        ("pids_limit", 0),
        ("ttl_running_stop", -1),
        ("wait_s", -1),
        ("qos", "fast"),
        ("env", ["A=1"]),
        ("env", {"A": 1}),
        ("env", {"A=B": "1"}),
        ("env", {"": "1"}),
        ("env", {"A": "a\0b"}),
        ("workdir", "/a\0b"),
        ("labels", {"a": 1}),
        ("labels", {f"label{n}": "x" for n in range(65)}),
        ("network_rules", {"pypi": "yes"}),
        ("key", 1),
        ("key", "k" * 100_000),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_create_field_is_named(server, field, value):
    refused(server.post("/v1/sandboxes", {"image": "base", field: value}), field)


@pytest.mark.parametrize(
    ("body", "naming"),
    [
        ({}, "command"),
        ({"command": "true", "argv": ["true"]}, "argv"),
        ({"command": ["true"]}, "command"),
        ({"command": "a\0b"}, "command"),
        ({"argv": []}, "argv"),
        ({"argv": ["echo", 1]}, "argv"),
        ({"argv": ["echo", "a\0b"]}, "argv"),
        ({"command": "true", "timeout": 1}, "timeout"),
        ({"command": "true", "timeout_s": -1}, "timeout_s"),
        ({"command": "true", "timeout_s": 1e300}, "timeout_s"),
        ({"command": "true", "login": "yes"}, "login"),
        ({"command": "true", "clock": "sundial"}, "clock"),
        ({"command": "true", "stdin": "a", "stdin_base64": "YQ=="}, "stdin"),
        ({"command": "true", "stdin_base64": "!!!"}, "stdin_base64"),
        ({"command": "true", "max_output_bytes": -1}, "max_output_bytes"),
        ({"command": "true", "max_output_bytes": 16 * MIB + 1}, "max_output_bytes"),
        ({"command": "true", "step": "s" * 257}, "step"),
        ({"command": "true", "user": "stranger"}, "stranger"),
        ({"command": "true", "user": "70000"}, "70000"),
        ({"command": "true", "cwd": "/etc/passwd"}, "/etc/passwd"),
    ],
    ids=lambda value: repr(value)[:48],
)
def test_a_bad_command_field_is_named(sandbox, body, naming):
    refused(sandbox.try_run(**body), naming)


@pytest.mark.parametrize(("field", "size"), [("command", MIB + 1), ("stdin", 16 * MIB + 1)])
def test_an_oversized_command_field_is_named(sandbox, field, size):
    error = sandbox.try_run(**({"command": "true"} | {field: "x" * size})).expect(400, 413).json()
    assert field in error["error"]["message"]


@pytest.mark.parametrize(
    ("query", "naming"),
    [
        ("jbo=a", "jbo"),
        ("limit=0", "limit"),
        ("limit=1001", "limit"),
        ("limit=ten", "limit"),
        ("state=asleep", "state"),
        ("label=novalue", "label"),
        ("cursor=nonsense", "cursor"),
        ("job=%zz", ""),
    ],
)
def test_a_bad_query_parameter_is_named(server, query, naming):
    refused(server.get(f"/v1/sandboxes?{query}"), naming)


def test_a_file_route_needs_a_path(server, sandbox):
    refused(server.get(f"{sandbox.route}/files"), "path")
    refused(server.get(f"{sandbox.route}/files", path="/etc/passwd\0x"), "path")


def test_null_means_absent(server):
    sandbox = server.create(memory_limit_mb=None, env=None, job=None, labels=None, key=None)
    assert sandbox.output("echo hi", argv=None, stdin=None, shell=None, step=None) == "hi\n"


def test_an_unknown_image_is_named(server):
    server.post("/v1/sandboxes", {"image": "pyhton"}).error(404, "image_not_found", "pyhton")


def test_an_unknown_route_sandbox_or_method_is_an_error(server):
    server.get("/v1/sandwiches").error(404, "not_found")
    server.get("/v1/sandboxes/absent").error(404, "not_found", "absent")
    server.delete("/v1/sandboxes/absent").error(404, "not_found")
    server.post("/v1/sandboxes/absent/commands", {"command": "true"}).error(404, "not_found")
    server.put("/v1/sandboxes", {}).error(405, "method_not_allowed")


def test_a_deeply_nested_body_is_refused(server):
    body = b'{"image": "base", "labels": ' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    refused(server.post("/v1/sandboxes", body), "deep")


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    answer = server.request("POST", "/v1/sandboxes", headers={"Content-Length": str(32 * MIB + 1)})
    answer.error(413, "too_large")


def test_an_oversized_body_is_refused_when_it_comes_in_chunks(server):
    server.post("/v1/sandboxes", (b" " * MIB for _ in range(33))).error(413, "too_large")


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"not http\r\n\r\n",
        b"GET /healthz HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
        b"GET /healthz HTTP/1.1\r\n" + b"X-Padding: 0123456789\r\n" * 10_000 + b"\r\n",
    ],
    ids=["garbage", "negative length", "huge header"],
)
def test_malformed_http_gets_an_error(server, request_bytes):
    with server.connect() as connection:
        connection.sendall(request_bytes)
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 4")
    assert json.loads(body)["error"]["fault"] == "caller"


def test_a_corrupt_archive_is_refused_and_makes_no_image(server, tmp_path):
    whole = oci.bash_layer()
    (tmp_path / "cut.tar").write_bytes(whole[: len(whole) // 3])
    answer = server.post("/v1/images", {"source": str(tmp_path / "cut.tar"), "name": "cut"})
    error = answer.json_lines()[-1]["error"]
    assert (error["code"], error["fault"]) == ("invalid_request", "caller")
    server.post("/v1/sandboxes", {"image": "cut"}).error(404, "image_not_found")


def test_a_failed_create_leaves_nothing_and_frees_its_key_and_room(start_server):
    server = start_server("container.warm_pool = 0\nadmission.max_sandboxes = 1")
    for field, value in [("init_user", "stranger"), ("workdir", "/etc/passwd")] * 5:
        refused(server.post("/v1/sandboxes", {"image": "base", "key": "k", field: value}), value)

    wait_until(lambda: not server.container_folders(), "the folders to go")
    wait_until(lambda: not server.container_cgroups(), "the cgroups to go")
    assert server.sandbox_processes() == []
    assert server.sandboxes() == []
    server.post("/v1/sandboxes", {"image": "base", "key": "k", "wait_s": 10}).expect(201)


TEXT = st.text(max_size=8)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=4,
)
COMMAND_FIELDS = st.sampled_from(
    [
        "login",
        "merge_stderr",
        "stdin",
        "stdin_base64",
        "env",
        "cwd",
        "user",
        "shell",
        "timeout_s",
        "clock",
        "step",
        "max_output_bytes",
    ]
)


@settings(
    max_examples=300,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(fields=st.dictionaries(COMMAND_FIELDS, JSON, min_size=1, max_size=2))
def test_no_value_in_a_command_is_a_platform_fault(sandbox, fields):
    answer = sandbox.try_run("true", **fields)
    assert answer.status == 200 or answer.json()["error"]["fault"] == "caller", answer.body
