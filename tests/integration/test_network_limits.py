"""The gateway's limits, what it reports, and what happens when it or the server dies."""

import os
import signal
import textwrap

from harness import host, wait_until
from harness.internet import PUBLIC
from harness.probes import CURL, UNKNOWN_NAME, fetch, findings, python

RULES = {"a.example.test": True}
HELLO = f"hello from {PUBLIC}\n"


def test_bandwidth_is_limited_over_all_connections(node):
    sandbox = node.create(network_rules=RULES, network_mbps=1)
    both = " & ".join(f"curl -sm 2 {s}://a.example.test/big?mib=8" for s in ("http", "https"))
    result = sandbox.run(f"({both}; wait) | wc -c")
    assert 0 < int(result["stdout"]) <= 125_000 * (result["wall_ms"] / 1000 + 0.2)


def test_the_connection_rate_holds_connections_back_and_fails_none(node):
    sandbox = node.create(network_rules=RULES, network_connections_per_s=5)
    result = sandbox.run(f"for i in $(seq 12); do {CURL} a.example.test & done; wait")
    assert result["stdout"] == HELLO * 12
    assert 5 * (result["wall_ms"] / 1000 + 1) >= 12
    assert findings(sandbox, "flood") == []


def test_a_scan_and_a_flood_are_tied_to_their_steps(node):
    sandbox = node.create(network_rules={"a.example.test:80": True}, network_connections_per_s=40)
    scan = "for port in range(81, 120): socket.socket().connect_ex(('a.example.test', port))"
    sandbox.output(argv=["python3", "-c", "import socket\n" + scan], step="scan")
    flood = """
        import socket
        for number in range(1500):
            with socket.socket() as peer:
                peer.setblocking(False)
                peer.connect_ex(address)
            if number % 100 == 0:
                socket.gethostbyname("a.example.test")  # Waits until the gateway has caught up.
    """
    code = f"address = ('{sandbox.output('getent hosts a.example.test').split()[0]}', 80)"
    sandbox.output(argv=["python3", "-c", code + textwrap.dedent(flood)], step="flood")
    sandbox.delete()
    found = node.get(f"{sandbox.route}/audit").json()["findings"]
    steps = {finding["kind"]: finding["step"] for finding in found}
    assert steps == {"denied_connection": "scan", "port_scan": "scan", "flood": "flood"}


def test_odd_packets_harm_nobody(node):
    sandbox = node.create(network_rules=RULES)
    code = """
        import random
        random.seed(1)
        stand_in = socket.gethostbyname("a.example.test")
        for protocol in (socket.IPPROTO_TCP, socket.IPPROTO_UDP, socket.IPPROTO_ICMP, 47):
            raw = socket.socket(type=socket.SOCK_RAW, proto=protocol)
            for _ in range(300):
                ports = bytes([0, 9]) + random.choice([53, 80, 443]).to_bytes(2, "big")
                noise = ports + random.randbytes(random.randrange(60))
                try: raw.sendto(noise, (random.choice([stand_in, "198.18.0.1"]), 0))
                except OSError: pass
    """
    gateway = node.gateway()
    python(sandbox, textwrap.dedent(code))
    assert fetch(node.create(network_rules=RULES), "a.example.test") == HELLO
    assert node.gateway() == gateway


def test_the_gateway_lets_go_of_what_a_sandbox_had(node, internet):
    node.create(network_rules=RULES).delete()
    gateway = node.gateway()

    def held():
        return [name for name in host.descriptors(gateway) if "socket" in name or "tun" in name]

    # Its control socket, and the device and listener at which connections end.
    wait_until(lambda: len(held()) == 3, "earlier links to close")
    sandbox = node.create(network_rules=RULES)
    sandbox.start(f"{CURL} a.example.test/held & {CURL} https://a.example.test/held")
    wait_until(lambda: len(internet.paths("/held")) == 2, "the downloads to begin")
    assert len(held()) == 8
    sandbox.delete()
    wait_until(lambda: len(held()) == 3, "the link to close")
    assert host.status(gateway)["CapEff"] == "0000000000000002"


def test_a_download_outlives_the_server(start_node, internet):
    server = start_node()
    sandbox = server.create(network_rules=RULES)
    command = {"command": f"{CURL} https://a.example.test/held", "step": "download"}
    download = server.send("POST", f"{sandbox.route}/commands", command)
    wait_until(lambda: internet.paths("/held"), "the download to begin")
    server.restart()
    download.close()
    internet.release.set()
    assert sandbox.run(**command)["stdout"] == "first\nlast\n"
    assert fetch(sandbox, "b.example.test") == UNKNOWN_NAME


def test_when_the_gateway_dies_traffic_stops_and_the_platform_takes_the_blame(start_node, internet):
    server = start_node()
    sandbox, closed = server.create(network_rules=RULES), server.create()
    gated = "curl -s https://a.example.test/held & until [ -e /tmp/go ]; do sleep 0.01; done"
    download = sandbox.begin(f"{gated}; kill $!; true", step="download")
    unharmed = closed.begin("sleep 1")
    wait_until(lambda: internet.paths("/held"), "the download to begin")
    gateway = server.gateway()
    os.kill(gateway, signal.SIGKILL)
    wait_until(lambda: not host.is_alive(gateway), "the gateway to end")
    sandbox.write("/tmp/go", b"")
    error = server.receive(download).error(503, "network_unavailable", "gateway", "platform")
    assert (error["executed"], error["retryable"]) == ("yes", False)
    assert server.receive(unharmed).json()["exit_code"] == 0
    assert fetch(sandbox, "https://a.example.test/") == HELLO

    # With no server to start another, nothing gets out.
    sandbox.start(
        "while sleep 0.05; do curl -sm 0.2 a.example.test/random; echo >>/tmp/tries; done"
    )
    wait_until(lambda: internet.paths("/random"), "the loop to begin")
    loop = min(pid for pid in server.sandbox_processes() if "tries" in host.command_line(pid))
    tries = f"/proc/{loop}/root/tmp/tries"
    server.kill()
    gateway = server.gateway()
    os.kill(gateway, signal.SIGKILL)
    wait_until(lambda: not host.is_alive(gateway), "the gateway to end")

    def wait_for_tries(count):
        enough = len(host.read(tries)) + count
        wait_until(lambda: len(host.read(tries)) >= enough, "more tries")

    wait_for_tries(1)
    arrived = len(internet.requests)
    wait_for_tries(3)
    assert len(internet.requests) == arrived
    server.start()
    wait_until(lambda: len(internet.requests) > arrived, "traffic to flow again")


def test_a_group_that_the_config_has_lost_closes_the_sandbox(start_node):
    server = start_node('network.groups.mine.hosts = ["b.example.test"]')
    sandbox = server.create(network_rules={"*": True, "mine": False})
    server.config_path.write_text("")
    server.restart()
    failed = sandbox.try_run(f"{CURL} b.example.test")
    failed.error(503, "network_unavailable", '"mine"', "platform")
    sandbox.set_rules(RULES)
    assert fetch(sandbox, "a.example.test") == HELLO
