"""Idle sandboxes give their memory back, and are none the worse for it."""

import pytest
from harness import wait_until
from harness.load import ENDLESS, MIB, hold
from harness.vms import vm_config

CONFIG = "memory.idle_s = 0.2\ncontainer.warm_pool = 0\n"
FILL = "head -c 40M /dev/urandom >/tmp/data; cksum /tmp/data"


def until_bare(server):
    wait_until(lambda: not server.container_cgroups(), "the idle sandbox's cgroups to go")


def test_an_idle_sandbox_gives_up_its_cgroups_and_gets_its_limits_back(start_server):
    server = start_server(CONFIG)
    sandbox = server.create(memory_limit_mb=64, pids_limit=16, cpu_cores_limit=0.5)
    checksum = sandbox.output(FILL)
    used = sandbox.usage()
    until_bare(server)
    assert sandbox.usage() == dict.fromkeys(used, 0) | {"cpu_ms": used["cpu_ms"]}

    assert sandbox.output("cksum /tmp/data") == checksum
    assert sandbox.run("tail /dev/zero")["outcome"] == "out_of_memory"
    until_bare(server)
    server.restart()
    slowed = sandbox.run(ENDLESS, timeout_s=0.6)
    assert slowed["outcome"] == "timed_out" and slowed["cpu_ms"] < 0.75 * slowed["wall_ms"]
    assert "fork" in sandbox.run("sh -c 'for i in $(seq 40); do sleep 600 & done'")["stderr"]


@pytest.mark.parametrize("act", ["read", "pause", "fork", "snapshot", "verify", "start", "delete"])
def test_a_sandbox_without_cgroups_does_all_that_any_can(start_server, act):
    server = start_server(CONFIG)
    sandbox = server.create()
    sandbox.output("echo kept >/opt/file")
    until_bare(server)
    match act:
        case "read":
            assert sandbox.read("/opt/file") == b"kept\n"
        case "pause":
            assert sandbox.pause()["state"] == "paused"
            assert sandbox.output("cat /opt/file", shell="a") == "kept\n"
        case "fork":
            assert sandbox.fork(count=1)[0].read("/opt/file") == b"kept\n"
        case "snapshot":
            assert server.create(sandbox.snapshot("s")["name"]).read("/opt/file") == b"kept\n"
        case "verify":
            assert sandbox.verify("cat /opt/file", keep=["/opt"])["stdout"] == "kept\n"
        case "start":
            assert next(sandbox.events(sandbox.start("cat /opt/file")))["data"] == b"kept\n"
        case "delete":
            sandbox.delete()
            wait_until(lambda: not server.container_folders(), "it to be freed")


def test_processes_and_shared_memory_stay_and_mapped_pages_come_back(start_server):
    server = start_server(CONFIG)
    sandbox, in_memory = server.create(), server.create()
    in_memory.output("head -c 8M /dev/zero >/dev/shm/file")
    sandbox.output(FILL)
    mapper = """
import mmap, os, time
pages = mmap.mmap(os.open("/tmp/data", 0), 0, prot=mmap.PROT_READ)
pages[::4096]
open("/tmp/mapped", "w")
time.sleep(600)
"""
    busy = sandbox.begin("until [ -e /tmp/go ]; do sleep 0.01; done")  # So that it is not yet idle.
    sandbox.start(None, argv=["python3", "-Sc", mapper])
    sandbox.wait_for("test -e /tmp/mapped")
    assert sandbox.usage()["shared_bytes"] > 40 * MIB
    sandbox.write("/tmp/go", b"")
    server.receive(busy).expect(200)
    wait_until(lambda: sandbox.usage()["cache_bytes"] < 4 * MIB, "its cache to go")
    assert in_memory.usage()["private_bytes"] >= 8 * MIB

    # The prefetch runs beside the command, which only looks.
    resident = """
import ctypes, mmap, os, time
pages = mmap.mmap(os.open("/tmp/data", os.O_RDWR), 0)
start, flags = ctypes.byref(ctypes.c_char.from_buffer(pages)), (ctypes.c_char * 10240)()
while ctypes.CDLL(None).mincore(start, len(pages), flags) or flags.raw.count(1) < 9000:
    time.sleep(0.01)
"""
    sandbox.output(argv=["python3", "-Sc", resident], timeout_s=20)


def test_a_microvm_gives_back_what_it_frees_and_its_template_stays_whole(start_server):
    server = start_server("memory.idle_s = 2\n" + vm_config())
    vm, sibling = (server.create(backend="microvm", memory_limit_mb=512) for _ in range(2))
    vm.output("head -c 100M /dev/zero >/dev/shm/freed; head -c 60M /dev/zero >/tmp/cached; sync")
    before = vm.usage()["private_bytes"]
    vm.output("rm /dev/shm/freed")
    wait_until(lambda: vm.usage()["private_bytes"] < before - 130 * MIB, "the VM to shrink", 90)
    vm.pause()
    assert vm.output("tr -d '\\0' </tmp/cached | wc -c; wc -c </tmp/cached") == f"0\n{60 * MIB}\n"
    for other in (sibling, server.create(backend="microvm", memory_limit_mb=512)):
        assert other.output(hold(20, 0) + "; echo sound") == "sound\n"
