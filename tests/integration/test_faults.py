"""The platform's failures are platform faults; a sandbox's own doings never are."""

import http.client
import os
import signal

import pytest
from harness import oci, wait_until

MIB = 1 << 20


def test_an_idle_sandbox_whose_agent_is_killed_is_lost_and_freed(lone):
    server, sandbox, agent = lone
    sandbox.output("echo hi", step="earlier")
    os.kill(agent, signal.SIGKILL)

    error = sandbox.try_run("true").error(410, "sandbox_lost", fault="platform")
    assert not error["retryable"]
    described = sandbox.describe()
    assert (described["state"], described["stop_reason"]) == ("lost", "crashed")
    assert sandbox.run("echo hi", step="earlier")["replayed"]
    wait_until(lambda: not server.container_folders(), "the folder to go")
    wait_until(lambda: not server.container_cgroups(), "the cgroups to go")


def test_a_step_whose_agent_is_killed_has_no_result_and_never_runs_again(lone):
    server, sandbox, agent = lone
    command = "touch /tmp/began; sleep 600"
    running = sandbox.begin(command, step="s")
    sandbox.wait_for("test -e /tmp/began")
    os.kill(agent, signal.SIGKILL)

    error = server.receive(running).expect(409, 410).json()["error"]
    assert (error["fault"], error["retryable"]) == ("platform", False)
    assert error["executed"] != "no"
    sandbox.try_run(command, step="s").error(409, "step_interrupted", fault="platform")


def test_a_frozen_agent_cannot_hold_a_command_past_its_timeout(lone):
    server, sandbox, agent = lone
    running = sandbox.begin("touch /tmp/began; sleep 600", timeout_s=5)
    sandbox.wait_for("test -e /tmp/began")
    os.kill(agent, signal.SIGSTOP)
    assert server.create().output("echo served") == "served\n"
    assert server.receive(running).json()["error"]["fault"] == "platform"


def test_a_cut_layer_is_a_platform_fault_and_leaves_nothing(start_server, tmp_path):
    server = start_server("container.warm_pool = 0", base=False)
    image = server.import_image(oci.write_image(tmp_path, [oci.bash_layer()]), "small")
    layer_hash = image["layer_digests"][0].removeprefix("sha256:")
    [layer] = (server.state_dir / "images").rglob(f"{layer_hash}.erofs")
    os.truncate(layer, layer.stat().st_size // 2)

    answer = server.post("/v1/sandboxes", {"image": "small"}).expect(500, 503)
    assert answer.json()["error"]["fault"] == "platform"
    wait_until(lambda: not server.container_folders(), "the folder to go")
    wait_until(lambda: not server.container_cgroups(), "the cgroups to go")


def test_a_download_that_the_sandbox_kills_is_cut_off(server, sandbox):
    sandbox.output("truncate -s 200M /tmp/big")
    connection = server.send("GET", f"{sandbox.route}/files?path=/tmp/big")
    answer = connection.getresponse()
    sandbox.output("kill -9 -1")
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        answer.read()
    connection.close()
    assert sandbox.output("echo alive") == "alive\n"


def test_an_upload_that_the_sandbox_kills_is_its_own_fault(server, sandbox):
    def pieces():
        yield bytes(32 * MIB)
        sandbox.output("kill -9 -1")
        yield bytes(MIB)

    answer = server.put(f"{sandbox.route}/files", pieces(), path="/tmp/f")
    answer.error(409, "transfer_interrupted")
    sandbox.output("test ! -e /tmp/f")


def test_memory_that_no_kill_can_free_is_the_sandboxs_own_doing(server):
    sandbox = server.create(memory_limit_mb=32)
    segments = "import ctypes\nc = ctypes.CDLL(None)\nc.shmat.restype = ctypes.c_void_p\n"
    segments += (
        "for _ in range(200): ctypes.memset(c.shmat(c.shmget(0, 1 << 20, 0o600), 0, 0), 1, 1 << 20)"
    )
    assert sandbox.run(argv=["python3", "-c", segments])["outcome"] == "out_of_memory"
    for fields in ({}, {"shell": "a"}):
        # With no room left it may run, be killed or thrash, but it has a result.
        sandbox.try_run("true", timeout_s=2, **fields).expect(200)
    assert sandbox.describe()["state"] == "running"


@pytest.mark.parametrize(
    "keep", ["file.close()", "held.append(file); os.unlink(file.name)"], ids=["named", "unlinked"]
)
def test_many_files_cannot_go_far_past_the_disk_limit(server, keep):
    sandbox = server.create(disk_limit_mb=16)
    program = f"""
import os, time
held, refusals = [], 0
for number in range(150):
    try:
        file = open(f"/tmp/{{number}}", "wb")
        os.posix_fallocate(file.fileno(), 0, 8 << 20)
        {keep}
        print(number, flush=True)
        refusals = 0
    except OSError:
        if (refusals := refusals + 1) == 25:
            break
    time.sleep(0.02 if number < 30 else 0.1)  # Room for a server that is held up.
"""
    written_mb = len(sandbox.run(argv=["python3", "-c", program])["stdout"].split()) * 8
    assert 8 <= written_mb < 600


def test_neighbours_are_untouched_by_a_memory_kill_and_a_kill_of_everything(server, sandbox):
    sandbox.output("V=1; sleep 600 &", shell="a")
    hog = server.create(memory_limit_mb=32)
    assert hog.run("python3 -c 'b\"x\" * (1 << 30)'")["outcome"] == "out_of_memory"
    hog.run("kill -9 -1")
    result = sandbox.run("echo $V; pgrep -c -x sleep", shell="a")
    assert (result["stdout"], result["oom_kills"]) == ("1\n1\n", 0)
