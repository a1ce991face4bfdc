"""What rules let out, and what stays closed under any of them."""

import json
import textwrap

import pytest
from harness import wait_until
from harness.internet import DNS, ECHO_PORT, LINK_LOCAL, NODE, OTHER, PRIVATE, PUBLIC
from harness.probes import CURL, REFUSED, UNKNOWN_NAME, fetch, findings, python

HELLO = f"hello from {PUBLIC}\n"


def test_without_rules_there_is_only_loopback(node, internet):
    for sandbox in (node.create(), node.create(network_rules={"*": False})):
        assert fetch(sandbox, "http://a.example.test/") == UNKNOWN_NAME
        assert fetch(sandbox, f"http://{PUBLIC}/") == REFUSED
        assert "eth0" not in sandbox.output("cat /proc/net/dev")
    assert internet.requests == internet.asked == []


def test_a_name_opens_that_name_alone(node, internet):
    sandbox = node.create(network_rules={"a.example.test": True})
    assert fetch(sandbox, "http://a.example.test/") == HELLO
    assert fetch(sandbox, "https://A.Example.Test:8443/") == HELLO
    assert findings(sandbox) == []

    assert fetch(sandbox, "http://b.example.test/") == UNKNOWN_NAME
    assert fetch(sandbox, "http://sub.a.example.test/") == UNKNOWN_NAME
    assert fetch(sandbox, f"http://{PUBLIC}/") == REFUSED
    assert set(internet.asked) <= {"a.example.test"}
    assert f"{PUBLIC}:80: no rule allows it" in findings(sandbox)


def test_false_wins_by_name_port_and_resolved_address(node):
    rules = {"*.example.test": True, "other.test": True, "b.example.test": False}
    sandbox = node.create(network_rules=rules | {"*:8080": False, "198.51.100.0/24": False})
    assert fetch(sandbox, "http://a.example.test/") == HELLO
    assert fetch(sandbox, "http://b.example.test/") == UNKNOWN_NAME
    assert fetch(sandbox, "http://a.example.test:8080/") == REFUSED
    assert fetch(sandbox, "http://other.test/") == UNKNOWN_NAME
    assert "other.test: a rule denies its address" in findings(sandbox)


def test_an_address_or_range_opens_with_its_port(node):
    sandbox = node.create(network_rules={"198.51.100.0/24:8080": True, PUBLIC: True})
    assert fetch(sandbox, f"http://{OTHER}:8080/") == f"hello from {OTHER}\n"
    assert fetch(sandbox, f"http://{OTHER}/") == REFUSED
    assert fetch(sandbox, f"http://{PUBLIC}/") == HELLO
    assert fetch(sandbox, "http://a.example.test/") == UNKNOWN_NAME


def test_a_denied_name_is_not_reached_by_its_address(node):
    sandbox = node.create(network_rules={"*": True, "other.test": False})
    assert fetch(sandbox, f"http://{OTHER}/") == REFUSED
    assert fetch(sandbox, f"http://{PUBLIC}/") == HELLO


def test_an_open_name_is_no_way_to_others_on_its_server(node, internet):
    sandbox = node.create(network_rules={"a.example.test": True})
    for port in (443, 8443):
        detour = f"--connect-to b.example.test:{port}:a.example.test:{port}"
        assert isinstance(fetch(sandbox, f"{detour} https://b.example.test:{port}/"), int)
    assert isinstance(fetch(sandbox, "-H 'Host: b.example.test' a.example.test:8080"), int)
    assert isinstance(fetch(sandbox, "--http2-prior-knowledge http://a.example.test/"), int)
    assert internet.requests == []

    second = f"{CURL} a.example.test/ --next -s -H 'Host: b.example.test' a.example.test/"
    assert "asked for b.example.test, which no rule allows" in sandbox.output(second)
    assert len(internet.requests) == 1


def test_a_star_leaves_the_node_and_private_ranges_closed(node, internet):
    neighbour = node.create(private_network="theirs")
    neighbour.start("python3 -m http.server 8080")
    neighbour.wait_for("curl -s localhost:8080")
    sandbox = node.create(network_rules={"*": True, "10.0.0.0/8": True})
    assert "network.allow_private" in sandbox.created["warnings"][0]
    assert fetch(sandbox, "https://a.example.test/") == HELLO
    for address in (NODE, PRIVATE, LINK_LOCAL, "198.18.0.1", "198.18.4.1", f"[::ffff:{PRIVATE}]"):
        assert fetch(sandbox, f"http://{address}:8080/") == REFUSED, address
    for name in ("inside", "metadata", "node", "loop"):
        assert fetch(sandbox, f"http://{name}.example.test:8080/") == UNKNOWN_NAME, name
    assert fetch(sandbox, "http://mixed.example.test/") == HELLO
    assert len(internet.requests) == 2


def test_only_the_config_opens_a_private_range_and_never_the_api(start_node):
    server = start_node('network.allow_private = ["10.9.0.0/24", "127.0.0.1"]')
    sandbox = server.create(network_rules={"*": True})
    assert fetch(sandbox, "inside.example.test") == f"hello from {PRIVATE}\n"
    assert fetch(sandbox, "loop.example.test:8080") == "hello from 127.0.0.1\n"
    assert fetch(sandbox, f"loop.example.test:{server.address[1]}/healthz") == REFUSED
    assert fetch(sandbox, LINK_LOCAL) == REFUSED
    assert fetch(server.create(network_rules={"a.example.test": True}), PRIVATE) == REFUSED


def test_udp_carries_only_the_gateways_own_dns(node, internet):
    sandbox = node.create(network_rules={"a.example.test": True, DNS: True})
    code = f"""
        asker = socket.socket(type=socket.SOCK_DGRAM)
        asker.connect(("{DNS}", 53))
        asker.send(b"ab\\1\\0\\0\\1\\0\\0\\0\\0\\0\\0\\6secret\\7example\\4test\\0\\0\\x10\\0\\1")
        print(asker.recv(512)[3] & 15)
        asker.connect(("{DNS}", 5353))
        asker.send(b"x")
        try: asker.recv(1)
        except ConnectionRefusedError: print("refused")
    """
    assert python(sandbox, textwrap.dedent(code)) == "3\nrefused\n"
    assert internet.asked == []


def test_plain_tcp_keeps_its_manners(node):
    sandbox = node.create(network_rules={"*.example.test": True})
    code = f"""
        with socket.create_connection(("a.example.test", {ECHO_PORT})) as peer:
            print(peer.recv(6))
            peer.sendall(b"\\0\\1 binary")
            peer.shutdown(socket.SHUT_WR)
            print(peer.makefile("rb").read())
        for target in (("a.example.test", 9), ("missing.example.test", 80)):
            try: socket.create_connection(target)
            except OSError as error: print(type(error).__name__)
    """
    assert python(sandbox, textwrap.dedent(code)).splitlines() == [
        r"b'ready\n'",
        r"b'\x00\x01 binarybye\n'",
        "ConnectionRefusedError",
        "gaierror",
    ]
    assert findings(sandbox) == []


def test_http_passes_whole_in_every_framing(node, internet):
    sandbox = node.create(network_rules={"a.example.test": True})
    sandbox.output("head -c 3000000 /dev/urandom >/tmp/up")
    for framing in ("", "-H 'Transfer-Encoding: chunked'", "--http1.0"):
        seen = json.loads(fetch(sandbox, f"{framing} --data-binary @/tmp/up a.example.test/echo"))
        assert seen["size"] == 3_000_000
    assert "Content-Length: 24" in fetch(sandbox, "--head a.example.test/ a.example.test/")
    sums = (f"{CURL} {scheme}://a.example.test/big?mib=20 | md5sum" for scheme in ("http", "https"))
    expected = (
        "python3 -c 'import sys; sys.stdout.buffer.write(bytes(range(256)) * 81920)' | md5sum"
    )
    assert len(set(sandbox.output(";".join([*sums, expected])).splitlines())) == 1
    code = r"""
        peer = socket.create_connection(("a.example.test", 80))
        peer.sendall(b"GET /socket HTTP/1.1\r\nHost: a.example.test\r\n")
        peer.sendall(b"Upgrade: websocket\r\n\r\nhi\n")
        print(peer.makefile().read().split()[-1])
    """
    assert python(sandbox, textwrap.dedent(code)) == "HI\n"


def test_a_change_cuts_what_it_no_longer_allows_and_nothing_else(node, internet):
    sandbox = node.create()
    sandbox.set_rules({"*.example.test": True})
    downloads = [sandbox.begin(f"{CURL} https://{name}.example.test/held") for name in "ab"]
    wait_until(lambda: len(internet.paths("/held")) == 2, "both downloads to begin")

    changed = sandbox.set_rules({"a.example.test": True}, step="close")
    assert changed["network_rules"] == {"a.example.test": True}
    assert "reset" in node.receive(downloads[1]).json()["stderr"]
    internet.release.set()
    assert node.receive(downloads[0]).json()["stdout"] == "first\nlast\n"

    sandbox.set_rules({})
    assert sandbox.set_rules({"a.example.test": True}, step="close")["replayed"]
    assert fetch(sandbox, "https://a.example.test/") == UNKNOWN_NAME
    logged = [entry["request"] for entry in sandbox.trajectory("network")]
    assert logged[1:] == [{"network_rules": {"a.example.test": True}}, {"network_rules": {}}]


def test_forks_rollbacks_and_pauses_keep_the_rules(node):
    sandbox = node.create(network_rules={"a.example.test": True})
    sandbox.checkpoint("start")
    sandbox.pause()
    sandbox.set_rules({"b.example.test": True})
    [fork] = sandbox.fork(count=1)
    sandbox.rollback("start")
    for each in (sandbox, fork):
        assert fetch(each, "https://b.example.test/") == HELLO
        assert fetch(each, "https://a.example.test/") == UNKNOWN_NAME


def test_a_fncall_has_its_rules_for_that_call_alone(node):
    code = "import urllib.request as r; print(r.urlopen('https://a.example.test/').status)"
    body = {"image": "base", "language": "python", "code": code}
    allowed = node.post("/v1/fncalls", body | {"network_rules": {"a.example.test": True}})
    assert allowed.expect(200).json()["stdout"] == "200\n", allowed.body
    for rules in ({}, {"b.example.test": True}):
        assert node.post("/v1/fncalls", body | {"network_rules": rules}).json()["exit_code"] == 1
    misspelt = node.post("/v1/fncalls", body | {"network_rules": {"pipy": True}})
    misspelt.error(400, "invalid_request", '"pipy"')


@pytest.mark.parametrize("allowed", [True, False])
def test_a_misspelt_rule_is_refused_by_name(node, allowed):
    sandbox = node.create(network_rules={"a.example.test": True})
    for rule in ("pipy", "https://a.example.test", "a.*.test", "10.0.0.1/8", "a.test:0", "1.2.3"):
        body = {"network_rules": {"pypi": True, rule: allowed}}
        node.post("/v1/sandboxes", {"image": "base"} | body).error(400, "invalid_request", rule)
        node.put(f"{sandbox.route}/network", body).error(400, "invalid_request", rule)
    assert [found["network_rules"] for found in node.sandboxes()] == [{"a.example.test": True}]
