"""Whole jobs: pausing and resuming them, and their leases."""

import contextlib
import functools
import random

import pytest
from harness import host, wait_until
from harness.pauses import MIB, changes, is_answered, let_time_pass, stop_reason
from harness.ticker import Ticker


def lease(server, job, **body):
    return server.put(f"/v1/jobs/{job}/lease", body).expect(200).json()


def test_a_job_is_paused_and_resumed_in_one_call(server):
    members = [server.create(job="whole") for _ in range(6)]
    outsider = server.create(job="whole-not")
    ticker, twin = Ticker(server, members[0]), Ticker(server, outsider)
    members.pop().delete()
    members[-1].pause()

    def call(verb, **query):
        return server.post(f"/v1/jobs/whole/{verb}", **query).expect(200).json()

    assert call("pause") == {"job": "whole", "sandboxes": 5, "changed": 4, "reclaimed_bytes": None}
    assert ticker.stands_still_beside(twin)
    assert call("pause")["changed"] == 0
    members[1].output("head -c 16M /dev/urandom > /tmp/f")
    counts = {"running": 1, "paused": 4}
    assert server.job("whole") == {"job": "whole", "lease": None, "model": None} | counts

    reclaimed = call("pause", wait_reclaim="true")
    assert reclaimed["changed"] == 1 and reclaimed["reclaimed_bytes"] > 14 * MIB
    assert (call("resume")["changed"], call("resume")["changed"]) == (5, 0)
    ticker.wait()
    assert {member.state() for member in members} == {"running"}
    assert changes(outsider) == []

    call("pause")
    server.delete("/v1/jobs/whole").expect(204)
    assert {stop_reason(member) for member in members} == {"deleted"}


def test_after_a_crash_in_a_jobs_pause_or_resume_every_state_is_true(start_server):
    server = start_server()
    members = [server.create(job="j") for _ in range(24)]
    tickers = {member: Ticker(server, member) for member in members[::4]}
    twin = Ticker(server, server.create())
    chance = random.Random(0)
    for verb in ["pause", "resume"] * 3:
        # The kill follows the first sign of the work in a log.
        log = server.trajectory_file(chance.randint(1, len(members)))
        size = log.stat().st_size
        with contextlib.closing(server.send("POST", f"/v1/jobs/j/{verb}")) as connection:
            while log.stat().st_size == size and not is_answered(connection):
                pass
            server.restart()

        for member, ticker in tickers.items():
            if member.state() == "paused":  # A new server does not wait for its freezes.
                wait_until(functools.partial(host.is_frozen, ticker.pid), "the freeze")
        before = {member: ticker.ticks for member, ticker in tickers.items()}
        twin.wait(10)
        for member, ticker in tickers.items():
            if member.state() == "paused":
                assert ticker.ticks == before[member]
            else:
                ticker.wait(2)
        server.post(f"/v1/jobs/j/{verb}").expect(200)
        assert server.job("j")["paused"] == (len(members) if verb == "pause" else 0)
    for member in members:
        member.output("python3 -Sc 'b\"x\" * (16 << 20)'")


def test_a_lease_that_lapses_pauses_the_job_and_its_renewal_resumes_just_that(server):
    member, by_caller = server.create(job="leased"), server.create(job="leased")
    outsider = server.create()
    ticker, twin = Ticker(server, member), Ticker(server, outsider)
    by_caller.pause()
    held = lease(server, "leased", ttl_s=0.1)["lease"]
    assert (held["ttl_s"], held["remove_after_s"], held["lapsed"]) == (0.1, 86_400, False)

    wait_until(lambda: server.job("leased")["lease"]["lapsed"], "the lapse to be stored")
    assert member.state() == "paused"
    assert ticker.stands_still_beside(twin)

    renewed = lease(server, "leased", ttl_s=600)["lease"]
    assert not renewed["lapsed"] and renewed["expires_at"] > held["expires_at"]
    ticker.wait()
    member.wait_for_state("running")
    assert changes(member) == ["pause lease", "resume lease"]
    assert changes(by_caller) == ["pause caller"]
    server.delete("/v1/jobs/leased/lease").expect(204)


def test_a_job_is_removed_after_its_lapse_unless_its_lease_says_otherwise(server):
    jobs = ("renewed", "released", "kept", "recovered", "removed")
    renewed, released, kept, recovered, removed = (server.create(job=job) for job in jobs)
    lease(server, "released", ttl_s=3, remove_after_s=0.1)
    for _ in range(2):
        server.delete("/v1/jobs/released/lease").expect(204)
    lease(server, "kept", ttl_s=0.1, remove_after_s=0)
    lease(server, "recovered", ttl_s=0.1, remove_after_s=3.1)
    recovered.wait_for_state("paused")
    lease(server, "recovered", ttl_s=600, remove_after_s=3.1)
    lease(server, "removed", ttl_s=3, remove_after_s=0.4)

    def renew_until_removed():
        lease(server, "renewed", ttl_s=3, remove_after_s=0.1)
        return removed.state() == "stopped"

    wait_until(renew_until_removed, "the job to be removed")
    server.delete("/v1/jobs/renewed/lease").expect(204)
    assert changes(removed) == ["pause lease", "stop lease_expired"]
    assert removed.describe()["stop_reason"] == "lease_expired"
    assert changes(renewed) == changes(released) == []
    assert (kept.state(), recovered.state()) == ("paused", "running")
    assert server.job("released")["lease"] is None

    # The old lease must not take a later run of the same job with it.
    again = server.create(job="removed")
    let_time_pass(server, 0.2)
    assert again.state() == "running"


def test_leases_outlive_the_server(start_server):
    server = start_server()
    held, lapsed, lapsing = (server.create(job=job) for job in ("held", "lapsed", "lapsing"))
    lease(server, "held", ttl_s=600, remove_after_s=7)
    lease(server, "lapsed", ttl_s=0.1)
    # A lapse is stored after its pauses.
    wait_until(lambda: server.job("lapsed")["lease"]["lapsed"], "the lapse")
    lease(server, "lapsing", ttl_s=0.5, remove_after_s=0.3)
    server.restart()

    kept = server.job("held")["lease"]
    assert (kept["ttl_s"], kept["remove_after_s"], kept["lapsed"]) == (600, 7, False)
    assert server.job("lapsed")["lease"]["lapsed"] and lapsed.state() == "paused"
    lease(server, "lapsed", ttl_s=600)
    lapsed.wait_for_state("running")
    assert stop_reason(lapsing) == "lease_expired"
    assert changes(held) == []


@pytest.mark.parametrize("restarts", [False, True])
def test_a_new_lease_resumes_what_a_released_one_had_paused(start_server, restarts):
    server = start_server()
    member = server.create(job="j")
    lease(server, "j", ttl_s=0.1)
    wait_until(lambda: server.job("j")["lease"]["lapsed"], "the lapse")
    server.delete("/v1/jobs/j/lease").expect(204)
    if restarts:
        server.restart()
    assert member.state() == "paused"
    lease(server, "j", ttl_s=600)
    assert member.state() == "running"
