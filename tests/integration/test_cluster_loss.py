"""A node crashes with sandboxes of every sort on it, and each test looks at one of them."""

import asyncio
import contextlib
import random
import select
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import wait_until
from harness.cluster import Cluster, create_patiently, listed_nodes
from harness.guest_kernel import cached_guest_kernel
from libdsec import DSecClient, DSecWarning

UPLOAD = random.Random(1).randbytes(3 << 20)
SETTINGS = {"history.max_file_mb": 1, "cluster.checkpoint_s": 0}


def plain(sandbox):
    sandbox.write("/srv/lines", b"uploaded\n", step="upload")
    sandbox.output("echo ran >> /srv/lines; echo answer", step="append")
    sandbox.output("cd /srv; kept=yes", shell="main", step="shell")
    sandbox.memo("memo", value='"sampled"')
    sandbox.start("sleep 601", step="start")


def large(sandbox):
    sandbox.write("/srv/large", UPLOAD, step="upload")
    sandbox.output("echo after > /srv/note", step="note")


def checkpointed(sandbox):
    sandbox.output("echo $RANDOM$RANDOM | tee /srv/drawn", step="draw")
    sandbox.checkpoint("drawn", step="checkpoint")
    sandbox.output("touch /srv/undone", step="undone")
    sandbox.rollback("drawn", step="rollback")
    sandbox.output("touch /srv/later", step="later")


def unrepeatable(sandbox):
    sandbox.output("echo same", step="same")
    sandbox.output("cat /proc/sys/kernel/random/uuid", step="differs")


def busy(sandbox):
    sandbox.start("sleep 602", step="start")
    sandbox.checkpoint("busy", step="checkpoint")


def audited(sandbox):
    sandbox.take_epoch("first")
    sandbox.take_epoch("second").output("echo : >> ~/.bashrc", step="hack")


def ended(sandbox):
    sandbox.output("echo $RANDOM$RANDOM", step="draw")
    sandbox.delete()


ROLLOUTS = (plain, large, checkpointed, unrepeatable, busy, audited, ended)


@pytest.fixture(scope="module")
def crashed(cluster_images):
    with Cluster(cluster_images, SETTINGS) as cluster:
        a, b, _ = cluster.start("abc")
        scene = SimpleNamespace(cluster=cluster, rollouts={}, logs={})
        with cluster.entered():
            a.make_project("single", max_sandboxes=1)
            scene.runner = cluster.member("single")[0]
            with cluster.placing_on(b):
                scene.ordinary = scene.runner.create()
                for play in ROLLOUTS:
                    scene.rollouts[play] = a.create(key=play.__name__, durable=True)
                    play(scene.rollouts[play])
                    scene.logs[play] = scene.rollouts[play].trajectory()
            b.crash()
            cluster.wait_for(b, state="lost")
        yield scene


@pytest.fixture
def scene(crashed):
    with crashed.cluster.entered():
        yield crashed
        print(crashed.cluster.new_logs())


def move(scene, play):
    """Takes the rollout up again, and checks what holds of every move."""
    a, _, c = scene.cluster.nodes
    old = scene.rollouts[play]
    with contextlib.closing(a.send("POST", "/v1/sandboxes", body_of(play))) as rival:
        new = create_patiently(c, **body_of(play))
        assert a.receive(rival).json().get("id") in (new.id, None)
    assert new.id != old.id and new.created["node"] != "b" and new.created["durable"]
    recovery = new.created["recovery"]
    assert (recovery["moves"], recovery["from_id"], recovery["from_node"]) == (1, old.id, "b")
    old.try_run("true").error(410, "sandbox_lost", fault="platform")
    before = [(entry["step"], entry["result"], entry["hash"]) for entry in scene.logs[play]]
    after = [(entry["step"], entry["result"], entry["hash"]) for entry in new.trajectory()]
    assert after[: len(before)] == before
    return new


def body_of(play):
    return {"image": "base", "key": play.__name__, "durable": True}


def test_an_ordinary_sandbox_is_lost_and_frees_its_quota(scene):
    lost = scene.ordinary
    described = lost.describe()
    assert (described["state"], described["stop_reason"]) == ("lost", "node_lost")
    assert (described["id"], described["node"]) == (lost.id, "b")
    assert not lost.try_run("true").error(410, "sandbox_lost", fault="platform")["retryable"]
    assert create_patiently(scene.runner).created["node"] != "b"


def test_a_rollout_goes_on_with_its_files_shell_and_processes(scene):
    assert scene.rollouts[plain].created["recovery"] is None
    sandbox = move(scene, plain)
    recovery = sandbox.describe()["recovery"]
    assert (recovery["checkpoint_index"], recovery["steps_rerun"]) == (0, 4)
    assert recovery["differences"] == recovery["not_restored"] == []
    again = sandbox.run("echo ran >> /srv/lines; echo answer", step="append")
    assert (again["replayed"], again["stdout"]) == (True, "answer\n")
    assert sandbox.memo("memo")["value"] == '"sampled"'
    assert sandbox.output("echo $kept; cat lines", shell="main") == "yes\nuploaded\nran\n"
    node = scene.cluster.named(sandbox.created["node"])
    wait_until(lambda: node.sandbox_process("sleep 601"), "its process to run again")


def test_an_upload_too_large_for_the_log_survives(scene):
    sandbox = move(scene, large)
    assert sandbox.created["recovery"]["checkpoint_index"] > 0
    assert (sandbox.read("/srv/large"), sandbox.read("/srv/note")) == (UPLOAD, b"after\n")


def test_checkpoints_and_rollbacks_survive(scene):
    sandbox = move(scene, checkpointed)
    assert sandbox.created["recovery"]["differences"] == []
    drawn = sandbox.trajectory("command")[0]["result"]["stdout"]
    assert sandbox.output("cat /srv/drawn; ls /srv") == f"{drawn}drawn\nlater\n"
    sandbox.rollback("drawn")
    assert sandbox.output("ls /srv") == "drawn\n"


def test_a_step_that_comes_out_otherwise_is_reported(scene):
    [difference] = move(scene, unrepeatable).created["recovery"]["differences"]
    assert (difference["index"], difference["step"]) == (2, "differs") and difference["what"]


def test_a_process_from_before_the_checkpoint_is_reported(scene):
    assert move(scene, busy).created["recovery"]["not_restored"]


def test_findings_and_the_epoch_are_carried(scene):
    sandbox = move(scene, audited)
    assert [(kind, step) for kind, _, step in sandbox.findings()] == [("interpreter_hook", "hack")]
    earlier = sandbox.client.with_key(sandbox.client.api_key)
    earlier.epoch = 1
    sandbox.through(earlier).try_run("true").error(409, "superseded")
    assert sandbox.take_epoch("third").client.epoch == 3


def test_a_rollout_that_had_ended_still_replays(scene):
    sandbox = create_patiently(scene.cluster.nodes[0], **body_of(ended))
    assert (sandbox.created["state"], sandbox.created["stop_reason"]) == ("stopped", "deleted")
    logged = scene.logs[ended][1]["result"]["stdout"]
    assert sandbox.output("echo $RANDOM$RANDOM", step="draw") == logged
    sandbox.try_run("true", step="new").error(410, "sandbox_stopped")


def test_a_removed_nodes_sandboxes_stay_lost_even_if_it_returns(start_cluster):
    cluster = start_cluster("ab")
    a, b = cluster.nodes
    sandbox = b.create_here().through(a)
    sandbox.start("sleep 605")
    b.kill()
    cluster.wait_for(b, state="lost")
    a.delete("/v1/nodes/b").expect(204)
    assert list(listed_nodes(a)) == ["a"]
    assert create_patiently(a, key="k").created["node"] == "a"
    sandbox.try_run("true").error(410, "sandbox_lost", fault="platform")

    b.start()
    wait_until(lambda: not b.sandbox_process("sleep 605"), "the returning node to be fenced")
    cluster.wait_until_whole()
    sandbox.try_run("true").error(410, "sandbox_lost", fault="platform")
    unknown = a.get(f"/v1/sandboxes/{'0' * 16}{sandbox.id[16:]}").expect(200)
    assert unknown.json()["state"] == "lost"


def test_a_timed_checkpoint_spares_the_steps_before_it(start_cluster):
    cluster = start_cluster("")
    a, b = (cluster.add(name, {"cluster.checkpoint_s": 0.3}) for name in "ab")
    with cluster.placing_on(b):
        old = a.create(job="timed", key="k", durable=True)
    drawn = old.output("sleep 0.4; echo $RANDOM$RANDOM | tee /srv/drawn", step="draw")
    b.crash()
    cluster.wait_for(b, state="lost")
    new = create_patiently(a, job="timed", key="k", durable=True)
    assert (new.created["recovery"]["steps_rerun"], new.output("cat /srv/drawn")) == (0, drawn)

    cluster.repair()
    assert a.get("/v1/jobs/timed/trajectory").expect(200).body.count(b'"step":"draw"') == 1
    assert [it["sandbox"] for it in a.get("/v1/jobs/timed/audit").json()["audits"]] == [new.id]


def test_a_durable_step_is_answered_only_once_the_store_is_back(start_cluster):
    cluster = start_cluster("a")
    [a] = cluster.nodes
    rollout = a.create(key="k", durable=True)
    rollout.output("echo warm")
    archives = Path(a.settings["store"]) / "rollouts-1"
    away = archives.rename(archives.with_name("away"))
    archives.touch()
    waiting = rollout.begin("echo kept", step="kept")
    wait_until(lambda: "waits for the store" in a.log(), "the node to say so")
    assert not select.select([waiting.sock], [], [], 0)[0]
    archives.unlink()
    away.rename(archives)
    assert a.receive(waiting).expect(200).json()["stdout"] == "kept\n"


def test_a_microvm_is_rebuilt_from_its_image(start_cluster):
    settings = {"vm.kernel": str(cached_guest_kernel()), "cluster.lease_s": 10}
    cluster = start_cluster("")
    a, b = (cluster.add(name, settings) for name in "ab")
    body = {"key": "k", "durable": True, "backend": "microvm"}
    with cluster.placing_on(b):
        old = a.create(**body)
    old.output("echo ran >> /srv/lines", step="append")
    cluster.schedule(b, "drain")
    wait_until(lambda: old.state() == "lost", "it to leave")
    new = create_patiently(a, **body)
    assert (new.created["node"], new.created["recovery"]["steps_rerun"]) == ("a", 1)
    assert new.output("cat /srv/lines") == "ran\n"


def test_collect_warns_that_a_lost_nodes_rollouts_are_missing(scene):
    a = scene.cluster.nodes[0]

    async def collect():
        async with DSecClient(a.url, a.api_key) as client:
            return [rollout async for rollout in client.collect("any")]

    with pytest.warns(DSecWarning, match=r"\(b\)"):
        assert asyncio.run(collect()) == []
