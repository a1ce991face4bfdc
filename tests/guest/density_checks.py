"""Swap, KSM, core scheduling and NUMA. The last two need `--topology`."""

import ctypes
import os
from pathlib import Path

import pytest
from harness import host, wait_until
from harness.load import ENDLESS, MIB, capacity, hold, spin

PR_SCHED_CORE = 62
KERNEL = tuple(map(int, os.uname().release.split(".")[:2]))


def holder(server, mib, **fields):
    sandbox = server.create(**fields)
    sandbox.start(hold(mib))
    sandbox.wait_for("test -e /tmp/held")
    return sandbox


def cookie_of(pid):
    """None if the kernel or the CPU has no core scheduling."""
    cookie = ctypes.c_uint64()
    failed = ctypes.CDLL(None).prctl(PR_SCHED_CORE, 0, pid, 0, ctypes.byref(cookie))
    return None if failed else cookie.value


@pytest.mark.parametrize("has_swap", [True], indirect=True)
def test_an_idle_sandbox_goes_to_swap_and_is_prefetched(has_swap, start_server, capsys):
    sandbox = holder(start_server("memory.idle_s = 3"), 64)
    before = sandbox.usage()

    def once_swapped():
        usage = sandbox.usage()
        return usage if usage["private_bytes"] < 4 * MIB else None

    idle = wait_until(once_swapped, "its memory to go")
    assert idle["swapped_bytes"] > 64 * MIB
    with capsys.disabled():
        sizes = [(it["private_bytes"] + it["cache_bytes"]) / MIB for it in (before, idle)]
        print("\nMiB: in use {:.1f}, idle {:.1f}".format(*sizes))
    # The process still sleeps, so only a prefetch brings its pages back.
    sandbox.output("sleep 2")
    assert sandbox.usage()["private_bytes"] > 60 * MIB


def test_an_idle_sandbox_without_processes_keeps_no_cgroup(start_server):
    server = start_server("memory.idle_s = 1\ncontainer.warm_pool = 0")
    sandbox = server.create(memory_limit_mb=32)
    sandbox.output("seq 1000000 >/tmp/f; sync /tmp/f")
    wait_until(lambda: not server.container_cgroups(), "its cgroups to go")
    assert sandbox.output("tail -1 /tmp/f") == "1000000\n"
    assert sandbox.run("tail /dev/zero")["outcome"] == "out_of_memory"


def test_the_oom_killer_cannot_pick_the_server_and_spares_a_request(start_server):
    server = start_server(capacity(400))
    assert host.read(f"/proc/{server.pid}/oom_score_adj") == "-1000\n"
    growing = server.create(memory_limit_mb=160, memory_request_mb=160)
    promised, unpromised = holder(server, 170, memory_request_mb=200), holder(server, 110)
    assert growing.run(hold(140, 0))["exit_code"] == 0
    unpromised.wait_for_state("lost")
    assert promised.usage()["private_bytes"] > 170 * MIB


def test_the_fair_clock_leaves_out_what_neighbours_take(start_server):
    server = start_server()
    for _ in range(4 * os.cpu_count()):
        server.create().start(ENDLESS)
    sandbox = server.create()
    assert sandbox.run(spin(1), timeout_s=2)["outcome"] == "timed_out"
    assert sandbox.run(spin(1), timeout_s=2, clock="fair")["outcome"] == "exited"
    endless = sandbox.run(ENDLESS, timeout_s=1, clock="fair")
    assert endless["outcome"] == "timed_out" and 600 < endless["cpu_ms"] < 1400, endless


@pytest.mark.skipif(KERNEL < (6, 7), reason="a container's KSM needs Linux 6.7; see --kernel")
@pytest.mark.parametrize("opted_in", [False, True])
def test_ksm_merges_pages_only_on_opt_in(start_server, opted_in):
    assert Path("/guest-settings").exists(), "KSM is host-wide, so only a guest's is started"
    server = start_server(f"memory.ksm = {str(opted_in).lower()}")
    Path("/sys/kernel/mm/ksm/pages_to_scan").write_text("2000")
    holder(server, 32)
    assert host.read("/sys/kernel/mm/ksm/run") == f"{opted_in:d}\n"
    if opted_in:
        merged = "/sys/kernel/mm/ksm/pages_sharing"
        wait_until(lambda: int(host.read(merged)) > 7000, "its equal pages to merge")
        Path("/sys/kernel/mm/ksm/run").write_text("0")


@pytest.mark.skipif(cookie_of(0) is None, reason="needs --topology, and CONFIG_SCHED_CORE")
def test_batch_work_shares_a_core_only_with_batch_work(server):
    cookies = []
    for number, qos in enumerate(("batch", "batch", "latency")):
        server.create(qos=qos).start(f"exec sleep 60{number}")
        pid = wait_until(lambda n=number: server.sandbox_process(f"sleep 60{n}"), "it to start")
        cookies.append(cookie_of(pid))
    assert cookies[0] == cookies[1] != cookies[2] == cookie_of(server.pid) == 0
    own = f"import ctypes; print(ctypes.CDLL(None).prctl({PR_SCHED_CORE}, 1, 0, 0, 0))"
    assert server.create().output(argv=["python3", "-Sc", own]) == "-1\n"


@pytest.mark.skipif(not Path("/sys/devices/system/node/node1").exists(), reason="needs --topology")
def test_a_sandbox_stays_within_a_numa_node(server):
    server.create(cpu_cores_limit=1)
    lists = [server.create().output("cat /sys/devices/system/cpu/online") for _ in range(2)]
    assert lists == ["2,3\n", "0,1\n"]
