"""A hosted rollout's calls to its model, while that answers, is away, or is swapped."""

import contextlib
import json
import time

from harness import mock_model, wait_until
from harness.hosted_job import WAIT_AT_GATE, Job
from harness.mock_model import MockModel


def test_while_the_model_is_away_the_pair_is_paused_and_its_timeout_stops(server, job, model):
    job.submit_python("finish([ask('one'), run('echo ran')])", timeout_s=5)
    job.wait_until_paused()
    assert server.create().run("sleep 600", timeout_s=5)["outcome"] == "timed_out"
    assert job.rollout()["state"] == "running"
    assert server.job(job.name)["paused"] == 2

    job.serve(model)
    assert job.result() == [["model 1", "v1"], "ran\n"]
    for sandbox in job.pair():
        assert [entry["request"] for entry in sandbox.trajectory("pause")] == [{"reason": "model"}]


def test_the_endpoint_is_swapped_between_calls_and_each_has_its_version(server, job, model):
    job.serve(model, "v1", api_key="sk-old", extra_body='{"old": true}')
    job.submit_python(f"""
        first = ask("one", "1")
        run("touch /tmp/asked; {WAIT_AT_GATE}")
        finish([first, ask("two", "2"), ask("one", "1"), chat("other", "1")[0]])
        """)
    sandbox, _ = job.pair()
    sandbox.wait_for("test -e /tmp/asked")
    for _ in range(2):
        server.delete(f"{job.route}/model").expect(204)
    assert server.job(job.name)["model"] is None
    sandbox.write("/tmp/gate", b"")
    job.wait_until_paused()

    with MockModel("new") as new:
        job.serve(new, "v2")
        assert job.result() == [["model 1", "v1"], ["new 1", "v2"], ["model 1", "v1"], 409]
    assert len(model.calls) == len(new.calls) == 1
    assert "sk-old" not in str(new.calls) and "old" not in new.calls[0].body
    logged = [(entry["step"], entry["result"]["policy_version"]) for entry in job.model_calls()]
    assert logged == [("1", "v1"), ("2", "v2")]


def test_an_endpoint_that_refuses_connections_is_away_until_it_is_back(job):
    with MockModel(listening=False) as model:
        job.serve(model)
        job.submit_python("finish(ask('one'))")
        job.wait_until_paused()
        model.listen()
        assert job.result() == ["model 1", "v1"]


def test_a_call_that_hangs_at_a_dead_endpoint_moves_to_the_next(job, model):
    model.gate.clear()
    job.serve(model)
    job.submit_python("finish(ask('one'))")
    wait_until(lambda: model.calls, "the call")
    job.server.delete(f"{job.route}/model").expect(204)
    with MockModel("new") as new:
        job.serve(new, "v2")
        assert job.result() == ["new 1", "v2"]


def test_an_endpoint_that_dies_in_a_call_is_asked_again(server):
    cases = [("drop", False), ("cut", False), ("cut", True), (503, False)]
    with contextlib.ExitStack() as stack:
        jobs = [Job(server) for _ in cases]
        for job, (fault, stream) in zip(jobs, cases, strict=True):
            model = stack.enter_context(MockModel())
            model.faults = [fault]
            job.serve(model)
            job.submit_python(f"finish(chat('one', 's', stream={stream}))")
        for job, (fault, stream) in zip(jobs, cases, strict=True):
            assert job.result()[0] == 200, fault
            response = (mock_model.chunks if stream else mock_model.completion)("model 2")
            assert job.model_calls()[-1]["result"]["response"] == response


def test_the_endpoints_refusal_of_a_request_is_passed_on_and_logged(job, model):
    model.faults = [400]
    job.serve(model)
    job.submit_python("""
        status, _, text = chat("too long")
        bad = [call("POST", "/v1/chat/completions", body)[0] for body in ("{", "[]", "")]
        finish([status, json.loads(text), bad, ask("shorter")])
        """)
    refusal = {"error": {"message": "spoilt"}}
    assert job.result() == [400, refusal, [400] * 3, ["model 2", "v1"]]
    logged = job.model_calls()[0]["result"]
    assert logged == {"status": 400, "policy_version": "v1", "response": refusal}


def test_a_stream_is_passed_on_logged_as_its_chunks_and_replayed(job, model):
    job.serve(model)
    job.submit_python("""
        streams = [chat("one", "s", stream=True) for _ in range(2)]
        finish([streams, call("POST", "/v1/completions", {"model": "policy", "prompt": "p"})[0]])
        """)
    streams, plain_status = job.result()
    chunks = mock_model.chunks("model 1")
    for status, headers, text in streams:
        assert (status, headers["dsec-policy-version"]) == (200, "v1")
        assert headers["content-type"].startswith("text/event-stream")
        *events, done = (event.removeprefix("data: ") for event in text.strip().split("\n\n"))
        assert ([*map(json.loads, events)], done) == (chunks, "[DONE]")
    assert job.model_calls()[0]["result"]["response"] == chunks
    assert plain_status == 200
    assert [call.path for call in model.calls] == ["/v1/chat/completions", "/v1/completions"]


def test_a_clients_own_retry_after_a_pause_gets_the_sample_that_is_in_the_log(job, model):
    job.submit_python("""
        import urllib.request
        def attempt(count):
            headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"],
                       "X-Stainless-Retry-Count": str(count)}
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            answer = urllib.request.urlopen(urllib.request.Request(url, b"{}", headers))
            return json.load(answer)["choices"][0]["message"]["content"]
        finish([attempt(0), attempt(1), attempt(1), attempt(0)])
        """)
    job.wait_until_paused()
    job.serve(model)
    assert job.result() == ["model 1", "model 1", "model 2", "model 3"]
    assert len(job.model_calls()) == 3


def test_a_program_that_fails_after_a_pause_and_leaves_no_result_is_not_to_blame(job, model):
    job.submit_python("ask('x'); exit(1)", "silent")
    job.submit_python("ask('x'); finish('lost'); exit(1)", "decided")
    for key in ("silent", "decided"):
        job.wait_until_paused(key)
    time.sleep(3)  # A pause counts from 1 s, and shows a moment before it begins.
    job.serve(model)
    error = job.reach("finished", "silent")["error"]
    assert error["fault"] == "platform" and "after a pause" in error["message"]
    decided = job.reach("finished", "decided")
    assert (decided["error"], decided["program"]["exit_code"]) == (None, 1)


def test_a_placeholder_key_is_not_masked_in_the_models_own_words(job, model):
    job.serve(model, api_key="assistant")
    job.submit_python("finish(json.loads(chat('x')[2])['choices'][0]['message']['role'])")
    assert job.result() == "assistant"
