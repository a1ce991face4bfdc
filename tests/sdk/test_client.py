"""A client finds its server, and works from any loop, thread or process."""

import asyncio
import contextlib
import json
import pickle
import subprocess
import sys
import textwrap
import threading

import libdsec
import pytest
from libdsec import RequestError, SyncDSecClient, endpoint
from sdk.mock_server import RESULT, SANDBOX, MockServer, reply


@pytest.fixture
def state_dir(tmp_path, monkeypatch, mock):
    for name in ("DSEC_URL", "DSEC_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(endpoint, "DEFAULT_STATE_DIR", tmp_path)
    (tmp_path / "client.json").write_text(json.dumps({"url": mock.url, "api_key": "local"}))
    mock.script(reply({"sandboxes": []}))
    return tmp_path


def test_the_environment_wins_over_the_default_state_dir_but_not_a_named_one(
    mock, state_dir, monkeypatch
):
    SyncDSecClient().open()
    monkeypatch.setenv("DSEC_API_KEY", "variable")
    SyncDSecClient().open()
    SyncDSecClient(state_dir=state_dir).open()
    keys = [seen.headers["Authorization"] for seen in mock.seen]
    assert keys == ["Bearer local", "Bearer variable", "Bearer local"]


def test_the_local_key_is_not_sent_to_another_server(state_dir, dead_url):
    with pytest.raises(RequestError, match="set DSEC_API_KEY"):
        SyncDSecClient(dead_url)


def test_missing_or_malformed_settings_say_what_to_do(state_dir):
    (state_dir / "client.json").unlink()
    with pytest.raises(RequestError, match="dsec serve"):
        SyncDSecClient()
    with pytest.raises(RequestError, match="not a URL"):
        SyncDSecClient("localhost:7420", "secret")


def test_a_proxy_carries_remote_traffic_but_not_loopback(mock, monkeypatch):
    with contextlib.closing(MockServer()) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        mock.script(reply({**SANDBOX, "id": "direct"}))
        proxy.script(reply({**SANDBOX, "id": "proxied"}))
        urls = [mock.url, f"http://localhost:{mock.server_port}", "http://dsec.invalid"]
        answers = [SyncDSecClient(url, "secret").get_sandbox("s1").id for url in urls]
    assert answers == ["direct", "direct", "proxied"]


def test_listing_follows_pages_and_escapes_names(mock, client):
    pages = [{"sandboxes": [SANDBOX], "next_cursor": cursor} for cursor in ("c 1", None)]
    mock.script(*map(reply, pages))
    assert len(client.list_sandboxes(job="a&b=c+d", labels={"x": "1", "y": "2"})) == 2
    assert mock.seen[1].query == {
        "job": "a&b=c+d",
        "label": "x=1,y=2",
        "limit": "1000",
        "cursor": "c 1",
    }
    client.delete_job("../sandboxes/s1?")
    assert mock.seen[2].path == "/v1/jobs/..%2Fsandboxes%2Fs1%3F"


@pytest.mark.parametrize("name", ["DSecClient", "Sandbox", "Process", "Rollout", "RolloutBlock"])
def test_a_twin_has_every_method(name):
    def methods(kind):
        return {each for each in dir(kind) if not each.startswith("_")} - {"id", "info"}

    assert methods(getattr(libdsec, f"Sync{name}")) == methods(getattr(libdsec, name))


def test_synchronous_calls_work_inside_a_running_loop(mock, box):
    async def cell():
        return box.run_shell("true").ok

    mock.script(reply(RESULT))
    assert asyncio.run(cell())


def test_unpickled_sandboxes_share_a_connection_and_outlive_their_client(mock, client, box):
    mock.script(reply(RESULT))
    client.close()
    for _ in range(3):
        assert pickle.loads(pickle.dumps(box)).run_shell("true").ok
    assert [seen.method for seen in mock.seen] == ["POST"] * 3
    assert len({seen.client_port for seen in mock.seen}) == 1
    assert "secret" not in repr([client, box])


def run_script(mock, script):
    """Runs in development mode, where anything left unclosed shows on standard error."""
    prelude = f"""
import asyncio, os, resource, sys, libdsec
client = libdsec.SyncDSecClient({mock.url!r}, "secret", retry_s=0)
"""
    program = prelude + textwrap.dedent(script)
    options = ["-X", "dev", "-W", "ignore:This process:DeprecationWarning"]
    done = subprocess.run(
        [sys.executable, *options, "-c", program], capture_output=True, text=True, timeout=60
    )
    slow_callbacks_aside = [line for line in done.stderr.splitlines() if " took " not in line]
    assert (done.returncode, slow_callbacks_aside) == (0, [])


def test_a_client_moves_between_loops_and_needs_no_closing(mock):
    mock.script(reply(SANDBOX))
    script = """
        for _ in range(3):
            asyncio.run(client.aio.get_sandbox("s1"))
            client.get_sandbox("s1")
    """
    run_script(mock, script)
    assert len(mock.seen) == 6


def test_a_forked_child_has_its_own_connection_and_spares_the_parents(mock):
    mock.script(reply(SANDBOX))
    script = """
        client.get_sandbox("parent")
        if os.fork() == 0:
            client.get_sandbox("child")
            sys.exit()
        assert os.wait()[1] == 0
        client.get_sandbox("parent")
    """
    run_script(mock, script)
    before, child, after = (seen.client_port for seen in mock.seen)
    assert before == after != child


def test_more_calls_run_at_once_than_the_soft_descriptor_limit(mock):
    together = threading.Barrier(300, timeout=30)

    def when_all_have_come(handler):
        together.wait()
        reply(SANDBOX)(handler)

    mock.script(when_all_have_come)
    script = """
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, hard))
        asyncio.run(client.aio.map(client.aio.get_sandbox, ["s1"] * 300, concurrency=300))
    """
    run_script(mock, script)
    assert len(mock.seen) == 300
