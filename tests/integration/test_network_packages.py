"""Real package tools, unchanged: directly, behind a proxy, from mirrors and from a recording."""

import base64
import shutil

import pytest
from harness.internet import PRIVATE, PROXY_URL, PUBLIC
from harness.package_servers import cached_npm_layer
from harness.probes import CURL, REFUSED, UNKNOWN_NAME, fetch, findings

PIP = "pip install -q --disable-pip-version-check --retries 0 greeting && python3 -m greeting"
NPM = "cd /tmp && npm install --silent --no-audit greeting && node node_modules/greeting"
APT = (
    "rm -rf /etc/apt/sources.list.d /var/lib/apt/lists/*;"
    "echo 'deb [trusted=yes] {}://apt.example.test/debian ./' >/etc/apt/sources.list;"
    "(apt-get update && apt-get install greeting) >&2 && cat /usr/share/greeting/text"
)
GIT = "git clone -q https://git.example.test/greeting.git /tmp/clone && cat /tmp/clone/text"
GROUPS = {"pypi": True, "npm": True, "apt": True, "git.example.test": True}


@pytest.fixture(scope="module")
def npm_layer():
    if not shutil.which("npm"):
        pytest.skip("npm is not installed; run `make tools`")
    return cached_npm_layer()


def use_every_tool(server, npm_layer, apt_scheme="http", **fields):
    if "npm" not in server.image_names():
        server.import_layer(npm_layer, "npm")
    sandbox = server.create(layers=["npm"], network_rules=GROUPS, **fields)
    commands = {"pip": PIP, "npm": NPM, "apt": APT.format(apt_scheme), "git": GIT}
    for tool, command in commands.items():
        assert sandbox.output(command) == f"hello from {tool}\n"
    return sandbox


def test_the_groups_follow_the_nodes_own_settings(node, npm_layer):
    sandbox = use_every_tool(node, npm_layer)
    assert node.get(f"{sandbox.route}/audit").json()["findings"] == []
    only_pip = node.create(network_rules={"npm": False, "pypi": True})
    assert fetch(only_pip, "https://pypi.example.test/") == f"hello from {PUBLIC}\n"
    assert fetch(only_pip, "https://npm.example.test/") == UNKNOWN_NAME


def test_a_recording_installs_the_same_packages_with_no_server(node, internet, npm_layer):
    use_every_tool(node, npm_layer, "https", recording={"name": "tools"})
    assert "POST" in {request["method"] for request in internet.requests}
    internet.requests.clear()
    internet.asked.clear()
    replay = {"name": "tools", "mode": "replay"}
    assert findings(use_every_tool(node, npm_layer, "https", recording=replay)) == []
    assert internet.requests == internet.asked == []


def test_every_tool_works_behind_the_nodes_proxy(start_node, internet, npm_layer):
    config = """
        [network.groups]
        pypi.mirror = "https://pypi.example.test/simple/"
        npm.mirror = "https://npm.example.test/npm/"
        apt.hosts = ["apt.example.test"]
    """
    env = {"http_proxy": PROXY_URL, "https_proxy": PROXY_URL, "no_proxy": ".near.example.test"}
    server = start_node(config, env)
    sandbox = use_every_tool(server, npm_layer)
    assert {"CONNECT pypi.example.test:443", "CONNECT git.example.test:443"} < {*internet.proxied}
    assert "GET http://apt.example.test/debian/./InRelease" in internet.proxied
    assert "proxy-password" not in sandbox.output("env")

    sandbox.set_rules({"*": True})
    internet.proxied.clear()
    assert fetch(sandbox, "https://proxied.example.test/") == "hello from 127.0.0.1\n"
    assert fetch(sandbox, "http://near.example.test/") == f"hello from {PUBLIC}\n"
    assert fetch(sandbox, "https://inside.example.test/") == UNKNOWN_NAME
    assert fetch(sandbox, "https://mixed.example.test/") == UNKNOWN_NAME
    assert fetch(sandbox, f"https://{PRIVATE}/") == REFUSED
    assert "is private" in fetch(sandbox, f"http://{PRIVATE}/")
    assert internet.proxied == ["CONNECT proxied.example.test:443"]

    server.config_path.write_text(f'network.proxy = "http://{PUBLIC}:9"')
    server.restart()
    failed = sandbox.try_run(f"{CURL} https://a.example.test/")
    failed.error(503, "network_unavailable", "proxy", "platform")


def test_mirrors_are_used_and_their_passwords_stay_outside(start_node, internet):
    config = """
        network.allow_private = ["127.0.0.1"]
        [network.groups]
        pypi.mirror = "http://reader:mirror-password@localhost:8080/simple/"
        apt = { hosts = ["apt.example.test"], mirror = "https://mirror.example.test/debian" }
        inside.hosts = ["inside.example.test"]
    """
    sandbox = start_node(config).create(network_rules={"pypi": True, "apt": True, "inside": True})
    assert sandbox.output(PIP) == "hello from pip\n"
    password = "Basic " + base64.b64encode(b"reader:mirror-password").decode()
    assert {request["headers"]["authorization"] for request in internet.requests} == {password}
    assert "mirror-password" not in sandbox.output("env")

    internet.requests.clear()
    assert sandbox.output(APT.format("http")) == "hello from apt\n"
    assert {request["headers"]["host"] for request in internet.requests} == {"mirror.example.test"}

    # That is the operator's mistake, and not the sandbox's.
    failed = sandbox.try_run(f"{CURL} inside.example.test")
    failed.error(503, "network_unavailable", "network.allow_private", "platform")
    assert findings(sandbox) == []


def test_a_server_that_mirrors_two_groups_opens_only_the_allowed_one(start_node, internet):
    config = """
        [network.groups]
        pypi.mirror = "https://reader:mirror-password@both.example.test/simple/"
        npm.mirror = "https://both.example.test/npm/"
    """
    sandbox = start_node(config).create(network_rules={"npm": False, "pypi": True})
    assert sandbox.output(PIP) == "hello from pip\n"
    assert findings(sandbox) == []
    for path in ("/npm/greeting", "//%4epm/greeting", "/simple/../npm/greeting"):
        assert "no rule allows" in fetch(sandbox, f"--path-as-is https://both.example.test{path}")

    internet.requests.clear()
    fetch(sandbox, "-X PUT -d planted https://both.example.test/echo")
    assert "authorization" not in internet.requests[0]["headers"]
