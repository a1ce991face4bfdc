"""The network's fields and calls, in the SDK and the CLI, against the scripted server."""

import json
import socket

import pytest
from harness.server import run_dsec
from libdsec import (
    DSecContainerRunArgs,
    DSecFnCallRunArgs,
    PlatformError,
    Recording,
    Secret,
    SyncDSecClient,
)
from sdk.mock_server import NO_CONTENT, RESULT, SANDBOX, drop, error, reply

TOKEN = "Bearer tok-4711"
FIELDS = {
    "network_rules": {"pypi": True, "*.example.org:443": True, "npm": False},
    "private_network": "db",
    "network_name": "web",
    "secrets": [
        {"name": "hub"},
        {"host": "a.example.org", "value": TOKEN},
        {"host": "b.example.org", "header": "X-Key", "value": TOKEN},
    ],
    "recording": {"name": "r", "hosts": ["pypi"], "mode": "replay"},
    "network_mbps": 12.5,
    "network_connections_per_s": 20,
}
RECORDINGS = {"recordings": [{"name": "r", "responses": 3, "size_bytes": 2048}]}


@pytest.fixture
def dsec(mock, dsec_binary):
    def run(*arguments, code=0, **options):
        env = {"DSEC_URL": mock.url, "DSEC_API_KEY": "secret", "TOKEN": TOKEN, "BLANK": " "}
        done = run_dsec(*arguments, env=env, timeout=60, **options)
        assert done.returncode == code, done.stderr
        assert "4711" not in done.stdout + done.stderr
        return done

    return run


def network_fields(seen):
    return {name: seen.json.get(name) for name in FIELDS}


def echo_rules(handler):
    reply(SANDBOX | {"network_rules": handler.seen.json["network_rules"]})(handler)


def test_a_create_sends_every_field_and_no_repr_shows_a_secret(mock, client):
    typed = {
        "secrets": [Secret(**fields) for fields in FIELDS["secrets"]],
        "recording": Recording("r", hosts=("pypi",), mode="replay"),
    }
    for given in (FIELDS, FIELDS | typed):
        mock.script(reply(SANDBOX | FIELDS | {"secrets": [{"name": "hub"}]}, 201))
        args = DSecContainerRunArgs("base", **given)
        info = client.run_container(args).info
        assert network_fields(mock.seen[0]) == FIELDS
        assert (info.network_rules, info.secrets) == (FIELDS["network_rules"], [{"name": "hub"}])
        assert "4711" not in repr(args) + repr(typed)


@pytest.mark.parametrize("secrets", [TOKEN, [TOKEN], {"host": "a", "value": TOKEN}])
def test_a_misshapen_secret_is_refused_without_being_shown(client, secrets):
    with pytest.raises(TypeError) as raised:
        client.run_container(DSecContainerRunArgs("base", secrets=secrets))
    assert "4711" not in repr(raised.value)


def test_a_change_of_rules_is_retried_as_one_step(mock, box):
    mock.script(drop, error(503, "network_unavailable", "platform", retryable=True), echo_rules)
    assert box.set_network_rules({"apt": True}).network_rules == {"apt": True}
    assert {(seen.method, seen.path) for seen in mock.seen} == {("PUT", "/v1/sandboxes/s1/network")}
    assert len({seen.json["step"] for seen in mock.seen}) == 1
    mock.script(error(500, "network_unavailable", "platform"))
    with pytest.raises(PlatformError, match="network_unavailable"):
        box.set_network_rules({})


def test_a_rollout_numbers_a_change_of_rules(mock, client):
    mock.script(reply(SANDBOX, 201), reply({"epoch": 1}), reply(RESULT), echo_rules)
    rollout = client.rollout("k", "base").open()
    rollout.run_shell("pip install x")
    rollout.set_network_rules({})
    assert mock.seen[-1].json == {"network_rules": {}, "step": "2"}


def test_fncalls_take_rules(mock, client, dsec):
    mock.script(reply(RESULT))
    rules = {"pypi": True, "npm": False}
    client.run_fncall(DSecFnCallRunArgs("base", code="", network_rules=rules))
    dsec("fncall", "base", "-c", "", "--allow", "pypi", "--deny", "npm")
    assert [seen.json["network_rules"] for seen in mock.seen] == [rules, rules]


def test_recordings_are_listed_and_deleted(mock, client, dsec):
    mock.script(reply(RECORDINGS))
    (found,) = client.list_recordings()
    assert (found.name, found.responses, found.size_bytes) == ("r", 3, 2048)
    assert dsec("recording", "ls").stdout.splitlines()[1].split()[:2] == ["r", "3"]
    assert json.loads(dsec("recording", "ls", "--json").stdout) == RECORDINGS["recordings"]
    mock.script(NO_CONTENT)
    client.delete_recording("a/b")
    dsec("recording", "rm", "c", "d")
    dsec("recording", "rm", code=2)
    assert [seen.path for seen in mock.seen] == [f"/v1/recordings/{n}" for n in ("a%2Fb", "c", "d")]


def test_the_cli_sends_every_field(mock, dsec, tmp_path):
    mock.script(reply(SANDBOX, 201))
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")
    flags = (
        "--deny npm --allow npm --allow pypi --network *.example.org:443=true --private-network db "
        "--network-name web --secret hub --secret-env a.example.org=TOKEN --replay r "
        "--record-host pypi --network-mbps 12.5 --network-connections 20 --secret-file"
    )
    dsec("create", "base", *flags.split(), f"b.example.org/X-Key={tmp_path}/token")
    assert network_fields(mock.seen[0]) == FIELDS


@pytest.mark.parametrize(
    ("flag", "value", "complaint"),
    [
        ("--secret-env", f"a.example.org={TOKEN}", "no such variable"),
        ("--secret-env", "a.example.org=BLANK", "one line"),
        ("--secret-env", TOKEN, "HOST=SOURCE"),
        ("--secret-file", f"a.example.org={TOKEN}", "No such file"),
        ("--secret", f"a.example.org={TOKEN}", "--secret-env"),
        ("--record-host", "pypi", "needs --record"),
    ],
)
def test_the_cli_refuses_a_bad_flag_without_showing_a_secret(mock, dsec, flag, value, complaint):
    assert complaint in dsec("create", "base", flag, value, code=1).stderr
    assert not mock.seen


def test_the_cli_shows_and_changes_rules(mock, dsec):
    def rules_after(*flags):
        mock.script(reply(SANDBOX | {"network_rules": {"pypi": True, "npm": False}}), echo_rules)
        return json.loads(dsec("network", "s1", "--json", *flags).stdout)

    assert rules_after("--allow", "npm", "--deny", "x") == {"pypi": True, "npm": True, "x": False}
    assert rules_after("--remove", "pypi") == {"npm": False}
    assert rules_after("--reset") == {}
    assert rules_after("--reset", "--allow", "apt") == {"apt": True}
    mock.script(reply(SANDBOX | {"network_rules": {"pypi": True}}))
    assert dsec("network", "s1").stdout.split() == ["RULE", "EFFECT", "pypi", "allow"]
    assert '"pipy"' in dsec("network", "s1", "--remove", "pipy", code=1).stderr
    assert {seen.method for seen in mock.seen} == {"GET"}


def test_a_logged_change_is_shown_and_replayed(mock, dsec):
    secrets = [{"name": "hub"}, {"host": "a.example.org"}, {"host": "b.example.org"}]
    change = {"network_rules": {"pypi": True, "apt": True, "npm": False}}
    entries = [("create", {"image": "base"} | FIELDS | {"secrets": secrets}), ("network", change)]
    log = "".join(
        json.dumps(
            {"sandbox": "s0", "index": index, "kind": kind, "request": request, "result": {}}
            | {"at": "2026-01-01T00:00:00.000Z"}
        )
        + "\n"
        for index, (kind, request) in enumerate(entries)
    )
    mock.script(reply(log.encode()))
    assert "allow pypi, apt; deny npm" in dsec("log", "s0").stdout

    mock.script(reply(SANDBOX, 201), echo_rules, NO_CONTENT)
    warnings = dsec("replay", "-", "--secret-env", "a.example.org=TOKEN", input=log).stderr
    assert "b.example.org" in warnings and "a.example.org" not in warnings
    create, put, _ = mock.seen
    assert create.json["secrets"] == [{"host": "a.example.org", "value": TOKEN}, {"name": "hub"}]
    assert "private_network" not in create.json
    assert (put.method, put.json["network_rules"]) == ("PUT", change["network_rules"])


def test_a_tunnel_goes_through_the_environments_proxy_and_past_a_dead_url(mock, monkeypatch):
    def switch(handler):
        handler.close_connection = True
        handler.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\n\r\nhello")

    monkeypatch.setenv("http_proxy", mock.url.replace("//", "//me:p%40ss@"))
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setattr(
        mock.RequestHandlerClass, "do_CONNECT", mock.RequestHandlerClass.answer, False
    )
    urls = ["http://one.invalid:7420", "http://two.invalid:7420"]
    mock.script(reply(SANDBOX), reply(status=502), reply(), switch)
    box = SyncDSecClient(urls, "secret").get_sandbox("s1")
    with box.connect(80) as connection:
        assert connection.recv(5, socket.MSG_WAITALL) == b"hello"
    _, _, connect, upgrade = mock.seen
    assert connect.headers == {
        "Host": "two.invalid:7420",
        "Proxy-Authorization": "Basic bWU6cEBzcw==",
    }
    assert upgrade.path == "/v1/sandboxes/s1/ports/80/tcp"
