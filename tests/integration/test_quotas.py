"""Quotas on one machine. test_cluster_projects.py has them across nodes."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import fncalls
from harness.client import project_route
from harness.hosted_job import Job
from libdsec import DSecClient

SIZE = {"cpu_cores_limit": 0.5, "memory_limit_mb": 100}


@pytest.fixture
def limited(tenants, team):
    """`limited(**quotas)` sets the team's quotas, and gives one of its runners."""

    def limit(**quotas):
        tenants.put(project_route(team), quotas).expect(200)
        return tenants.member(team)

    return limit


def assert_over(answer):
    error = answer.error(429, "quota_exceeded")
    assert (error["retryable"], error["executed"]) == (True, "no")


def create_at_once(client, count):
    with ThreadPoolExecutor(count) as pool:
        answers = list(pool.map(lambda _: client.try_create(**SIZE), range(count)))
    for answer in answers:
        if answer.status != 201:
            assert_over(answer)
    return [answer.json()["id"] for answer in answers if answer.status == 201]


@pytest.mark.parametrize(
    "quota", [{"max_sandboxes": 2}, {"max_cpu_cores": 1}, {"max_memory_mb": 250}]
)
def test_a_quota_holds_against_a_burst_and_a_delete_gives_room_back(limited, quota):
    runner = limited(**quota)
    first, second = create_at_once(runner, 8)
    runner.post(f"/v1/sandboxes/{first}/pause").expect(200)
    assert_over(runner.try_create(**SIZE))
    runner.delete(f"/v1/sandboxes/{second}").expect(204)
    runner.create(**SIZE)


def test_the_rate_of_creates_is_bounded(limited):
    runner = limited(max_creates_per_s=2)
    start = time.monotonic()
    made = create_at_once(runner, 12)
    assert 2 <= len(made) <= 2 + 2 * (time.monotonic() - start)


@pytest.mark.parametrize("quota", [{"max_cpu_cores": 1}, {"max_memory_mb": 250}])
def test_a_create_that_could_never_fit_is_forbidden(limited, quota):
    answer = limited(**quota).try_create(cpu_cores_limit=2, memory_limit_mb=251)
    assert not answer.error(403, "forbidden")["retryable"]


def test_a_quota_covers_the_projects_below_and_bounds_theirs(tenants, team, limited):
    limited(max_sandboxes=3)
    too_much = {"max_sandboxes": 4}
    tenants.post("/v1/projects", {"name": f"{team}/a"} | too_much).expect(400, 403)
    tenants.make_project(f"{team}/a", max_sandboxes=1)
    tenants.put(project_route(f"{team}/a"), too_much).expect(400, 403)
    tenants.make_project(f"{team}/b")
    assert len(create_at_once(tenants.member(f"{team}/a"), 3)) == 1
    assert len(create_at_once(tenants.member(f"{team}/b"), 3)) == 2
    assert_over(tenants.with_key(tenants.api_key, team).try_create())
    tenants.create()
    tenants.put(project_route("root"), too_much).expect(400, 403)


def test_forks_count_and_are_all_made_or_none(limited):
    runner = limited(max_sandboxes=3)
    sandbox = runner.create()
    assert_over(runner.post(f"{sandbox.route}/fork", {"count": 3}))
    assert len(runner.sandboxes()) == 1
    sandbox.fork(count=2)
    assert_over(runner.try_create())


def test_more_forks_than_the_rate_borrow_from_it(limited):
    runner = limited(max_creates_per_s=2)
    assert len(runner.create().fork(count=8)) == 8
    assert_over(runner.try_create())


def test_hosted_pairs_take_turns_within_a_quota(limited):
    job = Job(limited(max_sandboxes=2))
    for key in "abcd":
        job.submit(key, command="true")
    for key in "abcd":
        job.reach("finished", key)


def test_only_a_new_sandbox_takes_from_the_quota(limited):
    runner = limited(max_sandboxes=1)
    runner.try_create("absent").error(404, "image_not_found")
    sandbox = runner.create(key="k")
    assert runner.create(key="k").id == sandbox.id
    assert sandbox.verify("true", keep=["/srv"])["exit_code"] == 0
    fncalls.output(runner, "true", "bash")


def test_lowering_a_quota_ends_no_sandbox_and_0_lifts_it(limited):
    runner = limited(max_sandboxes=2)
    sandboxes = [runner.create(), runner.create()]
    limited(max_sandboxes=1)
    assert [sandbox.state() for sandbox in sandboxes] == ["running"] * 2
    sandboxes[0].delete()
    assert_over(runner.try_create())
    limited(max_sandboxes=0).create()


def test_the_sdk_waits_for_room_in_the_quota(limited):
    runner = limited(max_sandboxes=1)

    async def use(client):
        async with await client.run_container("base") as sandbox:
            return (await sandbox.run_shell("echo hi")).stdout

    async def main():
        async with DSecClient(runner.url, runner.api_key) as client:
            return await asyncio.gather(use(client), use(client))

    assert asyncio.run(main()) == ["hi\n"] * 2
