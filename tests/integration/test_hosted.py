"""Agent programs that dsec runs for a trainer that is away. They use harness/hosted_agent.py."""

import json
import os
import random
import re
import signal
import time
import uuid
from urllib.parse import quote

import pytest
from harness import Client, host, mock_model, wait_until
from harness.hosted_job import BASE, WAIT_AT_GATE, Job

MIB = 1 << 20


def test_a_program_drives_its_sandbox_and_the_model_and_leaves_a_result(server, job, model):
    served = job.serve(model, api_key="sk-model", extra_body='{"logprobs": true, "model": "real"}')
    assert served["model"] == {"url": model.url, "policy_version": "v1"}
    submitted = job.submit_python(
        """
        text, version = ask("what now?")
        print(os.environ["DSEC_ROLLOUT_KEY"], os.environ["W"], os.environ["P"], os.getcwd())
        print(os.environ["OPENAI_BASE_URL"] == os.environ["DSEC_URL"] + "/v1", os.getuid())
        finish([run(f"echo $A {text}; ls /w; env | grep -e DSEC -e OPENAI"), version])
        """,
        sandbox=BASE | {"env": {"A": "agent"}},
        worker=BASE | {"env": {"W": "worker"}},
        **{"env": {"P": "program"}, "cwd": "/srv", "user": "user"},
    )
    assert (submitted["key"], submitted["job"], submitted["result"]) == ("k", job.name, None)
    assert job.result() == ["agent model 1\n", "v1"]
    assert job.rollout()["program"]["stdout"] == "k worker program /srv\nTrue 1000\n"

    sent = {"model": "policy", "messages": [{"role": "user", "content": "what now?"}]}
    [call] = model.calls
    assert (call.path, call.headers["authorization"]) == ("/v1/chat/completions", "Bearer sk-model")
    assert call.body == sent | {"logprobs": True, "model": "real"}
    sandbox, worker = job.pair()
    for stopped in (sandbox, worker):
        stopped.wait_for_state("stopped")
    assert sandbox.describe()["key"] == "k"
    _, logged, command, _ = sandbox.trajectory()
    assert logged["request"]["path"].endswith("/chat/completions") and command["kind"] == "command"
    assert logged["request"]["body"]["messages"] == sent["messages"]
    response = mock_model.completion("model 1")
    assert logged["result"] == {"status": 200, "policy_version": "v1", "response": response}


def test_a_key_is_submitted_once(server, job):
    fields = {"command": "echo $RANDOM$RANDOM", "files": {"/f": "text"}}
    job.submit(**fields)
    assert job.try_submit(**fields).expect(200).json()["key"] == "k"
    finished = job.reach("finished")
    assert job.try_submit(**fields).expect(200).json() == finished
    for change in (
        {"command": "true"},
        {"files": {"/f": "other"}},
        {"sandbox": BASE | {"memory_limit_mb": 64}},
    ):
        job.try_submit(**fields | change).error(409, "key_conflict")
    assert len(server.sandboxes(job=job.name, state="all")) == 2

    other = Job(server)
    other.submit(**fields)
    assert other.reach("finished")["program"]["stdout"] != finished["program"]["stdout"]


def test_results_are_collected_in_the_order_they_finish(server, job):
    empty = job.collect(wait_s=300)
    assert (empty["rollouts"], empty["pending"]) == ([], 0)
    for key in "abc":
        job.submit(key, command=WAIT_AT_GATE)
    page = job.collect(cursor=empty["next_cursor"], wait_s=0.05)
    assert (page["rollouts"], page["pending"]) == ([], 3)

    for pending, key in zip((2, 1, 0), "cab", strict=True):
        query = {"cursor": page["next_cursor"], "wait_s": 300}
        waiting = server.send("GET", f"{job.route}/rollouts", query=query)
        job.pair(key)[1].start("touch /tmp/gate; sleep 600")
        page = server.receive(waiting).expect(200).json()
        assert (page["rollouts"], page["pending"]) == ([job.rollout(key)], pending)
    assert job.collect(cursor=page["next_cursor"], wait_s=300) == page | {"rollouts": []}

    first = job.collect(limit=2)
    rest = job.collect(cursor=first["next_cursor"])
    assert [[each["key"] for each in part["rollouts"]] for part in (first, rest)] == [
        ["c", "a"],
        ["b"],
    ]


def test_a_program_that_fails_has_a_result_and_one_that_cannot_start_an_error(server, job):
    job.submit("exit", command="printf partial > $DSEC_RESULT; echo why >&2; exit 3")
    job.submit("timeout", command="sleep 600", timeout_s=0.1)
    job.submit("memory", command="tail /dev/zero", worker=BASE | {"memory_limit_mb": 32})
    job.submit("missing", argv=["absent"])
    job.submit("kills", command="kill -9 -1; kill -9 $$")
    job.submit("folder", command="rm -f $DSEC_RESULT; mkdir $DSEC_RESULT")
    job.submit("binary", command=r"printf 'a\377' > $DSEC_RESULT")
    job.submit("large", command=f"yes | head -c {16 * MIB + 1} > $DSEC_RESULT")
    job.submit("user", command="true", user="stranger")
    job.submit("file", command="true", files={"/etc/passwd/f": "text"})

    def outcome(key):
        rollout = job.reach("finished", key)
        assert rollout["error"] is None, rollout
        return rollout["program"]["outcome"], rollout["program"]["exit_code"], rollout["result"]

    assert outcome("exit") == ("exited", 3, "partial")
    assert job.rollout("exit")["program"]["stderr"] == "why\n"
    assert outcome("timeout") == ("timed_out", 137, None)
    assert outcome("memory") == ("out_of_memory", 137, None)
    assert outcome("missing") == ("exited", 127, None)
    assert outcome("kills") == ("signaled", 137, None)
    assert outcome("binary")[2].startswith("a")
    for key in ("folder", "large", "user", "file"):
        rollout = job.reach("finished", key)
        assert rollout["result"] is None, key
        assert (rollout["error"] is None) != (rollout["program"] is None), rollout
        assert rollout["error"] is None or rollout["error"]["fault"] == "caller", rollout
    assert "stranger" in job.rollout("user")["error"]["message"]
    assert job.rollout("large")["error"]["code"] == "too_large"
    wait_until(lambda: not server.sandboxes(job=job.name), "every pair to be stopped")


@pytest.mark.parametrize("role", ["sandbox", "worker"])
def test_a_missing_image_is_the_callers_error_and_leaves_no_half_of_a_pair(server, job, role):
    answer = job.try_submit(command="true", **{role: {"image": "absent"}})
    error = job.reach("finished")["error"] if answer.status == 201 else answer.json()["error"]
    assert (error["code"], error["fault"]) == ("image_not_found", "caller")
    wait_until(lambda: not server.sandboxes(job=job.name), "the other half to be stopped")


def test_a_kept_sandbox_can_be_scored_afterwards(job):
    job.submit_python("finish(run('echo work > /tmp/f'))", keep_sandbox=True)
    job.result()
    sandbox, worker = job.pair()
    worker.wait_for_state("stopped")
    assert sandbox.read("/tmp/f") == b"work\n"


def test_a_workers_key_reaches_its_own_sandbox_and_nothing_else(server, job):
    job.submit("neighbour", command=f"echo $DSEC_API_KEY > /tmp/key; {WAIT_AT_GATE}")
    theirs, their_worker = job.pair("neighbour")
    their_worker.wait_for("test -s /tmp/key")
    their_key = their_worker.read("/tmp/key").decode().strip()
    Client(server.url, their_key).get(theirs.route).error(401, "unauthenticated")

    command = {"command": "touch /tmp/reached"}
    allowed = [
        ("GET", "OWN", None),
        ("POST", "OWN/commands", command),
        ("POST", "OWN/processes", {"command": "sleep 600"}),
        ("GET", "OWN/processes", None),
        ("PUT", "OWN/files?path=/tmp/f", "text"),
        ("GET", "OWN/files?path=/tmp/f", None),
        ("GET", "OWN/folders?path=/tmp", None),
        ("POST", "OWN/memos", {"step": "m", "name": "m", "value": "1"}),
    ]
    # Every route that the server has, so that one added later is covered too.
    paths = server.get("/openapi.json").json()["paths"]
    mine = tuple(f"/v1/sandboxes/{{id}}/{part}" for part in ("commands", "processes", "memos"))
    mine += ("/v1/sandboxes/{id}/files", "/v1/sandboxes/{id}/folders")
    names = {"job": job.name, "key": "neighbour", "process": 1, "index": 0, "name": "c"}
    names |= {"port": 80, "path": "p", "project": "root", "node": "n"}
    forbidden = []
    for path, methods in paths.items():
        for method in map(str.upper, methods.keys() - {"parameters", "head"}):
            if not path.startswith("/v1/"):
                continue
            forbidden.append((method, path.format(id=theirs.id, **names), None))
            is_allowed = path.startswith(mine) or (method, path) == ("GET", "/v1/sandboxes/{id}")
            if path.startswith("/v1/sandboxes/{id}") and not is_allowed:
                own = path.replace("/v1/sandboxes/{id}", "OWN").format(**names)
                forbidden.append((method, own, None))
    assert len(forbidden) > 50
    forbidden.append(("POST", f"{their_worker.route}/commands", command))
    roundabout = [
        ("POST", f"OWN/../{theirs.id}/commands", command),
        ("POST", f"OWN%2F..%2F{theirs.id}/commands", command),
        ("POST", f"OWN/commands/../../{theirs.id}/commands", command),
        ("POST", "OWN/files/../pause", None),
    ]

    job.submit_python(f"""
        def statuses(requests):
            return [call(m, route.replace("OWN", SANDBOX), body)[0] for m, route, body in requests]
        finish([*map(statuses, {[allowed, forbidden, roundabout]!r}),
                [call("GET", SANDBOX, key=key)[0] for key in {[their_key, "wrong"]!r}]])
        """)
    of_allowed, of_forbidden, of_roundabout, of_other_keys = job.result()
    assert of_allowed == [200, 200, 201, 200, 204, 200, 200, 200]
    assert [(r, s) for r, s in zip(forbidden, of_forbidden, strict=True) if s != 403] == []
    assert set(of_roundabout) <= {400, 403, 404}
    assert of_other_keys == [401, 401]
    assert [entry["kind"] for entry in theirs.trajectory()] == ["create"]
    their_worker.output("test ! -e /tmp/reached")


def test_no_key_is_in_a_log_and_the_models_never_reaches_the_worker(start_server, model):
    server = start_server()
    job = Job(server)
    model_key = f"sk-{uuid.uuid4().hex}"
    job.serve(model, api_key=model_key)
    job.submit_python("""
        key = os.environ["DSEC_API_KEY"]
        print(dict(os.environ), chat("hello"))
        finish([key[::-1], run(f"echo {key}", "s") == key + "\\n"])
        """)
    backwards, was_passed_on = job.result()
    worker_key = backwards[::-1]
    assert was_passed_on
    assert server.trajectory_files_with("chat.completion")

    exported = server.get(f"{job.route}/trajectory").expect(200).body.decode()
    for key in (server.api_key, model_key, worker_key):
        assert server.trajectory_files_with(key) == []
        assert key not in exported + server.log() + json.dumps(server.job(job.name))
    for key in (server.api_key, model_key):
        assert key not in json.dumps(job.rollout())
    for key in (server.api_key, worker_key):
        assert key not in str(model.calls)


def test_a_pause_of_the_job_holds_its_rollouts_and_a_delete_ends_them(server, job, model):
    model.gate.clear()
    job.serve(model)
    job.submit_python("finish([ask('one'), run('echo ran')])")
    job.submit("endless", command="sleep 600")
    wait_until(lambda: model.calls, "the call")
    job.pair("endless")
    assert server.post(f"{job.route}/pause").expect(200).json()["changed"] == 4
    model.gate.set()
    wait_until(lambda: job.model_calls()[0]["result"], "the answer to be logged")
    assert server.job(job.name)["paused"] == 4
    server.post(f"{job.route}/resume").expect(200)
    assert job.result() == [["model 1", "v1"], "ran\n"]

    cursor = job.collect()["next_cursor"]
    waiting = server.send("GET", f"{job.route}/rollouts", query={"cursor": cursor, "wait_s": 300})
    server.delete(job.route).expect(204)
    server.receive(waiting).expect(200)
    error = job.reach("finished", "endless")["error"]
    assert (error["code"], error["fault"]) == ("sandbox_stopped", "caller")


def test_more_rollouts_than_the_node_has_room_for_all_finish(start_server):
    server = start_server("admission.max_sandboxes = 3")
    job = Job(server)
    keys = [f"k{number}" for number in range(8)]
    for key in keys:
        job.submit(key, command="echo 1 > $DSEC_RESULT")
    assert [job.result(key) for key in keys] == [1] * 8


def test_rollouts_in_every_state_outlive_the_server(start_server, model):
    server = start_server("admission.max_sandboxes = 6")
    job, away = Job(server), Job(server)
    job.serve(model, api_key="sk-kept")
    job.submit("finished", command="echo 1 > $DSEC_RESULT")
    finished = job.reach("finished", "finished")
    cursor = job.collect()["next_cursor"]

    model.gate.clear()
    job.submit_python("finish([ask('one', 's')[1], ask('two')[1]])", "asking")
    command = f"echo x >> /tmp/runs; {WAIT_AT_GATE}; cat /tmp/runs"
    job.submit_python(f"finish(run({command!r}, 's'))", "commanding")
    away.submit_python("finish(ask('one', 's')[1])")
    wait_until(lambda: model.calls, "the call")
    commanded, _ = job.pair("commanding")
    commanded.wait_for("test -s /tmp/runs")
    away.wait_until_paused()
    job.submit("queued", command="cat /f > $DSEC_RESULT", files={"/f": "2"})
    assert job.rollout("queued")["state"] == "queued"

    server.restart()
    assert job.rollout("finished") == finished
    model.gate.set()
    commanded.write("/tmp/gate", b"")
    keys = ["asking", "commanding", "queued"]
    assert [job.result(key) for key in keys] == [["v1", "v1"], "x\n", 2]
    assert sorted(each["key"] for each in job.collect(cursor=cursor)["rollouts"]) == keys
    assert {call.headers["authorization"] for call in model.calls} == {"Bearer sk-kept"}
    away.wait_until_paused()
    away.serve(model, "v2")
    assert away.result() == "v2"


def test_a_program_that_ends_while_the_server_is_down_is_collected(start_server):
    server = start_server()
    job = Job(server)
    job.submit(command="sleep 623; echo 7 > $DSEC_RESULT")
    sleeper = wait_until(lambda: server.sandbox_process("sleep 623"), "the program to start")
    program = int(host.status(sleeper)["PPid"])
    server.kill()
    os.kill(sleeper, signal.SIGKILL)
    wait_until(lambda: not host.is_alive(program), "the program to end")
    server.start()
    assert job.result() == 7


def test_crashes_at_any_moment_never_run_a_program_or_a_step_twice(start_server, model):
    server = start_server()
    job = Job(server)
    job.serve(model)
    chance = random.Random(0)
    keys = [f"k{number}" for number in range(8)]
    program = """
        with open("/tmp/starts", "a") as file:
            file.write("x")
        said = [ask("next?", f"ask-{n}")[0] for n in range(3)]
        for n, text in enumerate(said):
            ran = run(f"echo {text} >> /tmp/runs; sleep 0.03; cat /tmp/runs", f"run-{n}")
        finish([open("/tmp/starts").read(), said, ran.splitlines()])
        """
    for key in keys:
        job.submit_python(program, key)
        time.sleep(chance.uniform(0, 0.03))  # Picks the moment; it waits for nothing.
        server.restart()

    for key in keys:
        starts, said, ran = job.result(key)
        assert (starts, ran) == ("x", said)
        results = [entry["result"] for entry in job.model_calls(key)]
        answers = [result["response"] for result in results if result and "response" in result]
        assert answers == [*map(mock_model.completion, said)]
    assert sorted(each["key"] for each in job.collect()["rollouts"]) == keys
    wait_until(lambda: not server.sandboxes(), "every pair to be stopped")


def test_bad_submissions_and_models_are_refused(server, job, model):
    for change, naming in [
        *(({field: None}, field) for field in ("key", "sandbox", "worker", "command")),
        ({"key": ""}, "key"),
        ({"key": "k" * 241}, "key"),
        ({"argv": ["true"]}, "argv"),
        ({"sandbox": {}}, "image"),
        ({"worker": BASE | {"memory_limit_mb": 1}}, "memory_limit_mb"),
        *(({"sandbox": BASE | {field: "x"}}, field) for field in ("job", "key")),
        ({"worker": BASE | {"wait_s": 1}}, "wait_s"),
        ({"files": {"/f": 1}}, "files"),
        ({"files": {"/a\0b": "x"}}, "files"),
        ({"timeout_s": -1}, "timeout_s"),
        ({"shell": "a"}, "shell"),
    ]:
        answer = job.try_submit(**{"command": "true"} | change)
        assert answer.status == 400, change
        answer.error(400, "invalid_request", naming)
    files = {"/a": "x" * (8 * MIB), "/b": "x" * (8 * MIB + 1)}
    too_large = job.try_submit(command="true", files=files).expect(400, 413)
    assert "files" in too_large.json()["error"]["message"]
    assert job.collect()["pending"] == 0 and not server.sandboxes(job=job.name, state="all")

    server.get(f"{job.route}/rollouts/absent").error(404, "not_found")
    for field, value in (("cursor", "x"), ("limit", 0), ("wait_s", 301), ("wait_s", -1)):
        server.get(f"{job.route}/rollouts", **{field: value}).error(400, "invalid_request", field)
    for field, value in [
        *(("url", url) for url in (None, "", model.url.replace("http", "ftp"), f"{model.url}\r\n")),
        *(("extra_body", text) for text in ("{", "[]", {"a": 1})),
        *(("api_key", "a\r\nb"), ("policy_version", "a\r\nb")),
    ]:
        answer = server.put(f"{job.route}/model", {"url": model.url, field: value})
        assert answer.status == 400, (field, value)
        answer.error(400, "invalid_request", field)
    assert server.job(job.name)["model"] is None


def test_a_key_may_be_any_text_up_to_its_limit(job):
    key = "task/7 é?" + "k" * 230
    job.submit(key, command='printf %s "$DSEC_ROLLOUT_KEY"')
    assert job.reach("finished", quote(key, safe=""))["program"]["stdout"] == key


def test_pairs_with_memory_requests_never_fill_the_node_with_halves(server, job):
    too_much = job.try_submit(
        sandbox=BASE | {"memory_limit_mb": 1 << 23, "memory_request_mb": 1 << 23}, command=":"
    )
    message = too_much.error(400, "invalid_request", "together")["message"]
    share = int(re.search(r"the (\d+) MiB", message)[1]) // 4
    large = BASE | {"memory_limit_mb": share, "memory_request_mb": share}
    for number in range(12):
        job.submit(f"k{number}", sandbox=large, worker=large, command="true")
    for number in range(12):
        assert job.reach("finished", f"k{number}")["error"] is None


def test_a_rollout_does_not_start_under_a_lapsed_lease(server, job):
    server.put(f"{job.route}/lease", {"ttl_s": 0.1}).expect(200)
    wait_until(lambda: server.job(job.name)["lease"]["lapsed"], "the lapse")
    job.submit(command="true")
    assert job.collect(wait_s=0.5)["pending"] == 1 and job.rollout()["state"] == "queued"
    server.put(f"{job.route}/lease", {"ttl_s": 600}).expect(200)
    assert job.reach("finished")["error"] is None


def test_an_upload_that_a_restart_cut_off_can_be_sent_again(start_server):
    job = Job(server := start_server())
    job.submit_python("""
        import socket, time
        route = SANDBOX + "/files?path=/tmp/f&step=s"
        half = socket.create_connection(("127.0.0.1", int(os.environ["DSEC_URL"].split(":")[2])))
        key = os.environ["DSEC_API_KEY"]
        half.sendall(f"PUT {route} HTTP/1.1\\r\\nAuthorization: Bearer {key}\\r\\n".encode())
        half.sendall(b"Host: x\\r\\nContent-Length: 4\\r\\n\\r\\nab")
        try:
            half.recv(1)
        except OSError:
            pass
        finish([call("PUT", route, "abcd")[0], run("cat /tmp/f")])
        """)
    job.pair()[0].wait_for("ls /tmp/.dsec-*")
    server.restart()
    assert job.result() == [204, "abcd"]
