"""A node with too little memory for all that its sandboxes want."""

import json
from concurrent.futures import ThreadPoolExecutor

from harness import wait_until
from harness.load import ENDLESS, MIB, capacity, hold
from harness.vms import vm_config
from libdsec import SyncDSecClient


def pressure(server):
    return server.usage(limit=0)["node"]["pressure"]


def holder(server, mib, **fields):
    sandbox = server.create(**fields)
    sandbox.start(hold(mib))
    wait_until(lambda: sandbox.usage()["private_bytes"] > mib * MIB, "it to take its memory")
    return sandbox


def test_commands_that_together_need_more_than_the_node_has_all_finish(start_server):
    server = start_server(capacity(700))
    sandboxes = [server.create() for _ in range(24)]
    with ThreadPoolExecutor(len(sandboxes)) as pool:
        results = list(pool.map(lambda sandbox: sandbox.run(hold(120, 0.2)), sandboxes))
    assert {result["exit_code"] for result in results} == {0}


def test_a_held_command_has_not_run_and_a_request_is_never_held(start_server):
    server = start_server(capacity(500) + "memory.hold_s = 0.3")
    large, other = server.create(), server.create()
    promised = server.create(memory_limit_mb=64, memory_request_mb=64)
    running = large.begin(hold(300), clock="fair")  # That one is metered from its very start.
    large.wait_for("test -e /tmp/held")
    refused = other.try_run("echo ran >>/tmp/log", step="s").error(
        503, "no_capacity", "running", "platform"
    )
    assert refused["retryable"]
    assert promised.output("echo mine") == "mine\n"
    large.delete()
    server.receive(running).error(410, "sandbox_stopped")
    other.output("echo ran >>/tmp/log", step="s")
    assert other.read("/tmp/log") == b"ran\n"


def test_a_short_node_reclaims_idle_sandboxes_and_admits_no_more(start_server):
    server = start_server(capacity(1024) + "memory.idle_s = 0")
    idle = server.create()
    idle.output("head -c 10M /dev/zero >/tmp/data")
    large = holder(server, 965)
    assert pressure(server) in ("closed", "paging")
    server.post("/v1/sandboxes", {"image": "base", "wait_s": 0}).error(
        503, "no_capacity", "memory", "platform"
    )
    wait_until(lambda: idle.usage()["cache_bytes"] == 0, "the idle one to be reclaimed")
    assert idle.output("wc -c </tmp/data") == f"{10 * MIB}\n"
    large.delete()
    server.create()


def test_the_kernel_spares_a_request_and_its_victim_is_evicted(start_server):
    server = start_server(capacity(700))
    growing = server.create(memory_limit_mb=300, memory_request_mb=300)
    promised = holder(server, 300, memory_request_mb=350)
    unpromised = holder(server, 200)
    assert growing.run(hold(260, 0))["exit_code"] == 0
    unpromised.wait_for_state("lost")
    assert unpromised.describe()["stop_reason"] == "evicted"
    unpromised.try_run("true").error(410, "sandbox_lost", "evicted", "platform")
    assert promised.usage()["private_bytes"] > 300 * MIB
    assert server.usage()["node"]["evictions"] == 1


def test_the_job_with_the_fewest_sandboxes_gets_the_next_place(start_server):
    server = start_server("admission.max_sandboxes = 3")
    first, *_ = (server.create(job="large") for _ in range(3))
    waiting = []
    for job in ("large", "large", "small"):
        waiting.append(server.send("POST", "/v1/sandboxes", {"image": "base", "job": job}))
        server.get("/healthz")
    assert server.usage()["node"]["queued_creates"] == 3
    first.delete()
    assert server.receive(waiting.pop()).expect(201).json()["job"] == "small"
    for connection in waiting:
        connection.close()


def test_top_shows_the_heaviest_first(start_server):
    server = start_server()
    busy = server.create(job="spinning", qos="batch")
    busy.start(ENDLESS)
    large = holder(server, 50, job="holding")
    server.create()
    wait_until(lambda: server.usage()["sandboxes"][0]["id"] == busy.id, "the busy one to lead")
    shown = server.cli("top", "--sort", "memory", "-n", "1")
    assert "3 sandboxes" in shown.stdout and "pressure: none" in shown.stdout
    assert large.id in shown.stdout and busy.id not in shown.stdout
    listed = json.loads(server.cli("top", "--json", "--job", "spinning").stdout)
    assert [(one["id"], one["qos"]) for one in listed["sandboxes"]] == [(busy.id, "batch")]
    assert "cpu memory" in server.cli("top", "--sort", "size").stderr

    with SyncDSecClient(server.url, server.api_key) as client:
        usage = client.usage(sort="memory")
        assert (usage.node.sandboxes, usage.jobs[0].job) == (3, "holding")
        assert client.get_sandbox(large.id).usage().private_bytes > 50 * MIB


def test_a_short_node_writes_an_idle_vm_to_disk_until_its_next_command(start_server):
    server = start_server(capacity(2048) + vm_config())
    vm = server.create(backend="microvm", memory_limit_mb=512)
    vm.output("V=kept", shell="a")
    large = holder(server, server.usage()["node"]["free_bytes"] // MIB - 100)
    vm.wait_for_state("paused")
    assert "pressure" in str(vm.trajectory("pause"))
    large.delete()
    assert vm.output("echo $V", shell="a") == "kept\n"
