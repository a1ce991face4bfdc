"""After the server's death at any moment, the next one adopts what lives and frees the rest."""

import contextlib
import itertools
import os
import random
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import host, wait_until

NO_POOL = "container.warm_pool = 0"


def assert_holds_only(server, count):
    wait_until(lambda: len(server.container_folders()) == count, f"{count} container folders")
    wait_until(lambda: len(server.container_cgroups()) == count, f"{count} container cgroups")
    wait_until(lambda: len(server.sandbox_processes()) == count, f"{count} agents alone")


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_a_sandbox_is_adopted_with_all_that_it_holds(start_server, signal_number):
    server = start_server()
    key = server.api_key
    sandbox = server.create(key="k", labels={"a": "b"}, env={"E": "env"}, memory_limit_mb=64)
    sandbox.output("echo file > /tmp/f; V=shell", shell="a")
    process = sandbox.start("echo before; cat")
    deleted = server.create()
    deleted.delete()

    server.restart(signal_number)
    assert server.api_key == key
    assert server.sandboxes() == [sandbox.created]
    assert deleted.describe()["stop_reason"] == "deleted"
    assert sandbox.output("echo $E $V $(< /tmp/f)", shell="a") == "env shell file\n"
    assert sandbox.run("python3 -c 'b\"x\" * (1 << 30)'")["outcome"] == "out_of_memory"
    server.post(f"{process}/stdin", b"after\n", close="true").expect(204)
    assert b"".join(event["data"] for event in sandbox.events(process)) == b"before\nafter\n"


def test_a_new_sandbox_does_not_share_host_ids_with_an_adopted_one(start_server):
    server = start_server()
    adopted = server.create()
    server.restart()
    sandboxes = [adopted, *(server.create() for _ in range(6))]
    assert len({sandbox.output("cat /proc/self/uid_map") for sandbox in sandboxes}) == 7


def test_the_ttl_and_disk_limit_still_apply_after_a_restart(start_server):
    server = start_server()
    idle = server.create(ttl_running_stop=2)
    small = server.create(disk_limit_mb=16)
    server.restart()
    fill = "for i in $(seq 200); do head -c 1M /dev/zero > /tmp/$i || exit 9; sleep 0.02; done"
    assert small.run(fill)["exit_code"] == 9
    wait_until(lambda: idle.describe()["stop_reason"] == "idle_ttl", "the TTL")


def test_a_sandbox_that_died_while_the_server_was_down_is_lost_and_freed(start_server):
    server = start_server(NO_POOL)
    sandbox = server.create()
    [agent] = server.sandbox_processes()
    server.kill()
    os.kill(agent, signal.SIGKILL)
    wait_until(lambda: not host.is_alive(agent), "the agent to die")

    server.start()
    assert sandbox.describe()["state"] == "lost"
    sandbox.try_run("true").error(410, "sandbox_lost", fault="platform")
    assert_holds_only(server, 0)


def test_sandboxes_outlive_the_servers_helper_processes(start_server):
    server = start_server(NO_POOL)
    sandbox = server.create()
    helpers = set(server.processes()) - set(server.sandbox_processes()) - {server.pid}
    assert helpers
    for pid in helpers:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(host.is_alive, helpers)), "the helpers to die")

    assert sandbox.output("echo old") == "old\n"
    assert server.create().output("echo new") == "new\n"
    server.restart()
    assert sandbox.output("echo old") == "old\n"
    assert server.create().output("echo new") == "new\n"


@pytest.mark.parametrize("seed", range(3))
def test_kills_during_a_burst_never_make_or_run_anything_twice(start_server, seed):
    server = start_server()
    chance = random.Random(seed)
    numbers = itertools.count()
    kills_are_over = threading.Event()
    finished = {}

    def rollout(number):
        body = {"image": "base", "key": f"k{number}"}
        created = server.persist("POST", "/v1/sandboxes", body).expect(200, 201).json()
        route = f"/v1/sandboxes/{created['id']}"
        for step, expected in (("a", "a"), ("b", "ab"), ("c", "abc")):
            command = f"printf {step} >> /tmp/log; cat /tmp/log"
            body = {"command": command, "step": step, "shell": "s" if step == "b" else None}
            answer = server.persist("POST", f"{route}/commands", body)
            assert answer.expect(200).json()["stdout"] == expected
        if number % 4:
            server.persist("DELETE", route).expect(204)
        finished[created["id"]] = "stopped" if number % 4 else "running"

    def work():
        while not kills_are_over.is_set():
            rollout(next(numbers))

    with ThreadPoolExecutor(6) as pool:
        workers = [pool.submit(work) for _ in range(6)]
        try:
            for _ in range(8):
                goal = len(finished) + chance.randint(1, 5)
                wait_until(
                    lambda goal=goal: len(finished) >= goal or any(w.done() for w in workers),
                    "the burst to make progress",
                )
                time.sleep(chance.uniform(0, 0.02))  # Picks the moment; it waits for nothing.
                server.kill()
                if chance.random() < 0.4:
                    server.launch()
                    time.sleep(chance.uniform(0, 0.05))  # A moment in the middle of recovery.
                    server.kill()
                server.start()
        finally:
            kills_are_over.set()
        for worker in workers:
            worker.result()

    assert {s["id"]: s["state"] for s in server.sandboxes(state="all")} == finished
    server.config_path.write_text(NO_POOL)
    server.restart()
    live = [sandbox["id"] for sandbox in server.sandboxes()]
    for sandbox_id in live:
        body = {"command": "exit", "shell": "s"}
        server.post(f"/v1/sandboxes/{sandbox_id}/commands", body).expect(200)
    assert_holds_only(server, len(live))


def test_a_sandbox_from_another_boot_is_lost_even_if_its_pid_is_alive(start_server):
    server = start_server("container.warm_pool = 0")
    sandbox = server.create()
    server.kill()
    boot_id = host.read("/proc/sys/kernel/random/boot_id").strip()
    with contextlib.closing(sqlite3.connect(server.state_dir / "node/state.db")) as database:
        database.execute("UPDATE sandboxes SET handle = replace(handle, ?, 'earlier')", [boot_id])
        database.commit()
    server.start()

    described = sandbox.describe()
    assert (described["state"], described["stop_reason"]) == ("lost", "node_lost")
    sandbox.try_run("true").error(410, "sandbox_lost", fault="platform")
    assert not server.container_folders()
