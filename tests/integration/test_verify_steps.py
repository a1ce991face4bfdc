"""A verify as a step: retries, crashes, admission, the agent's network, and what it leaves."""

import asyncio
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from harness import Client, wait_until
from harness.small_image import checksum_line, make_root
from harness.verifying import SECRET, make_hidden_layer
from libdsec import DSecClient, SyncDSecClient

RANDOM = "cat /proc/sys/kernel/random/uuid"
SERVICE = """exec python3 -Sc 'import socket
server = socket.create_server(("127.0.0.1", 8000))
while True: server.accept()[0].send(b"served\\n")'"""
CALL = "head -n 1 </dev/tcp/${DSEC_AGENT_HOST:-localhost}/8000"


def begin(sandbox, command, **fields):
    body = {"command": command, "keep": [], **fields}
    return sandbox.client.send("POST", f"{sandbox.route}/verify", body)


def wait_for_process(server, command_line):
    return wait_until(lambda: server.sandbox_process(command_line), f"{command_line} to start")


def test_a_step_is_answered_once_and_logged(agent):
    fields = {"keep": ["/app"], "files": {"/t": SECRET}, "collect": ["/t"], "step": "v"}
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: agent.verify(RANDOM, **fields), range(4)))
    assert len({result["stdout"] for result in results}) == 1
    assert sum(not result["replayed"] for result in results) == 1

    other = agent.try_verify(RANDOM, **fields | {"files": {"/t": "other"}})
    assert SECRET not in other.error(409, "step_diverged", "sha256:")["message"]
    (entry,) = agent.trajectory("verify")
    assert entry["request"] | {"step": "v"} == fields | {"command": RANDOM}
    assert entry["result"] == results[0] | {"replayed": False}
    agent.delete()
    assert agent.verify(RANDOM, timeout_s=5, **fields) == results[0] | {"replayed": True}
    agent.try_verify(RANDOM, keep=[]).error(410, "sandbox_stopped", agent.id)


def test_a_crash_leaves_no_verifier_and_only_a_sealed_one_runs_again(start_server):
    server = start_server("[container]\nwarm_pool = 0")
    agent = server.create()
    alone = server.container_folders()
    command = "[ -e /tmp/go ] || sleep 1001"
    calls = [begin(agent, command, keep=["/tmp"], step="sealed")]
    calls.append(begin(agent, "sleep 1002", join_network=True, step="joined"))
    wait_for_process(server, "sleep 1001")
    wait_for_process(server, "sleep 1002")
    server.restart()
    for call in calls:
        call.close()
    assert server.container_folders() == alone and not server.sandbox_process("sleep 1001")

    agent.output("touch /tmp/go")
    assert agent.verify(command, keep=["/tmp"], step="sealed")["exit_code"] == 0
    joined = agent.try_verify("sleep 1002", keep=[], join_network=True, step="joined")
    joined.error(409, "step_interrupted", fault="platform")
    assert len(agent.trajectory("verify")) == 2


def test_verifiers_are_admitted_past_waiting_creates_and_leave_nothing(start_server):
    server = start_server("[admission]\nmax_sandboxes = 1\n[container]\nwarm_pool = 0")
    agent = server.create(job="j")
    alone, mounted = server.container_folders(), server.store()["mounted_layers"]
    queued = server.send("POST", "/v1/sandboxes", {"image": "base"})

    def write_and_verify(number):
        agent.output(f"echo {number} >/opt/{number}")
        return agent.verify(f"cat /opt/{number}", keep=["/opt"])["stdout"]

    with ThreadPoolExecutor(40) as pool:
        assert list(map(int, pool.map(write_and_verify, range(80)))) == list(range(80))
    wait_until(lambda: server.container_folders() == alone, "the verifiers to go")
    assert server.store()["mounted_layers"] == mounted
    assert len(list(server.state_dir.glob("node/stacks/*"))) == 1

    calls = [begin(agent, "sleep 1003") for _ in range(33)]
    wait_until(
        lambda: agent.try_verify("true", keep=[], wait_s=0).status == 503, "the node to be full"
    )
    server.delete("/v1/jobs/j").expect(204)
    for call in calls:
        Client.receive(call).error(410, "sandbox_stopped", agent.id)
    Client.receive(queued).expect(201)
    wait_until(lambda: len(server.container_folders()) == 1, "the verifiers to go")


def test_the_base_and_hidden_layers_may_be_in_a_shared_store(start_server, tmp_path):
    server = start_server(f'store = "{tmp_path}/store"', base=False)
    server.import_image(make_root(tmp_path / "root", old=100_000), "small")
    hidden = make_hidden_layer(server, tmp_path / "hidden", "hidden")
    agent = server.create("small")
    agent.output("mv /data /moved; ln -s /hidden/expected /moved/link")
    command = "mv /moved/old /data/old; sha256sum /data/old; cat /hidden/expected"
    result = agent.verify(command, keep=["/moved", "/data/old"], layers=[hidden])
    assert (result["stdout"], result["stderr"]) == (checksum_line("old", 100_000) + SECRET, "")
    assert result["dropped"] == ["/data", "/moved/link"]


def test_a_service_is_reached_only_by_joining_its_network(agent):
    agent.start(SERVICE)
    agent.wait_for(CALL)
    assert "refused" in agent.verify(CALL, keep=[])["stderr"]
    agent.pause()
    look = f"{CALL}; echo $DSEC_AGENT_HOST; grep -l python /proc/[0-9]*/comm"
    assert agent.verify(look, keep=[], join_network=True)["stdout"] == "served\nlocalhost\n"
    # No later sandbox is made in that network.
    later = [agent.client.create() for _ in range(6)]
    assert all("refused" in each.run(CALL)["stderr"] for each in later)


def test_tests_that_fail_because_the_service_was_paused_give_no_result(agent):
    call = begin(agent, "sleep 1006; exit 1", join_network=True)
    sleep = wait_for_process(agent.client, "sleep 1006")
    agent.pause()
    time.sleep(1.1)  # A shorter pause does not count.
    os.kill(sleep, signal.SIGKILL)
    Client.receive(call).error(409, "step_interrupted", "paused", fault="platform")


def test_a_joined_verifiers_traffic_is_not_the_agents(agent):
    scan = """python3 -Sc 'import socket
for port in range(1, 1025): socket.socket().connect_ex(("127.0.0.1", port))'"""
    agent.verify(scan, keep=[], join_network=True)
    assert agent.findings() == []
    agent.run(scan, step="own")
    assert [(kind, step) for kind, _, step in agent.findings()] == [("port_scan", "own")]


def test_a_joined_verifier_answers_for_its_denials_and_the_platform_for_the_gateway(start_node):
    server = start_node()
    agent = server.create(network_rules={"a.example.test": True})
    agent.verify("curl -s b.example.test", keep=[], join_network=True)
    assert agent.findings() == []
    agent.run("curl -s b.example.test", step="own")
    assert {step for _, _, step in agent.findings()} == {"own"}

    call = begin(agent, "sleep 1005", join_network=True)
    tests = wait_until(lambda: server.sandbox_process("sleep 1005"), "the tests to start")
    os.kill(server.gateway(), signal.SIGKILL)
    os.kill(tests, signal.SIGKILL)
    Client.receive(call).error(503, "network_unavailable", "gateway", "platform")


def test_a_hosted_rollout_is_verified_out_of_its_programs_sight(job):
    program = """curl() { python3 -Sc 'import os, sys, urllib.request as r; e = os.environ
url = f"{e['"'DSEC_URL'"']}/v1/sandboxes/{e['"'DSEC_SANDBOX_ID'"']}/{sys.argv[1]}"
r.urlopen(r.Request(url, sys.argv[2].encode(), {"Authorization": "Bearer " + e["DSEC_API_KEY"]}))
' "$@"; }
        curl commands '{"command": "echo work >/opt/w; echo >/srv/x"}'
        curl verify '{"command": "true", "keep": []}' 2>&1 | grep -o 'Error 403'"""
    verify = {"command": "cat /opt/w /t", "keep": ["/opt"], "files": {"/t": SECRET}}
    job.submit(command=program, verify=verify)
    rollout = job.reach("finished")
    assert rollout["program"]["stdout"] == "Error 403\n", rollout
    assert rollout["verify"]["stdout"] == "work\n" + SECRET
    assert rollout["verify"]["dropped"] == ["/srv/x"]
    job.try_submit("2", command="", verify=verify | {"keep": ["x"]}).error(400, "invalid_request")
    job.try_submit("3", command="", verify=verify | {"base": "x"}).error(404, "image_not_found")
    full = job.try_submit(
        "4", command="", verify=verify, sandbox={"image": "d", "backend": "fullvm"}
    )
    full.error(400, "invalid_request", "full VM")


def test_the_sdk_verifies_and_a_rollout_replays_it(server, job):
    with SyncDSecClient(server.url, server.api_key) as client, client.run_container("base") as box:
        box.run_shell("printf '\\xff' >/opt/x; touch /srv/y")
        result = box.verify(["cat"], keep=("/opt",), collect=["/opt/x", "/no"], stdin=b"\xfe")
        assert (result.ok, result.stdout_bytes, result.dropped) == (True, b"\xfe", ["/srv/y"])
        assert result.collected_bytes("/opt/x") == b"\xff" and list(result.uncollected) == ["/no"]
        assert [entry.verify_result for entry in box.trajectory()][-1] == result

    async def train():
        async with (
            DSecClient(server.url, server.api_key) as client,
            client.rollout("key", "base", job=job.name) as rollout,
        ):
            return await rollout.verify(RANDOM, keep=[])

    first, second = asyncio.run(train()), asyncio.run(train())
    assert (first.replayed, second.replayed, second.stdout) == (False, True, first.stdout)
