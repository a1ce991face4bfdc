"""A part of the platform that is held up changes no result."""

import contextlib
import os
import signal
from pathlib import Path

import pytest
from harness import host, wait_until
from harness.delays import delayed
from harness.fncalls import call, held_call, output

ONE_WORKER = "container.warm_pool = 0\nfncall.max_running = 1"
# Its output ends the agent's wait, and it ends itself while the agent is held up after that.
QUICK = "echo a; sleep 0.2"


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
    with delayed(agent, "poll", "delay_exit=4s:when=1"):
        (folder / "go").touch()
        if way == "background":
            *_, result = sandbox.events(process)
        else:
            result = server.receive(running).expect(200).json()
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
