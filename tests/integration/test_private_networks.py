"""Sandboxes that reach each other, and VMs on the gateway."""

import os
import signal
import textwrap

import pytest
from harness.debian_disk import cached_disk
from harness.internet import PRIVATE, PUBLIC
from harness.probes import REFUSED, UNKNOWN_NAME, fetch, findings, python
from harness.vms import vm_config

SERVE = "echo {} >/tmp/name; python3 -m http.server 5432 --directory /tmp"


def member(server, name, network="task", **fields):
    sandbox = server.create(private_network=network, network_name=name, **fields)
    sandbox.start(SERVE.format(name))
    sandbox.wait_for("curl -s localhost:5432")
    return sandbox


def test_members_find_each_other_by_name_and_nobody_else(node):
    app = node.create(private_network="task", job="one")
    assert fetch(app, "db:5432") == UNKNOWN_NAME
    database = member(node, "db", job="one")
    assert fetch(app, "db:5432/name") == fetch(app, f"{database.id}:5432/name") == "db\n"
    assert fetch(database, "db:5432/name") == "db\n"
    assert fetch(app, "db:5433") == REFUSED
    assert findings(app) == []
    assert fetch(app, PUBLIC) == REFUSED

    address = app.output("getent hosts db").split()[0]
    for fields in (
        {"private_network": "task", "job": "two"},
        {"private_network": "x", "job": "one"},
    ):
        outsider = node.create(network_rules={"*": True}, **fields)
        assert fetch(outsider, "db:5432") == UNKNOWN_NAME
        assert fetch(outsider, f"{address}:5432") == REFUSED


def test_members_exchange_datagrams_and_bulk_data(node):
    database, app = member(node, "db"), node.create(private_network="task")
    database.output("head -c 50M /dev/urandom >/tmp/data")
    assert app.output("curl -s db:5432/data | md5sum") == database.output("md5sum </tmp/data")
    answer = """
        import socket
        peer = socket.socket(type=socket.SOCK_DGRAM)
        peer.bind(("", 53))
        open("/tmp/bound", "w")
        message, sender = peer.recvfrom(9999)
        peer.sendto(message.upper(), sender)
    """
    database.write("/tmp/answer.py", textwrap.dedent(answer).encode())
    database.start("python3 /tmp/answer.py")
    database.wait_for("test -e /tmp/bound")
    ask = "s = socket.socket(type=2); s.sendto(b'a' * 9000, ('db', 53)); print(s.recv(9999)[-2:])"
    assert python(app, ask) == "b'AA'\n"

    python(app, "for port in range(1, 40): socket.socket().connect_ex(('db', port))")
    assert findings(app, "port_scan") and not findings(database, "port_scan")


def test_a_name_is_taken_until_its_sandbox_stops(node):
    fields = {"image": "base", "private_network": "task", "network_name": "db"}
    first = node.create(**fields)
    node.post("/v1/sandboxes", fields).error(409, "name_exists", first.id)
    [fork] = first.fork(count=1)
    assert (fork.created["private_network"], fork.created["network_name"]) == ("task", None)
    first.delete()
    node.create(**fields)
    for bad in ({"network_name": "a b"}, {"network_name": "localhost"}, {"private_network": None}):
        node.post("/v1/sandboxes", fields | bad).error(400, "invalid_request", "network_name")


def test_a_private_network_outlives_server_and_gateway(start_node):
    server = start_node()
    member(server, "db")
    app = member(server, "app")
    addresses = app.output("getent hosts db app")
    server.kill()
    os.kill(server.gateway(), signal.SIGKILL)
    server.start()
    assert app.output("getent hosts db app") == addresses
    assert fetch(app, "db:5432/name") == "db\n"


@pytest.fixture(scope="module", params=["microvm", "fullvm"])
def backend(request, root):
    """Makes what its VMs need, which a test could not download from within `internet`."""
    vm_config()
    if request.param == "fullvm":
        cached_disk()
    return request.param


def test_a_vm_has_the_same_network_as_a_container(start_node, internet, backend):
    server = start_node(vm_config())
    image = server.import_image(cached_disk(), "debian")["name"] if backend == "fullvm" else "base"
    member(server, "db")
    secret = {"host": "api.example.test", "value": "canary-key"}
    fields = {"network_rules": {"*.example.test": True}, "secrets": [secret]}
    vm = server.create(image, backend=backend, private_network="task", **fields)

    def get(url):
        code = f"import urllib.request as r; print(len(r.urlopen('{url}', timeout=60).read()))"
        return vm.run(argv=["python3", "-c", code])["stdout"]

    assert get("http://db:5432/name") == "3\n"
    assert get("https://api.example.test/big?mib=4") == f"{4 << 20}\n"
    assert internet.requests[0]["headers"]["authorization"] == "canary-key"
    assert get(f"http://{PRIVATE}/") == ""
    assert findings(vm) == [f"{PRIVATE}:80: no rule allows it"]

    vm.pause()
    vm.set_rules({"b.example.test": True})
    assert get("http://b.example.test/") == "24\n"
    assert get("http://a.example.test/") == ""
