"""Projects, keys and quotas hold across nodes."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import wait_until
from harness.cluster import create_patiently, is_accepted

SIZE = {"cpu_cores_limit": 0.5, "memory_limit_mb": 100}


def create_at_once(clients):
    with ThreadPoolExecutor(len(clients)) as pool:
        answers = list(pool.map(lambda client: client.try_create(**SIZE), clients))
    for answer in answers:
        if answer.status != 201:
            answer.error(429, "quota_exceeded")
    return [answer.json() for answer in answers if answer.status == 201]


def test_a_key_is_revoked_at_every_node_and_stored_nowhere(cluster):
    a, b, c = cluster.nodes
    key = a.make_key()
    clients = [node.with_key(key["key"]) for node in cluster.nodes]
    wait_until(lambda: all(map(is_accepted, clients)), "every node to know the key")
    c.create_here().through(clients[1]).output("true")

    files = [path for node in cluster.nodes for path in node.state_dir.glob("node/**/*")]
    stored = [f"{name} {value!r}".encode() for name, value in cluster.etcd.contents().items()]
    stored += [path.read_bytes() for path in files if path.is_file()]
    for secret in (key["key"], a.api_key):
        assert not any(secret.removeprefix("e2b_").encode() in content for content in stored)

    b.delete(f"/v1/keys/{key['id']}").expect(204)
    assert not is_accepted(clients[1])
    wait_until(lambda: not any(map(is_accepted, clients)), "every node to refuse the key")


def test_forwarding_keeps_the_callers_project_and_role(cluster):
    a, b, c = cluster.nodes
    for name in ("one", "other"):
        a.make_project(name)
    viewer = a.member("one", "viewer")
    one, other = cluster.member("one"), cluster.member("other")
    sandbox = one[0].create(job="j", key="k", node_labels={"name": "b"})
    sandbox.snapshot("private")
    one[2].create("private", node_labels={"name": "a"}).output("true")

    for outsider in other:
        outsider.get(sandbox.route).error(404, "not_found")
        assert outsider.sandboxes() == []
        outsider.try_create("private").error(404, "image_not_found")
    assert other[0].create(job="j", key="k").id != sandbox.id
    other[2].delete("/v1/jobs/j").expect(204)
    assert sandbox.through(viewer).state() == "running"
    sandbox.through(viewer).try_run("true").error(403, "forbidden")
    assert c.with_key(c.api_key, "one").create(job="j", key="k").id == sandbox.id

    usage = b.project_usage("one")
    assert (usage["total"]["live_sandboxes"], usage["total"]["commands"]) == (2, 1)
    assert usage["unreachable_nodes"] == []
    for client in (a.member("one", "admin"), a.member("root")):
        for action in ("cordon", "uncordon", "drain"):
            client.post(f"/v1/nodes/b/{action}").error(403, "forbidden")
        client.delete("/v1/nodes/b").error(403, "forbidden")


@pytest.mark.parametrize(
    ("field", "bound"), [("max_sandboxes", 4), ("max_cpu_cores", 2), ("max_memory_mb", 450)]
)
def test_a_quota_holds_against_a_burst_at_three_nodes(cluster, field, bound):
    cluster.nodes[0].make_project(field, **{field: bound})
    clients = cluster.member(field)
    made = create_at_once(clients * 4)
    assert len(made) == 4
    clients[0].post(f"/v1/sandboxes/{made[0]['id']}/fork", {}).error(429, "quota_exceeded")

    clients[0].delete(f"/v1/sandboxes/{made[0]['id']}").expect(204)
    create_patiently(clients[1], **SIZE)
    assert create_at_once(clients) == []


def test_the_rate_of_creates_is_one_for_all_nodes(cluster):
    cluster.nodes[0].make_project("rate", max_creates_per_s=1)
    clients = cluster.member("rate")
    start = time.monotonic()
    made = create_at_once(clients * 3)
    assert 1 <= len(made) <= 1 + (time.monotonic() - start)


def test_a_quota_covers_the_projects_below_on_all_nodes(cluster):
    a = cluster.nodes[0]
    a.make_project("top", max_sandboxes=3)
    a.make_project("top/small", max_sandboxes=1)
    a.make_project("top/free")
    assert len(create_at_once(cluster.member("top/small"))) == 1
    assert len(create_at_once(cluster.member("top/free") * 2)) == 2
