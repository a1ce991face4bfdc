"""A slow, vanished or very large client holds up nobody, and costs the server little."""

import contextlib
import hashlib
import socket
import struct

import pytest
from harness import host, wait_until

MIB = 1 << 20


def half_sent(server, method, route, length=1000):
    """A connection whose request stops in the middle of its body."""
    connection = server.connect()
    head = f"{method} {route} HTTP/1.1\r\nHost: dsec\r\nContent-Length: {length}\r\n"
    connection.sendall(f"{head}Authorization: Bearer {server.api_key}\r\n\r\n{{".encode())
    return connection


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def assert_served(server, sandbox):
    assert sandbox.output("echo served") == "served\n"
    assert server.create().output("echo served") == "served\n"


def test_stalled_senders_hold_up_nobody(server, sandbox):
    with contextlib.ExitStack() as stalled:
        for number in range(40):
            stalled.enter_context(server.connect())
            stalled.enter_context(server.connect()).sendall(b"GET /hea")
            stalled.enter_context(half_sent(server, "POST", f"{sandbox.route}/commands"))
            if number < 16:
                upload = f"{sandbox.route}/files?path=/tmp/{number}"
                stalled.enter_context(half_sent(server, "PUT", upload))
        assert_served(server, sandbox)


def test_stalled_readers_hold_up_nobody(server, sandbox):
    sandbox.output("truncate -s 1G /tmp/big")
    flood = sandbox.start("head -c 1G /dev/zero", keep_output=True)
    unread = [
        server.send("GET", f"{sandbox.route}/files?path=/tmp/big"),
        server.send("GET", f"{sandbox.route}/folders?path=/tmp"),
        server.send("GET", f"{flood}/output"),
        sandbox.begin("yes | head -c 16M", max_output_bytes=16 * MIB),
    ]
    with contextlib.ExitStack() as stalled:
        for connection in unread:
            stalled.enter_context(contextlib.closing(connection)).getresponse()
        assert_served(server, sandbox)
        assert server.get(flood).json()["running"]
        sandbox.delete()


def test_a_vanished_upload_changes_nothing_and_can_be_sent_again(server, sandbox):
    sandbox.write("/tmp/d/f", b"old")
    route = f"{sandbox.route}/files?path=/tmp/d/f&step=s"
    connection = half_sent(server, "PUT", route, 64 * MIB)
    connection.sendall(bytes(32 * MIB))
    reset(connection)
    wait_until(lambda: sandbox.output("ls -A /tmp/d") == "f\n", "the partial file to go")
    assert sandbox.read("/tmp/d/f") == b"old"

    sandbox.write("/tmp/d/f", b"{" + bytes(64 * MIB - 1), step="s")
    assert sandbox.output("stat -c %s /tmp/d/f") == f"{64 * MIB}\n"


def test_vanished_clients_leave_no_descriptors_or_transfers(start_server):
    server = start_server()
    sandbox = server.create()
    sandbox.output("truncate -s 1G /tmp/big")
    silent = sandbox.start("exec sleep 600")
    descriptors = len(host.descriptors(server.pid))
    processes = len(server.sandbox_processes())

    for _ in range(10):
        reset(half_sent(server, "POST", "/v1/sandboxes"))
        reset(half_sent(server, "PUT", f"{sandbox.route}/files?path=/tmp/f"))
        for route in (f"{sandbox.route}/files?path=/tmp/big", f"{silent}/output"):
            with contextlib.closing(server.send("GET", route)) as connection:
                connection.getresponse().close()

    wait_until(lambda: len(host.descriptors(server.pid)) <= descriptors + 5, "sockets to close")
    wait_until(lambda: len(server.sandbox_processes()) <= processes + 4, "transfers to end")


def test_pipelined_requests_are_answered_in_order(server):
    with server.connect() as connection:
        connection.sendall(
            b"GET /healthz HTTP/1.1\r\nHost: dsec\r\n\r\n"
            b"GET /v1/images HTTP/1.1\r\nHost: dsec\r\nConnection: close\r\n\r\n"
        )
        answers = connection.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
    assert [answer[:3] for answer in answers] == [b"200", b"401"]


@pytest.fixture
def frugal_sandbox(start_server):
    """A sandbox whose server must not grow by 64 MiB during the test."""
    # AddressSanitizer would otherwise hold on to freed memory.
    server = start_server(env={"ASAN_OPTIONS": "quarantine_size_mb=4"})
    sandbox = server.create()
    before_kib = int(host.status(server.pid)["VmRSS"].split()[0])
    yield sandbox
    assert int(host.status(server.pid)["VmHWM"].split()[0]) - before_kib < 64 * 1024


def test_a_large_file_streams_in_and_out(frugal_sandbox):
    sandbox = frugal_sandbox
    sent, received = hashlib.sha256(), hashlib.sha256()

    def pieces():
        for number in range(200):
            piece = bytes([number]) * MIB
            sent.update(piece)
            yield piece

    sandbox.write("/tmp/big", pieces(), step="in")
    download = sandbox.client.send("GET", f"{sandbox.route}/files?path=/tmp/big&step=out")
    with contextlib.closing(download):
        answer = download.getresponse()
        while piece := answer.read(MIB):
            received.update(piece)
    assert received.digest() == sent.digest()


def test_an_output_flood_is_not_held_in_memory(frugal_sandbox):
    result = frugal_sandbox.run("yes | head -c 300M")
    assert (result["truncated"], len(result["stdout"])) == (True, MIB)
