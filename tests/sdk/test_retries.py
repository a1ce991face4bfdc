"""Retries are safe and bounded, and errors say whose fault they are."""

import pickle
import time

import pytest
from libdsec import PlatformError, RequestError, SyncDSecClient, transport
from sdk.mock_server import (
    NO_CONTENT,
    PROCESS,
    RESULT,
    SANDBOX,
    drop,
    error,
    reply,
    stream,
)

BAD_GATEWAY = reply(b"<html>", 502)


@pytest.mark.parametrize(
    "failure",
    [
        drop,
        BAD_GATEWAY,
        stream(b'{"outcome": ', cut=True),
        error(429, "quota_exceeded", "caller", retryable=True),
        error(503, "store_unavailable", "platform", retryable=True),
    ],
    ids=["dropped", "proxy", "cut", "quota", "store"],
)
def test_a_command_is_sent_again_with_the_same_step(mock, box, failure):
    mock.script(failure, failure, reply(RESULT))
    assert box.run_shell("echo hi").stdout == "hi\n"
    box.run_shell("echo hi")
    steps = [seen.json["step"] for seen in mock.seen]
    assert steps[0] == steps[1] == steps[2] != steps[3]


EFFECTS = {
    "write": lambda box, process, folder: box.write_file("f", b"x" * 3_000_000),
    "upload": lambda box, process, folder: box.upload_file(folder / "f", "f"),
    "folder": lambda box, process, folder: box.upload_folder(folder, "d"),
    "start": lambda box, process, folder: box.start("serve"),
    "stdin": lambda box, process, folder: process.write("line\n"),
    "signal": lambda box, process, folder: process.signal("SIGTERM"),
}


@pytest.mark.parametrize("effect", EFFECTS)
def test_every_effect_repeats_its_step_and_its_whole_body(mock, box, process, tmp_path, effect):
    (tmp_path / "f").write_bytes(bytes(range(256)) * 10_000)
    mock.script(drop, drop, drop, reply(PROCESS))
    EFFECTS[effect](box, process, tmp_path)
    first = mock.seen[0]
    assert first.query.get("step") or first.json["step"]
    assert first.body
    assert [(seen.query, seen.body) for seen in mock.seen] == [(first.query, first.body)] * 4


def test_a_file_write_cut_short_by_a_crash_is_done_anew_unless_the_step_is_the_callers(mock, box):
    interrupted = error(409, "step_interrupted", "platform")
    mock.script(interrupted, NO_CONTENT, interrupted)
    box.write_file("f", b"whole")
    with pytest.raises(PlatformError):
        box.write_file("f", b"whole", step="mine")
    assert [seen.body for seen in mock.seen] == [b"whole"] * 3
    assert mock.seen[0].query["step"] != mock.seen[1].query["step"]


def test_a_retry_waits_as_long_as_the_server_asks(mock, box):
    busy = error(503, "store_unavailable", "platform", True, headers={"Retry-After": 1})
    mock.script(busy, reply(RESULT))
    started = time.monotonic()
    box.run_shell("true")
    assert time.monotonic() - started >= 1


def test_a_retry_after_beyond_the_deadline_fails_at_once(mock, box):
    mock.script(error(503, "store_unavailable", "platform", True, headers={"Retry-After": 3600}))
    with pytest.raises(PlatformError) as caught:
        box.run_shell("true")
    assert (caught.value.retryable, caught.value.retry_after_s, len(mock.seen)) == (True, 3600, 1)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("caller", RequestError), ("platform", PlatformError), ("weather", PlatformError)],
)
def test_an_error_has_the_type_of_its_fault_and_survives_pickling(mock, box, fault, kind):
    mock.script(error(409, "a_new_code", fault, executed="yes"))
    with pytest.raises(kind) as caught:
        box.run_shell("true")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert type(copy) is kind
    assert (copy.code, copy.status, copy.executed) == ("a_new_code", 409, "yes")
    assert str(copy) == "a_new_code: about a_new_code"
    assert len(mock.seen) == 1


def test_an_unreachable_server_is_a_platform_error(dead_url):
    with pytest.raises(PlatformError, match="dsec serve") as caught:
        SyncDSecClient(dead_url, "secret", retry_s=0.1).run_container("base")
    failure = caught.value
    assert (failure.code, failure.executed, failure.retryable) == ("unreachable", "no", True)


def test_a_command_that_may_have_run_is_never_reported_as_not_run(mock, dead_url):
    mock.script(reply(SANDBOX))
    box = SyncDSecClient([mock.url, dead_url, dead_url, dead_url], "k", retry_s=0.06)
    box = box.get_sandbox("s1")
    mock.script(drop)
    with pytest.raises(PlatformError, match="cannot connect") as caught:
        box.run_shell("true")
    assert (caught.value.executed, caught.value.retryable) == ("unknown", False)


def test_the_next_url_takes_over_from_a_dead_one(mock, dead_url):
    mock.script(reply(SANDBOX))
    assert SyncDSecClient(f"{dead_url},{mock.url}", "secret").get_sandbox("s1").id == "s1"


def test_a_silent_server_is_a_platform_error_not_a_timed_out_command(mock, box, monkeypatch):
    monkeypatch.setattr(transport, "GRACE_S", 0.05)
    monkeypatch.setattr("libdsec.sandbox._HELD_S", 0)
    mock.script(lambda handler: None)
    with pytest.raises(PlatformError) as caught:
        box.run_shell("true", timeout_s=0.05)
    assert (caught.value.code, caught.value.executed) == ("timeout", "unknown")


def silence(handler):
    pass


def test_a_paused_command_is_waited_for_and_not_woken(mock, box, monkeypatch):
    monkeypatch.setattr(transport, "GRACE_S", 1.5)
    monkeypatch.setattr("libdsec.sandbox._HELD_S", 0)
    paused = reply({**SANDBOX, "state": "paused"})
    # The second silence is that of a pause which ended before the look.
    mock.script(silence, paused, paused, reply(SANDBOX), silence, reply(SANDBOX), reply(RESULT))
    assert box.run_shell("echo hi", timeout_s=0.01).ok
    assert [seen.method for seen in mock.seen] == [
        "POST",
        "GET",
        "GET",
        "GET",
        "POST",
        "GET",
        "POST",
    ]
    assert len({seen.body for seen in mock.seen if seen.method == "POST"}) == 1


def test_a_silent_command_in_a_running_sandbox_is_given_up_in_the_end(mock, box, monkeypatch):
    monkeypatch.setattr(transport, "GRACE_S", 1.5)
    monkeypatch.setattr("libdsec.sandbox._HELD_S", 0)
    mock.script(lambda handler: handler.command == "GET" and reply(SANDBOX)(handler))
    with pytest.raises(PlatformError, match="timeout"):
        box.run_shell("true", timeout_s=0.01)
    assert [seen.method for seen in mock.seen] == ["POST", "GET"] * 3


def test_an_import_that_may_have_run_is_not_sent_again(mock, client):
    mock.script(stream({"event": "progress", "stage": "unpack"}, cut=True))
    with pytest.raises(PlatformError, match="lost the connection"):
        client.import_image("builtin:base", "base")
    assert len(mock.seen) == 1


@pytest.mark.parametrize(
    "answer",
    [reply(b"<html>"), reply([]), reply({}), reply(b"", 302, {"Location": "/elsewhere"})],
)
def test_an_answer_from_something_else_is_a_platform_error(mock, box, answer):
    mock.script(answer)
    with pytest.raises(PlatformError, match="bad_answer"):
        box.run_shell("true")
    assert len(mock.seen) == 1


def test_unknown_fields_and_values_are_accepted(mock, box):
    mock.script(reply({**RESULT, "outcome": "melted", "joules": 3, "stalled_ms": None}))
    result = box.run_shell("true")
    assert (result.outcome, result.ok, result.raw["joules"]) == ("melted", False, 3)


def test_a_broken_download_starts_again(mock, box, tmp_path):
    mock.script(stream(b"old" * 1_000_000, cut=True), stream(b"new"))
    box.download_file("f", tmp_path / "f")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


def test_a_broken_stream_fails_rather_than_repeat_bytes(mock, box):
    mock.script(stream(b"x" * 3_000_000, cut=True))
    with pytest.raises(PlatformError, match="unreachable"):
        list(box.stream_file("f"))
    assert len(mock.seen) == 1


def test_an_oversized_download_leaves_the_old_file(mock, box, tmp_path):
    (tmp_path / "f").write_text("old")
    mock.script(stream(b"x" * 11))
    with pytest.raises(RequestError, match="too_large"):
        box.download_file("f", tmp_path / "f", max_bytes=10)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_long_input_goes_in_pieces_with_a_step_each_and_closes_last(mock, process):
    mock.script(NO_CONTENT)
    data = bytes(range(256)) * 9000
    process.write(data, close=True)
    assert b"".join(seen.body for seen in mock.seen) == data
    assert [seen.query.get("close") for seen in mock.seen] == [None, None, "true"]
    assert len({seen.query["step"] for seen in mock.seen}) == 3
