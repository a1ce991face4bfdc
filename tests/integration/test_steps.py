"""Steps run once, whatever happens to the connection or the server."""

import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import host, wait_until

COUNT = "echo x >> /tmp/runs"
GATED = f"{COUNT}; echo before; cat /tmp/gate; exit 3"


def begin_gated(sandbox, **fields):
    """Leaves a step running until `open_gate`."""
    sandbox.output("mkfifo /tmp/gate")
    connection = sandbox.begin(GATED, step="gated", **fields)
    sandbox.wait_for("test -s /tmp/runs")
    return connection


def open_gate(sandbox):
    sandbox.output("echo after > /tmp/gate", timeout_s=30)


def assert_ran_once(sandbox, **fields):
    result = sandbox.run(GATED, step="gated", timeout_s=30, **fields)
    assert (result["exit_code"], result["stdout"]) == (3, "before\nafter\n")
    assert sandbox.read("/tmp/runs") == b"x\n"


def host_process(server, command_line):
    running = server.sandbox_processes()
    return next((pid for pid in running if host.command_line(pid) == command_line), None)


def test_concurrent_sends_of_a_step_run_it_once(sandbox):
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(lambda _: sandbox.run(f"{COUNT}; echo $$", step="s"), range(32)))
    assert sorted(result["replayed"] for result in results) == [False] + [True] * 31
    assert len({result["stdout"] for result in results}) == 1
    assert sandbox.read("/tmp/runs") == b"x\n"


def test_a_step_belongs_to_its_sandbox(server):
    assert not any(server.create().run("true", step="s")["replayed"] for _ in range(2))


def test_a_dropped_connection_does_not_cancel_a_step(sandbox):
    begin_gated(sandbox).close()
    open_gate(sandbox)
    assert_ran_once(sandbox)


def test_a_shells_commands_run_in_the_order_sent(server, sandbox):
    waiting = [begin_gated(sandbox, shell="a")]
    for number in range(8):
        waiting.append(sandbox.begin(f"order+={number}", shell="a", step=f"s{number}"))
        sandbox.output("true")  # The server has seen the earlier request once this is answered.
    open_gate(sandbox)
    for connection in waiting:
        server.receive(connection).expect(200)
    assert sandbox.output("echo $order", shell="a") == "01234567\n"


@pytest.mark.parametrize("shell", [None, "a"])
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_a_step_outlives_the_server(start_server, signal_number, shell):
    server = start_server()
    sandbox = server.create()
    connection = begin_gated(sandbox, shell=shell)
    server.restart(signal_number)
    connection.close()
    open_gate(sandbox)
    assert_ran_once(sandbox, shell=shell)


def test_a_timeout_fires_while_the_server_is_down_and_its_result_is_kept(start_server):
    server = start_server()
    sandbox = server.create()
    command = f"{COUNT}; echo before; sleep 617; true"
    connection = sandbox.begin(command, step="s", timeout_s=5)
    pid = wait_until(lambda: host_process(server, "sleep 617"), "the command to start")
    server.kill()
    connection.close()
    wait_until(lambda: not host.is_alive(pid), "the timeout")

    server.start()
    result = sandbox.run(command, step="s")
    assert (result["outcome"], result["stdout"]) == ("timed_out", "before\n")
    assert sandbox.read("/tmp/runs") == b"x\n"


def test_answers_outlive_a_restart_the_stop_and_down(start_server):
    server = start_server()
    sandbox = server.create()
    content = random.Random(0).randbytes(3 << 20)
    sandbox.write("/tmp/f", content, step="write")
    sandbox.read("/tmp/f", step="read")
    first = sandbox.run("head -c 500000 /dev/urandom", step="run")

    for disturb in (server.restart, sandbox.delete, lambda: (server.down(), server.start())):
        disturb()
        assert sandbox.run("head -c 500000 /dev/urandom", step="run") == first | {"replayed": True}
        assert sandbox.read("/tmp/f", step="read") == content
        sandbox.write("/tmp/f", content, step="write")
        sandbox.try_run("other", step="run").error(409, "step_diverged")
    sandbox.try_run("true", step="new").error(410, "sandbox_stopped")


def test_the_index_goes_on_after_a_restart(start_server):
    server = start_server()
    sandbox = server.create()
    indexes = [sandbox.run("true", step="a")["index"], sandbox.run("true")["index"]]
    server.restart()
    assert [*indexes, sandbox.run("true", step="b")["index"]] == [1, 2, 3]


def test_a_step_cut_short_by_a_delete_is_not_a_platform_fault(server, sandbox):
    connection = begin_gated(sandbox)
    sandbox.delete()
    server.receive(connection).error(410, "sandbox_stopped")
    sandbox.try_run(GATED, step="gated").error(410, "sandbox_stopped")


def test_sigterm_lets_an_upload_finish(start_server):
    server = start_server()
    sandbox = server.create()

    def pieces():
        yield b"first "
        sandbox.wait_for("ls /tmp/.dsec-*")
        os.kill(server.pid, signal.SIGTERM)
        wait_until(lambda: sandbox.try_run("true").status == 503, "the server to begin stopping")
        yield b"second"

    sandbox.write("/tmp/f", pieces(), step="s")
    wait_until(lambda: not server.is_running, "the server to stop")
    server.start()
    sandbox.write("/tmp/f", b"first second", step="s")
    assert sandbox.read("/tmp/f") == b"first second"


def test_past_the_nodes_bound_stopped_sandboxes_are_forgotten_and_live_ones_kept(start_server):
    server = start_server("history.max_mb = 1")
    stopped, live = server.create(), server.create()
    for sandbox in (stopped, live):
        sandbox.run("seq 200000", step="s")
    stopped.delete()
    server.restart()  # It looks at once, and then only now and then.
    wait_until(lambda: server.get(stopped.route).status == 404, "the stopped one to be forgotten")
    assert live.run("seq 200000", step="s")["replayed"]
