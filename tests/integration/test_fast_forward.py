"""A restarted trainer gets the answers that its predecessor got, and the two never interleave."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Client, Sandbox, oci, wait_until

KIB, MIB = 1 << 10, 1 << 20
COUNT = "echo x >> /tmp/runs"


def seen_by_a_trainer(answer):
    """What an answer says, and whether it was replayed."""
    assert answer.status < 300, answer.body
    if "json" not in answer.headers.get("Content-Type", ""):
        return answer.body, answer.headers["Dsec-Replayed"] == "true"
    fields = answer.json()
    replayed = fields.pop("replayed")
    if "sandboxes" in fields:
        fields["sandboxes"] = [fork["id"] for fork in fields["sandboxes"]]
    # A rollback answers with the sandbox as it is now.
    return fields["id"] if "state" in fields else fields, replayed


def every_kind_of_step(sandbox):
    large = random.Random(0).randbytes(MIB)
    requests = [
        ("PUT", "files?path=/tmp/f", large),
        ("PUT", "folders?path=/tmp/d", oci.layer({"a": b"a"})),
        ("POST", "memos", {"name": "model", "value": json.dumps(random.random())}),
        ("POST", "commands", {"command": f"{COUNT}; head -c 99 /dev/urandom | tee -a /tmp/f"}),
        ("POST", "commands", {"command": f"{COUNT}; echo $RANDOM; exit 4", "shell": "a"}),
        ("POST", "commands", {"command": "sleep 600", "timeout_s": 0.05}),
        ("GET", "files?path=/tmp/f", None),
        ("GET", "folders?path=/tmp/d", None),
        ("POST", "checkpoints", {"name": "c"}),
        ("POST", "commands", {"command": "rm -r /tmp/f /tmp/d /tmp/runs"}),
        ("POST", "rollback", {"checkpoint": "c"}),
        ("POST", "fork", {"count": 2}),
        ("POST", "snapshot", {"name": "taken"}),
        ("POST", "commands", {"command": f"{COUNT}; rm -r /tmp/f /tmp/d"}),
    ]
    answers = []
    for number, (method, route, body) in enumerate(requests):
        if isinstance(body, dict):
            body["step"] = str(number)
        else:
            route += f"&step={number}"
        answers.append(sandbox.client.request(method, f"{sandbox.route}/{route}", body))
    return tuple(zip(*map(seen_by_a_trainer, answers), strict=True))


def begin_upload(sandbox, content, **query):
    """Sends half of it, and leaves the connection open."""
    headers = {"Content-Length": str(len(content))}
    half = content[: len(content) // 2]
    route = f"{sandbox.route}/files"
    return sandbox.client.send("PUT", route, half, query=query, headers=headers)


def test_a_rerun_sees_all_that_the_first_run_saw_and_changes_nothing(start_server):
    server = start_server()
    sandbox = server.create(key="k", job="j")
    first, replayed = every_kind_of_step(sandbox.take_epoch("first"))
    assert not any(replayed)

    def rerun(claim):
        logged = sandbox.trajectory()
        answers, replayed = every_kind_of_step(server.create(key="k", job="j").take_epoch(claim))
        assert answers == first and all(replayed)
        assert sandbox.trajectory() == logged
        assert len(server.sandboxes(state="all")) == 3

    rerun("second")
    server.restart()
    rerun("after a crash")
    assert sandbox.output("cat /tmp/runs; ls /tmp") == "x\nx\nx\nruns\n"
    sandbox.delete()
    rerun("after the stop")
    sandbox.take_epoch("last").try_run("true", step="new").error(410, "sandbox_stopped")


def test_a_claim_takes_one_epoch_and_epochs_outlive_the_server(start_server):
    server = start_server()
    sandbox = server.create()
    old, same, new = (sandbox.take_epoch(claim) for claim in ("a", "a", "b"))
    assert [held.client.epoch for held in (old, same, new)] == [1, 1, 2]
    assert server.create().take_epoch("b").client.epoch == 1

    server.restart()
    old.try_run("true").error(409, "superseded")
    assert sandbox.take_epoch("b").client.epoch == 2
    new.output("true")
    with ThreadPoolExecutor(8) as pool:
        epochs = pool.map(lambda n: sandbox.take_epoch(str(n)).client.epoch, range(8))
        assert sorted(epochs) == list(range(3, 11))


def test_a_stale_trainer_can_do_nothing(server, sandbox):
    stale = sandbox.take_epoch("stale")
    stale.output("true", step="0")
    stale.checkpoint("c")
    process = stale.start("cat").removeprefix(sandbox.route)
    successor = sandbox.take_epoch("successor")
    logged = sandbox.trajectory()

    for method, route, body in [
        ("POST", "/commands", {"command": "true", "step": "0"}),
        ("POST", "/commands", {"command": "true", "step": "1"}),
        ("POST", "/commands", {"command": "true"}),
        ("POST", "/memos", {"step": "1", "name": "model", "value": "1"}),
        ("PUT", "/files?path=/tmp/f", b"x"),
        ("GET", "/files?path=/etc/passwd", None),
        ("PUT", "/folders?path=/tmp/d", oci.layer({"a": b"a"})),
        ("GET", "/folders?path=/tmp", None),
        ("POST", "/processes", {"command": "true"}),
        ("POST", f"{process}/stdin", b"x"),
        ("POST", f"{process}/signal", {"signal": "SIGKILL"}),
        ("DELETE", process, None),
        ("POST", "/pause", None),
        ("POST", "/resume", None),
        ("POST", "/fork", {}),
        ("POST", "/snapshot", {"name": "stale"}),
        ("POST", "/checkpoints", {"name": "d"}),
        ("DELETE", "/checkpoints/c", None),
        ("POST", "/rollback", {"checkpoint": "c"}),
        ("DELETE", "", None),
    ]:
        answer = stale.client.request(method, sandbox.route + route, body)
        assert answer.status == 409, (method, route, answer.body)
        error = answer.error(409, "superseded")
        assert (error["retryable"], error["executed"]) == (False, "no")

    assert sandbox.trajectory() == logged
    assert not successor.run("echo other", step="1")["replayed"]
    assert sandbox.output("echo no header") == "no header\n"


def test_a_stale_trainer_that_races_its_successor_gets_no_step_in_after_it(sandbox):
    stale = sandbox.take_epoch("stale")

    def work(lane):
        for number in range(10_000):
            answer = stale.try_memo(f"{lane}-{number}", "stale", value="0")
            if answer.status != 200:
                return answer

    with ThreadPoolExecutor(4) as pool:
        lanes = [pool.submit(work, lane) for lane in range(4)]
        wait_until(lambda: len(sandbox.trajectory()) > 20, "the stale trainer to be busy")
        index = sandbox.take_epoch("successor").memo("first", value="1")["index"]
        for lane in lanes:
            lane.result().error(409, "superseded")
    assert sandbox.trajectory()[-1]["index"] == index


@pytest.mark.parametrize("crash", [False, True], ids=["trainer", "trainer and server"])
def test_the_successor_joins_steps_in_flight_and_those_queued_in_a_shell(start_server, crash):
    server = start_server()
    sandbox = server.create()
    sandbox.output("mkfifo /tmp/gate")
    commands = [f"{COUNT}; V=$(cat /tmp/gate); echo first $V", f"{COUNT}; echo second $V"]
    first = sandbox.take_epoch("first")
    connections = [first.begin(commands[0], shell="a", step="0")]
    sandbox.wait_for("test -s /tmp/runs")
    connections.append(first.begin(commands[1], shell="a", step="1"))
    wait_until(lambda: sandbox.trajectory()[-1]["step"] == "1", "the second to be queued")
    for connection in connections:
        connection.close()
    if crash:
        server.restart()

    second = sandbox.take_epoch("second")
    joined = second.begin(commands[0], shell="a", step="0")
    sandbox.output("echo open > /tmp/gate", timeout_s=30)
    assert server.receive(joined).expect(200).json()["stdout"] == "first open\n"
    assert second.output(commands[1], shell="a", step="1") == "second open\n"
    assert sandbox.read("/tmp/runs") == b"x\nx\n"
    assert [entry["step"] for entry in sandbox.trajectory() if entry["step"]] == ["0", "1"]


def test_a_result_that_nobody_asks_for_after_a_crash_is_logged_all_the_same(start_server):
    server = start_server()
    sandbox = server.create()
    sandbox.output("mkfifo /tmp/gate")
    connection = sandbox.begin(f"{COUNT}; cat /tmp/gate", step="s")
    sandbox.wait_for("test -s /tmp/runs")
    server.restart()
    connection.close()
    sandbox.output("echo late > /tmp/gate", timeout_s=30)

    def result():
        return next(entry["result"] for entry in sandbox.trajectory() if entry["step"] == "s")

    assert wait_until(result, "the result to be logged", 10)["stdout"] == "late\n"
    sandbox.delete()
    assert sandbox.output(f"{COUNT}; cat /tmp/gate", step="s") == "late\n"


def test_a_divergence_shows_both_requests_and_runs_nothing(server, sandbox):
    trainer = sandbox.take_epoch("a")
    trainer.output("echo apples", step="0")
    trainer.memo("1", "policy", input='"pears"', value="1")
    trainer.write("/tmp/plums", b"x", step="2")
    logged = sandbox.trajectory()

    for answer, both in [
        (trainer.try_run("echo oranges", step="0"), ("echo apples", "echo oranges")),
        (trainer.try_run("echo apples", step="0", cwd="/srv"), ("echo apples", "/srv")),
        (trainer.try_memo("0", "policy"), ("echo apples", "policy")),
        (trainer.try_memo("1", "judge", input='"pears"'), ("policy", "judge")),
        (trainer.try_memo("1", "policy", input='"figs"', value="1"), ("pears", "figs")),
        (trainer.try_run("echo dates", step="2"), ("/tmp/plums", "echo dates")),
        (server.get(f"{sandbox.route}/files", path="/limes", step="2"), ("/tmp/plums", "/limes")),
    ]:
        error = answer.error(409, "step_diverged")
        assert all(text in error["message"] for text in both), error
    assert sandbox.trajectory() == logged


def test_a_divergence_deep_in_long_requests_is_shown_briefly(sandbox):
    padding = "#" * 50_000
    sandbox.output(f": '{padding} apples {padding}'", step="s")
    answer = sandbox.try_run(f": '{padding} oranges {padding}'", step="s")
    message = answer.error(409, "step_diverged")["message"]
    assert "apples" in message and "oranges" in message and len(message) < 20_000


def test_a_memo_keeps_its_first_value_exactly(sandbox):
    assert sandbox.memo("m") == {"value": None, "replayed": False, "index": None}
    assert len(sandbox.trajectory()) == 1

    value = '{"text": "é\\n\\u0000😀", "big": 12345678901234567890123, "small": -2.5e-300}'
    stored = sandbox.memo("m", value=value)
    assert stored == {"value": value, "replayed": False, "index": 1}
    assert sandbox.memo("m") == sandbox.memo("m", value="2") == stored | {"replayed": True}
    assert sandbox.trajectory("memo")[0]["result"] == {"value": json.loads(value)}

    sandbox.memo("none", value="null")
    assert sandbox.memo("none") == {"value": "null", "replayed": True, "index": 2}
    sandbox.memo("lines", value="[\n1,\r\n2\n]")
    assert sandbox.trajectory()[-1]["result"] == {"value": [1, 2]}


def test_of_concurrent_values_for_a_memo_all_get_the_one_that_won(sandbox):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: sandbox.memo("m", value=str(n)), range(16)))
    [winner] = [n for n, answer in enumerate(answers) if not answer["replayed"]]
    assert {answer["value"] for answer in answers} == {str(winner)}


def test_a_memo_may_be_as_large_as_promised_and_no_larger(sandbox):
    def text(size):
        return json.dumps("x" * (size - 2))

    # Token ids alone are more values than a request's own JSON may have.
    tokens = json.dumps(list(range(200_000)))
    assert sandbox.memo("tokens", value=tokens)["value"] == tokens
    sandbox.memo("m", input=text(64 * KIB), value=text(16 * MIB))
    assert sandbox.memo("m", input=text(64 * KIB))["value"] == text(16 * MIB)
    for field, size in (("input", 64 * KIB), ("value", 16 * MIB)):
        answer = sandbox.try_memo("n", **{"value": "1", field: text(size + 1)}).expect(400, 413)
        assert field in answer.json()["error"]["message"]


def test_with_an_epoch_the_callers_errors_replay_and_without_one_they_do_not(sandbox):
    def attempts(holder, prefix):
        return [
            holder.client.get(f"{sandbox.route}/files", path="/late/f", step=f"{prefix}-read"),
            holder.try_run("true", cwd="/late", step=f"{prefix}-run"),
            holder.client.post(
                f"{sandbox.route}/fork", {"checkpoint": "late", "step": f"{prefix}-fork"}
            ),
        ]

    first = attempts(sandbox.take_epoch("a"), "held")
    assert [answer.status for answer in first] == [404, 400, 404]
    assert [answer.status for answer in attempts(sandbox, "plain")] == [404, 400, 404]
    sandbox.write("/late/f", b"here now")
    sandbox.checkpoint("late")

    again = attempts(sandbox.take_epoch("b"), "held")
    assert [answer.json() for answer in again] == [answer.json() for answer in first]
    assert [answer.status for answer in attempts(sandbox, "plain")] == [200, 200, 201]
    [entry] = [entry for entry in sandbox.trajectory() if entry["step"] == "held-read"]
    assert entry["result"] == first[0].json()


def test_a_retryable_error_does_not_use_up_a_step(sandbox):
    trainer = sandbox.take_epoch("a")
    for number in range(64):
        trainer.output(":", shell=f"s{number}")
    trainer.try_run("true", shell="more", step="s").error(429, "quota_exceeded")
    trainer.run("exit", shell="s0")
    assert not trainer.run("true", shell="more", step="s")["replayed"]


@pytest.mark.parametrize("victim", ["trainer", "server"])
def test_an_upload_that_was_cut_off_can_be_sent_again(start_server, victim):
    server = start_server()
    sandbox = server.create()
    content = random.Random(0).randbytes(2 * MIB)
    connection = begin_upload(sandbox.take_epoch("a"), content, path="/tmp/f", step="0")
    sandbox.wait_for("ls /tmp/.dsec-*")
    if victim == "server":
        server.restart()
    connection.close()

    for claim in ("b", "c"):
        sandbox.take_epoch(claim).write("/tmp/f", content, step="0")
    assert sandbox.read("/tmp/f") == content
    results = [entry["result"] or {} for entry in sandbox.trajectory("write_file")]
    assert [result["size_bytes"] for result in results if "sha256" in result] == [len(content)]
    sandbox.wait_for("test $(ls -A /tmp) = f")


def test_a_long_log_replays_in_any_order_after_a_restart(start_server):
    server = start_server()
    sandbox = server.create()
    numbers = list(range(1500))
    for number in numbers:
        sandbox.memo(f"step-{number}", value=str(number))
    server.restart()
    random.Random(0).shuffle(numbers)
    for number in numbers[:500]:
        expected = {"value": str(number), "replayed": True, "index": number + 1}
        assert sandbox.memo(f"step-{number}", value="-1") == expected
    assert sandbox.memo("step-1500")["value"] is None


def test_bad_epochs_and_memos_are_refused(server, sandbox):
    for body in ({}, {"claim": 1}, {"claim": "c" * 100_000}):
        server.post(f"{sandbox.route}/epoch", body).error(400, "invalid_request", "claim")
    server.post("/v1/sandboxes/absent/epoch", {"claim": "a"}).error(404, "not_found")
    for epoch in ("x", "-1", "1.5", str(10**30)):
        holder = Sandbox(Client(server.url, server.api_key, epoch), sandbox.created)
        holder.try_run("true").error(400, "invalid_request", "Dsec-Epoch")

    good = {"step": "s", "name": "model", "value": "1"}
    for field, value in [
        *(("step", None), ("step", "s" * 257), ("name", None), ("name", 1), ("valeu", "1")),
        *(("value", 1), ("value", ""), ("value", "{"), ("value", "1 2"), ("value", "'a'")),
        *(("value", "[" * 100_000), ("input", "{"), ("input", {"a": 1})),
    ]:
        answer = server.post(f"{sandbox.route}/memos", good | {field: value})
        assert answer.status == 400, (field, value)
        answer.error(400, "invalid_request", field)
    assert len(sandbox.trajectory()) == 1
