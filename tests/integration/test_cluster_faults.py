"""Partitions, drains, and times without etcd."""

import asyncio
import os
import select
import signal

import pytest
from harness import chaos, wait_until
from harness.cluster import Cluster, create_patiently, listed_nodes
from libdsec import DSecClient, DSecWarning


def wait_until_empty(node):
    wait_until(lambda: listed_nodes(node)[node.name]["durable"] == 0, "the rollouts to leave")


def is_refusing_keys(node):
    answer = node.try_create(key=os.urandom(4).hex(), wait_s=0)
    return (
        answer.status == 503 and "neither etcd nor most nodes" in answer.json()["error"]["message"]
    )


@pytest.fixture(scope="module")
def shared_cluster(cluster_images):
    """With short leases."""
    with Cluster(cluster_images) as cluster:
        cluster.start("abc")
        yield cluster


def test_a_node_that_returns_is_fenced_and_joins_again(cluster):
    a, b, _ = cluster.nodes
    with cluster.placing_on(b):
        ordinary, old = a.create(), a.create(key="fenced", durable=True)
    ordinary.start("sleep 603")
    old.output("echo before >> /srv/lines", step="before")

    b.cut_off()
    cluster.wait_for(b, state="lost")
    new = create_patiently(a, key="fenced", durable=True)
    new.output("echo after >> /srv/lines", step="after")
    with b.namespace.entered():
        wait_until(lambda: is_refusing_keys(b), "the node that is cut off to refuse keys")
        stale = old.through(b).begin("echo stale >> /srv/lines", step="stale")
    b.heal()
    assert b.receive(stale).expect(410, 503).json()["error"]["fault"] == "platform"

    cluster.wait_until_whole()
    wait_until(
        lambda: not b.sandbox_process("sleep 603"), "the returning node to end its sandboxes"
    )
    for sandbox in (ordinary, old):
        sandbox.through(b).try_run("true").error(410, "sandbox_lost", fault="platform")
    assert create_patiently(b, key="fenced", durable=True).id == new.id
    assert new.read("/srv/lines") == b"before\nafter\n"
    b.create_here().through(a).output("true")


def test_a_drain_moves_rollouts_between_steps_and_leaves_the_rest(cluster):
    a, b, _ = cluster.nodes
    with cluster.placing_on(b):
        ordinary, old = a.create(), a.create(key="drained", durable=True)
    drawn = old.output("echo $RANDOM$RANDOM | tee /srv/drawn", step="draw")
    running = old.begin("sleep 604; true", step="held")
    sleeper = wait_until(lambda: b.sandbox_process("sleep 604"), "the step to begin")

    cluster.schedule(b, "drain")
    assert listed_nodes(a)["b"]["durable"] == 1
    os.kill(sleeper, signal.SIGTERM)
    assert a.receive(running).expect(200).json()["exit_code"] == 0
    wait_until_empty(b)

    old.try_run("true").error(410, "sandbox_lost", fault="platform")
    new = create_patiently(a, key="drained", durable=True)
    recovery = new.created["recovery"]
    assert (recovery["from_node"], recovery["steps_rerun"], recovery["differences"]) == ("b", 0, [])
    assert new.created["node"] != "b" and new.output("cat /srv/drawn") == drawn
    ordinary.output("true")


def test_a_drain_keeps_a_pause_and_the_job_exports_each_step_once(cluster):
    a, b, _ = cluster.nodes
    with cluster.placing_on(b):
        old = a.create(job="paused", key="k", durable=True)
    old.output("echo once", step="once")
    a.post("/v1/jobs/paused/pause", {}).expect(200)
    cluster.schedule(b, "drain")
    wait_until_empty(b)
    [new] = a.get("/v1/sandboxes?job=paused").expect(200).json()["sandboxes"]
    assert (new["state"], new["recovery"]["from_id"]) == ("paused", old.id)
    assert a.get("/v1/jobs/paused/trajectory").expect(200).body.count(b'"step":"once"') == 1


def test_the_sdk_follows_two_moves_and_warns_of_a_difference(cluster):
    async def main():
        async with (
            DSecClient(cluster.urls, cluster.nodes[0].api_key) as client,
            client.rollout("followed", "base") as rollout,
        ):
            assert rollout.recovery is None
            await rollout.run_shell("count=0; cat /proc/sys/kernel/random/uuid", shell="main")
            for moves in (1, 2):
                owner = cluster.named(rollout.info.node)
                drained = owner.cli("node", "drain", owner.name)
                assert drained.returncode == 0, drained.stderr
                result = await rollout.run_shell("echo $((++count))", shell="main")
                assert (result.stdout, rollout.recovery.moves) == (f"{moves}\n", moves)
                assert rollout.info.node != owner.name

    with pytest.warns(DSecWarning):
        asyncio.run(main())


@pytest.mark.parametrize("away_for", ["one node", "all"])
def test_without_etcd_ordinary_work_goes_on_and_rollouts_wait(cluster, away_for):
    a, b, _ = cluster.nodes
    project = a.make_project(away_for.replace(" ", "-"), max_sandboxes=2)["name"]
    runners = cluster.member(project)
    with cluster.placing_on(b):
        ordinary, rollout = a.create(), a.create(key=project, durable=True)
    if away_for == "all":
        cluster.etcd.stop()
    else:
        b.cut_off_from_etcd()
    cluster.wait_for(b, [b], state="no_lease")

    # Its timeout outlasts a lease and `lost_after_s` together, in which nothing may be lost.
    outlasting = ordinary.begin("sleep 600", timeout_s=5)
    waiting = rollout.begin("echo resumed", step="waits")
    keyed = runners[1].create(key="k")
    assert runners[2].create(key="k").id == keyed.id
    runners[0].create(node_labels={"name": "b"}).output("true")
    runners[1].try_create().error(429, "quota_exceeded")
    assert b.post("/v1/keys", {}).expect(503).json()["error"]["fault"] == "platform"
    assert a.receive(outlasting).expect(200).json()["outcome"] == "timed_out"
    assert "lost" not in {it["state"] for it in listed_nodes(a).values()}
    assert not select.select([waiting.sock], [], [], 0)[0], "a step was answered without a lease"

    cluster.repair()
    assert a.receive(waiting).expect(200).json()["stdout"] == "resumed\n"
    assert (ordinary.state(), rollout.describe()["recovery"]) == ("running", None)
    b.make_key()


def test_rollouts_end_right_under_crashes_partitions_and_etcd_restarts(start_cluster):
    cluster = start_cluster("abc", members=3)
    plan = chaos.Plan(faults=len(chaos.FAULTS), turns=6, concurrency=5, quota=4)
    outcome = chaos.run(cluster, plan)
    assert outcome.failures == []
    assert outcome.right_rewards == outcome.rollouts >= plan.concurrency
    assert (outcome.lost, outcome.doubled, outcome.stale_answers) == (0, 0, 0)
    assert 0 < outcome.most_live <= plan.quota
    assert outcome.moves >= 2 and outcome.probes >= 1


def test_the_sdk_leaves_a_server_that_is_stuck(cluster, monkeypatch):
    monkeypatch.setattr("libdsec.liveness.PROBE_EVERY_S", 0.2)
    monkeypatch.setattr("libdsec.liveness.TICKS_FOR_ANSWER", 2)
    a, b, _ = cluster.nodes
    sandbox_id = b.create_here().id

    async def main():
        async with DSecClient([a.url, b.url], a.api_key) as client:
            sandbox = await client.get_sandbox(sandbox_id)
            assert (await sandbox.run_shell("sleep 1; echo long")).stdout == "long\n"
            os.kill(a.pid, signal.SIGSTOP)
            try:
                return await asyncio.wait_for(sandbox.run_shell("echo on"), 50)
            finally:
                os.kill(a.pid, signal.SIGCONT)

    assert asyncio.run(main()).stdout == "on\n"
