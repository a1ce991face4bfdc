"""Creates queue for room, and are refused clearly when there is none."""

from concurrent.futures import ThreadPoolExecutor

from harness import host, wait_until
from harness.pauses import is_answered


def queue(server, **fields):
    """Sends a create that must wait."""
    connection = server.send("POST", "/v1/sandboxes", {"image": "base", **fields})
    server.get("/healthz")  # The server has seen the earlier request once this is answered.
    return connection


def assert_no_capacity(server, naming="", **fields):
    answer = server.post("/v1/sandboxes", {"image": "base", **fields})
    error = answer.error(503, "no_capacity", naming, fault="platform")
    assert (error["retryable"], error["executed"]) == (True, "no")
    assert int(answer.headers["Retry-After"]) >= 1


def test_a_full_node_refuses_after_the_wait_and_names_the_limit(start_server):
    server = start_server("admission.max_sandboxes = 1")
    holder = server.create(key="holder")
    assert_no_capacity(server, "max_sandboxes", wait_s=0)
    assert_no_capacity(server, "max_sandboxes", wait_s=0.3, key="k")
    assert server.create(key="holder", wait_s=0).id == holder.id

    holder.delete()
    server.post("/v1/sandboxes", {"image": "base", "key": "k"}).expect(201)


def test_queued_creates_get_room_in_order_and_the_queue_is_bounded(start_server):
    server = start_server("[admission]\nmax_sandboxes = 1\nmax_queued = 3")
    holder = server.create().id
    waiting = [queue(server) for _ in range(3)]
    assert_no_capacity(server, wait_s=600)

    while waiting:
        assert not any(map(is_answered, waiting))
        server.delete(f"/v1/sandboxes/{holder}").expect(204)
        holder = server.receive(waiting.pop(0)).expect(201).json()["id"]


def test_deleting_a_job_also_ends_its_queued_creates(start_server):
    server = start_server("admission.max_sandboxes = 1")
    server.create(job="j")
    waiting = queue(server, job="j")
    server.delete("/v1/jobs/j").expect(204)
    server.receive(waiting).error(410, "sandbox_stopped")
    assert not server.sandboxes()


def test_a_burst_larger_than_the_node_all_gets_through(start_server):
    server = start_server("admission.max_sandboxes = 4")

    def rollout(_):
        sandbox = server.create()
        running = len(server.sandboxes(state="running"))
        sandbox.output("true")
        sandbox.delete()
        return running

    with ThreadPoolExecutor(48) as pool:
        assert max(pool.map(rollout, range(96))) <= 4


def test_a_client_that_leaves_the_queue_gives_up_its_place(start_server):
    server = start_server("admission.max_sandboxes = 1")
    holder = server.create()
    queue(server).close()
    patient = queue(server, wait_s=20)
    holder.delete()
    server.receive(patient).expect(201)


def test_memory_requests_are_reserved_also_after_a_restart(start_server):
    server = start_server()
    total_mb = int(host.read("/proc/meminfo").split()[1]) // 1024
    most = {"memory_limit_mb": total_mb // 2, "memory_request_mb": total_mb // 2}
    holder = server.create(**most)
    assert_no_capacity(server, "memory", wait_s=0, **most)
    server.restart()
    assert_no_capacity(server, "memory", wait_s=0, **most)

    waiting = queue(server, **most)
    holder.delete()
    server.receive(waiting).expect(201)


def test_a_request_that_can_never_fit_is_refused_without_queueing(server):
    total_mb = int(host.read("/proc/meminfo").split()[1]) // 1024
    body = {"memory_limit_mb": total_mb * 2, "memory_request_mb": total_mb * 2, "wait_s": 600}
    answer = server.post("/v1/sandboxes", {"image": "base", **body}).expect(400, 503)
    assert "memory" in answer.json()["error"]["message"]


def test_creates_are_refused_while_the_disk_reserve_is_short(start_server):
    server = start_server("admission.disk_reserve_mb = 1_000_000_000")
    assert_no_capacity(server, "disk", wait_s=0)


def test_a_sandbox_has_at_most_64_shells(sandbox):
    for number in range(64):
        sandbox.output("true", shell=f"s{number}")
    assert sandbox.try_run("true", shell="more").error(429, "quota_exceeded")["retryable"]
    sandbox.run("exit", shell="s0")
    sandbox.output("true", shell="more")


def test_a_sandbox_runs_at_most_256_things_at_once(server, sandbox):
    routes = [sandbox.start("exec sleep 600") for _ in range(256)]
    assert sandbox.try_run("true", step="s").error(429, "quota_exceeded")["retryable"]
    server.delete(routes[0]).expect(204)
    wait_until(lambda: sandbox.try_run("true", step="s").status == 200, "room for a command")
