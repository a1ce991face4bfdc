"""A lease is renewed whatever the trainer is doing, and released only on a normal exit."""

import asyncio
import pickle
import threading

import pytest
from harness import wait_until
from libdsec import RequestError
from sdk.mock_server import NO_CONTENT, drop, error, reply

JOB = reply({"job": "j", "lease": {"trainer": 7}})


def renewers():
    return [thread for thread in threading.enumerate() if thread.name == "libdsec-lease"]


def test_it_is_renewed_while_the_event_loop_is_blocked_and_released_last(mock, client):
    async def train():
        async with client.aio.lease("j", ttl_s=0.03, remove_after_s=5):
            wait_until(lambda: len(mock.seen) > 3, "renewals")

    mock.script(JOB)
    asyncio.run(train())
    wait_until(lambda: not renewers(), "the renewals to end")
    taking, *renewals, release = mock.seen
    assert taking.json["new_trainer"]
    assert all(seen.json == {"ttl_s": 0.03, "remove_after_s": 5} for seen in renewals)
    assert (release.method, release.path) == ("DELETE", "/v1/jobs/j/lease")


def test_an_exception_leaves_it_to_lapse(mock, client):
    mock.script(JOB)
    with pytest.raises(KeyError), client.lease("j", ttl_s=0.03):
        raise KeyError
    wait_until(lambda: not renewers(), "the renewals to end")
    assert {seen.method for seen in mock.seen} == {"PUT"}


def test_renewal_outlasts_an_outage_and_a_connection_that_hangs(mock, client):
    mock.script(JOB, drop)
    with client.lease("j", ttl_s=0.03) as lease:
        assert wait_until(lambda: lease.error, "a failure").code == "unreachable"
        assert pickle.loads(pickle.dumps(lease)).error is None
        mock.script(lambda handler: None, NO_CONTENT)
        wait_until(lambda: len(mock.seen) > 2 and not lease.error, "a renewal", 10)


def test_a_refused_lease_raises_at_once(mock, client):
    mock.script(error(400, "invalid_request", "caller"))
    with pytest.raises(RequestError), client.lease("j", ttl_s=-1):
        pytest.fail("the block was entered")
