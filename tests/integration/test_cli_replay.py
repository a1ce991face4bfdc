"""`dsec replay`: what it repeats, and the differences that it shows."""

import contextlib
import io
import os
import random
import re
import signal
import subprocess
import tarfile

import pytest
from harness import Sandbox, binary, host, wait_until
from harness.cli_calls import (
    CLI_FAILED,
    DIFFERS,
    MIB,
    as_lines,
    output,
    replay,
    replicas,
)

UNIQUE = "cat /proc/sys/kernel/random/uuid"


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
