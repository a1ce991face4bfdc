"""What only the guest can show. The file's name keeps it out of the default test run."""

import os
import signal
from pathlib import Path

import pytest
from harness import host
from harness.load import MIB, spin
from harness.server import run_dsec
from harness.waiting import wait_until

CGROUPS = Path("/sys/fs/cgroup")
HAS_QUOTAS = os.environ["DSEC_GUEST_DISK"].endswith("-quota")
needs_quotas = pytest.mark.skipif(not HAS_QUOTAS, reason="needs a --disk with quotas")


def test_doctor_describes_this_machine(server):
    done = run_dsec("doctor", "--state-dir", server.state_dir)
    assert done.returncode == 0, done.stdout
    assert ["ok", "cgroups", "v2"] in [line.split() for line in done.stdout.splitlines()]
    assert ("disk limits are project quotas" in done.stdout) == HAS_QUOTAS, done.stdout


def test_sandboxes_survive_the_restart_of_a_service(start_server):
    server = start_server()
    own = CGROUPS / host.read("/proc/self/cgroup").strip().removeprefix("0::/")
    service = own.with_name("dsec.service")
    service.mkdir()
    server.down()
    (service / "cgroup.procs").write_text("0")
    try:
        server.start()
    finally:
        (own / "cgroup.procs").write_text("0")
    sandbox = server.create()
    sandbox.output("V=1; sleep 600 &", shell="a")

    (service / "cgroup.kill").write_text("1")
    wait_until(lambda: not server.is_running, "the server to die with its service")
    wait_until(lambda: not host.read(service / "cgroup.procs"), "the service to empty")
    service.rmdir()
    server.start()
    assert sandbox.output("kill -0 $! && echo $V", shell="a") == "1\n"


def test_a_parent_cgroup_holds_the_sandboxes_and_bounds_their_memory(start_server):
    parent = CGROUPS / "dsec.slice"
    parent.mkdir()
    (CGROUPS / "cgroup.subtree_control").write_text("+cpu")
    (parent / "memory.max").write_text(str(1024 * MIB))
    server = start_server('[container]\ncgroup_parent = "/dsec.slice"')
    assert server.cgroups() == [parent / server.cgroup_name]
    assert host.read(server.cgroups()[0] / "sandboxes/memory.max") == f"{768 * MIB}\n"
    assert server.create().output("echo alive") == "alive\n"


def test_free_follows_the_memory_in_use(server):
    sandbox = server.create(memory_limit_mb=256)
    used = "free -m | awk '/^Mem/ { print $2 - $7 }'"
    before = int(sandbox.output(used))
    sandbox.output("head -c 64M /dev/zero > /dev/shm/a; head -c 64M /dev/zero > /tmp/cached")
    assert 56 <= int(sandbox.output(used)) - before <= 80


@pytest.mark.parametrize("fields", [{}, {"shell": "a"}], ids=["fresh", "shell"])
def test_time_lost_to_its_own_cpu_limit_is_no_stall(server, fields):
    result = server.create(cpu_cores_limit=0.25).run(spin(0.6), **fields)
    assert 600 <= result["cpu_ms"] < result["wall_ms"] / 2, result
    assert result["stalled_ms"] < result["wall_ms"] / 5, result


def test_batch_work_gives_way(server):
    batch = server.create(qos="batch")
    normal = server.create()
    batch.output("for i in $(seq $((2 * $(nproc)))); do while :; do :; done & done")
    result = normal.run(spin(2))
    assert result["cpu_ms"] > result["wall_ms"] * 0.7, result


def test_a_pause_gives_memory_back_and_loses_nothing(has_swap, start_server, capsys):
    server = start_server()
    sandbox = server.create(memory_limit_mb=256)
    program = """
import hashlib, os
held = os.urandom(1 << 20) * 64
before = hashlib.md5(held).digest()
open("/tmp/up", "w")
input()
print(hashlib.md5(held).digest() == before)
"""
    process = sandbox.start(None, argv=["python3", "-Sc", program])
    checksums = sandbox.output(
        "seq 9000000 | head -c 48M >/tmp/f; head -c 16M /tmp/f >/dev/shm/f; cksum /tmp/f /dev/shm/f"
    )
    sandbox.wait_for("test -e /tmp/up")

    def used(name="current"):
        return int(host.read(server.cgroups()[0] / f"sandboxes/memory.{name}"))

    before = used()
    reclaimed = sandbox.pause()["reclaimed_bytes"]
    after, swapped = used(), used("swap.current")
    with capsys.disabled():
        sizes = {"in use": before, "reclaimed": reclaimed, "left": after, "in swap": swapped}
        print("\nMiB:", ", ".join(f"{name} {size / MIB:.1f}" for name, size in sizes.items()))
    assert reclaimed == pytest.approx(before - after, abs=4 * MIB)
    if has_swap:
        assert after < 16 * MIB and swapped > 76 * MIB
    else:
        assert 80 * MIB < after < 96 * MIB and reclaimed > 44 * MIB

    server.restart()
    assert sandbox.output("cksum /tmp/f /dev/shm/f") == checksums
    server.post(f"{process}/stdin", b"\n").expect(204)
    assert b"".join(event["data"] for event in sandbox.events(process)) == b"True\n"
    # Swap is for the pause alone: a running sandbox cannot use it to pass its limit.
    assert sandbox.run("python3 -Sc 'b\"x\" * (300 << 20)'")["outcome"] == "out_of_memory"


@needs_quotas
def test_df_shows_the_quota_and_its_use(server):
    sandbox = server.create(disk_limit_mb=48)
    sandbox.output("head -c 10M /dev/zero > /tmp/f; sync /tmp/f")
    size, used = map(int, sandbox.output("df -m --output=size,used / | tail -1").split())
    assert size == 48
    assert 10 <= used <= 12


@needs_quotas
@pytest.mark.parametrize("user", ["root", "user"])
@pytest.mark.parametrize("write", ["fallocate -l 1M $i", "head -c 1M /dev/zero > $i"])
def test_the_quota_is_exact_and_a_full_sandbox_takes_commands(server, write, user):
    sandbox = server.create(disk_limit_mb=16, init_user=user, workdir="/tmp")
    sandbox.output(f"for i in $(seq 40); do {write} || break; done")
    assert 15 * MIB <= int(sandbox.output("cat [0-9]* | wc -c")) <= 16 * MIB
    for fields in ({}, {"shell": "a"}):
        assert sandbox.output("cat", stdin="alive", **fields) == "alive"
    upload = server.put(f"{sandbox.route}/files", bytes(2 * MIB), path="/tmp/upload")
    upload.error(413, "disk_limit_exceeded")
    sandbox.output("rm /tmp/[0-9]*")
    sandbox.wait_for("head -c 15M /dev/zero > /tmp/f")


@needs_quotas
def test_the_quota_counts_files_that_are_deleted_but_mapped(server):
    program = """
import ctypes, os, tempfile
for count in range(40):
    with tempfile.TemporaryFile() as file:
        try:
            os.posix_fallocate(file.fileno(), 0, 1 << 20)
        except OSError:
            break
        ctypes.CDLL(None).mmap(None, 4096, 1, 1, file.fileno(), 0)
print(count)
"""
    assert server.create(disk_limit_mb=16).output(argv=["python3", "-c", program]) == "15\n"


@needs_quotas
def test_a_quota_outlasts_a_restart_and_is_not_passed_on(start_server):
    server = start_server("[container]\nwarm_pool = 0")
    first = server.create(disk_limit_mb=16)
    first.output("fallocate -l 12M /tmp/a")
    server.restart(signal.SIGKILL)
    assert first.run("fallocate -l 12M /tmp/b")["exit_code"] == 1
    first.delete()
    wait_until(lambda: not server.container_folders(), "the first sandbox to be freed")
    server.create(disk_limit_mb=32).output("fallocate -l 15M /tmp/a && fallocate -l 15M /tmp/b")
