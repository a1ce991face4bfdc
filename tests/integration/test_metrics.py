"""GET /metrics and GET /v1/activity, on one machine."""

import re
import time

import pytest
from harness import Client, wait_until
from harness.metrics import scrape

COMMANDS = {"method": "POST", "route": "/v1/sandboxes/{id}/commands"}


def growth(before, after, name, **labels):
    return after.total(name, **labels) - sum(before.matching(name, **labels))


def test_requests_are_counted_and_timed_by_their_route(server, sandbox):
    before = scrape(server)
    sandbox.run("sleep 0.06")
    sandbox.run("exit 3")
    sandbox.try_run("true", timeout_s=-1).error(400, "invalid_request")
    server.get("/v1/nowhere").error(404, "not_found")
    Client(server.url, None).get("/v1/sandboxes").error(401, "unauthenticated")
    after = scrape(server)

    def grown(name, **labels):
        return growth(before, after, name, **labels)

    assert grown("dsec_requests_total", outcome="ok", **COMMANDS) == 2
    assert grown("dsec_requests_total", outcome="caller_fault", **COMMANDS) == 1
    assert grown("dsec_requests_total", outcome="caller_fault", route="none") == 2
    for code in ("invalid_request", "not_found", "unauthenticated"):
        assert grown("dsec_errors_total", code=code, fault="caller") == 1
    assert grown("dsec_errors_total", fault="platform") == 0
    assert grown("dsec_request_duration_seconds_count", **COMMANDS) == 2
    assert grown("dsec_request_duration_seconds_sum", **COMMANDS) >= 0.06
    assert grown("dsec_request_duration_seconds_bucket", le="0.05", **COMMANDS) <= 1


def test_an_error_at_the_end_of_a_stream_is_counted(server, tmp_path):
    broken = tmp_path / "broken.tar"
    broken.write_text("no archive")
    before = scrape(server)
    code = server.last_event("/v1/images", source=str(broken), name="broken")["error"]["code"]
    assert growth(before, scrape(server), "dsec_errors_total", code=code) == 1


def test_sandboxes_are_counted_by_state_and_their_ends_by_reason(server):
    before = scrape(server)
    _, paused, deleted = (server.create() for _ in range(3))
    server.post(f"{paused.route}/pause", {}).expect(200)
    deleted.delete()
    after = scrape(server)
    for state in ("running", "paused"):
        assert growth(before, after, "dsec_sandboxes", backend="container", state=state) == 1
    assert growth(before, after, "dsec_sandbox_stops_total", reason="deleted") == 1
    assert after.total("dsec_memory_pressure") == 1
    assert 0 < after.total("dsec_memory_free_bytes") <= after.total("dsec_memory_capacity_bytes")
    assert 0 < after.total("process_open_fds") <= after.total("process_max_fds")
    assert after.total("process_start_time_seconds") <= time.time()


def test_nothing_that_a_client_sends_becomes_a_label(server):
    sandbox = server.create(job="mark-job", key="mark-key", labels={"mark": "mark"})
    server.get("/mark-path").expect(404)
    server.get("/v1/jobs/mark-job").expect(200)
    server.request("MARK", "/v1/sandboxes").expect(405)
    assert not re.search(f"mark|{sandbox.id}", scrape(server).text, re.IGNORECASE)


@pytest.mark.parametrize("route", ["/metrics", "/v1/activity"])
def test_they_are_for_any_key_of_project_root(tenants, team, route):
    tenants.member("root", "viewer").get(route).expect(200)
    tenants.member(team, "admin").get(route).error(403, "forbidden", "root")
    tenants.with_key(None).get(route).error(401, "unauthenticated")


def test_a_full_node_shows_in_the_queue_the_faults_and_the_activity(start_server):
    server = start_server("node = 'only'\n[admission]\nmax_sandboxes = 1")
    sandbox = server.create()
    for _ in range(3):
        sandbox.run("sleep 0.05")
    server.try_create(wait_s=0).error(503, "no_capacity", fault="platform")
    waiting = server.send("POST", "/v1/sandboxes", {"image": "base", "wait_s": 60})
    wait_until(lambda: scrape(server).total("dsec_queue_length", queue="creates"), "the queue")
    metrics = scrape(server)
    assert metrics.total("dsec_errors_total", code="no_capacity", fault="platform") == 1
    assert metrics.total("dsec_cluster_queued_creates") == 1
    signal = server.get("/v1/nodes").json()["cluster"]
    assert metrics.total("dsec_cluster_wanted_nodes") == signal["wanted_nodes"] > 1

    def with_the_fault():
        activity = server.get("/v1/activity").expect(200).json()
        return any(sample["platform_faults"] for sample in activity["samples"]) and activity

    activity = wait_until(with_the_fault, "the end of an interval")
    waiting.close()
    samples = activity["samples"]
    assert (activity["node"], activity["interval_s"]) == ("only", 5)
    counts = ("creates", "commands", "platform_faults")
    assert [sum(sample[name] for sample in samples) for name in counts] == [1, 3, 1]
    assert [sample["at"] for sample in samples] == sorted({sample["at"] for sample in samples})
    assert (samples[0]["sandboxes"], samples[-1]["sandboxes"]) == (0, 1)
    for sample in samples:
        assert sample["memory_used_bytes"] <= sample["memory_total_bytes"] > 0
        assert (sample["create_p99_ms"] is None) == (sample["creates"] == 0)
        if sample["commands"]:
            assert 49 <= sample["command_p50_ms"] <= sample["command_p99_ms"]
        else:
            assert sample["command_p50_ms"] is None
