"""Credentials that the gateway adds, and that nothing else ever holds."""

import json
import os
import signal
from pathlib import Path

from harness import wait_until
from harness.probes import UNKNOWN_NAME, fetch

TOKEN = "canary-5f1c9e07b3d2"
SECRET = {"host": "api.example.test", "value": f"Bearer {TOKEN}"}
RULES = {"*.example.test": True, "other.test": True}


def credentials(internet):
    return [request["headers"].get("authorization") for request in internet.requests]


def holds_token(path):
    try:
        return path.is_file() and path.stat().st_size < 50e6 and TOKEN.encode() in path.read_bytes()
    except FileNotFoundError:  # A sandbox is being torn down.
        return False


def files_with_token(server):
    files = (Path(folder, name) for folder, _, names in os.walk(server.folder) for name in names)
    return list(filter(holds_token, files))


def test_a_secret_goes_to_its_host_alone_and_only_over_tls(node, internet):
    sandbox = node.create(network_rules=RULES, secrets=[SECRET])
    assert sandbox.created["secrets"] == [{"host": "api.example.test", "header": "Authorization"}]
    fetch(sandbox, "-H 'authorization: placeholder' https://api.example.test/")
    fetch(sandbox, "-H 'Host: b.example.test' https://api.example.test/")
    assert credentials(internet) == [SECRET["value"]] * 2
    assert {request["headers"]["host"] for request in internet.requests} == {"api.example.test"}

    internet.requests.clear()
    fetch(sandbox, "http://api.example.test/ https://api.example.test:8443/")
    fetch(sandbox, "http://api.example.test:443/")
    fetch(sandbox, "-H 'Host: api.example.test' https://b.example.test/")
    assert credentials(internet) == [None] * 3

    sandbox.set_rules({})
    assert fetch(sandbox, "https://api.example.test/") == UNKNOWN_NAME


def test_a_server_that_is_not_the_host_gets_nothing(node, internet):
    sandbox = node.create(network_rules=RULES, secrets=[SECRET | {"host": "other.test"}])
    assert "hostname mismatch" in fetch(sandbox, "--insecure https://other.test/")
    assert internet.requests == []


def test_an_answer_cannot_bring_the_secret_in(node):
    sandbox = node.create(network_rules=RULES, secrets=[SECRET])
    hidden = "Bearer " + "*" * len(TOKEN)
    head, _, body = fetch(sandbox, "-i https://api.example.test/echo").partition("\r\n\r\n")
    assert f"X-Seen: {hidden}" in head
    assert json.loads(body)["headers"]["authorization"] == hidden
    assert fetch(sandbox, "https://api.example.test/echo-in-pieces") == hidden
    assert "could then hide" in fetch(
        sandbox, "--compressed https://api.example.test/echo-compressed"
    )
    assert "no TRACE" in fetch(sandbox, "-X TRACE https://api.example.test/echo")


def test_a_secret_outlives_server_and_gateway_in_one_file_that_goes_with_it(start_node, internet):
    config = '[network.secrets.team]\nhost = "http://b.example.test"\nvalue_env = "TEAM_KEY"'
    server = start_node(config + '\nheader = "X-Key"', {"TEAM_KEY": "configured-key"})
    secrets = [SECRET, {"name": "team"}]
    sandbox = server.create(network_rules=RULES, secrets=secrets, recording={"name": "r"})
    server.kill()
    os.kill(server.gateway(), signal.SIGKILL)
    server.start()
    [fork] = sandbox.fork(count=1)
    fetch(fork, "https://api.example.test/echo -o /tmp/answer http://b.example.test/")
    assert internet.requests[0]["headers"]["authorization"] == SECRET["value"]
    assert internet.requests[1]["headers"]["x-key"] == "configured-key"

    inside = "env; cat /proc/*/environ /tmp/answer /dev/shm/.dsec/* 2>/dev/null; true"
    assert TOKEN not in fork.output(inside)
    fork.snapshot("after")
    assert TOKEN not in json.dumps([fork.trajectory(), server.sandboxes()])
    assert {path.name for path in files_with_token(server)} == {sandbox.id, fork.id}
    fork.delete()
    wait_until(lambda: len(files_with_token(server)) == 1, "the fork's file to go")
    server.down()
    assert files_with_token(server) == []


def test_a_bad_secret_is_refused_without_being_shown(node):
    bad = [
        SECRET | {"value": f"{TOKEN}\r\nX-More: 1"},
        SECRET | {"host": "*.example.test"},
        SECRET | {"host": "api.example.test/path"},
        SECRET | {"header": "Host"},
        SECRET | {"name": "both"},
        SECRET | {"vaule": TOKEN},
        {"host": "api.example.test"},
        {"name": "unknown"},
    ]
    for secret in bad:
        answer = node.post("/v1/sandboxes", {"image": "base", "secrets": [secret]})
        assert TOKEN not in answer.error(400, "invalid_request", "secret")["message"]
    assert node.sandboxes() == []
