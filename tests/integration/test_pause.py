"""Pausing and resuming one sandbox."""

import contextlib
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Server, host, wait_until
from harness.pauses import MIB, changes, is_answered, let_time_pass, stop_reason
from harness.small_image import checksum_line, make_root
from harness.ticker import Ticker

COUNT = "echo x >> /tmp/runs"
GATED = f"{COUNT}; cat /tmp/gate"
# The server ends a command from outside if the agent is this late with its timeout.
AGENTS_GRACE_S = 30


def begin_gated(sandbox, **fields):
    """Leaves a command running until `open_gate`."""
    sandbox.output("mkfifo /tmp/gate")
    connection = sandbox.begin(GATED, **fields)
    sandbox.wait_for("test -s /tmp/runs")
    return connection


def open_gate(sandbox):
    sandbox.output("echo open > /tmp/gate", timeout_s=10)


@pytest.fixture(scope="module")
def long_pause(base_images):
    """Commands that stay paused while the other tests run, and a twin that tells the time."""
    with contextlib.closing(Server(images=base_images)) as server:
        server.start()
        sandboxes = {shell: server.create() for shell in (None, "a")}
        waiting = {}
        for shell, sandbox in sandboxes.items():
            waiting[sandbox] = begin_gated(sandbox, timeout_s=5, shell=shell)
            sandbox.pause()
        clock = server.create().begin("sleep 600", timeout_s=5 + AGENTS_GRACE_S + 0.5)
        yield waiting, clock
        for connection in (*waiting.values(), clock):
            connection.close()


@pytest.fixture(autouse=True)
def start_the_long_pause_first(request):
    if any("long_pause" in test.fixturenames for test in request.session.items):
        request.getfixturevalue("long_pause")


def test_a_pause_freezes_the_processes_until_the_resume(server, sandbox):
    ticker, twin = Ticker(server, sandbox), Ticker(server, server.create())
    for _ in range(2):
        assert sandbox.pause()["state"] == "paused"
    assert [found["id"] for found in server.sandboxes(state="paused")] == [sandbox.id]
    assert sandbox.id in [found["id"] for found in server.sandboxes()]
    assert changes(sandbox) == ["pause caller"]
    assert sandbox.state() == "paused"
    assert ticker.stands_still_beside(twin)

    for _ in range(2):
        assert sandbox.resume()["state"] == "running"
    ticker.wait()
    assert changes(sandbox) == ["pause caller", "resume caller"]


def test_shells_servers_terminals_and_files_are_as_they_were(server, sandbox):
    sandbox.output("cd /srv; V=kept; f() { echo function; }; sleep 600 &", shell="a")
    sandbox.output("head -c 8M /dev/urandom | tee /srv/f > /dev/shm/f")
    sandbox.output("trap 'touch /srv/signalled' CONT", shell="a")
    sandbox.start("exec python3 -m http.server --bind 127.0.0.1 --directory /srv 8000")
    terminal = sandbox.start("read line; echo got $line", terminal={"rows": 24, "cols": 80})
    sandbox.output("sleep 601 & kill -STOP $!; echo $! > /srv/stopped")
    sandbox.wait_for("curl -sf 127.0.0.1:8000")

    sandbox.pause()
    result = sandbox.run("kill -0 $! && echo $V $PWD $(f)", shell="a")
    assert (result["stdout"], result["shell_reset"]) == ("kept /srv function\n", False)
    sandbox.pause()
    sandbox.output("curl -sf 127.0.0.1:8000/f | cmp - /dev/shm/f && test ! -e /srv/signalled")
    assert sandbox.output("ps -o state= $(< /srv/stopped)") == "T\n"
    sandbox.pause()
    server.post(f"{terminal}/stdin", b"this\n").expect(204)
    assert b"got this" in b"".join(event["data"] for event in sandbox.events(terminal))


def test_any_work_resumes_it(server, sandbox):
    for work in (
        lambda: sandbox.output("true"),
        lambda: sandbox.write("/tmp/f", b"x"),
        lambda: sandbox.read("/tmp/f"),
        lambda: server.get(f"{sandbox.route}/folders", path="/tmp").expect(200),
        lambda: sandbox.start("true"),
    ):
        sandbox.pause()
        work()
        assert sandbox.state() == "running"
    assert changes(sandbox) == ["pause caller", "resume work"] * 5


def test_a_pause_gives_back_file_cache_and_the_limit_is_as_before(server):
    sandbox = server.create(memory_limit_mb=128)
    checksum = sandbox.output("head -c 48M /dev/urandom | tee /tmp/f | cksum")
    assert 40 * MIB < sandbox.pause()["reclaimed_bytes"] < 64 * MIB
    assert sandbox.output("cksum < /tmp/f") == checksum
    sandbox.output("python3 -Sc 'b\"x\" * (100 << 20)'")
    assert sandbox.run("python3 -Sc 'b\"x\" * (140 << 20)'")["outcome"] == "out_of_memory"


def test_memory_that_cannot_be_reclaimed_is_left_alone(server):
    sandbox = server.create(memory_limit_mb=128)
    program = "held = b'x' * (100 << 20); open('/tmp/up', 'w'); input(); print(held.count(b'x'))"
    process = sandbox.start(f'exec python3 -Sc "{program}"')
    sandbox.wait_for("test -e /tmp/up")
    sandbox.pause()
    server.post(f"{process}/stdin", b"\n").expect(204)
    assert b"".join(event["data"] for event in sandbox.events(process)) == b"%d\n" % (100 * MIB)


def test_timeouts_and_the_idle_ttl_stop_while_paused_also_across_a_crash(start_server):
    server = start_server()
    fresh, in_shell, joined, background, doomed = (server.create(job="j") for _ in range(5))
    idle = server.create(job="j", ttl_running_stop=5)
    connections = [
        begin_gated(fresh, timeout_s=5, step="s"),
        begin_gated(in_shell, timeout_s=5, step="s", shell="a"),
        begin_gated(doomed, timeout_s=5, step="s"),
        begin_gated(joined, timeout_s=5, step="s"),
    ]
    process = background.start("cat", timeout_s=5)
    server.post("/v1/jobs/j/pause").expect(200)
    let_time_pass(server, 0.1)
    assert not any(map(is_answered, connections))
    server.restart()
    let_time_pass(server, 5.2)
    for connection in connections:
        connection.close()
    assert server.job("j")["paused"] == 6

    for sandbox, shell in ((fresh, None), (in_shell, "a")):
        open_gate(sandbox)
        assert sandbox.output(GATED, step="s", shell=shell) == "open\n"
        assert sandbox.read("/tmp/runs") == b"x\n"
    server.post(f"{process}/stdin", b"", close="true").expect(204)
    assert list(background.events(process))[-1]["outcome"] == "exited"

    # The clocks go on afterwards. To join a step is work, or it would wait for ever.
    joining = joined.begin(GATED, step="s")
    doomed.resume()
    assert idle.resume()["state"] == "running"
    assert doomed.run(GATED, step="s")["outcome"] == "timed_out"
    assert server.receive(joining).expect(200).json()["outcome"] == "timed_out"
    assert stop_reason(idle) == "idle_ttl"


def test_the_paused_ttl_stops_it_also_across_a_crash(start_server):
    server = start_server("container.warm_pool = 0\ndefaults.ttl_paused_stop = 4")
    never, resumed, expiring = server.create(ttl_paused_stop=0), server.create(), server.create()
    assert (never.created["ttl_paused_stop"], expiring.created["ttl_paused_stop"]) == (0, 4)
    expiring.output("sleep 600 &", shell="a")
    never.pause()
    resumed.pause()
    resumed.resume()
    expiring.pause()
    server.restart()

    assert stop_reason(expiring) == "paused_ttl"
    assert changes(expiring) == ["pause caller", "stop paused_ttl"]
    expiring.try_run("true").error(410, "sandbox_stopped", "paused_ttl")
    assert (never.state(), resumed.state()) == ("paused", "running")
    wait_until(lambda: len(server.sandbox_processes()) == 2, "its processes to end")
    wait_until(lambda: len(server.container_cgroups()) == 2, "its cgroups to go")


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_a_paused_sandbox_stays_frozen_through_a_restart_and_down_ends_it(
    start_server, signal_number
):
    server = start_server()
    sandbox = server.create()
    sandbox.output("V=kept", shell="a")
    ticker, twin = Ticker(server, sandbox), Ticker(server, server.create())
    sandbox.pause()
    server.restart(signal_number)
    assert sandbox.state() == "paused"
    assert ticker.stands_still_beside(twin)
    assert sandbox.output("echo $V", shell="a") == "kept\n"
    ticker.wait()

    sandbox.pause()
    if signal_number == signal.SIGKILL:
        server.kill()
    server.down()


def test_deleting_a_paused_sandbox_ends_its_command_and_frees_it(server, sandbox):
    ticker = Ticker(server, sandbox)
    connection = begin_gated(sandbox, step="s")
    sandbox.pause()
    sandbox.delete()
    server.receive(connection).error(410, "sandbox_stopped")
    wait_until(lambda: not host.is_alive(ticker.pid), "its processes to end")
    for route in ("pause", "resume"):
        server.post(f"{sandbox.route}/{route}").error(410, "sandbox_stopped")


def test_a_paused_sandbox_whose_agent_is_killed_is_lost(start_server):
    server = start_server("container.warm_pool = 0")
    sandbox = server.create()
    [agent] = server.sandbox_processes()
    sandbox.pause()
    os.kill(agent, signal.SIGKILL)
    sandbox.try_run("true").error(410, "sandbox_lost", fault="platform")
    wait_until(lambda: not server.container_cgroups(), "the cgroups to go")


def test_a_pause_waits_for_an_upload(server, sandbox):
    pausing = []

    def pieces():
        yield b"first "
        sandbox.wait_for("ls /tmp/.dsec-*")
        pausing.append(server.send("POST", f"{sandbox.route}/pause"))
        let_time_pass(server, 0.1)
        assert not is_answered(pausing[0])
        yield b"second"

    sandbox.write("/tmp/f", pieces())
    assert server.receive(pausing[0]).expect(200).json()["state"] == "paused"
    assert sandbox.read("/tmp/f") == b"first second"


def test_commands_amid_pauses_and_resumes_all_run_once(server, sandbox):
    def disturb(seed):
        chance = random.Random(seed)
        while not all(lane.done() for lane in lanes):
            chance.choice([sandbox.pause, sandbox.resume])()
            sandbox.resume()

    def work(shell):
        for _ in range(40):
            sandbox.output(COUNT, shell=shell, timeout_s=30)
            sandbox.write(f"/tmp/{shell}", bytes(100_000))

    with ThreadPoolExecutor(4) as pool:
        lanes = [pool.submit(work, shell) for shell in (None, "a")]
        for lane in [*lanes, pool.submit(disturb, 0), pool.submit(disturb, 1)]:
            lane.result()
    assert sandbox.read("/tmp/runs") == b"x\n" * 80
    kinds = [change.split()[0] for change in changes(sandbox)]
    assert kinds and kinds == ["pause", "resume"] * (len(kinds) // 2)


@pytest.mark.parametrize("shared", [False, True], ids=["own store", "shared store"])
def test_gc_leaves_what_a_paused_sandbox_has_yet_to_read(start_server, tmp_path, shared):
    config = f'store = "{tmp_path}/store"\n' * shared + "mounts.max_idle = 0"
    server = start_server(config, base=False)
    server.import_image(make_root(tmp_path / "root", unread=4 * MIB), "task")
    sandbox = server.create("task")
    sandbox.pause()
    server.delete("/v1/images", name="task").expect(204)
    assert server.finish("/v1/gc", empty_cache=True)["removed_layers"] == 0
    server.restart()
    assert server.finish("/v1/gc", empty_cache=True)["removed_layers"] == 0
    assert sandbox.output("sha256sum /data/unread") == checksum_line("unread", 4 * MIB)

    sandbox.pause()
    sandbox.delete()
    wait_until(
        lambda: (
            server.finish("/v1/gc")
            and not list(server.folder.glob("**/layers/*/*.erofs"))
            and not list(tmp_path.glob("store/layers/*/*.erofs"))
        ),
        "the layer to go",
    )


def test_bad_pauses_and_leases_are_refused(server, sandbox):
    for verb in ("pause", "resume"):
        server.post(f"/v1/sandboxes/absent/{verb}").error(404, "not_found")
        assert server.post(f"/v1/jobs/empty/{verb}").expect(200).json()["sandboxes"] == 0
    server.post("/v1/jobs/j/pause", wait_reclaim="x").error(400, "invalid_request", "wait_reclaim")
    create = server.post("/v1/sandboxes", {"image": "base", "ttl_paused_stop": -1})
    create.error(400, "invalid_request", "ttl_paused_stop")
    for field, value in [
        *(("ttl_s", None), ("ttl_s", 0), ("ttl_s", 0.09), ("ttl_s", "1"), ("ttl_s", 1e300)),
        *(("remove_after_s", -1), ("remove_after_s", 1e300), ("remove_after", 1)),
    ]:
        answer = server.put("/v1/jobs/bad/lease", {"ttl_s": 1, field: value})
        answer.error(400, "invalid_request", field)
    assert server.job("bad")["lease"] is None


def test_a_pause_gives_up_on_a_stalled_upload(long_pause):
    waiting, _ = long_pause
    server = next(iter(waiting)).client
    sandbox = server.create()

    def pieces():
        yield b"first "
        sandbox.wait_for("ls /tmp/.dsec-*")
        answer = server.post(f"{sandbox.route}/pause")
        assert answer.error(503, "no_capacity", fault="platform")["retryable"]
        yield b"second"

    sandbox.write("/tmp/f", pieces())
    assert changes(sandbox) == []
    assert sandbox.read("/tmp/f") == b"first second"


def test_a_command_outlasts_a_pause_far_longer_than_its_timeout(long_pause):
    waiting, clock = long_pause
    assert Server.receive(clock).expect(200).json()["outcome"] == "timed_out"
    for sandbox, connection in waiting.items():
        assert sandbox.state() == "paused" and not is_answered(connection)
        open_gate(sandbox)
        result = Server.receive(connection).expect(200).json()
        assert (result["outcome"], result["stdout"]) == ("exited", "open\n")
