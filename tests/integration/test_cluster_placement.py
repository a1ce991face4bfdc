"""Where creates go, and how they queue."""

import os
import select
import signal

import pytest
from harness import fncalls, wait_until
from harness.cluster import STEADY, Cluster, listed_nodes

ROOM = 10


@pytest.fixture(scope="module")
def shared_cluster(cluster_images):
    """Small nodes, so that a sandbox weighs more than the machine's use of memory."""
    with Cluster(cluster_images, STEADY | {"admission.max_sandboxes": ROOM}) as cluster:
        cluster.start("abc")
        yield cluster


def signal_of(node):
    return node.get("/v1/nodes").expect(200).json()["cluster"]


def wait_for_counts(node, **counts):
    def reported():
        return {name: it["sandboxes"] for name, it in listed_nodes(node).items()}

    wait_until(lambda: reported() == counts, f"the nodes to report {counts}")


def test_a_burst_at_one_node_is_spread(cluster):
    a = cluster.nodes[0]
    wait_for_counts(a, a=0, b=0, c=0)
    os.kill(a.pid, signal.SIGSTOP)  # So that they come at once, however slow this test is.
    try:
        sent = [a.send("POST", "/v1/sandboxes", {"image": "base"}) for _ in range(18)]
    finally:
        os.kill(a.pid, signal.SIGCONT)
    places = [a.receive(connection).expect(201).json()["node"] for connection in sent]
    counts = {name: places.count(name) for name in "abc"}
    assert min(counts.values()) >= 3, counts
    wait_for_counts(a, **counts)
    assert signal_of(a)["use"] >= 0.59 and signal_of(a)["wanted_nodes"] == 3


def test_a_create_goes_where_its_labels_are_and_none_is_an_error(cluster):
    a = cluster.nodes[0]
    for name in "abc":
        for key in (None, f"on-{name}"):
            assert a.create(node_labels={"name": name}, key=key).created["node"] == name
    for labels in ({"name": "absent"}, {"name": "a", "rack": "7"}):
        a.try_create(node_labels=labels).error(400, "invalid_request", "label")
    if not any(it["gpus"] for it in listed_nodes(a).values()):
        fncalls.try_call(a, "", gpu="shared").error(400, "invalid_request")


def test_among_equals_the_node_that_has_had_the_image_is_preferred(cluster):
    a, b, c = cluster.nodes
    source = a.create_here()
    source.write("/srv/task", b"warm")
    source.snapshot("warm")
    b.create_here()
    c.create_here("warm")
    wait_for_counts(a, a=1, b=1, c=1)
    assert a.create("warm").created["node"] == "c"


def test_a_cordoned_node_gets_no_new_work_and_keeps_what_it_has(cluster):
    a, b, _ = cluster.nodes
    kept = b.create_here(key="kept")
    cluster.schedule(b, "cordon")
    made = [b.create(key=key) for key in (None, None, *"uvwx")]
    assert "b" not in {sandbox.created["node"] for sandbox in made}
    assert a.create(key="kept", node_labels={"name": "b"}).id == kept.id
    kept.through(a).output("true")
    cluster.schedule(b, "uncordon")
    b.create_here()
    a.post("/v1/nodes/absent/cordon").error(404, "not_found")


def test_the_members_of_a_private_network_share_a_node(cluster):
    members = [
        node.create(
            private_network="task",
            network_name=node.name,
            key=f"member-{node.name}",
            durable="auto",
        )
        for node in cluster.nodes
    ]
    assert len({member.created["node"] for member in members}) == 1
    assert not any(member.created["durable"] for member in members)
    members[0].output("getent hosts b && getent hosts c")


def test_a_refusal_is_retried_and_overflow_nodes_come_last(start_cluster):
    cluster = start_cluster("a", STEADY | {"admission.max_sandboxes": 5})
    cluster.add("cloud", {"cluster.overflow": True})
    first = cluster.nodes[0]
    places = [first.create(wait_s=30).created["node"] for _ in range(7)]
    assert places[:4] == ["a"] * 4 and places.count("cloud") >= 2, places

    refusing = cluster.add("no-disk", {"admission.disk_reserve_mb": 10**9})
    for key in (None, "k"):
        assert refusing.create(key=key, wait_s=30).created["node"] in ("a", "cloud")


def test_a_full_cluster_queues_until_the_deadline_and_jobs_take_turns(start_cluster):
    a, b = start_cluster("ab", STEADY | {"admission.max_sandboxes": 1}).nodes
    _, holder = a.create_here(), b.create_here().id
    for key in (None, "k"):
        answer = a.try_create(wait_s=0.3, key=key)
        assert answer.error(503, "no_capacity", fault="platform")["retryable"]
        assert int(answer.headers["Retry-After"]) >= 1

    waiting = {}
    for job in ("large", "large", "large", "large", "small"):
        connection = a.send("POST", "/v1/sandboxes", {"image": "base", "job": job})
        waiting[connection.sock] = connection
        wait_until(lambda: signal_of(b)["queued_creates"] == len(waiting), "the create to queue")
    assert signal_of(b)["wanted_nodes"] == 9

    served = []
    while waiting:
        a.delete(f"/v1/sandboxes/{holder}").expect(204)
        [answered], _, _ = select.select(list(waiting), [], [], 60)
        sandbox = a.receive(waiting.pop(answered)).expect(201).json()
        holder = sandbox["id"]
        served.append(sandbox["job"])
    assert "small" in served[:2], served
