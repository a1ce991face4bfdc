"""Submitting and collecting, and the module that runs in the worker."""

import json
import os
import subprocess
import sys

import pytest
from libdsec import PlatformError, RequestError, worker
from sdk.mock_server import RESULT, drop, error, reply, stream


def page(cursor, pending, **finished):
    rollouts = [{"key": key, "state": "finished", **fields} for key, fields in finished.items()]
    return reply({"rollouts": rollouts, "next_cursor": cursor, "pending": pending})


def test_collecting_goes_on_until_none_is_pending_and_none_is_left(mock, client):
    lost = {"error": {"code": "sandbox_lost", "fault": "platform"}}
    mock.script(
        page("c0", 2),
        page("c1", 1, good={"program": RESULT, "result": '{"reward": 1}'}),
        drop,
        page("c2", 0, garbled={"program": RESULT, "result": "{"}),
        page("c3", 0, lost=lost),
        page("c3", 0),
    )
    good, garbled, lost = client.collect("j", "c0")
    assert [seen.query["cursor"] for seen in mock.seen] == ["c0", "c0", "c1", "c1", "c2", "c3"]
    good.raise_for_error()
    assert (good.result, good.program.ok, good.cursor) == ({"reward": 1}, True, "c1")
    with pytest.raises(RequestError, match="bad_result"):
        assert garbled.result
    with pytest.raises(PlatformError, match="sandbox_lost"):
        lost.raise_for_error()
    assert (garbled.result_text, lost.result) == ("{", None)


@pytest.mark.parametrize("form", ["command", "argv"])
def test_the_module_is_put_before_the_images_own_python_path(mock, client, form):
    program = {"command": "printenv PYTHONPATH", "argv": ["printenv", "PYTHONPATH"]}[form]
    mock.script(reply({"key": "k", "state": "queued"}, 201))
    client.submit("j", "k", sandbox="a", worker="b", **{form: program})
    body = mock.seen[0].json
    (module,) = body["files"]
    argv = body.get("argv") or ["sh", "-c", body["command"]]
    path = subprocess.check_output(argv, env=os.environ | {"PYTHONPATH": "/own"}, text=True)
    assert path == f"{os.path.dirname(module)}:/own\n"


@pytest.fixture
def in_worker(mock, monkeypatch):
    monkeypatch.setenv("DSEC_URL", mock.url)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{mock.url}/v1")
    monkeypatch.setenv("DSEC_API_KEY", "secret")
    monkeypatch.setenv("DSEC_SANDBOX_ID", "s1")


def test_the_worker_sends_a_call_again_with_its_step(mock, in_worker):
    busy = error(503, "no_capacity", "platform", retryable=True)
    mock.script(drop, stream(b'{"outc', cut=True), busy, reply(RESULT))
    result = worker.run_shell("cat", stdin=b"\xff")
    assert (result.ok, result.stdout, result["exit_code"]) == (True, "hi\n", 0)
    assert mock.seen[0].json["stdin_base64"] == "/w=="
    worker.run_shell("cat", stdin=b"\xff")
    first, *again, second = (seen.json["step"] for seen in mock.seen)
    assert again == [first] * 3 and second != first


def test_the_worker_waits_for_a_server_that_refuses_connections(
    mock, in_worker, dead_url, monkeypatch
):
    def connect(netloc, timeout):
        return real(dead_url.removeprefix("http://") if refusals and refusals.pop() else netloc)

    real, refusals = worker.http.client.HTTPConnection, [True, True]
    monkeypatch.setattr(worker.http.client, "HTTPConnection", connect)
    mock.script(reply(b"content"))
    assert (worker.read_file("a b"), refusals) == (b"content", [])
    assert mock.seen[0].query["path"] == "a b"


def test_a_model_call_keeps_its_key_and_tells_the_policy_version(mock, in_worker):
    answer = {"choices": [{"message": {"content": "ls"}}]}
    mock.script(drop, reply(answer, headers={"Dsec-Policy-Version": "7"}))
    got = worker.chat([{"role": "user", "content": "?"}], temperature=0)
    assert (got, got.text, got.policy_version) == (answer, "ls", "7")
    first, again = mock.seen
    assert first.headers["Idempotency-Key"] == again.headers["Idempotency-Key"]
    assert (again.path, again.json["temperature"]) == ("/v1/chat/completions", 0)


def test_the_worker_never_runs_an_interrupted_command_again(mock, in_worker):
    mock.script(error(409, "step_interrupted", "platform"))
    with pytest.raises(worker.Error) as caught:
        worker.run_shell("true")
    assert len(mock.seen) == 1 and caught.value.fault == "platform"


def test_the_endpoints_refusal_is_the_models_fault(mock, in_worker):
    mock.script(reply({"error": {"message": "context too long", "code": None}}, 400))
    with pytest.raises(worker.Error, match="400: context too long") as caught:
        worker.complete([1, 2])
    assert caught.value.fault == "model"


def test_the_worker_needs_only_the_standard_library(tmp_path):
    program = f"import runpy; runpy.run_path({worker.__file__!r})['finish']({{'reward': 1}})"
    env = {"DSEC_RESULT": str(tmp_path / "result")}
    subprocess.run([sys.executable, "-I", "-S", "-c", program], env=env, check=True)
    assert json.loads((tmp_path / "result").read_text()) == {"reward": 1}
