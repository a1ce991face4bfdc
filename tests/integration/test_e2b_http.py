"""E2B's API below its SDKs: tokens, ports, the network, clusters and bad requests."""

import gzip

import pytest
from harness import wait_until
from harness.e2b_calls import STREAM_TYPE, E2BSandbox, control, envelope, error_in, messages_in
from harness.internet import OTHER, PUBLIC

SERVICE = """
import http.server
class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.path}\\n{self.headers}".encode())
http.server.HTTPServer(("127.0.0.1", 8000), Echo).serve_forever()
"""


def serving(client, **fields):
    box = E2BSandbox(client, **fields)
    box.envd("POST", "/files?path=service.py", SERVICE.encode()).expect(200)
    box.output(
        "python3 service.py &> /dev/null & until curl -s localhost:8000; do sleep 0.05; done"
    )
    return box


def by_host(client, box, port=8000, **headers):
    host = f"{port}-{box.id}.{box.created['domain']}"
    return client.with_key(None).request("GET", "/v1/images?a=b", headers={"Host": host} | headers)


def test_a_token_opens_one_sandbox_and_ends_with_its_key(tenants, team):
    key = tenants.make_key(project=team)
    box, other = E2BSandbox(tenants.with_key(key["key"])), E2BSandbox(tenants)
    assert box.output("echo in") == "in\n"
    token = box.headers["X-Access-Token"]
    for wrong in ("", token, other.headers["X-Access-Token"] + key["id"]):
        other.envd("GET", "/health", X_Access_Token=wrong).expect(401)
    other.envd("GET", "/health", X_Access_Token="", X_API_Key=key["key"]).expect(502)
    tenants.with_key(token).get("/v1/sandboxes").expect(401)
    control(box.client, "POST", f"/sandboxes/{other.id}/connect", {}).expect(404)
    assert [it["sandboxID"] for it in control(box.client, "GET", "/sandboxes").json()] == [box.id]
    tenants.delete(f"/v1/keys/{key['id']}").expect(204)
    assert error_in(box.start("true"))["code"] == "unauthenticated"


def test_a_viewer_gets_no_token_and_changes_nothing(tenants, team):
    box = E2BSandbox(tenants.member(team), network={"allowPublicTraffic": False})
    viewer = tenants.member(team, "viewer")
    seen = control(viewer, "GET", f"/sandboxes/{box.id}").expect(200).json()
    assert not {"envdAccessToken", "trafficAccessToken"} & seen.keys()
    viewer.get(f"/v1/sandboxes/{box.id}/changes").expect(200)
    control(viewer, "DELETE", f"/sandboxes/{box.id}").expect(403)
    for action in ("connect", "pause", "fork"):
        control(viewer, "POST", f"/sandboxes/{box.id}/{action}", {}).expect(403)
    box.envd("GET", "/files?path=/etc/passwd", X_Access_Token="", X_API_Key=viewer.api_key).expect(
        403
    )


def test_a_port_is_reached_by_host_name_or_by_headers(server):
    box = serving(server)
    assert box.created["domain"] == f"localhost:{server.address[1]}"
    answer = by_host(server, box).expect(200)
    assert answer.body.startswith(b"/v1/images?a=b\n")
    assert "Content-Security-Policy" not in answer.headers
    answer = box.envd("GET", "/", E2b_Sandbox_Port="8000", X_API_Key=server.api_key).expect(200)
    assert "sandbox" in answer.headers["Content-Security-Policy"]
    for secret in (server.api_key, box.headers["X-Access-Token"]):
        assert secret.encode() not in answer.body
    by_host(server, box, 8001).expect(502)
    by_host(server, box, 70000).expect(400)


def test_a_projects_key_never_reaches_a_service(tenants, team):
    runner = tenants.member(team)
    box = serving(runner)
    for name, value in [("Authorization", "Bearer {}"), ("X-API-Key", "{}"), ("Dsec-Key", "{}")]:
        seen = by_host(runner, box, **{name: value.format(runner.api_key)}).expect(200).body
        assert runner.api_key.encode() not in seen
    assert b"its own" in by_host(runner, box, Authorization="Bearer its own").body


def test_other_ports_need_a_token(server, sandbox):
    box = serving(server, network={"allowPublicTraffic": False})
    by_host(server, box).expect(403)
    token = {"E2b-Traffic-Access-Token": box.created["trafficAccessToken"]}
    assert (
        box.created["trafficAccessToken"].encode()
        not in by_host(server, box, **token).expect(200).body
    )
    box.envd("GET", "/health", X_Access_Token=box.created["trafficAccessToken"]).expect(401)
    box.id = sandbox.id
    by_host(server, box, **token).expect(403)
    by_host(server, box).expect(403)


def test_network_settings_become_rules(node):
    def reaches(box):
        fetch = "curl -sfm 10 -o /dev/null http://{0}/ && echo {0}"
        hosts = ("a.example.test", PUBLIC, OTHER)
        return box.output("; ".join(map(fetch.format, hosts))).split()

    assert reaches(E2BSandbox(node)) == []
    box = E2BSandbox(node, allow_internet_access=True)
    assert reaches(box) == ["a.example.test", PUBLIC, OTHER]
    for network, reached in [
        ({"denyOut": [OTHER], "allowOut": []}, ["a.example.test", PUBLIC]),
        ({"denyOut": ["0.0.0.0/0"], "allowOut": ["*.example.test"]}, ["a.example.test"]),
    ]:
        control(node, "PUT", f"/sandboxes/{box.id}/network", network).expect(204)
        assert reaches(box) == reached
        shown = control(node, "GET", f"/sandboxes/{box.id}").json()["network"]
        assert shown == network | {"allowPublicTraffic": True}
    overlap = {"denyOut": ["198.51.100.0/24"], "allowOut": [OTHER]}
    control(node, "PUT", f"/sandboxes/{box.id}/network", overlap).expect(501)


def test_a_transform_adds_its_header_outside_the_sandbox(node, internet):
    rules = {"a.example.test": [{"transform": {"headers": {"X-Proof": "kept outside"}}}]}
    box = E2BSandbox(node, network={"allowOut": ["a.example.test"], "rules": rules})
    assert box.output("curl -s https://a.example.test/") == f"hello from {PUBLIC}\n"
    assert internet.requests[-1]["headers"]["x-proof"] == "kept outside"


def test_any_node_of_a_cluster_serves_it(start_cluster):
    cluster = start_cluster("ab")
    a, b = cluster.nodes
    with cluster.placing_on(b):
        box = serving(a)
    assert box.created["clientID"] == "b"
    by_host(a, box).expect(200)
    assert [it["sandboxID"] for it in control(a, "GET", "/v2/sandboxes").json()] == [box.id]
    control(a, "POST", f"/sandboxes/{box.id}/pause").expect(204)
    box.envd("GET", "/health").expect(502)
    control(a, "POST", f"/sandboxes/{box.id}/connect", {"timeout": 60}).expect(201)
    b.crash()
    wait_until(lambda: b"sandbox_lost" in box.start("true").body, "the loss")
    assert error_in(box.start("true"))["message"].startswith("platform fault")


PART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="cut"\r\n\r\nhalf'
START = "/process.Process/Start"
STREAM = {"Content_Type": STREAM_TYPE}


@pytest.mark.parametrize(
    "route, body, headers, naming",
    [
        ("/files", PART, {"Content_Type": "multipart/form-data; boundary=b"}, "boundary"),
        ("/files", b"no path", {}, "needs a path"),
        ("/files?path=cut", gzip.compress(b"x" * 99)[:-9], {"Content_Encoding": "gzip"}, "gzip"),
        (START, b"\0\xff\xff\xff\xff", STREAM, "may be"),
        (START, envelope({"process": {"cmd": "true"}})[:-1], STREAM, "within a message"),
        (START, envelope({"process": {"cmd": "a\0"}}), STREAM, "NUL"),
        (START, envelope({}), {"Content_Type": "application/connect+proto"}, "JSON"),
        ("/process.Process/Unheard", b"{}", {}, "does not offer"),
    ],
    ids=range(8),
)
def test_a_bad_request_is_refused_and_leaves_nothing(server, route, body, headers, naming):
    box = E2BSandbox(server)
    answer = box.envd("POST", route, body, **headers)
    assert naming in error_in(answer)["message"]
    assert box.output("ls") == ""


def test_a_stream_ends_with_the_exit_and_a_trailer(server):
    *_, end, trailer = messages_in(E2BSandbox(server).start("kill -TERM $$").body)
    assert (end["event"]["end"]["exitCode"], end["event"]["end"]["exited"]) == (-1, False)
    assert trailer == {}
