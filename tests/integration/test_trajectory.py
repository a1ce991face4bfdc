"""The trajectory: what is logged, for how long, and within what bounds."""

import base64
import hashlib
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest
from harness import oci, wait_until
from harness.logs import COUNT, KIB, MIB


def content_of(sandbox, entry):
    return sandbox.client.get(f"{sandbox.route}/trajectory/{entry['index']}/content")


def test_all_that_is_done_to_a_sandbox_is_logged_in_order(server, sandbox):
    sandbox.output("true")
    sandbox.write("/tmp/f", b"text")
    sandbox.read("/tmp/f")
    server.put(f"{sandbox.route}/folders", oci.layer({"a": b"a"}), path="/tmp/d").expect(204)
    server.get(f"{sandbox.route}/folders", path="/tmp/d").expect(200)
    process = sandbox.start("exec sleep 600", terminal={"rows": 24, "cols": 80})
    server.post(f"{process}/stdin", b"typed").expect(204)
    server.post(f"{process}/resize", {"rows": 30, "cols": 90}).expect(204)
    server.post(f"{process}/signal", {"signal": "SIGCONT"}).expect(204)
    server.delete(process).expect(204)
    sandbox.memo("m", input='{"prompt": "p"}', value='{"text": "t"}')
    snapshot = sandbox.snapshot("logged")
    server.delete("/v1/images", name="logged").expect(204)
    checkpoint = sandbox.checkpoint("c")
    sandbox.rollback("c")
    [fork] = sandbox.fork(count=1)
    sandbox.pause()
    sandbox.resume()
    sandbox.delete()

    entries = sandbox.trajectory()
    assert [entry["kind"] for entry in entries] == [
        *("create", "command", "write_file", "read_file", "write_folder", "read_folder"),
        *("start", "input", "resize", "signal", "kill", "memo", "snapshot"),
        *("checkpoint", "rollback", "fork", "pause", "resume", "stop"),
    ]
    assert [entry["index"] for entry in entries] == list(range(len(entries)))
    assert {entry["sandbox"] for entry in entries} == {sandbox.id}
    assert len({entry["hash"] for entry in entries}) == len(entries)
    times = [datetime.fromisoformat(entry["at"].replace("Z", "+00:00")) for entry in entries]
    assert times == sorted(times) and times[-1] <= datetime.now(timezone.utc)
    assert times[0].date() >= datetime.fromisoformat(sandbox.created["created_at"][:10]).date()

    request = {entry["kind"]: entry["request"] for entry in entries}
    result = {entry["kind"]: entry["result"] for entry in entries}
    number = result["start"]["id"]
    assert process.endswith(f"/{number}")
    assert request["start"] == {"command": "exec sleep 600", "terminal": {"rows": 24, "cols": 80}}
    assert base64.b64decode(request["input"]["data_base64"]) == b"typed"
    assert request["resize"] == {"process": number, "rows": 30, "cols": 90}
    assert request["signal"]["signal"] in ("SIGCONT", 18)
    assert request["kill"] == {"process": number}
    assert (request["memo"]["name"], result["memo"]) == ("model", {"value": {"text": "t"}})
    assert result["snapshot"] == {key: snapshot[key] for key in snapshot.keys() - {"replayed"}}
    assert request["checkpoint"] == {"name": "c"}
    assert result["checkpoint"] == {"size_bytes": checkpoint["size_bytes"]}
    assert (request["rollback"], result["rollback"]) == ({"checkpoint": "c"}, {})
    assert result["fork"] == {"sandboxes": [fork.id]}
    reasons = [request[kind]["reason"] for kind in ("pause", "resume", "stop")]
    assert reasons == ["caller", "caller", "deleted"]


def test_the_logged_create_makes_the_same_sandbox_after_its_names_have_moved(server, tmp_path):
    (tmp_path / "version").write_text("1")
    layer = server.import_layer(tmp_path, "moving", at="/opt")
    fields = {"env": {"A": "b"}, "workdir": "/tmp", "memory_limit_mb": 99}
    sandbox = server.create(layers=["moving"], key="logged-create", **fields)
    (tmp_path / "version").write_text("2")
    server.import_layer(tmp_path, "moving", at="/opt", replace=True)

    [entry] = sandbox.trajectory()
    digest, layer_digests = sandbox.created["image_digest"], sandbox.created["layer_digests"]
    assert entry["request"]["image"] == f"base@{digest}"
    assert entry["request"]["layers"] == [f"moving@{layer['digest']}"]
    assert "key" not in entry["request"]
    assert entry["result"].pop("forked_from", None) is None
    digests = {"image_digest": digest, "layer_digests": layer_digests}
    assert entry["result"] == digests | {"moved_from": None}
    again = server.create(**entry["request"])
    assert again.output("echo $A $PWD $(< /opt/version)") == "b /tmp 1\n"
    assert again.created["memory_limit_mb"] == 99


def test_a_command_is_logged_as_it_was_sent_and_answered(sandbox):
    body = {
        "argv": ["sh", "-c", r"cat; printf '\377\0é' >&2; exit 3"],
        "stdin": "in\n",
        "env": {"A": "b"},
        "cwd": "/tmp",
        "user": "user",
        "timeout_s": 12.5,
    }
    answers = [sandbox.run(**body, step="s"), sandbox.run("sleep 600", timeout_s=0.05, shell="a")]
    sandbox.run(**body, step="s")

    first, second = sandbox.trajectory("command")
    first["request"].pop("step", None)
    assert (first["step"], first["request"]) == ("s", body)
    assert second["step"] is None
    assert second["request"] == {"command": "sleep 600", "timeout_s": 0.05, "shell": "a"}
    for entry, answer in zip((first, second), answers, strict=True):
        assert {"index": entry["index"], "replayed": False} | entry["result"] == answer


def test_entries_are_in_the_order_begun_and_a_running_one_has_no_result(server, sandbox):
    sandbox.output("mkfifo /tmp/gate")
    slow = sandbox.begin("cat /tmp/gate", step="slow")
    wait_until(lambda: len(sandbox.trajectory()) == 3, "the command to be logged")
    sandbox.output("true", step="quick")
    running, quick = sandbox.trajectory()[2:]
    assert (running["step"], running["result"], quick["step"]) == ("slow", None, "quick")

    sandbox.output("echo late > /tmp/gate")
    server.receive(slow).expect(200)
    ended, same = sandbox.trajectory()[2:4]
    assert (ended["index"], ended["result"]["stdout"], same) == (2, "late\n", quick)
    assert ended["hash"] != running["hash"]


def test_concurrent_commands_each_get_one_entry_and_from_skips_ahead(server, sandbox):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: sandbox.run(f"echo {n}"), range(100)))
    entries = sandbox.trajectory()
    assert len(entries) == 101
    for number, result in enumerate(results):
        entry = entries[result["index"]]
        assert entry["request"]["command"] == f"echo {number}"
        assert entry["result"]["stdout"] == f"{number}\n"
    for start in (0, 1, 57, 100, 101, 10**9):
        page = server.get(f"{sandbox.route}/trajectory", **{"from": start}).expect(200)
        assert page.json_lines() == entries[start:]


@pytest.mark.parametrize("size", [0, 64 * KIB, 64 * KIB + 1, 3 * MIB])
def test_the_content_of_a_transfer_is_kept_after_the_stop(sandbox, size):
    content = random.Random(size).randbytes(size)
    sandbox.write("/tmp/f", content, user="user", mode="600")
    sandbox.read("/tmp/f", step="read")
    sandbox.delete()

    written, read = sandbox.trajectory("write_file", "read_file")
    assert (written["request"]["user"], written["request"]["mode"]) == ("user", "600")
    assert read["request"] == {"path": "/tmp/f"}
    expected = {"size_bytes": size, "sha256": hashlib.sha256(content).hexdigest(), "kept": True}
    if size <= 64 * KIB:
        expected["content_base64"] = base64.b64encode(content).decode()
    for entry in (written, read):
        assert entry["result"] == expected
        assert content_of(sandbox, entry).expect(200).body == content


def test_a_jobs_export_has_each_of_its_sandboxes_oldest_first(server):
    members = [server.create(job="exported") for _ in range(3)]
    server.create(job="exported-not").output("true")
    for member in reversed(members):
        member.output("true")
    members[0].delete()
    members[1].pause()

    exported = server.get("/v1/jobs/exported/trajectory").expect(200).json_lines()
    assert exported == [entry for member in members for entry in member.trajectory()]
    assert members[1].state() == "paused"


def test_the_log_outlives_the_server_the_sandbox_and_down(start_server):
    server = start_server()
    deleted, left = server.create(), server.create()
    for sandbox in (deleted, left):
        sandbox.output("echo hi")
        sandbox.write("/tmp/f", bytes(MIB))
    before = [deleted.trajectory(), left.trajectory()]
    server.restart()
    assert [deleted.trajectory(), left.trajectory()] == before

    deleted.delete()
    server.down()
    server.start()
    for sandbox, earlier, reason in zip(
        (deleted, left), before, ("deleted", "shutdown"), strict=True
    ):
        *entries, stop = sandbox.trajectory()
        assert entries == earlier
        assert (stop["kind"], stop["request"]) == ("stop", {"reason": reason})
        assert content_of(sandbox, entries[-1]).expect(200).body == bytes(MIB)


def test_the_api_key_is_in_no_log_and_steps_that_had_it_replay_exactly(start_server):
    server = start_server()
    key = server.api_key
    sandbox = server.create(env={"KEY": key})
    # The large file has the key across every boundary at which a buffer is likely to end.
    files = {"small": key.encode(), "large": (key.encode() + b"\n") * 20_000}

    def steps():
        yield sandbox.run("echo $KEY; printf '\\377%s' $KEY$KEY >&2", step="printed")
        yield sandbox.run(f"echo {key} $K; cat", env={"K": key}, stdin=key, step="sent")
        yield sandbox.memo("memo", input=json.dumps(key), value=json.dumps([key]))
        for name, content in files.items():
            sandbox.write(f"/tmp/{name}", content, step=f"write-{name}")
            assert sandbox.read(f"/tmp/{name}", step=f"read-{name}") == content

    first = list(steps())
    assert first[0]["stdout"] == f"{key}\n"
    server.restart()
    assert list(steps()) == [answer | {"replayed": True} for answer in first]
    sandbox.fork()

    assert server.trajectory_files_with("echo $KEY; printf")
    assert server.trajectory_files_with(key) == []
    assert key.encode() not in server.get(f"{sandbox.route}/trajectory").body
    assert key not in server.log()


def test_at_its_bound_a_log_refuses_new_steps_and_still_records_the_stop(start_server):
    server = start_server("history.max_sandbox_mb = 1")
    sandbox = server.create()
    command = f"{COUNT}; wc -l < /tmp/runs; yes | head -c 200K"
    answers = [sandbox.try_run(command, step=f"s{number}") for number in range(10)]
    kept = [answer.json() for answer in answers if answer.status == 200]
    assert 4 <= len(kept) <= 6
    assert answers[-1].error(413, "too_large")["executed"] == "no"

    server.restart()
    sandbox.try_run("true").error(413, "too_large")
    sandbox.try_memo("m", value="1").error(413, "too_large")
    assert sandbox.run(command, step="s0") == kept[0] | {"replayed": True}
    assert server.create().output("echo others") == "others\n"
    assert sandbox.pause()["state"] == "paused"
    sandbox.delete()
    assert len(sandbox.trajectory("command")) == len(kept)
    assert sandbox.trajectory()[-1]["kind"] == "stop"


def test_an_upload_too_large_to_keep_is_logged_by_its_hash(start_server):
    server = start_server("history.max_file_mb = 1")
    sandbox = server.create()
    content = random.Random(0).randbytes(MIB + 1)
    sandbox.write("/tmp/kept", content[:-1])
    sandbox.write("/tmp/f", content, step="s")
    sandbox.output("cmp -n 1M /tmp/kept /tmp/f && rm /tmp/f")

    kept, entry = sandbox.trajectory("write_file")
    assert content_of(sandbox, kept).expect(200).body == content[:-1]
    digest = hashlib.sha256(content).hexdigest()
    assert entry["result"] == {"size_bytes": MIB + 1, "sha256": digest, "kept": False}
    content_of(sandbox, entry).error(404, "not_found")
    assert sum(path.stat().st_size for path in server.trajectory_files()) < 1.5 * MIB
    sandbox.write("/tmp/f", content, step="s")
    sandbox.output("test ! -e /tmp/f")
    other = server.put(f"{sandbox.route}/files", content[::-1], path="/tmp/f", step="s")
    other.error(409, "step_diverged")


def test_retention_removes_a_stopped_sandboxs_files_and_spares_its_fork(start_server):
    server = start_server("history.retention_s = 1")
    parent = server.create(key="k")
    content = random.Random(0).randbytes(MIB)
    parent.write("/tmp/f", content)
    parent.read("/tmp/f", step="read")
    [fork] = parent.fork()
    fork.pause()
    parent.delete()

    wait_until(lambda: server.get(parent.route).status == 404, "the retention to end")
    server.get(f"{parent.route}/trajectory").error(404, "not_found")
    its_files = [server.trajectory_file(1), server.state_dir / "node/contents/1"]
    wait_until(lambda: not any(path.exists() for path in its_files), "its files to go")
    fork.output("rm /tmp/f")
    assert fork.read("/tmp/f", step="read") == content
    assert content_of(fork, fork.trajectory("write_file")[0]).expect(200).body == content
    assert len(server.create(key="k").trajectory()) == 1


def test_bad_requests_for_a_trajectory_are_refused(server, sandbox):
    route = f"{sandbox.route}/trajectory"
    for start in ("-1", "x", "1.5", str(10**30)):
        server.get(route, **{"from": start}).error(400, "invalid_request", "from")
    server.get(route, form=1).error(400, "invalid_request", "form")
    server.get("/v1/sandboxes/absent/trajectory").error(404, "not_found")
    sandbox.output("true")
    for index in (0, 1, 99):
        server.get(f"{route}/{index}/content").error(404, "not_found")
    for index in ("-1", "x", "..%2F1", str(10**30)):
        assert server.get(f"{route}/{index}/content").expect(400, 404).json()["error"]["message"]


def test_a_processs_end_is_logged_once_with_the_start_of_its_output(sandbox):
    short = sandbox.start("echo out; echo err >&2; exit 3")
    long = sandbox.start("head -c 300K /dev/zero", keep_output=True)
    sandbox.start("true")
    for process in (short, short, long):
        list(sandbox.events(process))
    first, second = sandbox.trajectory("exit")
    assert (first["request"], second["request"]) == ({"process": 1}, {"process": 2})
    ending = {"outcome": "exited", "exit_code": 3, "truncated": False}
    assert first["result"] == ending | {"stdout": "out\n", "stderr": "err\n"}
    assert second["result"]["stdout"] == "\0" * 256 * 1024 and second["result"]["truncated"]


def test_forks_holes_and_live_sandboxes_do_not_crowd_out_other_logs(start_server):
    server = start_server("history.max_mb = 8")
    bystander, parent, live = server.create(), server.create(job="j"), server.create()
    bystander.delete()
    live.write("/tmp/f", random.Random(0).randbytes(9 * MIB))
    parent.write("/tmp/f", random.Random(1).randbytes(2 * MIB))
    parent.output("truncate -s 20M /tmp/holes; echo x >> /tmp/holes; truncate -s 30M /tmp/holes")
    holes = bytes(20 * MIB) + b"x\n" + bytes(10 * MIB - 2)
    assert parent.read("/tmp/holes", step="s") == holes
    parent.fork(count=8)
    server.delete("/v1/jobs/j").expect(204)
    assert parent.read("/tmp/holes", step="s") == holes
    time.sleep(3)  # A round of forgetting, which leaves no sign when it takes nothing.
    server.get(bystander.route).expect(200)

    live.delete()
    wait_until(lambda: server.get(bystander.route).status == 404, "the oldest to go")
    assert "raise history.max_mb" in server.log()
