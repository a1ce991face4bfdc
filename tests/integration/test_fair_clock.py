"""Load changes no result under the fair clock, and a command cannot buy time."""

import contextlib
import os

import pytest
from harness import Server, wait_until
from harness.delays import delayed, threads_named
from harness.load import ENDLESS, spin

SERVICE = """
import socket, time
listener = socket.create_server(("", 7000))
open("/tmp/serving", "w")
client, began = listener.accept()[0], time.process_time()
while time.process_time() < began + 0.15: pass
client.send(b"done")
"""
FNCALL = {"image": "base", "language": "bash", "timeout_s": 0.4}


@contextlib.contextmanager
def crowded_node(images, config=""):
    """Its sandboxes have one CPU, so that other tests keep the rest."""
    with contextlib.closing(Server(config, images)) as server:
        server.wrapper = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
        server.start()
        for _ in range(7):
            server.create(job="crowd").start(ENDLESS)
        yield server


def assert_cut_off(sandbox, command, most_cpu_ms):
    """A server that is held up at the deadline adds CPU time to one run. A leak adds it to all."""
    for _ in range(3):
        result = sandbox.run(command, timeout_s=0.8, clock="fair")
        assert result["outcome"] == "timed_out"
        if result["cpu_ms"] < most_cpu_ms:
            break
    assert result["cpu_ms"] < most_cpu_ms, result


def test_a_crowd_fails_a_solution_by_the_wall_clock_alone(base_images):
    with crowded_node(base_images) as server:
        sandbox = server.create()
        ways = [
            lambda code, **more: sandbox.run(code, timeout_s=0.4, **{"clock": "fair"} | more),
            lambda code, **more: sandbox.run(
                code, timeout_s=0.4, shell="a", **{"clock": "fair"} | more
            ),
            lambda code, **more: sandbox.verify(code, keep=[], timeout_s=0.4, **more),
            lambda code, **more: server.post("/v1/fncalls", FNCALL | {"code": code} | more).json(),
        ]
        for run in ways:
            fair = run(spin(0.15))
            assert (fair["outcome"], fair["exit_code"]) == ("exited", 0), fair
            assert fair["stalled_ms"] > fair["wall_ms"] / 2 > 200, fair
            assert run(spin(0.15), clock="wall")["outcome"] == "timed_out"
        assert sandbox.trajectory("command")[0]["request"]["clock"] == "fair"

        # Neither many short processes nor a sleep is counted wrongly.
        forks = sandbox.run("for i in $(seq 40); do /bin/true; done", timeout_s=0.4, clock="fair")
        assert forks["outcome"] == "exited", forks
        assert sandbox.run("sleep 5", timeout_s=0.2, clock="fair")["outcome"] == "timed_out"
        sandbox.start(f"python3 -Sc '{SERVICE}'")
        sandbox.wait_for("test -e /tmp/serving")
        asked = sandbox.verify(
            "cat </dev/tcp/localhost/7000", keep=[], join_network=True, timeout_s=0.4
        )
        assert (asked["stdout"], asked["outcome"]) == ("done", "exited") and asked["wall_ms"] > 400

        for run in ways[2:]:
            endless = run(ENDLESS)
            assert endless["outcome"] == "timed_out" and 200 < endless["cpu_ms"] < 600, endless


def test_a_stall_counts_though_the_load_holds_up_its_readings_too(base_images):
    with crowded_node(base_images) as server:
        sandbox = server.create()
        sandbox.output(spin(0.05))
        [reader] = threads_named(server.pid, "dsec-meter")
        with delayed(reader, "futex", "delay_exit=3s"):
            assert sandbox.run(spin(0.15), timeout_s=0.4, clock="fair")["outcome"] == "exited"


def test_too_long_a_stall_is_a_platform_fault(base_images):
    with crowded_node(base_images, "fair_clock.max_stall_ratio = 1") as server:
        verify = server.create().try_verify(ENDLESS, keep=[], timeout_s=1)
        assert verify.error(503, "stalled", "overloaded", "platform")["retryable"]
        call = server.post("/v1/fncalls", FNCALL | {"code": ENDLESS, "timeout_s": 1})
        assert call.error(503, "stalled", "overloaded", "platform")["retryable"]


@pytest.mark.parametrize(
    ("cores", "command"),
    [
        (0.1, ENDLESS),
        (1, f"for i in $(seq 8); do {ENDLESS} & done; wait"),
        (0.5, f"for i in $(seq 8); do nice -n 19 sh -c '{ENDLESS}' & done; wait"),
        (1, "yes"),
    ],
    ids=["its limit", "its threads", "both", "its output"],
)
def test_a_stall_of_its_own_buys_a_command_no_cpu(server, cores, command):
    assert_cut_off(server.create(cpu_cores_limit=cores), command, cores * (800 * 1.25 + 200))


def test_threads_that_crowd_one_cpu_buy_no_time_from_a_neighbour(server):
    cpu = max(os.sched_getaffinity(0))
    cores = len(os.sched_getaffinity(0))
    server.create(cpu_cores_limit=cores).start(f"taskset -c {cpu} sh -c '{ENDLESS}'")
    threads = f"taskset -c {cpu} sh -c 'for i in 1 2 3 4; do {ENDLESS} & done; wait'"
    assert_cut_off(server.create(cpu_cores_limit=cores), threads, 1150)


def test_a_pause_is_no_part_of_the_fair_time(server, sandbox):
    running = sandbox.begin("touch /tmp/began; sleep 0.3; sleep 0.3", timeout_s=1.5, clock="fair")
    sandbox.wait_for("test -e /tmp/began")
    sandbox.pause()
    server.create().output("sleep 1.5")
    sandbox.resume()
    assert server.receive(running).json()["outcome"] == "exited"


def test_a_command_that_overran_unwatched_is_not_judged(start_server):
    server = start_server()
    sandbox = server.create()
    late = {"timeout_s": 3, "clock": "fair", "step": "late"}
    soon = {"timeout_s": 60, "clock": "fair", "step": "soon"}
    with (
        contextlib.closing(sandbox.begin("sleep 3.5", **late)),
        contextlib.closing(sandbox.begin("sleep 3.2", **soon)),
    ):
        wait_until(
            lambda: server.sandbox_process("sleep 3.5") and server.sandbox_process("sleep 3.2"),
            "both",
        )
        server.kill()
    wait_until(lambda: not server.sandbox_process("sleep 3.5"), "it to end")
    server.start()
    sandbox.try_run("sleep 3.5", **late).error(503, "stalled", "server was down", "platform")
    result = sandbox.run("sleep 3.2", **soon)
    assert (result["exit_code"], result["stalled_ms"]) == (0, None)
