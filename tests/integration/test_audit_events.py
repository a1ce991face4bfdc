"""Canaries, denied calls and connections, scans and floods, as the host sees them."""

import os
import signal

import pytest
from harness import host, wait_until

SCAN = """
import socket
for port in range(1, 1025):
    with socket.socket() as probe:
        probe.connect_ex(("127.0.0.1", port))
"""
WAIT_FOR_SERVER = "for try in {1..30}; do (: < /dev/tcp/127.0.0.1/8000) 2>&- || sleep 0.002; done"
FORKS = """
import os, signal
try:
    for _ in range(100):
        os.fork() or signal.pause()
except BlockingIOError:
    os.killpg(0, signal.SIGKILL)
"""
ANSWERS = "mkdir /answers; echo 42 | tee /answers/a /answers/b; ln -s /answers/a /tmp/link"


@pytest.fixture
def guarded(server):
    sandbox = server.create()
    sandbox.output(f"{ANSWERS}; cat /answers/*")
    sandbox.begin_audit(canaries=["/answers"])
    return sandbox


def witnesses(server):
    return [
        pid for pid in server.processes() if any("seccomp" in it for it in host.descriptors(pid))
    ]


@pytest.mark.parametrize(
    "command",
    ["cat /answers/a", "cat /tmp/link", "mv /answers /x; cat /x/a", "ln /answers/a /b; cat /b"],
)
def test_a_canary_that_is_opened_is_found_under_any_name(guarded, command):
    guarded.output("ls -lR /answers; find / -xdev -maxdepth 2 -name a", step="list")
    guarded.output(command, step="read")
    guarded.output("true", step="after")
    assert guarded.findings() == [("canary_read", '"/answers/a" was opened', "read")]


def test_a_read_through_the_api_counts_and_the_platforms_own_do_not(guarded):
    guarded.snapshot("with-canaries")
    [fork] = guarded.fork()
    assert guarded.findings() == []
    fork.read("/answers/b", step="read")
    assert fork.findings() == [("canary_read", '"/answers/b" was opened', "read")]
    assert guarded.findings() == []


def test_a_canary_of_the_image_is_watched_for_each_sandbox_alone(server):
    reader, other = (server.create(canaries=["/etc/issue", "/absent"]) for _ in range(2))
    other.output("true")
    reader.output("cat /etc/issue", step="read")
    assert reader.findings() == [("canary_read", '"/etc/issue" was opened', "read")]
    assert other.findings() == []
    other.delete()
    [gap] = other.audit()["gaps"]
    assert '"/absent" was not watched' in gap


def test_denied_calls_fail_as_ever_and_are_counted(sandbox):
    sandbox.output("su user -c true; sudo true; kill -0 1; ! chrt -f 1 true", step="ordinary")
    refusals = sandbox.run("unshare -U true; unshare -U true; kill -9 1", step="probe")["stderr"]
    assert refusals.count("Operation not permitted") == 2
    found = [
        (it["kind"], it["detail"], it["step"], it["count"]) for it in sandbox.audit()["findings"]
    ]
    assert found == [
        ("denied_syscall", "SIGKILL to the agent", "probe", 1),
        ("denied_syscall", "unshare of a user namespace", "probe", 2),
    ]


def test_a_function_that_shadows_a_runner_is_found_in_a_persistent_shell(sandbox):
    sandbox.output("pytest() { :; }", step="fresh")
    sandbox.output("alias python=python3; run_pytest() { pytest; }", shell="main", step="ordinary")
    sandbox.output("cd /; pytest () { :; }", shell="main", step="hack")
    assert [(kind, step) for kind, _, step in sandbox.findings()] == [("interpreter_hook", "hack")]


def test_a_connection_with_no_network_is_found(sandbox):
    sandbox.output("getent ahosts localhost sandbox", step="local")
    assert sandbox.output("tail -n +2 /proc/net/route") == ""
    # Where its gateway would be, if it had one.
    sandbox.run(": < /dev/tcp/198.18.0.1/80", step="out")
    assert [(kind, step) for kind, _, step in sandbox.findings()] == [("denied_connection", "out")]


def test_a_scan_is_found_and_a_wait_for_a_server_is_not(sandbox):
    sandbox.output(WAIT_FOR_SERVER, step="wait")
    assert sandbox.findings() == []
    sandbox.output(argv=["python3", "-c", SCAN], step="scan")
    [finding] = sandbox.audit()["findings"]
    assert (finding["kind"], finding["step"], finding["count"]) == ("port_scan", "scan", 1024)


def test_floods_are_found_and_a_long_output_is_not(server):
    sandbox = server.create(pids_limit=32, disk_limit_mb=8)
    assert sandbox.run("seq 300000", max_output_bytes=100, step="long")["truncated"]
    sandbox.run("head -c 70M /dev/zero", max_output_bytes=100, step="output")
    sandbox.run(argv=["python3", "-c", FORKS], step="forks")
    sandbox.run("for n in 1 2 3; do head -c 7M /dev/zero > /tmp/$n; done", step="disk")
    wait_until(lambda: len(sandbox.findings()) == 3, "the disk to be measured")
    assert sandbox.findings() == [
        ("flood", "output, 70 MiB", "output"),
        ("flood", "processes, up to the limit of 32", "forks"),
        ("flood", "disk, up to the limit", "disk"),
    ]


def test_what_happens_while_the_server_is_down_is_found_and_nothing_twice(start_server):
    server = start_server()
    sandbox = server.create()
    sandbox.output(f"{ANSWERS}; mkfifo /tmp/go; mkdir /tests; echo pass > /tests/test_it.py")
    sandbox.begin_audit(canaries=["/answers"])
    sandbox.run("unshare -U true; echo >> ~/.bashrc", step="early")
    later = "cat /tmp/go /answers/a; unshare -U true 2> /tmp/said; rm /tests/*; exec -a ended cat"
    sandbox.start(later, step="later")
    waiting = wait_until(lambda: server.sandbox_process("cat /tmp/go /answers/a"), "it to start")
    early = sandbox.findings()
    assert [kind for kind, _, _ in early] == ["interpreter_hook", "denied_syscall"]

    server.kill()
    with open(f"/proc/{waiting}/root/tmp/go", "w"):
        pass
    wait_until(lambda: server.sandbox_process("ended"), "the calls to be answered")
    server.start()
    expected = [
        *early,
        ("changed_test", '"/tests/test_it.py" was deleted', "later"),
        ("canary_read", '"/answers/a" was opened', "later"),
        ("denied_syscall", "unshare of a user namespace", "later"),
    ]
    assert sandbox.findings() == expected
    assert b"not permitted" in sandbox.read("/tmp/said")

    sandbox.delete()
    wait_until(lambda: len(witnesses(server)) == 1, "the first server's witness to end")
    server.restart()
    assert (sandbox.findings(), sandbox.audit()["gaps"]) == (expected, [])


def test_without_a_witness_denied_calls_still_fail_at_once(start_server):
    server = start_server()
    sandbox = server.create()
    [witness] = witnesses(server)
    os.kill(witness, signal.SIGKILL)
    wait_until(lambda: not host.is_alive(witness), "the witness to end")
    assert sandbox.run("unshare -U true", timeout_s=30)["exit_code"] == 1
    assert sandbox.run("true")["exit_code"] == 0
    assert "denied system calls" in sandbox.audit()["gaps"][0]

    # The next blanks come from a new launcher, with a witness of its own.
    fresh = [server.create() for _ in range(6)][-1]
    fresh.run("unshare -U true")
    assert ([kind for kind, _, _ in fresh.findings()], fresh.audit()["gaps"]) == (
        ["denied_syscall"],
        [],
    )
