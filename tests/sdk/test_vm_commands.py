"""The CLI's commands for VMs, against the scripted server."""

import contextlib
import json
import random
import signal
import socket
import subprocess
import threading
import time

import pytest
from harness.server import run_dsec
from sdk.mock_server import NO_CONTENT, SANDBOX, drop, error, reply

GREETING = b"RFB 003.008\n"
STOPPED = error(410, "sandbox_stopped", "caller")


@pytest.fixture
def env(mock, dsec_binary):
    return {"DSEC_URL": mock.url, "DSEC_API_KEY": "secret"}


@pytest.fixture
def dsec(env):
    def run(*arguments, code=0, **options):
        done = run_dsec(*arguments, env=env, timeout=60, **options)
        assert done.returncode == code, done.stderr
        return done

    return run


def without_step(seen):
    body = seen.json
    assert body.pop("step")
    return seen.path.rpartition("/")[2], body


def log_of(*entries):
    """Each is the second at which it began, its kind, its request and its result."""
    lines = (
        {"sandbox": "s0", "index": index, "at": f"2026-01-01T00:00:{second:06.3f}Z", "kind": kind}
        | {"request": request, "result": result}
        for index, (second, kind, request, result) in enumerate(entries)
    )
    return "".join(json.dumps(line) + "\n" for line in lines)


LOG = log_of(
    (0, "create", {"image": "debian", "backend": "fullvm"}, {}),
    (0, "console", {"input": "ls\n"}, {}),
    (0, "screenshot", {}, {"size_bytes": 3072, "content_base64": "QUJD" * 1024}),
    (0, "create", {"image": "debian", "backend": "fullvm"}, {"forked_from": "s"}),
    (0, "keyboard", {"keys": ["ctrl+c", "enter"]}, {}),
    (0.5, "mouse", {"x": 0, "y": 7, "button": "left"}, {}),
)


def test_create_passes_on_the_flags_for_vms(mock, dsec):
    mock.script(reply(SANDBOX, 201))
    dsec("create", "base", "--isolation", "kernel", "--dax")
    dsec("create", "debian", "--backend", "fullvm", "--firmware", "uefi", "--no-agent")
    names = ("backend", "isolation", "dax", "firmware", "agent")
    assert [[seen.json.get(name) for name in names] for seen in mock.seen] == [
        [None, "kernel", True, None, None],
        ["fullvm", None, None, "uefi", False],
    ]


def test_ps_shows_the_backend(mock, dsec):
    mock.script(reply({"sandboxes": [{**SANDBOX, "backend": "microvm"}]}))
    heading, row = dsec("ps").stdout.splitlines()
    assert heading.index("BACKEND") == row.index("microvm")


def test_input_goes_to_its_device_and_is_sent_again_with_the_same_step(mock, dsec):
    mock.script(drop, NO_CONTENT)
    dsec("console", "s1", "--input", "ls")
    dsec("type", "s1", "ls", "--key", "tab", "--key", "enter")
    dsec("mouse", "s1", 0, 7, "--button", "left", "--action", "press")
    assert mock.seen[0].json == mock.seen[1].json
    assert [without_step(seen) for seen in mock.seen[1:]] == [
        ("console", {"input": "ls\n"}),
        ("keyboard", {"text": "ls"}),
        ("keyboard", {"keys": ["tab", "enter"]}),
        ("mouse", {"x": 0, "y": 7, "button": "left", "action": "press"}),
    ]


@pytest.mark.parametrize("words", ["type s1", "mouse s1 3", "mouse s1 3 4 --action press"])
def test_incomplete_input_is_bad_usage(dsec, words):
    dsec(*words.split(), code=2)


def test_following_the_console_gives_exact_bytes_until_the_stop(mock, dsec):
    mock.script(
        reply({"output": "\x1b[0ma", "offset": 0, "next_offset": 5}),
        reply({"output": "\ufffd", "output_base64": "/w==", "offset": 9, "next_offset": 10}),
        STOPPED,
    )
    done = dsec("console", "s1", "--follow", text=False)
    assert done.stdout == b"\x1b[0ma\xff"
    assert b"4 B of the console" in done.stderr
    assert [seen.query["offset"] for seen in mock.seen] == ["0", "5", "10"]


def test_a_refused_screenshot_leaves_the_earlier_file(mock, dsec, tmp_path):
    mock.script(reply(b"\x89PNG"), STOPPED)
    dsec("screenshot", "s1", tmp_path / "screen.png")
    dsec("screenshot", "s1", tmp_path / "screen.png", code=1)
    assert (tmp_path / "screen.png").read_bytes() == b"\x89PNG"


def test_the_log_shows_input_and_no_picture(mock, dsec):
    mock.script(reply(LOG.encode()))
    lines = [line.split(None, 3)[3] for line in dsec("log", "s0", "--full").stdout.splitlines()]
    assert lines[1:3] == ['console       "ls\\x0a"', "screenshot    PNG -> 3.0 KiB"]
    assert lines[4:] == ["keyboard      ctrl+c enter", "mouse         0,7 (button=left)"]


def test_a_replay_repeats_input_at_its_pace_and_skips_screenshots(mock, dsec):
    times = []

    def take(handler):
        times.append(time.monotonic())
        NO_CONTENT(handler)

    mock.script(reply(SANDBOX, 201), take)
    assert "4 steps; 1 skipped" in dsec("replay", "-", input=LOG).stdout
    assert [without_step(seen) for seen in mock.seen[1:-1]] == [
        ("console", {"input": "ls\n"}),
        ("keyboard", {"keys": ["ctrl+c", "enter"]}),
        ("mouse", {"x": 0, "y": 7, "button": "left"}),
    ]
    assert times[2] - times[0] >= 0.5


def echoing_screen(handler):
    """Its greeting is in one packet with the head."""
    head = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: rfb\r\n\r\n"
    handler.close_connection = True
    handler.wfile.write(head + GREETING)
    while piece := handler.rfile.read1():
        handler.wfile.write(piece)


@contextlib.contextmanager
def vnc(dsec_binary, env):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([dsec_binary, "vnc", "s1"], env=env, text=True, **pipes) as process:
        try:
            host, _, port = process.stdout.readline().partition(":")
            assert host == "127.0.0.1"
            yield process, lambda: socket.create_connection((host, int(port)), timeout=30)
        finally:
            process.kill()


def test_vnc_carries_every_byte_for_viewers_at_once(mock, dsec_binary, env):
    mock.script(echoing_screen)
    data = random.Random(1).randbytes(8 << 20)
    with vnc(dsec_binary, env) as (process, connect), connect() as idle, connect() as busy:
        sending = threading.Thread(target=busy.sendall, args=(data,))
        sending.start()
        assert busy.makefile("rb").read(len(GREETING + data)) == GREETING + data
        sending.join()
        assert idle.makefile("rb").read(len(GREETING)) == GREETING
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM
        assert "any user of this machine" in process.stderr.read()
    headers = mock.seen[-1].headers
    assert (headers["Upgrade"], headers["Authorization"]) == ("rfb", "Bearer secret")


def test_vnc_ends_when_a_viewer_finds_the_sandbox_stopped(mock, dsec_binary, env):
    mock.script(echoing_screen, STOPPED)
    with vnc(dsec_binary, env) as (process, connect), connect() as viewer:
        assert viewer.recv(1) == b""
        assert process.wait(30) == 1


def test_vnc_refuses_a_public_port_and_an_answer_that_does_not_switch(mock, dsec):
    mock.script(reply(b"a page"))
    assert "not on loopback" in dsec("vnc", "s1", "--listen", "0.0.0.0:0", code=1).stderr
    assert "did not switch" in dsec("vnc", "s1", code=1).stderr
