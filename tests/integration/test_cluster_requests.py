"""Any node serves any request."""

import asyncio
import os
import random
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import fncalls, wait_until
from harness.cluster import listed_nodes
from harness.hosted_job import Job
from harness.port_services import ECHO_PORT, SCRIPT_PORT, dial, read_to_end, start_raw_services
from libdsec import DSecClient

MIB = 1 << 20


@pytest.fixture
def far(cluster):
    """A sandbox on node b, reached through node a."""
    a, b, _ = cluster.nodes
    return b.create_here().through(a)


def test_every_node_lists_the_same_nodes_and_has_the_same_key(cluster):
    assert len({node.api_key for node in cluster.nodes}) == 1
    for asker in cluster.nodes:
        listed = listed_nodes(asker)
        assert {name: it["url"] for name, it in listed.items()} == {
            node.name: node.url for node in cluster.nodes
        }
        for it in listed.values():
            assert (it["state"], it["scheduling"], it["overflow"]) == ("ready", "open", False)
            assert "container" in it["backends"] and it["version"]


def test_one_machine_lists_itself_and_cannot_be_cordoned(server):
    [(name, listed)] = listed_nodes(server).items()
    assert (listed["state"], listed["scheduling"]) == ("ready", "open")
    assert "error" in server.post(f"/v1/nodes/{name}/cordon").json()
    assert server.create(key="auto", durable="auto").created["durable"] is False


def test_commands_steps_and_errors_pass_through_any_node(cluster, far):
    _, b, c = cluster.nodes
    assert (far.describe()["node"], far.describe()["node_url"]) == ("b", b.url)
    first = far.run("echo $RANDOM; exit 3", step="s")
    assert far.through(c).run("echo $RANDOM; exit 3", step="s") == first | {"replayed": True}
    far.through(c).try_run("true", step="s").error(409, "step_diverged")
    far.try_run("true", colour="red").error(400, "invalid_request", "colour")
    far.client.get(f"{far.route}/files", path="/absent").error(404, "not_found")
    c.with_key("e2b_" + "0" * 40).get(far.route).error(401, "unauthenticated")

    earlier = far.take_epoch("first")
    far.through(c).take_epoch("second")
    earlier.try_run("true").error(409, "superseded")
    [copy] = far.fork()
    assert copy.created["node"] == "b"
    far.delete()
    far.through(c).try_run("true").error(410, "sandbox_stopped")
    assert far.trajectory() == far.through(b).trajectory()


def test_large_files_pass_both_ways(cluster, far):
    content = random.Random(1).randbytes(40 * MIB)
    far.write("/tmp/whole", content, step="write")
    far.write("/tmp/chunked", (content[at : at + MIB] for at in range(0, len(content), MIB)))
    far.output("cmp /tmp/whole /tmp/chunked")
    assert far.through(cluster.nodes[2]).read("/tmp/whole") == content
    again = far.client.put(f"{far.route}/files", content, path="/tmp/whole", step="write")
    assert again.expect(204).headers["Dsec-Replayed"] == "true"


def test_a_terminal_streams_as_it_is_typed_into(cluster, far):
    process = far.start("echo ready; read; stty size", terminal={"rows": 24, "cols": 80})
    events = far.events(process)
    assert next(event["data"] for event in events if event["data"]).startswith(b"ready")
    third = cluster.nodes[2]
    third.post(f"{process}/resize", {"rows": 50, "cols": 132}).expect(204)
    third.post(f"{process}/stdin", b"\n").expect(204)
    rest = list(events)
    assert b"50 132" in b"".join(event["data"] for event in rest)
    assert (rest[-1]["event"], rest[-1]["exit_code"]) == ("exit", 0)


def test_ports_pass_tcp_and_http_and_no_credential(far):
    start_raw_services(far)
    bulk = random.Random(2).randbytes(3 * MIB)
    with dial(far, ECHO_PORT, b"early") as connection, ThreadPoolExecutor() as pool:
        echoed = pool.submit(read_to_end, connection)
        connection.sendall(bulk)
        connection.shutdown(socket.SHUT_WR)
        assert echoed.result() == b"early%s|%d" % (bulk, len(bulk) + 5)

    far.write("/tmp/answer", b"HTTP/1.0 200 OK\r\n\r\nuntil the end")
    headers = {"Dsec-Key": far.client.api_key, "Authorization": "Basic for-the-service"}
    route = f"{far.route}/ports/{SCRIPT_PORT}/http/a%2Fb?c=d"
    answer = far.client.request("GET", route, headers=headers).expect(200)
    assert (answer.body, answer.headers["Dsec-Source"]) == (b"until the end", "service")
    request = far.read("/tmp/request").decode()
    assert request.startswith("GET /a%2Fb?c=d ") and "Basic for-the-service" in request
    assert far.client.api_key not in request and "\ndsec-" not in request.lower()
    far.client.get(f"{far.route}/ports/7999/http/").error(409, "port_closed")


@pytest.mark.parametrize("limit", [1, 2, 4, 100])
def test_a_list_pages_over_all_nodes(cluster, limit):
    a, b, c = cluster.nodes
    job = f"list-{limit}"
    made = [node.create_here(job=job, labels={"on": node.name}).id for node in (a, a, a, c, c)]
    listed = b.sandboxes(job=job, limit=limit)
    assert sorted(it["id"] for it in listed) == sorted(made)
    assert len(b.get("/v1/sandboxes", limit=limit).json()["sandboxes"]) <= limit
    assert [it["id"] for it in a.sandboxes(label="on=c", limit=limit)] == made[3:]


def test_a_job_spans_the_nodes(cluster):
    a, b, c = cluster.nodes
    sandboxes = [node.create_here(job="wide") for node in cluster.nodes]
    ids = {sandbox.id for sandbox in sandboxes}
    bystander = c.create_here(job="other")
    sandboxes[2].output("echo : >> ~/.bashrc")

    paused = a.post("/v1/jobs/wide/pause").expect(200).json()
    assert (paused["sandboxes"], paused["changed"], b.job("wide")["paused"]) == (3, 3, 3)
    assert c.post("/v1/jobs/wide/resume").expect(200).json()["changed"] == 3
    log = b.get("/v1/jobs/wide/trajectory").expect(200).json_lines()
    assert {entry["sandbox"] for entry in log} == ids

    findings, query = {}, {"limit": 2}
    while query.get("cursor", "") is not None:
        page = a.get("/v1/jobs/wide/audit", **query).expect(200).json()
        findings |= {audit["sandbox"]: len(audit["findings"]) for audit in page["audits"]}
        query["cursor"] = page["next_cursor"]
    assert findings == dict.fromkeys(ids, 0) | {sandboxes[2].id: 1}

    a.put("/v1/jobs/wide/lease", {"ttl_s": 0.1}).expect(200)
    for sandbox in sandboxes:
        sandbox.wait_for_state("paused")
    assert c.job("wide")["lease"]["lapsed"]
    b.delete("/v1/jobs/wide").expect(204)
    assert {sandbox.state() for sandbox in sandboxes} == {"stopped"}
    assert bystander.state() == "running"


def test_hosted_rollouts_are_submitted_once_and_collected_anywhere(cluster):
    jobs = [Job(node) for node in cluster.nodes]
    for job in jobs:
        job.name, job.route = jobs[0].name, jobs[0].route
    keys = [f"k{number}" for number in range(4)]
    program = {"command": 'echo -n "$DSEC_ROLLOUT_KEY" > "$DSEC_RESULT"'}
    for key in keys:
        jobs[0].submit(key, **program)
        jobs[1].try_submit(key, **program).expect(200)

    results, query = [], {"limit": 3, "wait_s": 30}
    while len(results) < len(keys):
        page = jobs[len(results) % 3].collect(**query)
        assert page["rollouts"] or page["pending"], f"only {results} came"
        results += [rollout["result"] for rollout in page["rollouts"]]
        query["cursor"] = page["next_cursor"]
    assert sorted(results) == keys
    for key in keys:
        assert len({sandbox.describe()["node"] for sandbox in jobs[2].pair(key)}) == 1


def test_a_fncall_runs_on_a_node_that_takes_work(cluster):
    a, b, _ = cluster.nodes
    body = fncalls.body_of("sleep 605; cat", "bash", stdin="hi", timeout_s=600)
    with cluster.placing_on(b):
        call = a.send("POST", "/v1/fncalls", body)
        os.kill(wait_until(lambda: b.sandbox_process("sleep 605"), "the call"), signal.SIGTERM)
        assert a.receive(call).expect(200).json()["stdout"] == "hi"


def test_one_key_at_every_node_at_once_makes_one_sandbox(cluster):
    def create(node, key):
        return node.try_create(job="keyed", key=key).expect(200, 201)

    with ThreadPoolExecutor(6) as pool:
        for key in "wxyz":
            answers = list(pool.map(create, cluster.nodes * 2, key * 6))
            assert len({answer.json()["id"] for answer in answers}) == 1
            assert [answer.status for answer in answers].count(201) == 1
    assert len(cluster.nodes[0].sandboxes(job="keyed", state="all")) == 4
    for node in cluster.nodes:
        node.try_create(job="keyed", key="w", memory_limit_mb=99).error(409, "key_conflict")


def test_a_header_picks_the_node_for_what_is_a_nodes_own(cluster, far):
    a, b, _ = cluster.nodes
    picked = {"Dsec-Node": "b"}
    wait_until(lambda: far.id.encode() in a.request("GET", "/v1/usage", headers=picked).body, "use")
    assert far.id.encode() not in a.get("/v1/usage").expect(200).body
    assert a.request("GET", "/v1/store", headers=picked).json()["node"] == b.store()["node"]
    a.request("GET", "/v1/store", headers={"Dsec-Node": "absent"}).expect(400, 404)


@pytest.mark.parametrize("claim", ["", "b", "1", "0" * 64])
def test_a_client_cannot_pass_for_a_node(cluster, far, claim):
    for node in cluster.nodes[:2]:
        answer = node.with_key(None).request("DELETE", far.route, headers={"Dsec-Peer": claim})
        assert answer.expect(401, 403).json()["error"]["fault"] == "caller"
    assert far.state() == "running"


def test_ordinary_work_writes_nothing_to_etcd_even_under_a_quota(cluster):
    cluster.nodes[0].make_project("counted", max_sandboxes=100, max_creates_per_s=1000)
    clients = [*cluster.nodes, *cluster.member("counted")]
    before = cluster.etcd.revision()
    for number, client in enumerate(clients):
        for fields in ({}, {"job": "quiet", "key": str(number)}):
            sandbox = client.create(**fields)
            sandbox.output("true", step="s")
            sandbox.delete()
    assert cluster.etcd.revision() == before


@pytest.mark.parametrize("direct", [False, True])
def test_the_sdk_passes_over_a_dead_url(cluster, far, direct):
    a = cluster.nodes[0]

    async def main():
        async with DSecClient([a.url.replace("7420", "1"), a.url], a.api_key, direct=direct) as sdk:
            return (await (await sdk.get_sandbox(far.id)).run_shell("echo hi")).stdout

    assert asyncio.run(main()) == "hi\n"
