"""The commands for logs, replays, pauses, forks and jobs."""

import contextlib
import http.server
import io
import json
import os
import random
import re
import signal
import subprocess
import tarfile
import threading

import pytest
from harness import Sandbox, binary, host, run_dsec, wait_until

DIFFERS, BAD_USAGE, CLI_FAILED = 1, 2, 125
MIB = 1 << 20
UNIQUE = "cat /proc/sys/kernel/random/uuid"


def output(server, *arguments, **options):
    done = server.cli(*arguments, **{"input": ""} | options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def sandbox_named(server, sandbox_id):
    return Sandbox(server, {"id": sandbox_id})


def as_lines(entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def replay(server, source, status, *flags):
    """Replays a sandbox or a list of entries, and checks that nothing is left."""
    before = {sandbox["id"] for sandbox in server.sandboxes()}
    if isinstance(source, Sandbox):
        done = server.cli("replay", source.id, *flags)
    else:
        done = server.cli("replay", "-", *flags, input=as_lines(source))
    assert done.returncode == status, done.stdout + done.stderr
    assert {sandbox["id"] for sandbox in server.sandboxes()} == before
    if status == CLI_FAILED:
        assert done.stdout == "" and done.stderr.startswith("dsec: ")
    return done


def replicas(server, sandbox, **query):
    found = server.sandboxes(label=f"replay_of={sandbox.id}", **query)
    return [Sandbox(server, created) for created in found]


@contextlib.contextmanager
def replaying(server, sandbox):
    """A replay that is in its first command, and its sandbox."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [binary(), "replay", sandbox.id]
    with subprocess.Popen(command, env=server.client_env, **pipes) as process:
        try:
            [replica] = wait_until(lambda: replicas(server, sandbox), "the replay's sandbox")
            wait_until(lambda: replica.trajectory("command"), "the replay's command")
            yield process, replica
        finally:
            process.kill()


def log_a_gated_command(sandbox):
    """Logs a command that ends once /tmp/go exists, and a second one."""
    gated = sandbox.begin("until [ -e /tmp/go ]; do sleep 0.02; done; echo once >> /tmp/runs")
    wait_until(lambda: sandbox.trajectory("command"), "the command")
    sandbox.write("/tmp/go", b"")
    sandbox.client.receive(gated).expect(200)
    sandbox.output("cat /tmp/runs")


def tar_of(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


def failure(code, fault, executed):
    return {"error": {"code": code, "message": "it broke", "fault": fault, "executed": executed}}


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


class TestReplay:
    def test_a_whole_rollout_comes_out_the_same(self, server):
        created = server.create(job="replayed", env={"A": "set"}, workdir="/tmp", labels={"a": "b"})
        sandbox = created.take_epoch("trainer")
        large = random.Random(0).randbytes(3 * MIB)
        sandbox.write("large", large, step="0")
        sandbox.write("small", b"\xff\0", mode="700", user="user")
        sandbox.write("empty", b"")
        server.put(f"{sandbox.route}/folders", tar_of({"a/b": large}), path="tree").expect(204)
        sandbox.run("sha256sum large tree/a/b empty; stat -c '%a %U' small; cat small; echo $A")
        sandbox.run("cat; exit 4", stdin_base64="/wA=", step="1")
        sandbox.run("kept=yes", shell="s")
        sandbox.run("echo $kept", shell="s")
        sandbox.run("sleep 60", timeout_s=0.05)
        sandbox.try_run("true", cwd="/missing", step="2").expect(400)
        sandbox.client.get(f"{sandbox.route}/files", path="missing", step="3").expect(404)
        server.put(f"{sandbox.route}/files", b"x", path="/etc/x", user="user").expect(403)
        assert sandbox.read("large") == large
        sandbox.memo("4", value="1")
        sandbox.pause()
        sandbox.resume()
        sandbox.fork()
        sandbox.delete()

        done = replay(server, sandbox, 0)
        assert (done.stdout, done.stderr) == ("no difference in 13 steps; 5 skipped\n", "")
        [replica] = replicas(server, sandbox, state="all")
        assert (replica.created["job"], replica.created["stop_reason"]) == (None, "deleted")
        assert not replica.trajectory("memo", "pause", "fork")

    def test_runs_on_the_logged_digests_though_the_names_have_moved(self, server):
        maker = server.create()
        maker.write("/version", b"one\n")
        maker.snapshot("moving")
        sandbox = server.create("moving")
        assert sandbox.output("cat /version") == "one\n"
        maker.write("/version", b"two\n")
        maker.snapshot("moving", replace=True)
        replay(server, sandbox, 0)
        replay(server, maker, 0)
        assert server.create("moving").output("cat /version") == "two\n"
        server.delete("/v1/images", name="moving").expect(204)
        assert "moving" in replay(server, sandbox, CLI_FAILED).stderr

    def test_shows_the_first_difference_and_can_keep_the_sandbox_there(self, server, sandbox):
        sandbox.output("touch /tmp/before")
        logged = sandbox.output(f"seq 500; {UNIQUE}; seq 500", step="varies").split()[500]
        sandbox.output(f"touch /tmp/after; {UNIQUE}")
        shown = replay(server, sandbox, DIFFERS).stdout
        assert shown.startswith("differs at entry 2, command [varies] seq 500;")
        assert f"stdout:\n    @ line 501\n      499\n      500\n    - {logged}\n    + " in shown
        assert len(shown.splitlines()) == 8

        done = server.cli("replay", sandbox.id, "--keep")
        [kept] = replicas(server, sandbox)
        assert done.returncode == DIFFERS and f"kept sandbox {kept.id}" in done.stderr
        assert kept.output("ls /tmp") == "before\n"

    @pytest.mark.parametrize(
        ("change", "shown"),
        [
            ({"exit_code": 1}, "outcome:\n    - exit 1\n    + exit 0\n"),
            ({"outcome": "signaled"}, "- signaled, exit 0\n"),
            ({"stderr": "\x1b[2J\n"}, "stderr:\n    @ line 1\n    - \\x1b[2J\n"),
            ({"stdout_base64": "/go="}, "    - \\xfe\n    + \\xff\n"),
            (failure("forbidden", "caller", "no"), "- error forbidden: it broke\n    + no error\n"),
        ],
    )
    def test_each_part_of_a_result_counts_but_timings(self, server, sandbox, change, shown):
        sandbox.output(r"printf '\377\n'")
        entries = sandbox.trajectory()
        entries[1]["result"] |= {"wall_ms": 9999, "cpu_ms": 9999, "stalled_ms": 9999}
        replay(server, entries, 0)
        entries[1]["result"] |= change
        assert shown in replay(server, entries, DIFFERS).stdout

    @pytest.mark.parametrize("step", [{}, {"step": "kept"}])
    def test_a_read_is_compared_by_its_hash(self, server, sandbox, step):
        sandbox.output(f"{{ seq 100000; {UNIQUE}; }} > /tmp/f")
        logged = sandbox.read("/tmp/f", **step).decode().split()[-1]
        shown = replay(server, sandbox, DIFFERS).stdout
        assert "read_file" in shown and sandbox.trajectory()[2]["result"]["sha256"] in shown
        assert (f"- {logged}\n" in shown) == bool(step)

        create, _, read = sandbox.trajectory()
        done = replay(server, [create, read], DIFFERS)
        assert "- no error\n    + error not_found" in done.stdout
        assert "missing between 0 and 2" in done.stderr

    def test_a_folder_is_compared_without_its_times(self, server, sandbox):
        folders = f"{sandbox.route}/folders"
        sandbox.output(
            "mkdir -p /w/d; cd /w; seq 50000 > d/a; ln d/a b; ln -s b c; touch -d @$SRANDOM b d"
        )
        server.get(folders, path="/w", step="kept").expect(200)
        assert replay(server, sandbox, 0).stderr == ""
        server.get(folders, path="/w").expect(200)
        done = replay(server, sandbox, 0)
        assert "only the size" in done.stderr and "1 not checked in full" in done.stdout
        entries = sandbox.trajectory()
        entries[-1]["result"]["size_bytes"] += 512
        assert "tar:\n" in replay(server, entries, DIFFERS).stdout

        sandbox.output(f"{UNIQUE} > /w/d/new")
        server.get(folders, path="/w", step="changed").expect(200)
        shown = replay(server, sandbox, DIFFERS).stdout
        assert re.findall(r"^    ([-+]) (\S+): file", shown, re.MULTILINE) == [
            ("-", "d/new"),
            ("+", "d/new"),
        ]

    def test_content_that_the_log_lacks_is_no_difference(self, start_server):
        server = start_server("history.max_file_mb = 1")
        sandbox = server.create()
        sandbox.write("/tmp/kept", bytes(MIB // 2))
        sandbox.write("/tmp/dropped", bytes(2 * MIB))
        message = replay(server, sandbox, CLI_FAILED).stderr
        assert "entry 2" in message and "not kept" in message and "max_file_mb" in message
        foreign = [entry | {"sandbox": "elsewhere"} for entry in sandbox.trajectory()]
        message = replay(server, foreign, CLI_FAILED).stderr
        assert "entry 1" in message and "this server does not have" in message

    def test_a_masked_key_is_pointed_out(self, server, sandbox):
        sandbox.write("/tmp/key", server.api_key.encode())
        sandbox.output(f"cat /tmp/key; echo '{server.api_key}'")
        sandbox.read("/tmp/key", step="read")
        assert "masked" in replay(server, sandbox, 0).stderr
        sandbox.output(f"echo {server.api_key} | cksum")
        shown = replay(server, sandbox, DIFFERS).stdout
        assert "entry 4 may be the cause: a key in it seems to be masked" in shown

    def test_processes_get_their_input_signals_and_time(self, server, sandbox):
        script = "sleep 0.3; cat > /tmp/in; head -c 3M /dev/zero; echo end >> /tmp/in"
        output(server, "exec", sandbox.id, "--", "sh", "-c", script, input="typed\n" * 400_000)
        assert sandbox.output("uniq -c /tmp/in").split() == ["400000", "typed", "1", "end"]

        terminal = sandbox.start("read; stty size > /tmp/size", terminal={"rows": 5, "cols": 6})
        server.post(f"{terminal}/resize", {"rows": 7, "cols": 8}).expect(204)
        server.post(f"{terminal}/stdin", b"\n").expect(204)
        list(sandbox.events(terminal))
        signalled, killed = sandbox.start("exec sleep 600"), sandbox.start("exec sleep 600")
        server.post(f"{signalled}/signal", {"signal": "SIGKILL"}).expect(204)
        server.delete(killed).expect(204)
        list(sandbox.events(signalled))
        assert sandbox.output("cat /tmp/size; ! grep -sx sleep /proc/*/comm") == "7 8\n"
        assert "for 1 background process" in replay(server, sandbox, 0).stdout

    @pytest.mark.parametrize("script", [UNIQUE, f"{UNIQUE} >&2", "test -e /dev/shm/mark"])
    def test_what_exec_printed_and_how_it_ended_are_compared(self, server, sandbox, script):
        output(server, "exec", sandbox.id, "--", "echo", "alike")
        sandbox.output("touch /dev/shm/mark")
        output(server, "exec", sandbox.id, "--", "sh", "-c", script)
        assert "exit 0\n    stdout | alike\n" in output(server, "log", sandbox.id)
        entries = [entry for entry in sandbox.trajectory() if entry["kind"] != "command"]
        shown = replay(server, entries, DIFFERS).stdout
        # `exec` closes the input meanwhile, and that may be logged before the end or after it.
        _, end = sandbox.trajectory("exit")
        assert shown.startswith(f"differs at entry {end['index']}, exit process 2")

    def test_a_process_that_ended_and_now_does_not_is_a_difference(self, server, sandbox):
        sandbox.output("touch /tmp/mark")
        output(server, "exec", sandbox.id, "--", "sh", "-c", "test -e /tmp/mark || sleep 600")
        entries = [entry for entry in sandbox.trajectory() if entry["kind"] != "command"]
        assert "+ still running" in replay(server, entries, DIFFERS, "--process-wait", 0.2).stdout

    def test_a_process_that_never_ends_holds_a_replay_up_no_longer_than_allowed(
        self, server, sandbox
    ):
        sandbox.start("sleep 600")
        sandbox.output(UNIQUE)
        entries = sandbox.trajectory()
        entries[-1]["at"] = "2999-01-01T00:00:00.000Z"
        shown = replay(server, entries, DIFFERS, "--process-wait", 0.1).stdout
        assert "a background process was running" in shown

    def test_copies_and_broken_off_transfers_are_no_difference(self, server, sandbox, tmp_path):
        sandbox.output("mkdir /w; truncate -s 200M /w/large")
        (tmp_path / "f").write_text("copied\n")
        output(server, "cp", tmp_path / "f", f"{sandbox.id}:/w")
        head = f"PUT {sandbox.route}/files?path=/w/cut HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n"
        with server.connect() as connection:
            connection.sendall(f"{head}Authorization: Bearer {server.api_key}\r\n\r\nhalf".encode())
            wait_until(lambda: len(sandbox.trajectory("write_file")) == 2, "the upload")
        wait_until(lambda: all(it["result"] is not None for it in sandbox.trajectory()), "its end")
        sandbox.output("cat /w/f; test ! -e /w/cut")
        replay(server, sandbox, 0)

    def test_follows_rollbacks_and_checkpoints_that_were_deleted(self, server, sandbox):
        sandbox.write("/tmp/f", b"first")
        sandbox.checkpoint("a")
        for number in range(66):
            name = f"passing-{max(number, 1)}"
            sandbox.checkpoint(name)
            server.delete(f"{sandbox.route}/checkpoints/{name}").expect(204)
        server.post(f"{sandbox.route}/rollback", {"checkpoint": name}).expect(404)
        sandbox.write("/tmp/f", b"second")
        sandbox.rollback("a")
        assert sandbox.output("cat /tmp/f") == "first"
        replay(server, sandbox, 0)

    def test_a_fork_has_its_parents_files_and_none_of_its_shells(self, server, sandbox):
        look = "cat /tmp/f; echo $kept; ls /dev/shm; wc -c /tmp/large"
        sandbox.write("/tmp/large", bytes(MIB))
        sandbox.output("echo early > /tmp/f; kept=yes; touch /dev/shm/f", shell="s")
        sandbox.checkpoint("c")
        sandbox.output("echo late > /tmp/f")
        [late], [early] = sandbox.fork(), sandbox.fork(checkpoint="c")
        late.checkpoint("c")
        [grandchild] = late.fork()
        sandbox.delete()
        for fork, text in ((early, "early"), (late, "late"), (grandchild, "late")):
            assert fork.output(look, shell="s") == f"{text}\n\n{MIB} /tmp/large\n"
            replay(server, fork, 0)

    def test_a_logged_fault_is_not_compared(self, server, sandbox):
        for command in ("echo refused >> /tmp/f", "echo ran >> /tmp/f", "cat /tmp/f", "true"):
            sandbox.output(command)
        entries = sandbox.trajectory()
        entries[1]["result"] = failure("no_capacity", "platform", "no")
        entries[2]["result"] = failure("node_exhausted", "platform", "yes")
        entries[4] |= {"request": {"command": "sleep 600"}, "result": None}
        assert "entry 2 may be the cause" in replay(server, entries, DIFFERS).stdout
        entries[3]["result"]["stdout"] = "ran\n"
        done = replay(server, entries, 0)
        assert done.stdout == "no difference in 1 step; 1 skipped; 2 not checked in full\n"
        assert "node_exhausted" in done.stderr and "entry 4" in done.stderr

    def test_steps_that_overlapped_are_pointed_out(self, server, sandbox):
        log_a_gated_command(sandbox)
        entries = sandbox.trajectory()
        entries[1]["request"]["timeout_s"] = 0.1
        entries[1]["result"]["wall_ms"] += 1000
        assert "at the same time as another step" in replay(server, entries, DIFFERS).stdout

    def test_a_signal_ends_it_and_deletes_the_sandbox(self, server, sandbox):
        log_a_gated_command(sandbox)
        with replaying(server, sandbox) as (process, replica):
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 128 + signal.SIGINT
        assert replica.state() == "stopped"

    def test_losing_the_sandbox_is_no_difference(self, start_server):
        server = start_server("container.warm_pool = 0")
        sandbox = server.create()
        log_a_gated_command(sandbox)
        sandbox.delete()

        def kill_agent(_):
            for pid in server.sandbox_processes():
                if host.status(pid).get("NSpid", "").endswith("\t1"):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)

        for lose in (Sandbox.delete, kill_agent):
            with replaying(server, sandbox) as (process, replica):
                lose(replica)
                printed, message = process.communicate(timeout=60)
            assert (process.returncode, printed) == (CLI_FAILED, ""), message
            assert "cannot go on at entry 1" in message

    def test_rides_out_a_restart_of_the_server(self, start_server):
        server = start_server()
        sandbox = server.create()
        log_a_gated_command(sandbox)
        with replaying(server, sandbox) as (process, replica):
            server.restart()
            replica.write("/tmp/go", b"")
            assert process.communicate(timeout=60) == ("no difference in 3 steps\n", "")

    def test_reads_a_file_from_any_editor(self, server, sandbox, tmp_path):
        sandbox.write("/tmp/f", "é\r\n".encode())
        sandbox.output("cat /tmp/f")
        lines = output(server, "log", sandbox.id, "--json").splitlines()
        (tmp_path / "export").write_bytes(("\ufeff" + "\r\n \r\n\r\n".join(lines)).encode())
        assert output(server, "replay", "export", cwd=tmp_path) == "no difference in 2 steps\n"

    def test_a_bad_file_is_refused_before_anything_runs(self, server, sandbox, tmp_path):
        sandbox.output("true")
        create, command = sandbox.trajectory()
        start = as_lines([create]) + "\n"
        for text, message in (
            (start + as_lines([command])[:30], "line 3: not a whole JSON object"),
            (start + '{"index": 1}', "line 3: not an entry"),
            (start + as_lines([command | {"result": 1}]), 'line 3: "result"'),
            (start + as_lines([command | {"kind": "teleport"}]), "line 3: this dsec cannot"),
            (start + as_lines([command, command]), "line 4: entry 1 comes after entry 1"),
            (start + as_lines([create | {"sandbox": "other"}]), "--sandbox"),
            (as_lines([command]), "--from"),
            ("\n", "no entries"),
        ):
            (tmp_path / "bad").write_text(text)
            done = server.cli("replay", tmp_path / "bad")
            assert done.returncode == CLI_FAILED and message in done.stderr, done.stderr
        for source in (tmp_path, "missing.jsonl", "unknown-id"):
            done = server.cli("replay", source)
            assert done.returncode == CLI_FAILED and str(source) in done.stderr
        assert not replicas(server, sandbox, state="all")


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
