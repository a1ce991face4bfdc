"""The client commands, against a real server."""

import contextlib
import fcntl
import http.server
import json
import os
import random
import select
import signal
import socket
import stat
import subprocess
import termios
import threading

import pytest
from harness import binary
from harness.cli_calls import output
from harness.server import run_dsec
from harness.waiting import wait_until

CLI_FAILED = 125


@contextlib.contextmanager
def started(server, *arguments, **options):
    """The CLI as a running process, with pipes unless `options` say otherwise."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [binary(), *arguments]
    with subprocess.Popen(command, env=server.client_env, bufsize=0, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(descriptor, text):
    seen = b""
    while text not in seen:
        assert select.select([descriptor], [], [], 60)[0], f"no {text!r} in {seen[-2000:]!r}"
        piece = os.read(descriptor, 65536)
        assert piece, f"no {text!r} in {seen[-2000:]!r}"
        seen += piece
    return seen


def awaiting(name, action):
    """A program that does that for each such signal. Bash's `wait` can sleep through a trap."""
    lines = [
        "from signal import *",
        f"pthread_sigmask(SIG_BLOCK, [SIG{name}])",
        "print('ready')",
        f"while sigwait([SIG{name}]): {action}",
    ]
    return "python3", "-uc", "\n".join(lines)


def unused_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"http://127.0.0.1:{listener.getsockname()[1]}"


class TestRun:
    def test_passes_on_both_streams_and_the_exit_code_then_deletes_the_sandbox(self, server):
        before = server.sandboxes()
        done = server.cli("run", "base", "--", "sh", "-c", "echo out; echo err >&2; exit 7")
        assert (done.stdout, done.stderr, done.returncode) == ("out\n", "err\n", 7)
        assert server.sandboxes() == before

    def test_arguments_reach_the_program_untouched(self, server):
        words = ["--help", "--", "", "[a,b]", "a b", "$HOME", "é"]
        printed = output(server, "run", "base", "--", "printf", "%s\\n", *words)
        assert printed.split("\n")[:-1] == words

    def test_large_binary_input_comes_back_exactly(self, server):
        data = random.Random(1).randbytes(20 << 20)
        assert output(server, "run", "base", "--", "cat", input=data, text=False) == data

    def test_output_comes_before_the_input_ends(self, server):
        with started(server, "run", "base", "--", "cat", stdin=subprocess.PIPE) as process:
            process.stdin.write(b"ping\n")
            read_until(process.stdout.fileno(), b"ping\n")
            process.stdin.close()
            assert process.wait(60) == 0

    def test_endless_input_does_not_outlast_the_command(self, server):
        with open("/dev/zero", "rb") as zeros:
            done = server.cli("run", "base", "--", "head", "-c", "3", stdin=zeros)
        assert (done.stdout, done.stderr, done.returncode) == ("\0\0\0", "", 0)

    def test_a_reader_that_leaves_ends_the_command_and_its_sandbox(self, server):
        with started(server, "run", "base", "--job", "left", "--", "yes") as process:
            read_until(process.stdout.fileno(), b"y\n")
            process.stdout.close()
            assert process.wait(60) == 128 + signal.SIGPIPE
        assert server.sandboxes(job="left") == []

    @pytest.mark.parametrize("name", ["TERM", "USR1"])
    def test_a_signal_reaches_the_command(self, server, name):
        program = awaiting(name, "exit(42)")
        with started(server, "run", "base", "--job", "sig", "--", *program) as process:
            read_until(process.stdout.fileno(), b"ready")
            process.send_signal(signal.Signals[f"SIG{name}"])
            assert process.wait(60) == 42
        assert server.sandboxes(job="sig") == []

    def test_a_timeout_is_explained(self, server):
        done = server.cli("run", "base", "--timeout", "0.1", "--", "sleep", "600")
        assert done.returncode == 137
        assert "timeout" in done.stderr

    @pytest.mark.parametrize(
        ("arguments", "named"),
        [
            (["no-such-image", "--", "true"], "no-such-image"),
            (["base", "--memory", "1", "--", "true"], "memory_limit_mb"),
            (["base", "--bogus", "--", "true"], "--bogus"),
            (["base", "--label", "bare", "--", "true"], "NAME=VALUE"),
            (["base", "--cpus", "inf", "--", "true"], "--cpus"),
            (["base", "ls", "-l"], '"--"'),
        ],
    )
    def test_its_own_failures_exit_with_125(self, server, arguments, named):
        done = server.cli("run", *arguments)
        assert (done.returncode, done.stdout) == (CLI_FAILED, "")
        assert done.stderr.startswith("dsec: ") and named in done.stderr

    def test_a_queued_create_says_so_and_can_be_given_up(self, start_server):
        server = start_server("[admission]\nmax_sandboxes = 1")
        first = server.create()
        with started(server, "run", "base", "--", "true") as process:
            read_until(process.stderr.fileno(), b"waiting for room")
            process.terminate()
            assert process.wait(60) == 128 + signal.SIGTERM
        with started(server, "run", "base", "--", "echo", "in") as process:
            read_until(process.stderr.fileno(), b"waiting for room")
            first.delete()
            assert (process.stdout.read(), process.wait(60)) == (b"in\n", 0)
        assert server.sandboxes() == []

    def test_output_is_whole_across_the_servers_death(self, start_server):
        server = start_server()
        count = 3_000_000
        with started(server, "run", "base", "--", "seq", str(count)) as process:
            seen = read_until(process.stdout.fileno(), b"\n1000\n")
            server.restart()
            rest, errors = process.communicate(timeout=120)
        assert (process.returncode, errors) == (0, b"")
        is_whole = seen + rest == b"".join(b"%d\n" % number for number in range(1, count + 1))
        assert is_whole
        assert server.sandboxes() == []


class TestExec:
    def test_takes_env_folder_and_user(self, server, sandbox):
        flags = ["-e", "A=1=2", "-e", "MINE", "-w", "/tmp", "-u", "user"]
        command = ["sh", "-c", "echo $A $MINE $PWD $(id -un)"]
        env = server.client_env | {"MINE": "passed"}
        printed = output(server, "exec", sandbox.id, *flags, "--", *command, env=env)
        assert printed == "1=2 passed /tmp user\n"

    def test_a_missing_program_is_the_commands_failure(self, server, sandbox):
        assert server.cli("exec", sandbox.id, "--", "no-such-program").returncode == 127

    def test_an_empty_id_is_explained(self, server):
        done = server.cli("exec", "", "--", "true")
        assert done.returncode == CLI_FAILED and "empty" in done.stderr

    def test_the_third_signal_kills_a_command_that_ignores_them(self, server, sandbox):
        program = awaiting("TERM", "print('ignored')")
        with started(server, "exec", sandbox.id, "--", *program) as process:
            for answer in (b"ready", b"ignored", b"ignored"):
                read_until(process.stdout.fileno(), answer)
                process.terminate()
            assert process.wait(60) == 128 + signal.SIGTERM
        listing = f"{sandbox.route}/processes"
        wait_until(lambda: not server.get(listing).json()["processes"][0]["running"], "its end")

    def test_a_sandbox_deleted_meanwhile_is_not_taken_for_an_exit(self, server, sandbox):
        with started(server, "exec", sandbox.id, "--", "sh", "-c", "echo in; sleep 600") as process:
            read_until(process.stdout.fileno(), b"in")
            sandbox.delete()
            assert process.wait(60) == CLI_FAILED
            assert b"deleted" in process.stderr.read()

    def test_a_followed_command_keeps_its_sandbox_from_going_idle(self, server):
        done = server.cli("run", "base", "--ttl", "3", "--", "sleep", "6")
        assert done.returncode == 0, done.stderr


def test_a_shell_is_a_terminal_that_resizes_and_is_put_back(server, sandbox):
    def resize(rows, columns):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, b"%c\0%c\0\0\0\0\0" % (rows, columns))

    def take_terminal():
        os.setsid()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    with contextlib.ExitStack() as stack:
        ours, theirs = os.openpty()
        stack.callback(os.close, ours)
        stack.callback(os.close, theirs)
        resize(30, 100)
        settings = termios.tcgetattr(theirs)
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        process = stack.enter_context(
            started(server, "shell", sandbox.id, preexec_fn=take_terminal, **streams)
        )
        read_until(ours, b"# ")
        os.write(ours, b"stty size\r")
        read_until(ours, b"30 100")
        resize(40, 120)
        os.write(ours, b"until [[ $(stty size) = 40* ]]; do :; done; stty size\r")
        read_until(ours, b"40 120")
        os.write(ours, b"sh -c 'echo $((6*7))th; exec sleep 600'\r")
        read_until(ours, b"42th")
        os.write(ours, b"\x03")
        read_until(ours, b"# ")
        os.write(ours, b"exit\r")
        assert process.wait(60) == 128 + signal.SIGINT
        assert termios.tcgetattr(theirs) == settings


class TestCopy:
    def test_a_file_goes_to_a_new_name_or_into_a_folder(self, server, sandbox, tmp_path):
        (tmp_path / "tool").write_bytes(b"\0\xff")
        (tmp_path / "tool").chmod(0o750)
        for target in ("/tmp", "/new/", "/tmp/renamed"):
            output(server, "cp", tmp_path / "tool", f"{sandbox.id}:{target}")
        assert sandbox.output("stat -c %a /tmp/tool /new/tool /tmp/renamed") == "750\n" * 3

        output(server, "cp", f"{sandbox.id}:/tmp/renamed", ".", cwd=tmp_path)
        output(server, "cp", f"{sandbox.id}:/tmp/renamed", "other", cwd=tmp_path)
        copies = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
        assert copies == dict.fromkeys(["tool", "renamed", "other"], b"\0\xff")

    def test_a_dash_is_a_standard_stream(self, server, sandbox):
        output(server, "cp", "-u", "user", "-", f"{sandbox.id}:/tmp/in", input="piped")
        assert output(server, "cp", f"{sandbox.id}:/tmp/in", "-") == "piped"
        assert sandbox.output("stat -c %U /tmp/in") == "user\n"

    def test_a_folder_is_placed_as_cp_does(self, server, sandbox, tmp_path):
        name = "é" * 100
        (tmp_path / "src/sub").mkdir(parents=True)
        (tmp_path / "src/sub" / name).write_text("deep")
        (tmp_path / "src/link").symlink_to("sub")
        for source, target in [("src", "/a"), ("src/", "/a"), ("src/.", "/srv")]:
            output(server, "cp", source, f"{sandbox.id}:{target}", cwd=tmp_path)
        assert sandbox.output(f"cat /{{a,a/src,srv}}/link/{name}") == "deep" * 3

        for source in ("/srv", "/srv", "/a/."):
            output(server, "cp", f"{sandbox.id}:{source}", tmp_path / "out")
        assert sorted(os.listdir(tmp_path / "out")) == ["link", "src", "srv", "sub"]
        assert (tmp_path / "out/srv/link" / name).read_text() == "deep"

    def test_a_sandboxs_folder_cannot_reach_outside_the_copy(self, server, sandbox, tmp_path):
        outside, copy = tmp_path / "outside", tmp_path / "copy"
        outside.mkdir()
        sandbox.output(f"mkdir /a; cd /a; ln -s {outside} way; touch root; chmod 4755 root")
        output(server, "cp", f"{sandbox.id}:/a", copy)
        assert not (copy / "root").stat().st_mode & stat.S_ISUID

        sandbox.output("rm /a/way; mkdir /a/way; touch /a/way/planted")
        assert server.cli("cp", f"{sandbox.id}:/a/way", copy).returncode == 1
        output(server, "cp", f"{sandbox.id}:/a/.", copy)
        assert (copy / "way/planted").exists()
        assert list(outside.iterdir()) == []

    def test_failures_name_their_cause_and_leave_nothing(self, server, sandbox, tmp_path):
        for source, target, named in [
            (f"{sandbox.id}:/missing", "out", "/missing"),
            ("missing", f"{sandbox.id}:/tmp", "missing"),
            ("a", "b", "ID:PATH"),
        ]:
            done = server.cli("cp", source, target, cwd=tmp_path)
            assert done.returncode == 1 and named in done.stderr
        assert list(tmp_path.iterdir()) == []

    def test_a_refused_upload_gives_the_servers_reason(self, server):
        sandbox = server.create(disk_limit_mb=16)
        with open("/dev/zero", "rb") as zeros:
            done = server.cli("cp", "-", f"{sandbox.id}:/endless", stdin=zeros)
        assert done.returncode == 1 and "disk" in done.stderr


class TestSandboxes:
    def test_create_sets_its_fields_and_a_key_finds_it_again(self, server):
        flags = "-m 64 --cpus 0.5 --disk 99 --pids 50 --ttl 77 --qos batch --job c --key k -l a=b"
        printed = output(server, "create", "base", *flags.split())
        assert output(server, "create", "base", *flags.split()) == printed
        [listed] = json.loads(output(server, "ps", "--json", "--job", "c", "-l", "a=b"))
        expected = {"id": printed.strip(), "memory_limit_mb": 64, "cpu_cores_limit": 0.5}
        expected |= {"disk_limit_mb": 99, "pids_limit": 50, "ttl_running_stop": 77, "qos": "batch"}
        assert {name: listed[name] for name in expected} == expected

        output(server, "rm", printed.strip())
        again = server.cli("create", "base", *flags.split())
        assert again.returncode == 1 and "stopped" in again.stderr

    def test_a_table_never_holds_a_raw_control_character(self, server):
        server.create(labels={"note": "\x1b[2J\n\x9b"})
        table = output(server, "ps")
        assert "note=\\x1b[2J\\x0a\\x9b\n" in table

    def test_rm_goes_on_past_an_unknown_id_and_takes_a_job(self, server):
        ids = [server.create(job="doomed").id for _ in range(3)]
        done = server.cli("rm", "unknown", ids[0])
        assert done.returncode == 1 and "unknown" in done.stderr
        assert output(server, "ps", "-q", "--job", "doomed").split() == ids[1:]
        output(server, "rm", "--job", "doomed")
        assert output(server, "ps", "-q", "--job", "doomed") == ""
        assert output(server, "ps", "-a", "--job", "doomed").count("stopped (deleted)") == 3


def test_an_image_is_imported_from_a_relative_path_listed_and_removed(start_server, tmp_path):
    server = start_server(base=False)
    (tmp_path / "root").mkdir()
    (tmp_path / "root/file").write_text("one")
    first = output(server, "image", "import", "root", "mine", cwd=tmp_path)
    [image] = json.loads(output(server, "image", "ls", "--json"))
    assert first == f"mine@{image['digest']}\n"
    assert image["digest"][:19] in output(server, "image", "ls")

    (tmp_path / "root/file").write_text("two")
    refused = server.cli("image", "import", "root", "mine", cwd=tmp_path)
    assert refused.returncode == 1 and "replace" in refused.stderr
    assert output(server, "image", "import", "root", "mine", "--replace", cwd=tmp_path) != first

    output(server, "image", "rm", "mine")
    assert output(server, "image", "ls", "--json") == "[]\n"


class ScriptedImport(http.server.BaseHTTPRequestHandler):
    """The real server samples its progress, so a quick import may report none."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        progress = {"event": "progress", "stage": "layer", "done_bytes": 1024, "total_bytes": 2048}
        events = [progress, progress, {"event": "new"}, {"event": "done", "image": {}}]
        self.send_response(200)
        self.end_headers()
        self.wfile.write("".join(json.dumps(event) + "\n" for event in events).encode())


def test_an_import_draws_a_bar_only_on_a_terminal(dsec_binary):
    with contextlib.ExitStack() as stack:
        scripted = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), ScriptedImport))
        threading.Thread(target=scripted.serve_forever).start()
        stack.callback(scripted.shutdown)
        env = {"DSEC_URL": f"http://127.0.0.1:{scripted.server_port}", "DSEC_API_KEY": "key"}
        arguments = ["image", "import", "/root.tar", "name"]
        assert run_dsec(*arguments, env=env).stderr == "layer: 1.0 KiB of 2.0 KiB\n"

        ours, theirs = os.openpty()
        stack.callback(os.close, ours)
        stack.callback(os.close, theirs)
        assert run_dsec(*arguments, env=env, capture_output=False, stderr=theirs).returncode == 0
        assert b"[############............] layer" in read_until(ours, b"2.0 KiB")


class TestFindingTheServer:
    def test_env_prints_what_a_shell_needs(self, server):
        script = 'eval "$("$0" env --state-dir "$1")"; "$0" ps >&2 && echo "$DSEC_URL"'
        command = ["/bin/sh", "-c", script, binary(), server.state_dir]
        assert subprocess.check_output(command, env={}, text=True) == f"{server.url}\n"

    def test_a_dead_url_is_passed_over(self, server):
        output(server, "ps", env=server.client_env | {"DSEC_URL": f"{unused_url()},{server.url}"})

    def test_a_wrong_key_is_explained(self, server):
        done = server.cli("ps", env=server.client_env | {"DSEC_API_KEY": "wrong"})
        assert done.returncode == 1 and "dsec env" in done.stderr

    def test_no_server_is_explained(self, dsec_binary, tmp_path):
        never_started = run_dsec("ps", "--state-dir", tmp_path)
        stopped = run_dsec("ps", env={"DSEC_URL": unused_url(), "DSEC_API_KEY": "key"}, timeout=20)
        for done in (never_started, stopped):
            assert done.returncode == 1 and "dsec serve" in done.stderr

    def test_version_and_help_need_no_server(self, dsec_binary):
        assert run_dsec("--version").stdout.startswith("dsec ")
        assert "--timeout" in run_dsec("run", "--help").stdout
        assert run_dsec("bogus").returncode == 2
