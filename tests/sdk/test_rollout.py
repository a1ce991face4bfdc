"""A rollout gives each call the same step on every run, whatever fails in between."""

import asyncio
import json
import pickle
import threading

import pytest
from libdsec import (
    DSecContainerRunArgs,
    PlatformError,
    RequestError,
    StepDiverged,
    Superseded,
    SyncDSecClient,
)
from sdk.mock_server import NO_CONTENT, PROCESS, RESULT, SANDBOX, after, drop, error, reply

OPENING = (reply(SANDBOX, 201), reply({"epoch": 3}))
OK = reply(RESULT)
REFUSED = error(503, "no_capacity", "platform", retryable=True)
DIVERGED = error(409, "step_diverged", "caller")
NOTHING_LOGGED = reply({"value": None, "replayed": False, "index": None})


def echo_memo(handler):
    reply({"value": handler.seen.json.get("value"), "replayed": False})(handler)


def answer_all(handler):
    (echo_memo if handler.seen.path.endswith("/memos") else OK)(handler)


@pytest.fixture
def client(mock):
    return SyncDSecClient(mock.url, "secret", retry_s=0)


@pytest.fixture
def rollout(mock, client):
    mock.script(*OPENING)
    return client.rollout("k", "base").open()


def steps(mock):
    return [seen.query.get("step") or seen.json["step"] for seen in mock.seen]


def test_a_normal_exit_stops_the_sandbox_and_an_exception_leaves_it(mock, client):
    mock.script(*OPENING, OK, NO_CONTENT)
    with client.rollout("k", "base", job="j") as rollout:
        rollout.run_shell("true")
    create, _, command, stop = mock.seen
    assert (create.json["key"], create.json["job"], stop.method) == ("k", "j", "DELETE")
    assert command.headers["Dsec-Epoch"] == stop.headers["Dsec-Epoch"] == "3"

    mock.script(*OPENING, reply(PROCESS, 201))
    with pytest.raises(KeyError), client.rollout("k", "base") as rollout, rollout.start("serve"):
        raise KeyError
    assert [seen.method for seen in mock.seen] == ["POST"] * 3


def test_a_lost_claim_is_sent_again_and_the_next_opening_makes_a_new_one(mock):
    mock.script(OPENING[0], drop, OPENING[1], *OPENING)
    block = SyncDSecClient(mock.url, "secret").rollout("k", "base")
    block.open()
    block.open()
    first, again, second = (seen.json["claim"] for seen in mock.seen if "epoch" in seen.path)
    assert first == again != second


def test_a_key_or_job_that_contradicts_the_args_is_refused(client):
    with pytest.raises(ValueError, match="the job is 'b'"):
        client.rollout("k", DSecContainerRunArgs("base", job="a"), job="b")
    with pytest.raises(ValueError, match="needs a key"):
        client.rollout("", "base")


def test_numbers_follow_the_order_of_calls_not_of_awaits(mock, rollout):
    async def main():
        first, second = rollout.aio.run_shell("first"), rollout.aio.read_text("second")
        await second
        await rollout.aio.run_shell("mine", step="mine")
        await first

    mock.script(OK)
    asyncio.run(main())
    pickle.loads(pickle.dumps(rollout)).run(["third"])
    assert steps(mock) == ["2", "mine", "1", "3"]
    assert {seen.headers["Dsec-Epoch"] for seen in mock.seen} == {"3"}


@pytest.mark.parametrize(
    ("failure", "next_step"),
    [
        (REFUSED, "1"),
        (drop, "1"),
        (error(500, "internal", "platform"), "1"),
        (error(429, "quota_exceeded", "caller", retryable=True), "1"),
        (error(400, "invalid_request", "caller"), "2"),
        (error(500, "node_exhausted", "platform", executed="yes"), "2"),
        (error(409, "step_interrupted", "platform", executed="unknown"), "2"),
    ],
    ids=["refused", "lost", "unlogged", "quota", "caller", "void", "interrupted"],
)
def test_a_retry_keeps_its_number_unless_the_failure_is_logged(mock, rollout, failure, next_step):
    mock.script(failure, OK)
    with pytest.raises((PlatformError, RequestError)):
        rollout.run_shell("make")
    rollout.run_shell("make", timeout_s=5)
    assert steps(mock) == ["1", next_step]


def test_concurrent_failures_each_get_their_own_number_back(mock, rollout):
    async def main():
        calls = map(rollout.aio.run_shell, "abc")
        return await asyncio.gather(*calls, return_exceptions=True)

    mock.script(lambda handler: (OK if handler.seen.json["command"] == "b" else REFUSED)(handler))
    asyncio.run(main())
    mock.script(OK)
    for command in "caa":
        rollout.run_shell(command)
    assert steps(mock) == ["3", "1", "4"]


def test_a_cancelled_command_is_joined_by_its_retry(mock, rollout):
    async def main():
        call = asyncio.ensure_future(rollout.aio.run_shell("slow"))
        while not mock.seen:
            await asyncio.sleep(0.001)
        call.cancel()
        await asyncio.wait([call])
        done.set()
        await rollout.aio.run_shell("slow")

    done = threading.Event()
    mock.script(after(done, OK))
    asyncio.run(main())
    assert steps(mock) == ["1", "1"]


@pytest.mark.parametrize("going_on", ["another step", "stop"])
def test_a_failure_that_is_not_retried_is_logged_and_replayed(mock, client, rollout, going_on):
    mock.script(REFUSED, echo_memo, OK)
    with pytest.raises(PlatformError):
        rollout.read_text("f")
    rollout.stop() if going_on == "stop" else rollout.run_shell("next")
    _, marker, _ = mock.seen
    assert marker.json["step"] == "1"

    mock.script(*OPENING, DIVERGED, reply({"value": marker.json["value"]}), answer_all)
    rerun = client.rollout("k", "base").open()
    with pytest.raises(PlatformError, match="no_capacity") as caught:
        rerun.read_text("f")
    assert (caught.value.retryable, caught.value.status) == (True, 503)
    rerun.run_shell("next")
    assert mock.seen[-1].json["step"] == "2"


def test_a_lost_sandbox_can_still_be_stopped(mock, rollout):
    lost = error(410, "sandbox_lost", "platform")
    mock.script(lost, lost, NO_CONTENT)
    with rollout, pytest.raises(PlatformError):
        rollout.run_shell("true")
    assert mock.seen[-1].method == "DELETE"


def test_no_step_follows_a_divergence(mock, rollout):
    mock.script(DIVERGED)
    with pytest.raises(StepDiverged):
        rollout.run_shell("other")
    mock.script(OK)
    with pytest.raises(StepDiverged, match="about step_diverged"):
        rollout.run_shell("live")
    assert mock.seen == []


def test_a_superseded_trainer_does_not_ask_its_model(mock, rollout):
    mock.script(error(409, "superseded", "caller"))
    with pytest.raises(Superseded) as caught:
        rollout.memo("model", pytest.fail)
    assert type(pickle.loads(pickle.dumps(caught.value))) is Superseded


def test_an_interrupted_write_is_not_done_again_under_another_step(mock, rollout):
    mock.script(error(409, "step_interrupted", "platform"), NO_CONTENT)
    with pytest.raises(PlatformError, match="step_interrupted"):
        rollout.write_file("f", b"x")
    assert steps(mock) == ["1"]


def test_a_memo_whose_function_fails_keeps_its_number_and_its_inner_steps(mock, rollout):
    def ask():
        rollout.run_shell("inner")
        threads.append(threading.current_thread())
        return 1 / (len(threads) - 1)

    threads = []
    mock.script(answer_all)
    with pytest.raises(ZeroDivisionError):
        rollout.memo("model", ask)
    assert rollout.memo("model", ask) == 1
    rollout.run_shell("outer")
    assert steps(mock) == ["1", "1.1", "1", "1.1", "1", "2"]
    assert threads == [threading.current_thread()] * 2


def test_a_memo_gives_the_first_logged_value_even_if_it_computed_another(mock, rollout):
    async def ask():
        return "late"

    mock.script(NOTHING_LOGGED, reply({"value": '"first"', "replayed": True}))
    assert rollout.memo("model", ask, decode=str.upper) == "FIRST"
    assert json.loads(mock.seen[1].json["value"]) == "late"


def test_a_logged_none_is_a_value(mock, rollout):
    mock.script(reply({"value": "null", "replayed": True}))
    assert rollout.memo("model", pytest.fail) is None
    assert (rollout.steps_replayed, rollout.steps_run) == (1, 0)
