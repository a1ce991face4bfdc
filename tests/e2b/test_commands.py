"""Commands and terminals."""

import asyncio
import hashlib

import e2b
import pytest
from e2b import AsyncSandbox, CommandExitException, PtySize
from harness import wait_until


def test_a_command_gives_its_streams_and_exit_code(box):
    seen = []
    with pytest.raises(CommandExitException) as raised:
        box.commands.run("echo é; echo bad >&2; cat; exit 3", on_stdout=seen.append)
    assert (raised.value.exit_code, raised.value.stderr, seen) == (3, "bad\n", ["é\n"])


def test_a_command_takes_its_user_folder_and_variables(box):
    box.files.make_dir("inner")
    assert box.commands.run("pwd; echo $A", cwd="inner", envs={"A": "b"}).stdout.split() == [
        *("/home/user/inner", "b")
    ]
    assert box.commands.run("whoami; pwd", user="root").stdout.split() == ["root", "/root"]
    for wrong in ({"user": "nobody-here"}, {"cwd": "/nowhere"}):
        with pytest.raises(e2b.InvalidArgumentException, match=next(iter(wrong.values()))):
            box.commands.run("true", **wrong)


def test_no_output_is_lost(box):
    digest = box.commands.run("seq 1500000 | tee numbers | sha256sum").stdout.split()[0]
    assert hashlib.sha256(box.commands.run("cat numbers").stdout.encode()).hexdigest() == digest


def test_a_timeout_kills_the_command(box, server):
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 604", timeout=0.5)
    wait_until(lambda: not server.sandbox_process("sleep 604"), "the kill")


def test_a_background_command_is_listed_and_killed(box):
    process = box.commands.run("sleep 605", background=True, envs={"A": "b"}, cwd="/tmp")
    box.files.watch_dir("/tmp")
    [listed] = box.commands.list()
    assert (listed.pid, listed.cmd, listed.args[-1]) == (process.pid, "/bin/bash", "sleep 605")
    assert (listed.envs, listed.cwd) == ({"A": "b"}, "/tmp")
    with pytest.raises(e2b.InvalidArgumentException, match="without stdin"):
        box.commands.send_stdin(process.pid, "text")
    assert process.kill()
    with pytest.raises(CommandExitException):
        process.wait()
    assert (box.commands.list(), process.kill(), box.commands.kill(99999)) == ([], False, False)
    with pytest.raises(e2b.NotFoundException):
        box.commands.connect(99999)


def test_input_is_sent_streamed_and_closed(box):
    process = box.commands.run("wc -c", background=True, stdin=True)
    process.send_stdin(b"\xff" * 3_000_000)
    box.commands.stream_input(process.pid, ["one", b"two"])
    process.close_stdin()
    assert process.wait().stdout == "3000006\n"


def test_a_reconnect_repeats_no_output(box):
    process = box.commands.run("echo first; read; echo second", background=True, stdin=True)
    assert next(iter(process))[0] == "first\n"
    process.disconnect()
    again = box.commands.connect(process.pid)
    again.send_stdin("\n")
    assert again.wait().stdout == "second\n"


def test_an_unread_result_outlasts_many_commands(box, server):
    process = server.post(f"/v1/sandboxes/{box.sandbox_id}/processes", {"command": "echo kept"})
    for _ in range(40):
        box.commands.run("true")
    assert box.commands.connect(process.json()["pid"]).wait().stdout == "kept\n"


def test_a_process_that_nobody_reads_goes_on(box):
    process = box.commands.run("read; seq 2000000; touch done", background=True, stdin=True)
    process.disconnect()
    process.send_stdin("\n")
    wait_until(lambda: box.files.exists("done"), "its end")


def test_a_terminal_is_resized_and_reconnected(box):
    terminal = box.pty.create(PtySize(rows=24, cols=80), envs={"A": "given"})
    terminal.disconnect()
    again = box.pty.connect(terminal.pid)
    box.pty.resize(terminal.pid, PtySize(rows=31, cols=101))
    box.pty.send_stdin(terminal.pid, b"stty size; echo $A; exit\n")
    screen = []
    again.wait(on_pty=screen.append)
    assert b"31 101\r\ngiven" in b"".join(screen)


def test_many_commands_run_at_once_with_the_async_client():
    async def play():
        box = await AsyncSandbox.create(allow_internet_access=False)
        results = await asyncio.gather(*(box.commands.run(f"echo {n}") for n in range(80)))
        assert [int(result.stdout) for result in results] == list(range(80))

    asyncio.run(play())


def test_commands_are_in_the_log_and_replay(box, server):
    box.commands.run("cat; echo logged | tee /tmp/out")
    log = server.get(f"/v1/sandboxes/{box.sandbox_id}/trajectory").json_lines()
    assert log[-1]["result"]["stdout"] == "logged\n"
    replayed = server.cli("replay", box.sandbox_id)
    assert replayed.returncode == 0, replayed
