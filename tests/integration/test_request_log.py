"""Request ids, and the server's log in JSON."""

import contextlib
import json
import re
from datetime import datetime

import pytest
from harness import Server, wait_until
from harness.server import run_dsec

ID = "X-Request-Id"
CONFIG = "admission.max_sandboxes = 1\n[log]\nformat = 'json'\nrequests = 'all'"


@pytest.fixture(scope="module")
def verbose(base_images):
    with contextlib.closing(Server(CONFIG, base_images)) as server:
        server.start()
        yield server


def line_for(server, answer):
    def find():
        lines = map(json.loads, server.log().split("\n")[:-1])
        return [line for line in lines if line.get("request_id") == answer.headers[ID]]

    [line] = wait_until(find, "the request's line")
    return line


def test_a_well_formed_id_is_kept_and_any_other_replaced(server):
    def id_for(offered):
        [given] = server.request("GET", "/healthz", headers={ID: offered}).headers.get_all(ID)
        return given

    for good in ("a", "trainer-7:step_1.2", "x" * 128):
        assert id_for(good) == good
    made = [id_for(bad) for bad in ("", "a b", 'a"b', "é", "x" * 129)]
    assert all(re.fullmatch("[0-9a-f]{32}", it) for it in made)
    assert len(set(made)) == len(made)


def test_streams_and_unreadable_requests_have_ids_too(server, sandbox):
    assert server.get(f"{sandbox.route}/trajectory").expect(200).headers[ID]
    with server.connect() as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Request-Id: first\r\n\r\nnonsense\r\n\r\n")
        answers = connection.makefile("rb").read().decode()
    first, second = re.findall(f"{ID}: (.*)\r", answers)
    assert first == "first" != second and "HTTP/1.1 400" in answers


def test_by_default_only_failures_are_logged_and_as_text(start_server):
    server = start_server(base=False)
    good = server.get("/v1/sandboxes").expect(200)
    bad = server.get(f"/v1/sandboxes/{'a' * 24}").expect(404)
    assert good.headers[ID] not in server.log()
    assert re.search(
        f"info request failed request_id={bad.headers[ID]} method=GET route=/v1/sandboxes/{{id}} "
        "status=404 code=not_found fault=caller duration_ms=[0-9.]+ project=root sandbox=a{24}\n",
        server.log(),
    )

    sent = 1

    def some_were_left_out():
        nonlocal sent
        with server.connect() as connection:
            connection.sendall(b"GET / HTTP/1.1\r\n\r\n" * 499 + b"GET / HTTP/1.0\r\n\r\n")
            sent += connection.makefile("rb").read().count(b"HTTP/1.1 401")
        return "failed requests were not logged" in server.log()

    wait_until(some_were_left_out, "the limit on lines")
    assert server.log().count("request failed") < sent


def test_a_line_says_what_was_asked_and_whose_fault_a_failure_was(verbose):
    verbose.make_project("logged")
    sandbox = verbose.member("logged").create()
    line = line_for(verbose, sandbox.try_run("sleep 0.05").expect(200))
    assert line.pop("duration_ms") >= 50 and line.pop("request_id")
    assert datetime.fromisoformat(line.pop("time")).utcoffset().total_seconds() == 0
    assert line == {
        "level": "info",
        "message": "request",
        "method": "POST",
        "route": "/v1/sandboxes/{id}/commands",
        "status": 200,
        "project": "logged",
        "sandbox": sandbox.id,
    }

    refused = verbose.try_create(wait_s=0)
    line = line_for(verbose, refused)
    assert (line["level"], line["status"], line["fault"]) == ("warning", 503, "platform")
    assert (line["code"], line["error"]) == ("no_capacity", refused.json()["error"]["message"])
    sandbox.delete()


def test_a_key_is_not_logged_wherever_a_client_puts_it(verbose):
    key = verbose.api_key
    answers = [
        verbose.get(f"/v1/sandboxes/{key}"),
        verbose.delete(f"/v1/keys/{key}"),
        verbose.get(f"/{key}", key=key),
        verbose.post("/v1/sandboxes", {key: key}),
        verbose.with_key(key + "0").get("/v1/sandboxes"),
        verbose.with_key(key, project=key).get("/v1/sandboxes"),
    ]
    assert [line_for(verbose, it)["status"] for it in answers] == [it.status for it in answers]
    verbose.request("GET", "/nowhere", headers={ID: f"id-{key}"}).expect(404)
    assert '"id-e2b_..."' in verbose.log() and key not in verbose.log()


def test_an_unknown_format_is_refused(dsec_binary, tmp_path):
    done = run_dsec("serve", "--state-dir", tmp_path, "--log-format", "xml")
    assert done.returncode == 1 and "text or json" in done.stderr
