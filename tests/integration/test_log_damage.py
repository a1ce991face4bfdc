"""A log that is torn, damaged or cannot be written."""

import contextlib
import http.client
import os
import signal
import subprocess

from harness import wait_until
from harness.logs import COUNT, MIB

HEADER_BYTES, HEAD_BYTES, HASH_BYTES = 32, 17, 32


def lines_of(sandbox):
    return sandbox.client.get(f"{sandbox.route}/trajectory").expect(200).json_lines()


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x10
    path.write_bytes(content)


def cut_out(path, start, end):
    content = path.read_bytes()
    path.write_bytes(content[:start] + content[end:])


@contextlib.contextmanager
def unwritable(path):
    """Permissions would not stop root, nor a descriptor that is already open."""
    subprocess.run(["chattr", "+i", path], check=True)
    try:
        yield
    finally:
        subprocess.run(["chattr", "-i", path], check=True)


def test_a_torn_tail_is_repaired_and_the_command_that_lost_its_result_is_not_rerun(start_server):
    server = start_server()
    cuts = [1, HASH_BYTES, HASH_BYTES + 1]
    sandboxes = [server.create() for _ in cuts]
    for sandbox in sandboxes:
        sandbox.output("echo whole", step="whole")
        sandbox.output(COUNT, step="torn")
    server.kill()
    for serial, cut in enumerate(cuts, 1):
        log = server.trajectory_file(serial)
        os.truncate(log, log.stat().st_size - cut)
    server.start()

    for sandbox in sandboxes:
        assert sandbox.run("echo whole", step="whole")["replayed"]
        answer = sandbox.try_run(COUNT, step="torn")
        if answer.status != 200:
            answer.error(409, "step_interrupted", fault="platform")
        assert sandbox.output("cat /tmp/runs", step="next") == "x\n"
    server.restart()
    for sandbox in sandboxes:
        assert [entry["step"] for entry in sandbox.trajectory()] == [None, "whole", "torn", "next"]


def test_the_start_of_a_record_at_the_end_is_dropped_and_nothing_else(start_server):
    server = start_server()
    lengths = [1, HEAD_BYTES - 1, HEAD_BYTES, HEAD_BYTES + 5]
    cases = []
    for serial, length in enumerate(lengths, 1):
        sandbox, log = server.create(), server.trajectory_file(serial)
        sandbox.output("echo whole", step="whole")
        cases.append((sandbox, log, log.stat().st_size + length, sandbox.trajectory()))
        sandbox.output("true")  # With no step, which would show that its record had been whole.
    server.kill()
    for _, log, size, _ in cases:
        os.truncate(log, size)
    server.start()

    for sandbox, _, _, entries in cases:
        assert sandbox.trajectory() == entries
        assert sandbox.memo("torn", value="2")["value"] == "2"
        assert sandbox.trajectory()[-1]["result"] == {"value": 2}


def test_damage_elsewhere_is_reported_and_never_skipped(start_server):
    server = start_server()
    # Each takes the log, and where the entry of the step "b" starts and ends.
    damages = {
        **{f"head {n}": lambda log, start, _, n=n: flip(log, start + n) for n in range(HEAD_BYTES)},
        "payload": lambda log, start, _: flip(log, start + HEAD_BYTES + 2),
        "hash": lambda log, _, end: flip(log, end - 1),
        "missing entry": cut_out,
        "missing byte": lambda log, start, _: cut_out(log, start + 20, start + 21),
    }
    cases = {}
    for serial, name in enumerate(damages, 1):
        sandbox, log = server.create(), server.trajectory_file(serial)
        sizes = []
        for step in "abc":
            sandbox.output(f"echo {step}", step=step)
            sizes.append(log.stat().st_size)
        cases[name] = (sandbox, log, sizes[:2], sandbox.trajectory())
    healthy = server.create()
    server.kill()
    for name, (_, log, span, _) in cases.items():
        damages[name](log, *span)
    damaged = {log: log.read_bytes() for _, log, _, _ in cases.values()}
    server.start()

    for name, (sandbox, log, _, entries) in cases.items():
        *before, last = lines_of(sandbox)
        assert last.get("error", {}).get("code") == "log_damaged", name
        assert last["event"] == "error" and before[:2] == entries[:2], name
        assert all(entry["result"] is None for entry in before[2:]), name
        error = sandbox.try_run("echo b", step="b").error(500, "log_damaged", fault="platform")
        assert not error["retryable"], name
        assert log.read_bytes().startswith(damaged[log]), f"{name}: the evidence was changed"
        sandbox.delete()
    assert healthy.output("echo untouched") == "untouched\n"


def test_a_lost_header_file_or_end_of_a_stopped_log_is_damage(start_server):
    server = start_server()
    damages = {
        "header": lambda log: flip(log, 0),
        "header's end": lambda log: flip(log, HEADER_BYTES - 1),
        "last hash": lambda log: flip(log, -1),
        "empty": lambda log: log.write_bytes(b""),
        "missing": lambda log: log.unlink(),
        "stopped and torn": lambda log: os.truncate(log, log.stat().st_size - 1),
    }
    sandboxes = {name: server.create(job="damaged") for name in damages}
    for sandbox in sandboxes.values():
        sandbox.output("true", step="s")
    sandboxes["stopped and torn"].delete()
    server.kill()
    for serial, damage in enumerate(damages.values(), 1):
        damage(server.trajectory_file(serial))
    server.start()

    for name, sandbox in sandboxes.items():
        # With no entry to send first, the error may be the whole answer.
        last = server.get(f"{sandbox.route}/trajectory").json_lines()[-1]
        assert last.get("error", {}).get("code") == "log_damaged", name
    assert b"log_damaged" in server.get("/v1/jobs/damaged/trajectory").body


def test_damage_under_a_running_server_is_not_replayed(start_server):
    server = start_server()
    printed, read = server.create(), server.create()
    printed.output("echo $((111111 * 3))", step="s")
    printed.output("true")
    read.output("head -c 1M /dev/zero > /tmp/f")
    read.read("/tmp/f", step="s")
    log = server.trajectory_file(1)
    flip(log, log.read_bytes().index(b"333333"))
    [content] = server.state_dir.glob("node/contents/2/*")
    flip(content, MIB // 2)

    printed.try_run("echo $((111111 * 3))", step="s").error(500, "log_damaged", fault="platform")
    for route in ("files?path=/tmp/f&step=s", f"trajectory/{content.name}/content"):
        with contextlib.suppress(http.client.IncompleteRead, ConnectionResetError):
            server.get(f"{read.route}/{route}").error(500, "log_damaged", fault="platform")


def test_when_the_log_cannot_be_written_a_step_is_refused_before_it_runs(start_server):
    server = start_server()
    sandbox = server.create()
    sandbox.output("mkdir /tmp/made")
    with unwritable(server.trajectory_file(1)):
        for answer in (
            sandbox.try_run("touch /tmp/made/step", step="s"),
            sandbox.try_run("touch /tmp/made/plain"),
            server.post(f"{sandbox.route}/processes", {"command": "touch /tmp/made/process"}),
            server.put(f"{sandbox.route}/files", b"x", path="/tmp/made/file"),
            server.post(f"{sandbox.route}/fork", {}),
            sandbox.try_memo("m", value="1"),
        ):
            error = answer.expect(500, 503).json()["error"]
            assert (error["fault"], error["executed"]) == ("platform", "no"), error

    assert sandbox.output("ls -A /tmp/made") == ""
    assert not sandbox.run("touch /tmp/made/step", step="s")["replayed"]
    assert sandbox.memo("m", value="2")["value"] == "2"
    assert len(server.sandboxes()) == 1
    assert [entry["index"] for entry in sandbox.trajectory()] == list(range(5))


def test_a_result_that_could_not_be_logged_is_withheld_and_not_made_again(start_server):
    server = start_server()
    sandbox = server.create()
    command = f"{COUNT}; sleep 619; echo done"
    running = sandbox.begin(command, step="s")
    sleeper = wait_until(lambda: server.sandbox_process("sleep 619"), "the command to start")
    with unwritable(server.trajectory_file(1)):
        os.kill(sleeper, signal.SIGKILL)
        error = server.receive(running).expect(409, 500, 503).json()["error"]
    assert error["fault"] == "platform" and error["executed"] != "no"

    assert sandbox.run(command, step="s", timeout_s=5)["stdout"] == "done\n"
    assert sandbox.read("/tmp/runs") == b"x\n"
