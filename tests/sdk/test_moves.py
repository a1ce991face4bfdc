"""A durable rollout follows its sandbox to another node, and sends the same step there."""

import asyncio
import base64
import contextlib
import pickle
import threading

import pytest
from libdsec import DSecContainerRunArgs, DSecWarning, PlatformError, SyncDSecClient, transport
from sdk.mock_server import (
    NO_CONTENT,
    PROCESS,
    RESULT,
    SANDBOX,
    MockServer,
    after,
    drop,
    error,
    reply,
    stream,
)

DURABLE = {**SANDBOX, "durable": True, "job": "j", "key": "k"}
EPOCH = reply({"epoch": 3})
OK = reply(RESULT)
LOST = error(410, "sandbox_lost", "platform")
AWAY = error(503, "node_unavailable", "platform", retryable=True, executed="unknown")
DESCRIBED_LOST = reply({"id": "s1", "state": "lost", "stop_reason": "node_lost", "node": "a"})


def moved(to="s2", node_url=None, **recovery):
    report = {"moves": 1, "from_id": "s1", **recovery}
    return reply({**DURABLE, "id": to, "node_url": node_url, "recovery": report})


def paths(mock):
    return [seen.path.removeprefix("/v1/sandboxes") for seen in mock.seen]


@pytest.fixture
def rollout(mock, client):
    mock.script(reply(DURABLE, 201), EPOCH)
    return client.rollout("k", DSecContainerRunArgs("base", env={"A": "1"}), job="j").open()


def test_a_rollout_asks_to_be_durable_unless_its_args_say_otherwise(mock, client):
    for args, sent in [("base", "auto"), (DSecContainerRunArgs("base", durable=False), False)]:
        mock.script(reply(SANDBOX, 201), EPOCH)
        client.rollout("k", args).open()
        assert mock.seen[0].json["durable"] == sent


def test_the_same_create_and_then_the_same_step_are_sent_with_the_same_epoch(mock, rollout):
    original = mock.seen[0].json
    restoring = error(503, "no_capacity", "platform", retryable=True)
    mock.script(drop, AWAY, LOST, restoring, moved(), OK, NO_CONTENT)
    with pickle.loads(pickle.dumps(rollout)) as copy:
        assert copy.run_shell("make").ok
    assert paths(mock) == [*["/s1/commands"] * 3, "", "", "/s2/commands", "/s2"]
    first, *_, create, again, _ = mock.seen
    assert create.json | {"wait_s": 0} == original | {"wait_s": 0}
    assert (again.body, again.headers["Dsec-Epoch"]) == (first.body, "3")
    assert (copy.id, copy.info.id, copy.recovery.from_id, copy.steps_run) == ("s2", "s2", "s1", 1)
    assert pickle.loads(pickle.dumps(copy)).http_endpoint(80).url.endswith("/s2/ports/80/http")


def test_concurrent_steps_share_one_move(mock, rollout):
    def answer(handler):
        if "/s1/" in handler.seen.path:
            all_sent.wait(30)
            return LOST(handler)
        return (OK if "/s2/" in handler.seen.path else moved())(handler)

    async def main():
        return await asyncio.gather(*map(rollout.aio.run_shell, "abcd"))

    all_sent = threading.Barrier(4)
    mock.script(answer)
    assert all(result.ok for result in asyncio.run(main()))
    assert paths(mock).count("") == 1


@pytest.mark.parametrize(
    "answer",
    [reply(DURABLE), reply({**DURABLE, "id": "blank"}), error(409, "key_conflict", "caller"), LOST],
    ids=["same id", "no log", "refused", "not rebuilt"],
)
def test_the_loss_is_raised_if_there_is_nowhere_to_go(mock, rollout, answer):
    mock.script(LOST, answer)
    with pytest.raises(PlatformError, match="sandbox_lost"):
        rollout.run_shell("make")
    assert (paths(mock), rollout.id) == (["/s1/commands", ""], "s1")


@pytest.mark.parametrize(("executed", "moves"), [("unknown", 3), ("yes", 1)])
def test_a_step_moves_only_so_often(mock, rollout, executed, moves):
    def answer(handler):
        is_create = handler.seen.path == "/v1/sandboxes"
        loss = error(410, "sandbox_lost", "platform", executed=executed)
        (moved(f"n{len(mock.seen)}") if is_create else loss)(handler)

    mock.script(answer)
    with pytest.raises(PlatformError, match="sandbox_lost"):
        rollout.run_shell("crash")
    assert paths(mock).count("") == moves


def test_a_stop_and_a_fork_do_not_move(mock, rollout):
    forks = {"sandboxes": [{**SANDBOX, "id": "f1"}], "carried": "files", "replayed": False}
    mock.script(reply(forks), EPOCH, LOST)
    (fork,) = rollout.fork()
    for call in (rollout.stop, lambda: fork.run_shell("true")):
        with pytest.raises(PlatformError, match="sandbox_lost"):
            call()
    assert paths(mock) == ["/s1/fork", "/f1/epoch", "/s1", "/f1/commands"]


def test_a_loss_while_opening_is_followed_with_the_same_claim(mock, client):
    mock.script(reply(DURABLE, 201), LOST, moved(), EPOCH)
    assert client.rollout("k", "base").open().id == "s2"
    assert paths(mock) == ["", "/s1/epoch", "", "/s2/epoch"]
    assert mock.seen[1].body == mock.seen[3].body


def test_an_inexact_move_is_warned_of_also_on_a_rerun(mock, client, rollout):
    inexact = moved(differences=[{"index": 4, "step": "2", "what": "stdout"}])
    mock.script(LOST, inexact, OK)
    with pytest.warns(DSecWarning, match=r"entry 4 \(stdout\)"):
        rollout.run_shell("date")
    assert rollout.recovery.differences[0].step == "2"
    mock.script(moved(not_restored=["shell main"]), EPOCH)
    with pytest.warns(DSecWarning, match="shell main"):
        client.rollout("k", "base").open()


def test_a_refresh_follows_and_a_logged_description_does_not_lead_back(mock, rollout):
    mock.script(DESCRIBED_LOST, moved(), reply(DURABLE))
    assert rollout.refresh().id == "s2"
    rollout.set_network_rules({})
    assert rollout.id == "s2"


def test_an_upload_whose_refusal_is_never_read_is_sent_whole_to_the_new_node(mock, rollout):
    def answer(handler):
        answers = {"/s1/files": drop, "/s1": DESCRIBED_LOST, "": moved(), "/s2/files": NO_CONTENT}
        answers[paths(mock)[-1]](handler)

    mock.script(answer)
    rollout.write_file("f", b"content")
    assert (mock.seen[-1].body, mock.seen[-1].query["step"]) == (b"content", "1")


def test_a_node_that_dies_in_silence_is_followed(mock, rollout, monkeypatch):
    monkeypatch.setattr(transport, "GRACE_S", 1)
    over = threading.Event()
    mock.script(after(over, drop), DESCRIBED_LOST, moved(), reply(b"content"))
    assert rollout.read_file("f") == b"content"
    over.set()


@pytest.mark.parametrize("again", [b"abcdef", b"abXdef", b"a"])
def test_a_stream_goes_on_where_it_broke_if_the_file_starts_the_same(mock, rollout, again):
    def start(handler):
        stream(b"abc", cut=True)(handler)
        assert taken.wait(30)

    taken = threading.Event()
    mock.script(start, LOST, moved(), reply(again))
    pieces = rollout.stream_file("f")
    assert next(pieces) == b"abc"
    taken.set()
    if again == b"abcdef":
        assert b"".join(pieces) == b"def"
    else:
        with pytest.raises(PlatformError, match="transfer_interrupted"):
            next(pieces)


def test_a_process_is_followed_from_the_offset_that_it_had(mock, rollout):
    def answer(handler):
        if handler.seen.path.endswith("/memos"):
            return reply({"value": handler.seen.json.get("value")})(handler)
        return answers.pop(0)(handler)

    data = base64.b64encode(b"hi").decode()
    output = {"event": "output", "stream": "stdout", "offset": 0, "data_base64": data}
    loss = {"event": "error", "error": {"code": "sandbox_lost", "fault": "platform"}}
    end = {"event": "exit", "outcome": "exited", "exit_code": 0}
    answers = [reply(PROCESS, 201), stream(output, loss), moved(), stream(end)]
    mock.script(answer)
    assert [chunk.text for chunk in rollout.start("serve").output()] == ["hi"]
    assert paths(mock)[-2:] == ["/s2/processes/1/output", "/s2/memos"]
    assert mock.seen[-2].query == {"offset": "2"}


def test_a_tunnel_follows(mock, rollout):
    mock.script(LOST, moved(), reply(status=101))
    rollout.wait_for_port(80)
    assert paths(mock) == ["/s1/ports/80/tcp", "", "/s2/ports/80/tcp"]


def test_steps_inside_another_rollouts_memo_keep_their_names_after_its_move(mock, client):
    def inner_step(description):
        mock.script(description, EPOCH, reply({**SANDBOX, "id": "other"}), EPOCH)
        outer, inner = (client.rollout(key, "base").open() for key in "ko")
        mock.script(reply({"value": None}), OK, reply({"value": "true"}))
        outer.memo("work", lambda: inner.run_shell("true").ok)
        return mock.seen[1].json["step"]

    assert inner_step(reply(DURABLE)) == inner_step(moved())


def test_a_direct_rollout_goes_to_its_new_node(mock, dead_url):
    with contextlib.closing(MockServer()) as node:
        node.script(OK)
        mock.script(reply({**DURABLE, "node_url": dead_url}), EPOCH, LOST, moved(node_url=node.url))
        rollout = SyncDSecClient(mock.url, "secret", direct=True).rollout("k", "base").open()
        assert rollout.run_shell("true").ok
        assert paths(node) == ["/s2/commands"]
