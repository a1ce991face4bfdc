"""A create is made once, and one that is given up leaves no sandbox."""

import asyncio
import threading
import warnings

import pytest
from harness.waiting import wait_until
from libdsec import (
    DSecContainerRunArgs,
    DSecWarning,
    PlatformError,
    RequestError,
    SyncDSecClient,
    create,
)
from sdk.mock_server import NO_CONTENT, SANDBOX, after, drop, error, reply

FULL = error(503, "no_capacity", "platform", retryable=True)


def requests(mock):
    return [(seen.method, seen.path) for seen in mock.seen]


CREATE = ("POST", "/v1/sandboxes")
DELETE = ("DELETE", "/v1/sandboxes/s1")


def test_a_create_is_sent_again_with_the_same_key_and_the_time_left(mock, client):
    mock.script(drop, FULL, reply(SANDBOX, 201))
    client.run_container("base", timeout=30)
    client.run_container("base")
    keys = [seen.json["key"] for seen in mock.seen]
    waits = [seen.json["wait_s"] for seen in mock.seen]
    assert keys[0] == keys[1] == keys[2] != keys[3]
    assert 30 == waits[0] > waits[1] > waits[2]


def test_an_import_that_keeps_failing_is_reported_by_its_cause(mock, client):
    mock.script(
        error(503, "store_unavailable", "platform", retryable=True),
        error(503, "image_importing", "platform", retryable=True),
    )
    with pytest.raises(PlatformError) as raised:
        client.run_container("registry.example/task", timeout=2)
    assert raised.value.code == "store_unavailable"


def test_a_full_server_is_tried_until_the_timeout(mock):
    mock.script(FULL)
    with pytest.raises(PlatformError, match="no_capacity"):
        SyncDSecClient(mock.url, "secret", retry_s=0).run_container("base", timeout=2)
    assert len(mock.seen) > 1
    assert set(requests(mock)) == {CREATE}


def cancel_a_create(mock, client, args):
    release = threading.Event()
    mock.script(after(release, reply(SANDBOX, 201)), NO_CONTENT)

    async def main():
        creating = asyncio.create_task(client.aio.run_container(args))
        await asyncio.to_thread(wait_until, lambda: mock.seen, "the create")
        creating.cancel()
        release.set()
        with pytest.raises(asyncio.CancelledError):
            await creating

    asyncio.run(main())


def test_a_cancelled_create_deletes_its_sandbox(mock, client):
    cancel_a_create(mock, client, "base")
    assert requests(mock) == [CREATE, DELETE]


def test_a_cancelled_create_spares_a_sandbox_that_the_caller_named(mock, client):
    cancel_a_create(mock, client, DSecContainerRunArgs("base", key="sample-1"))
    assert requests(mock) == [CREATE]


def test_a_sandbox_that_arrives_after_the_timeout_is_deleted(mock, client, monkeypatch):
    monkeypatch.setattr(create, "_ANSWER_GRACE_S", 0)
    monkeypatch.setattr(create, "CLEANUP_WAIT_S", 0)
    release = threading.Event()
    mock.script(after(release, reply(SANDBOX, 201)), NO_CONTENT)
    with pytest.raises(PlatformError, match="timeout"):
        client.run_container("base", timeout=0.05)
    release.set()
    wait_until(lambda: requests(mock) == [CREATE, DELETE], "the delete", 10)


def test_a_sandbox_whose_answer_was_lost_is_found_by_its_key_and_deleted(mock):
    mock.script(drop, reply({"sandboxes": [SANDBOX]}), NO_CONTENT)
    client = SyncDSecClient(mock.url, "secret", retry_s=0)
    with pytest.raises(PlatformError, match="unreachable"):
        client.run_container(DSecContainerRunArgs("base", job="j"))
    assert mock.seen[1].query == {"key": mock.seen[0].json["key"], "job": "j"}
    assert requests(mock)[2:] == [DELETE]


def test_a_warning_that_is_set_to_raise_strands_nothing(mock, client):
    mock.script(reply({**SANDBOX, "warnings": ["no network"]}, 201), NO_CONTENT)
    with warnings.catch_warnings(), pytest.raises(DSecWarning, match="no network"):
        warnings.simplefilter("error", DSecWarning)
        client.run_container("base")
    assert requests(mock) == [CREATE, DELETE]


def test_a_failed_stop_does_not_hide_the_blocks_own_exception(mock, box):
    mock.script(error(401, "unauthenticated", "caller"))
    with pytest.raises(KeyError), box:
        raise KeyError("mine")
    with pytest.raises(RequestError), box:
        pass
