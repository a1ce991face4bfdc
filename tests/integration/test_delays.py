"""A part of the platform that is held up changes no result."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest
from harness import host, wait_until
from harness.delays import delayed
from harness.fncalls import call, held_call, output
from harness.pauses import changes

ONE_WORKER = "container.warm_pool = 0\nfncall.max_running = 1"
# Its output ends the agent's wait, and it ends itself while the agent is held up after that.
QUICK = "echo a; sleep 0.2; echo b; sleep 0.2"


@pytest.mark.parametrize("way", ["fresh", "shell", "background"])
def test_a_command_that_ends_in_time_has_not_timed_out(lone, way):
    server, sandbox, agent = lone
    command = f"touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.01; done; {QUICK}"
    if way == "background":
        process = sandbox.start(command, timeout_s=4)
    else:
        running = sandbox.begin(command, timeout_s=4, shell="a" if way == "shell" else None)
    folder = Path(f"/proc/{agent}/root/tmp")
    wait_until((folder / "began").exists, "it to run")
    with delayed(agent, "poll", "delay_exit=4s:when=1") as trace:
        (folder / "go").touch()
        if way == "background":
            *_, result = sandbox.events(process)
        else:
            result = server.receive(running).expect(200).json()
        assert "DELAYED" in trace.read_text()
    assert (result["outcome"], result["exit_code"]) == ("exited", 0)


def test_the_wait_for_a_launch_is_no_part_of_the_timeout(lone):
    _, sandbox, agent = lone
    with delayed(agent, "clone3", "delay_enter=3s"):
        assert sandbox.run(QUICK, timeout_s=3)["outcome"] == "exited"


def test_a_fncall_that_ends_in_time_has_not_timed_out(start_server):
    server = start_server(ONE_WORKER)
    with held_call(server) as held:
        worker = held.worker()
        held.finish()
    with delayed(worker, "ppoll", "delay_exit=3s:when=1"):
        assert call(server, QUICK, "bash", timeout_s=3, clock="wall")["outcome"] == "exited"


def test_a_slow_sweep_of_one_calls_processes_never_hits_the_next(start_server):
    server = start_server(ONE_WORKER)
    with held_call(server) as held:
        worker, leftover = held.worker(), held.running()
        with delayed(worker, "kill", "delay_enter=1s", children=True) as trace:
            os.kill(int(host.status(leftover)["PPid"]), signal.SIGKILL)
            wait_until(lambda: "kill(-1" in trace.read_text(), "the sweep to begin")
            with contextlib.suppress(ProcessLookupError):
                os.kill(leftover, signal.SIGKILL)
            server.receive(held.connection).expect(200)
            assert output(server, "sleep 2; echo 1", "bash", timeout_s=60) == "1\n"


@pytest.mark.parametrize("is_renewed", [False, True])
def test_a_release_during_a_lapse_leaves_the_job_as_a_later_one_would(start_server, is_renewed):
    server = start_server("container.warm_pool = 0")
    sandbox = server.create(job="j")
    sandbox.start("sleep 600")
    agent = int(host.status(wait_until(lambda: server.sandbox_process("sleep 600"), "it"))["PPid"])
    os.kill(agent, signal.SIGSTOP)  # The pause waits for it.
    server.put("/v1/jobs/j/lease", {"ttl_s": 0.1}).expect(200)
    sandbox.wait_for_state("paused")
    if is_renewed:
        server.put("/v1/jobs/j/lease", {"ttl_s": 600}).expect(200)
    server.delete("/v1/jobs/j/lease").expect(204)
    os.kill(agent, signal.SIGCONT)
    if is_renewed:
        sandbox.wait_for_state("running")
    else:
        time.sleep(1)  # For a resume that should not come.
    assert changes(sandbox) == ["pause lease", "resume lease"][: 1 + is_renewed]
