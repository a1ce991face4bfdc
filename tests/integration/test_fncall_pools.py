"""Queues, the life of workers, and faults that are the platform's."""

import os
import signal

from harness import host, wait_until
from harness.fncalls import body_of, call, held_call, output, try_call
from harness.small_image import checksum_line, make_root

NO_BLANKS = "container.warm_pool = 0\n"


def assert_retryable(answer, code, naming):
    assert answer.error(503, code, naming, fault="platform")["retryable"]


def test_calls_queue_within_a_bound_and_the_wait_is_not_their_time(start_server):
    server = start_server("fncall.max_running = 1\nfncall.max_queued = 2")
    with held_call(server) as first:
        first.running()
        queued = server.send("POST", "/v1/fncalls", body_of("true", "bash", timeout_s=1))
        assert_retryable(try_call(server, "", wait_s=1.2), "no_capacity", "fncall.max_running")
        with held_call(server) as last:
            wait_until(
                lambda: "max_queued" in try_call(server, "", wait_s=0).json()["error"]["message"],
                "the queue to fill",
            )
            first.finish()
            result = server.receive(queued).expect(200).json()
            assert (result["outcome"], result["queue_ms"] > 1000) == ("exited", True)
            last.finish()


def test_a_call_ends_when_its_client_leaves(start_server):
    server = start_server("fncall.max_running = 1")
    with held_call(server) as held:
        held.running()
    assert output(server, "print(1)", wait_s=60) == "1\n"
    wait_until(lambda: not held.find(), "the call to end")


def test_a_killed_worker_is_the_platforms_fault_unless_it_was_idle(start_server):
    server = start_server(NO_BLANKS)
    with held_call(server) as held:
        os.kill(held.worker(), signal.SIGKILL)
        assert_retryable(server.receive(held.connection), "no_capacity", "worker was lost")
    with held_call(server) as held:
        worker = held.worker()
        held.finish()
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: not host.is_alive(worker), "the worker to end")
    assert output(server, "echo 1", "bash") == "1\n"


def test_a_kill_for_the_nodes_memory_is_never_a_result(start_server):
    total_mb = int(host.read("/proc/meminfo").split()[1]) // 1024
    server = start_server(f"admission.memory_reserve_mb = {total_mb - 200}")
    code = "held = b'x' * (400 << 20)"
    assert_retryable(try_call(server, code, memory_limit_mb=1024), "no_capacity", "memory")
    assert call(server, code, memory_limit_mb=32)["outcome"] == "out_of_memory"


def test_a_failed_read_of_the_store_is_never_a_result(start_server, mount_3fs, tmp_path):
    mount = mount_3fs()
    config = f'store = "{mount.path}/dsec"\ncache.patience_s = 1\ncache.prefetch = false'
    server = start_server(config, base=False)
    server.import_image(make_root(tmp_path / "root", a=1 << 20), "task")
    output(server, "cat /usr/bin/* /usr/lib/*/* >/dev/null", "bash", image="task")
    code = "sha256sum /data/a; true"
    mount.fail()
    assert_retryable(try_call(server, code, "bash", image="task"), "store_unavailable", "void")
    mount.heal()
    assert output(server, code, "bash", image="task") == checksum_line("a", 1 << 20)


def test_idle_workers_are_bounded(start_server):
    server = start_server(NO_BLANKS + "fncall.max_idle = 2")
    for limit in range(100, 105):
        output(server, "", "bash", memory_limit_mb=limit)
    wait_until(lambda: len(server.container_folders()) == 2, "three to go")


def test_an_idle_worker_expires(start_server):
    server = start_server(NO_BLANKS + "fncall.idle_s = 0.1")
    output(server, "")
    wait_until(lambda: not server.container_cgroups(), "the worker to expire")


def test_idle_workers_give_way_to_sandboxes_and_to_gc(start_server):
    server = start_server(NO_BLANKS + "admission.max_sandboxes = 1")
    output(server, "")
    sandbox = server.create()
    assert_retryable(try_call(server, "", wait_s=0), "no_capacity", "max_sandboxes")
    sandbox.delete()
    output(server, "")
    server.finish("/v1/gc")
    assert server.store()["mounted_layers"] == 0


def test_workers_end_with_their_server(start_server):
    server = start_server(NO_BLANKS)
    output(server, "")
    with held_call(server) as held:
        held.running()
        server.kill()
        wait_until(lambda: not server.sandbox_processes(), "the workers to end")
    server.start()
    assert not server.container_cgroups() | server.container_folders()
    assert output(server, "print(1)") == "1\n"
