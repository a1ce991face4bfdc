"""Founding a cluster, joining it, restarting in it, and TLS."""

import asyncio
import contextlib
import http.client
import json
import subprocess
import sys

from harness import Client
from harness.cluster import PATIENT, create_patiently, listed_nodes
from harness.port_services import ECHO_PORT, dial, start_raw_services
from libdsec import DSecClient

SECRET = "the same on every node"
RECORD = "/dsec/cluster"


def test_a_node_that_does_not_belong_is_refused_with_the_reason(start_cluster, tmp_path):
    cluster = start_cluster("")
    env = {"DSEC_CLUSTER_SECRET": SECRET}
    first = cluster.join(cluster.prepare("a", env=env))
    other_secret = {"DSEC_CLUSTER_SECRET": "that of another cluster"}
    assert "secret" in cluster.prepare("b", env=other_secret).refusal()
    other_store = {"store": str(cluster.folder / "elsewhere")}
    assert "store" in cluster.prepare("b", other_store, env).refusal()
    assert "store" in cluster.prepare("b", {"store": None}, env).refusal()
    assert "name" in cluster.prepare("a", env=env).refusal()
    assert "--advertise" in cluster.prepare("b", {"cluster.advertise": first.url}, env).refusal()
    assert list(listed_nodes(first)) == ["a"]

    (tmp_path / "secret").write_text(SECRET)
    cluster.add("b", {"cluster.secret_file": str(tmp_path / "secret")})
    assert not any(SECRET.encode() in value for value in cluster.etcd.contents().values())

    record = json.loads(cluster.etcd.contents()[RECORD])
    cluster.etcd.put(RECORD, json.dumps(record | {"protocol": record["protocol"] + 1}))
    assert "protocol" in cluster.prepare("c", env=env).refusal()


def test_a_machine_founds_a_cluster_with_all_that_it_has(start_cluster):
    cluster = start_cluster("")
    founder = cluster.prepare("a", {"cluster.etcd": None, "cluster.labels": None})
    founder.start()
    admin_key = founder.api_key
    founder.make_project("vision", max_sandboxes=1)
    runner = founder.member("vision")
    sandbox = runner.create(key="k")
    founder.kill()

    founder.settings["cluster.etcd"] = cluster.etcd.urls
    cluster.join(founder)
    second = cluster.add("b")
    assert founder.api_key == second.api_key == admin_key
    runner = second.with_key(runner.api_key)
    sandbox.through(runner).output("true")
    assert runner.create(key="k").id == sandbox.id
    runner.try_create().error(429, "quota_exceeded")

    apart = {"cluster.name": "apart", "store": str(cluster.folder / "apart")}
    stranger = cluster.prepare("a", apart)
    stranger.start()
    assert stranger.api_key != admin_key and list(listed_nodes(stranger)) == ["a"]


def test_keys_and_quotas_hold_over_restarts_and_joins(start_cluster):
    cluster = start_cluster("ab", PATIENT)
    a, b = cluster.nodes
    a.make_project("full", max_sandboxes=8)
    api_key = cluster.member("full")[0].api_key
    made = {key: a.with_key(api_key).create(key=key) for key in "stuvwxyz"}
    made["s"].delete()
    made["r"] = create_patiently(a.with_key(api_key), key="r")

    def assert_holds(node):
        client = node.with_key(api_key)
        for key, sandbox in made.items():
            assert create_patiently(client, key=key).id == sandbox.id
        client.try_create().expect(429, 503)

    for node in (a, b):
        node.restart()
        assert_holds(node)
    assert_holds(cluster.add("c"))
    assert_holds(a)
    assert len(b.sandboxes(state="all")) == len(made)


def test_what_needs_a_node_that_is_away_waits_and_the_rest_goes_on(start_cluster):
    cluster = start_cluster("ab", PATIENT)
    a, b = cluster.nodes
    near, far = a.create_here(job="j"), b.create_here(job="j").through(a)
    b.kill()
    error = far.try_run("true").error(503, "node_unavailable", fault="platform")
    assert error["retryable"] or error["executed"] == "unknown"
    cluster.wait_for(b, state="unreachable", sandboxes=None)

    page = a.get("/v1/sandboxes").expect(200).json()
    assert [it["id"] for it in page["sandboxes"]] == [near.id]
    lease = a.put("/v1/jobs/j/lease", {"ttl_s": 600}).expect(200).json()
    for answer in (page, lease, a.job("j"), a.project_usage("root")):
        assert answer["unreachable_nodes"] == ["b"]
    a.post("/v1/jobs/j/resume").error(503, "node_unavailable", fault="platform")
    a.delete("/v1/nodes/b").expect(400, 409)
    assert a.create().created["node"] == "a"

    async def main():
        async with DSecClient(a.url, a.api_key) as client:
            fetching = asyncio.create_task(client.get_sandbox(far.id))
            await asyncio.to_thread(b.start)
            return (await (await fetching).run_shell("echo hi")).stdout

    assert asyncio.run(main()) == "hi\n"


def test_tls_serves_clients_peers_and_etcd(start_cluster, monkeypatch):
    cluster = start_cluster("ab", tls=True)
    a, b = cluster.nodes
    assert listed_nodes(a)["b"]["url"].startswith("https://")
    sandbox = start_raw_services(b.create_here().through(a))
    sandbox.write("/tmp/f", bytes(3 << 20))
    assert sandbox.read("/tmp/f") == bytes(3 << 20)
    with dial(sandbox, ECHO_PORT) as connection:
        connection.sendall(b"x")
        assert connection.recv(1) == b"x"
    with contextlib.suppress(OSError, http.client.HTTPException):
        assert Client(a.url, None).get("/healthz").status != 200

    assert a.cli("ps").returncode != 0, "the CLI trusts an unknown authority"
    monkeypatch.setenv("SSL_CERT_FILE", cluster.certificates.ca_file)
    assert a.cli("exec", sandbox.id, "--", "echo", "hi").stdout == "hi\n"

    # aiohttp reads SSL_CERT_FILE when it is imported.
    script = (
        "import libdsec, sys; client = libdsec.SyncDSecClient(*sys.argv[1:3], direct=True); "
        "print(client.get_sandbox(sys.argv[3]).run_shell('echo hi').stdout, end='')"
    )
    command = [sys.executable, "-c", script, a.url, a.api_key, sandbox.id]
    assert subprocess.check_output(command, timeout=60) == b"hi\n"
