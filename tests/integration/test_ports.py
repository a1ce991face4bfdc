"""Raw connections to a sandbox's ports: every backend, their life, their bounds, SDK and CLI."""

import asyncio
import random
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Client, binary, wait_until
from harness.port_services import (
    ECHO_PORT,
    ECHO_PORT_ANY,
    ECHO_PORT_V6,
    SCRIPT_PORT,
    SILENT_FIRST_PORT,
    dial,
    dial_when_free,
    read_to_end,
    start_raw_services,
)
from libdsec import DSecClient, RequestError, SyncDSecClient

UPGRADE = {"Connection": "Upgrade", "Upgrade": "tcp"}
BULK = random.Random(1).randbytes(3 << 20)


def try_tunnel(sandbox, port, client=None):
    return (client or sandbox.client).request(
        "GET", f"{sandbox.route}/ports/{port}/tcp", headers=UPGRADE
    )


def send_all_then_end(connection, data):
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)


def check_echo(connection, data=BULK):
    """The service's last words come only after our direction has ended."""
    with connection, ThreadPoolExecutor() as pool:
        sending = pool.submit(send_all_then_end, connection, data)
        assert read_to_end(connection) == b"%s|%d" % (data, len(data))
        sending.result()


@pytest.fixture
def serving(sandbox):
    return start_raw_services(sandbox)


@pytest.mark.parametrize("backend", ["container", "microvm", "fullvm"])
def test_bytes_pass_both_ways_on_every_backend(request, backend):
    fixture = {"container": "server", "microvm": "microvm_server", "fullvm": "vm_server"}[backend]
    image = "debian" if backend == "fullvm" else "base"
    sandbox = start_raw_services(request.getfixturevalue(fixture).create(image, backend=backend))
    check_echo(dial(sandbox, ECHO_PORT))
    for port in (ECHO_PORT_V6, ECHO_PORT_ANY):
        check_echo(dial(sandbox, port), b"hello")
    try_tunnel(sandbox, 7999).error(409, "port_closed", "7999")

    with dial(sandbox, SILENT_FIRST_PORT, b"early") as connection:
        assert connection.recv(1) == b""
        send_all_then_end(connection, BULK)
    sandbox.wait_for(f"grep -x {len(BULK) + 5} /tmp/received")

    sandbox.write("/tmp/answer", b"HTTP/1.0 200 OK\r\n\r\nuntil the end")
    answer = sandbox.client.get(f"{sandbox.route}/ports/{SCRIPT_PORT}/http/")
    assert answer.expect(200).body == b"until the end"

    # A new connection resumes it, and so do bytes on an old one.
    sandbox.pause()
    older = dial(sandbox, ECHO_PORT)
    assert sandbox.state() == "running"
    sandbox.pause()
    check_echo(older, b"wake up")

    with dial(sandbox, SILENT_FIRST_PORT) as half_open, dial(sandbox, ECHO_PORT) as whole:
        sandbox.delete()
        assert whole.recv(1) == b""
        with pytest.raises(ConnectionError):
            wait_until(lambda: half_open.sendall(b"x"), "the tunnel to be cut", timeout_s=20)
    try_tunnel(sandbox, ECHO_PORT).error(410, "sandbox_stopped")


def test_a_tunnel_needs_the_key_a_port_and_the_upgrade(server, serving):
    for key in (None, "e2b_00"):
        try_tunnel(serving, ECHO_PORT, Client(server.url, key)).error(401, "unauthenticated")
    for port in (0, 65536, -1, "http"):
        try_tunnel(serving, port).error(400, "invalid_request", "port")
    server.get(f"{serving.route}/ports/{ECHO_PORT}/tcp").error(400, "invalid_request", "Upgrade")


def test_a_port_is_the_sandboxs_own(server, serving):
    neighbour = server.create()
    try_tunnel(neighbour, ECHO_PORT).error(409, "port_closed")
    try_tunnel(neighbour, server.address[1]).error(409, "port_closed")


def test_an_open_connection_does_not_stand_in_the_way_of_a_rollback(serving):
    serving.checkpoint("before")
    with dial(serving, ECHO_PORT) as connection:
        serving.rollback("before")
        assert connection.recv(1) == b""
    try_tunnel(serving, ECHO_PORT).error(409, "port_closed")


def test_an_open_connection_is_activity(server):
    sandbox = start_raw_services(server.create(ttl_running_stop=2))
    with dial(sandbox, ECHO_PORT) as connection:
        server.create(ttl_running_stop=3).wait_for_state("stopped")
        check_echo(connection, b"still there")
    sandbox.wait_for_state("stopped")


def test_connections_are_bounded_and_idle_ones_cut(start_server):
    server = start_server("[ports]\nmax_connections = 3\nmax_per_sandbox = 2\nidle_s = 3\n")
    first, second = start_raw_services(server.create()), start_raw_services(server.create())
    with dial(first, ECHO_PORT) as idle, dial(first, ECHO_PORT) as closed:
        try_tunnel(first, ECHO_PORT).error(429, "quota_exceeded", "ports.max_per_sandbox")
        with dial(second, ECHO_PORT):
            try_tunnel(second, ECHO_PORT).error(
                503, "no_capacity", "ports.max_connections", "platform"
            )
        closed.close()
        dial_when_free(first, ECHO_PORT).close()
        second.write("/tmp/answer", b"")
        route = f"{second.route}/ports/{SCRIPT_PORT}/http/"

        def held_when_free():
            answer = server.request("GET", route, headers={"X-Hold": "1"})
            return answer if answer.status != 503 else None

        wait_until(held_when_free, "a place").error(409, "port_failed", "idle_s")
        assert idle.recv(1) == b""


def test_the_synchronous_sdk_connects_and_forwards(server, serving):
    box = SyncDSecClient(server.url, server.api_key).get_sandbox(serving.id)
    check_echo(box.connect(ECHO_PORT))
    with pytest.raises(RequestError, match="port_closed"):
        box.connect(7999)
    with box.forward(ECHO_PORT) as forward, box.forward(7999) as closed:
        check_echo(socket.create_connection(("127.0.0.1", forward.port), 30))
        with socket.create_connection(("127.0.0.1", closed.port), 30) as connection:
            assert connection.recv(1) == b""
        assert closed.error.code == "port_closed"
        left_open = socket.create_connection(("127.0.0.1", forward.port), 30)
        left_open.sendall(b"x")
        assert left_open.recv(1) == b"x"
    with left_open:
        assert left_open.recv(1) == b""


def test_the_sdk_waits_for_a_service_and_gives_streams(server, sandbox):
    async def main():
        async with DSecClient(server.url, server.api_key) as client:
            box = await client.get_sandbox(sandbox.id)
            waiting = asyncio.create_task(box.wait_for_port(ECHO_PORT))
            await asyncio.to_thread(start_raw_services, sandbox)
            await waiting
            reader, writer = await box.connect(ECHO_PORT)
            writer.write(b"ping")
            writer.write_eof()
            assert await reader.read() == b"ping|4"
            writer.close()

    asyncio.run(main())


def test_the_cli_forwards_until_it_is_told_to_stop(server, serving):
    command = [binary(), "forward", serving.id, f"0:{ECHO_PORT}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=server.client_env, text=True, **pipes) as process:
        try:
            host, _, port = process.stdout.readline().partition(":")
            assert host == "127.0.0.1"
            idle = socket.create_connection((host, int(port)), 30)
            check_echo(socket.create_connection((host, int(port)), 30))
            check_echo(idle, b"later")
        finally:
            process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM
    for ports in ("0", "80:", "a:80", "1:2:3", "65536"):
        assert server.cli("forward", serving.id, ports).returncode == 2
    serving.delete()
    assert "has stopped" in server.cli("forward", serving.id, "0:80").stderr
