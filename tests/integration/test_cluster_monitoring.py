"""Metrics, request ids and SandboxFusion's route, in a cluster."""

import pytest
from harness import wait_until
from harness.cluster import STEADY, Cluster
from harness.e2b_calls import E2BSandbox, control
from harness.metrics import MONITORING, dashboard_queries, scrape, selectors_in
from harness.sandbox_fusion import Fusion

COMMANDS = "/v1/sandboxes/{id}/commands"


@pytest.fixture(scope="module")
def shared_cluster(cluster_images):
    with Cluster(cluster_images, STEADY) as cluster:
        entry = cluster.prepare("a", {"log.requests": "all"})
        entry.settings["sandbox_fusion.listen"] = f"{entry.address[0]}:0"
        cluster.join(entry)
        cluster.add("b", {"log.requests": "all"})
        yield cluster


def growth_at(node):
    """Other tests have used the same nodes."""
    before = scrape(node)
    return lambda name, **labels: scrape(node).total(name, **labels) - before.total(name, **labels)


def test_a_forwarded_request_is_counted_once_and_has_one_id_on_both_nodes(cluster):
    a, b = cluster.nodes
    entry, owner = growth_at(a), growth_at(b)
    sandbox = b.create_here().through(a)
    answers = [sandbox.try_run("true").expect(200), sandbox.try_run(timeout_s=-1).expect(400)]
    answers.append(a.try_create("absent", node_labels={"name": "b"}).expect(404))
    for answer in answers:
        [request_id] = answer.headers.get_all("X-Request-Id")
        wait_until(lambda it=request_id: it in a.log() and it in b.log(), "both nodes' lines")
    assert "status=400 code=invalid_request fault=caller" in a.log()

    assert entry("dsec_requests_total", route=COMMANDS, outcome="ok") == 1
    assert entry("dsec_requests_total", route=COMMANDS, outcome="caller_fault") == 1
    assert entry("dsec_errors_total", code="image_not_found") == 1
    assert owner("dsec_requests_total", route=COMMANDS) == 0
    assert owner("dsec_errors_total", code="image_not_found") == 0
    assert (scrape(a).total("dsec_sandboxes"), scrape(b).total("dsec_sandboxes")) == (0, 1)
    assert a.request("GET", "/v1/activity", headers={"Dsec-Node": "b"}).json()["node"] == "b"


def test_run_code_is_carried_out_by_another_node(cluster):
    a, b = cluster.nodes
    with cluster.placing_on(b):
        answer = Fusion(a).try_run("print(6 * 7)").expect(200)
        assert scrape(a).total("dsec_cluster_nodes", state="cordoned") == 1
    assert answer.json()["run_result"]["stdout"] == "42\n"
    wait_until(lambda: answer.headers["X-Request-Id"] in b.log(), "the other node's line")


def test_calls_of_e2b_are_counted_once_and_logged_on_both_nodes(cluster):
    a, b = cluster.nodes
    with cluster.placing_on(b):
        box = E2BSandbox(a)
    route = "/process.Process/Start"
    started = box.start("true").expect(200)
    described = control(a, "GET", f"/sandboxes/{box.id}").expect(200)
    for answer in (started, described):
        request_id = answer.headers["X-Request-Id"]
        wait_until(lambda it=request_id: it in a.log() and it in b.log(), "both nodes' lines")
    assert f"route={route} status=200" in b.log()
    assert scrape(a).matching("dsec_requests_total", route=route) == []
    assert scrape(b).total("dsec_requests_total", route=route, outcome="ok") == 1
    control(a.with_key("wrong"), "GET", "/sandboxes").expect(401)
    assert scrape(a).total("dsec_errors_total", code="unauthenticated") == 1


def test_the_dashboard_and_the_rules_name_only_what_exists(cluster):
    node = cluster.nodes[1]
    node.create_here().run("true")
    Fusion(cluster.nodes[0]).output("")
    scrapes = [scrape(node) for node in cluster.nodes]
    queries = "\n".join([*dashboard_queries(), (MONITORING / "alerts.yml").read_text()])
    selectors = selectors_in(queries)
    assert selectors
    for name, labels in selectors:
        assert any(it.matching(name, **labels) for it in scrapes), (name, labels)


def test_a_node_says_when_it_has_lost_etcd(cluster):
    node = cluster.nodes[0]
    assert scrape(node).total("dsec_etcd_lease_held") == scrape(node).total("dsec_cache_up") == 1
    node.cut_off_from_etcd()
    wait_until(lambda: scrape(node).total("dsec_etcd_lease_held") == 0, "the lease to run out")
