"""The commands that show and change a rollout: log, pause, job and fork."""

import contextlib
import http.server
import json
import re
import subprocess
import threading

import pytest
from harness import Sandbox, binary, host, run_dsec, wait_until
from harness.cli_calls import (
    BAD_USAGE,
    CLI_FAILED,
    MIB,
    as_lines,
    output,
    replay,
    replicas,
)


def sandbox_named(server, sandbox_id):
    return Sandbox(server, {"id": sandbox_id})


@contextlib.contextmanager
def answering_with(answer):
    """The environment for a server that sends these bytes, and hangs up."""

    class Scripted(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(answer)

    with http.server.HTTPServer(("127.0.0.1", 0), Scripted) as scripted:
        threading.Thread(target=scripted.serve_forever).start()
        try:
            yield {"DSEC_URL": f"http://127.0.0.1:{scripted.server_port}", "DSEC_API_KEY": "key"}
        finally:
            scripted.shutdown()


class TestLog:
    def test_shows_every_kind_of_entry_after_the_stop(self, server, sandbox):
        sandbox.run("cat; echo err >&2; exit 3", step="first", stdin="in\n", cwd="/tmp")
        sandbox.run(argv=["sleep", "60"], timeout_s=0.05)
        sandbox.write("/tmp/f", b"hello", mode="600")
        sandbox.read("/tmp/f")
        server.get(f"{sandbox.route}/files", path="/missing").expect(404)
        process = sandbox.start("cat\ntrue")
        server.post(f"{process}/stdin", b"typed\n").expect(204)
        server.delete(process).expect(204)
        sandbox.memo("m", name="policy", value='{"say": "ls"}')
        sandbox.checkpoint("c")
        sandbox.rollback("c")
        [fork] = sandbox.fork()
        sandbox.pause()
        sandbox.delete()

        shown = output(server, "log", sandbox.id)
        heads = re.findall(r"^(\S+ \S+) +(\d+)  (\w+)", shown, re.MULTILINE)
        assert heads == [
            (entry["at"][:19].replace("T", " "), str(entry["index"]), entry["kind"])
            for entry in sandbox.trajectory()
        ]
        for text in (
            f"base@{sandbox.created['image_digest']}",
            "[first] cat; echo err >&2; exit 3 (cwd=/tmp) -> exit 3, ",
            "    stdin  | in\n    stdout | in\n    stderr | err\n",
            "sleep 60 (timeout_s=0.05) -> timed_out, exit 137",
            "/tmp/f (mode=600) -> 5 B, SHA-256 2cf24dba5fb0\n",
            "/tmp/f -> 5 B, SHA-256 2cf24dba5fb0, not kept\n",
            "/missing -> error not_found: ",
            "    script | cat\n    script | true\n",
            "    stdin  | typed\n",
            '[m] policy\n    value  | {"say":"ls"}\n',
            f"1 copy -> {fork.id}\n",
            "deleted\n",
        ):
            assert text in shown
        assert f"forked from {sandbox.id}" in output(server, "log", fork.id)

    def test_a_running_command_is_shown_as_such(self, server, sandbox):
        with contextlib.closing(sandbox.begin("sleep 600")):
            wait_until(lambda: sandbox.trajectory("command"), "the command")
            assert "sleep 600 -> no result" in output(server, "log", sandbox.id)

    def test_long_output_is_cut_unless_all_is_asked_for(self, server, sandbox):
        sandbox.output("seq 1000; printf 'x%.0s' {1..5000} >&2")
        cut, full = output(server, "log", sandbox.id), output(server, "log", sandbox.id, "--full")
        assert "| 4\n    stdout : 992 more lines\n    stdout | 997\n" in cut and len(cut) < 1000
        assert re.findall(r"stdout \| (\d+)", full) == [str(n) for n in range(1, 1001)]
        assert "x" * 5000 in full

    @pytest.mark.parametrize("flags", [[], ["--full"]])
    def test_control_characters_are_escaped(self, server, sandbox, flags):
        sandbox.run(r"printf '\033[2J\r\302\233'; printf '\377\0' >&2 #" + "\a", step="\x1b[1m")
        sandbox.write("/tmp/\x1b[3m\n", b"")
        shown = output(server, "log", sandbox.id, *flags, text=False, input=b"").decode()
        assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", shown)
        for text in (r"| \x1b[2J\x0d\x9b", r"| \xff\x00", r"[\x1b[1m]", r"/tmp/\x1b[3m\x0a"):
            assert text in shown

    def test_json_is_the_servers_export_byte_for_byte(self, server, sandbox):
        deep = "[" * 200 + "]" * 200
        sandbox.memo("numbers", value="[1.10, 123456789012345678901234567890]")
        sandbox.memo("deep", value=deep)
        sandbox.run("head -c 9M /dev/zero", max_output_bytes=16 * MIB)
        exported = output(server, "log", sandbox.id, "--json")
        assert exported.encode() == server.get(f"{sandbox.route}/trajectory").body
        rest = output(server, "log", sandbox.id, "--json", "--from", 2)
        assert rest == "".join(exported.splitlines(keepends=True)[2:])
        assert output(server, "log", sandbox.id, "--from", 99) == ""
        assert "no difference" in output(server, "replay", "-", input=exported)

    def test_a_job_has_each_sandbox_under_its_id(self, server):
        members = [server.create(job="logged") for _ in range(2)]
        members[0].delete()
        shown = output(server, "log", "--job", "logged")
        assert re.findall(r"^sandbox (\S+)$", shown, re.MULTILINE) == [it.id for it in members]
        exported = output(server, "log", "--job", "logged", "--json")
        assert exported.encode() == server.get("/v1/jobs/logged/trajectory").body
        assert "has no logs" in server.cli("log", "--job", "unheard-of").stderr

    def test_damage_is_an_error_and_nothing_is_replayed(self, start_server):
        server = start_server()
        damaged, whole = server.create(job="j"), server.create(job="j")
        damaged.output("echo before")
        damaged.output("echo $((111111 * 3))")
        whole.output("echo whole")
        log = server.trajectory_file(1)
        log.write_bytes(log.read_bytes().replace(b"333333", b"333334"))

        for arguments in ([damaged.id], ["--job", "j"], ["--job", "j", "--json"]):
            done = server.cli("log", *arguments)
            assert done.returncode == 1 and "log_damaged after entry " in done.stderr
            assert damaged.id in done.stderr and "before" in done.stdout
            assert ("whole" in done.stdout) == ("--job" in arguments)
        exported = [json.loads(line) for line in done.stdout.splitlines()]
        assert "log_damaged" in replay(server, damaged, CLI_FAILED).stderr
        assert "log_damaged" in replay(server, exported, CLI_FAILED, "--sandbox", damaged.id).stderr
        assert not replicas(server, damaged, state="all")
        assert "damage" in replay(server, exported, 0, "--sandbox", whole.id).stderr

    def test_a_cut_off_answer_is_an_error(self, dsec_binary):
        entry = {"sandbox": "s", "index": 0, "kind": "create", "request": {}, "result": {}}
        line = as_lines([entry]).encode()
        chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n"
        for answer in (chunked % (len(line), line), b"HTTP/1.0 200 OK\r\n\r\n" + line + line[:20]):
            with answering_with(answer) as env:
                done = run_dsec("log", "s", "--json", env=env)
                assert (done.returncode, done.stdout) == (1, line.decode())
                assert "cut off after entry 0" in done.stderr
                assert run_dsec("replay", "s", env=env).returncode == CLI_FAILED

    def test_memory_does_not_grow_with_the_log(self, dsec_binary):
        entry = {"sandbox": "s", "index": 1, "kind": "model", "request": {"path": "/v1/x"}}
        entry["result"] = {"status": 200, "policy_version": "v7", "response": "x" * 100_000}
        count = 1500
        with answering_with(b"HTTP/1.0 200 OK\r\n\r\n" + as_lines([entry]).encode() * count) as env:
            # Freed memory that a sanitizer holds back would count too.
            env["ASAN_OPTIONS"] = "quarantine_size_mb=1"
            command = [binary(), "log", "s", "--json"]
            with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
                for _ in range(count - 10):
                    process.stdout.readline()
                peak_kib = int(host.status(process.pid)["VmHWM"].split()[0])
                assert len(process.stdout.readlines()) == 10
            assert process.returncode == 0 and peak_kib < 100 * 1024
            shown = run_dsec("log", "s", env=env).stdout
            assert shown.count("/v1/x -> status 200, policy v7\n") == count


class TestPause:
    def test_goes_on_past_an_unknown_id(self, server):
        first, second = server.create(), server.create()
        done = server.cli("pause", first.id, "unknown", second.id)
        assert done.returncode == 1 and "unknown" in done.stderr
        assert re.findall(r"(\S+): paused, .* given back", done.stdout) == [first.id, second.id]
        assert output(server, "resume", first.id) == f"{first.id}: running\n"
        assert (first.state(), second.state()) == ("running", "paused")

    def test_takes_a_whole_job(self, server, sandbox):
        members = [server.create(job="held") for _ in range(3)]
        members[0].pause()
        assert output(server, "pause", "--job", "held") == "job held: paused 2 of 3 sandboxes\n"
        assert [it.state() for it in (*members, sandbox)] == ["paused"] * 3 + ["running"]
        assert output(server, "resume", "--job", "held") == "job held: resumed 3 of 3 sandboxes\n"
        assert {it.state() for it in members} == {"running"}
        assert "given back" in output(server, "pause", "--job", "held", "--wait-reclaim")

    def test_a_lifetime_stops_it(self, server):
        sandbox = sandbox_named(server, output(server, "create", "base", "--lifetime", 1).strip())
        sandbox.wait_for_state("stopped")
        assert sandbox.describe()["stop_reason"] == "lifetime"

    def test_ttl_paused_stops_it(self, server):
        created = output(server, "create", "base", "--ttl-paused", 0.2).strip()
        sandbox = sandbox_named(server, created)
        assert sandbox.describe()["ttl_paused_stop"] == 0.2
        output(server, "pause", sandbox.id)
        sandbox.wait_for_state("stopped")
        assert sandbox.describe()["stop_reason"] == "paused_ttl"


def test_job_shows_its_sandboxes_lease_and_model(server):
    def shown():
        lines = output(server, "job", "shown").splitlines()
        return dict(re.split(r"  +", line, maxsplit=1) for line in lines)

    server.create(job="shown").pause()
    member = server.create(job="shown")
    counts = {"Job": "shown", "Running": "1", "Paused": "1"}
    assert shown() == counts | {"Lease": "none", "Model": "none"}
    assert json.loads(output(server, "job", "shown", "--json")) == server.job("shown")

    model = {"url": f"{server.url}/v1", "api_key": "sk-hidden", "policy_version": "v3"}
    server.put("/v1/jobs/shown/model", model).expect(200)
    server.put("/v1/jobs/shown/lease", {"ttl_s": 600, "remove_after_s": 60}).expect(200)
    job = shown()
    assert (job["Model"], job["Policy version"]) == (model["url"], "v3")
    assert re.fullmatch(r"held until .* for 600 s .* removed 60 s after a lapse", job["Lease"])
    server.put("/v1/jobs/shown/lease", {"ttl_s": 0.1, "remove_after_s": 0}).expect(200)
    member.wait_for_state("paused")
    assert re.fullmatch(r"lapsed at .* never removed", shown()["Lease"])
    server.delete("/v1/jobs/shown").expect(204)


class TestFork:
    def test_prints_the_ids_and_says_what_was_carried(self, server, sandbox):
        sandbox.write("/tmp/f", b"parent")
        done = server.cli("fork", sandbox.id, "--count", 3)
        assert done.returncode == 0 and "only files" in done.stderr
        forks = [sandbox_named(server, line) for line in set(done.stdout.splitlines())]
        assert [fork.read("/tmp/f") for fork in forks] == [b"parent"] * 3
        answer = json.loads(output(server, "fork", sandbox.id, "--json"))
        assert answer["carried"] == "files"
        assert [fork["forked_from"] for fork in answer["sandboxes"]] == [sandbox.id]

    def test_a_checkpoint_is_listed_forked_rolled_back_to_and_deleted(self, server, sandbox):
        name = "a/b c"
        sandbox.write("/tmp/f", b"early")
        assert output(server, "checkpoint", "create", sandbox.id, name) == f"{name}\n"
        assert server.cli("checkpoint", "create", sandbox.id, name).returncode == 1
        sandbox.write("/tmp/f", b"late")
        assert re.search(
            rf"\n{name} +2 +\S+ \w*B\n", output(server, "checkpoint", "ls", sandbox.id)
        )

        fork = output(server, "fork", sandbox.id, "--checkpoint", name).strip()
        assert sandbox_named(server, fork).read("/tmp/f") == b"early"
        done = server.cli("rollback", sandbox.id, name)
        assert done.returncode == 0 and "only files" in done.stderr
        assert sandbox.read("/tmp/f") == b"early"

        output(server, "checkpoint", "rm", sandbox.id, name)
        assert json.loads(output(server, "checkpoint", "ls", sandbox.id, "--json")) == []
        done = server.cli("rollback", sandbox.id, name)
        assert done.returncode == 1 and name in done.stderr


@pytest.mark.parametrize(
    "words",
    [
        "log",
        "log id --job j",
        "log --job j --from 1",
        "log id --from -1",
        "log id --json --full",
        "replay",
        "pause",
        "resume",
        "fork id --count 0",
        "checkpoint",
        "checkpoint rm id",
        "rollback id",
        "job",
    ],
)
def test_bad_usage_points_to_the_help(server, words):
    done = server.cli(*words.split())
    assert done.returncode == BAD_USAGE and "--help" in done.stderr
