"""Record and replay."""

import json

from harness import small_image, wait_until
from harness.probes import CURL, UNTRUSTED, fetch, findings

RULES = {"*.example.test": True}
RANDOM = "https://a.example.test/random"


def recording(server, name, **fields):
    return server.create(network_rules=RULES, recording={"name": name, **fields})


def test_many_sandboxes_at_once_fetch_an_answer_once(node, internet):
    sandboxes = [recording(node, "crowd") for _ in range(8)]
    slow = [sandbox.begin(f"{CURL} -N a.example.test/held >/tmp/got") for sandbox in sandboxes]
    for sandbox in sandboxes:
        sandbox.wait_for("grep -q first /tmp/got")
    sandboxes.pop(0).delete()
    slow.pop(0).close()
    internet.release.set()
    assert {node.receive(request).json()["exit_code"] for request in slow} == {0}
    assert {sandbox.output("cat /tmp/got") for sandbox in sandboxes} == {"first\nlast\n"}
    assert len({fetch(sandbox, RANDOM) for sandbox in sandboxes}) == 1
    assert internet.paths() == ["/held", "/random"]


def test_only_chosen_hosts_are_recorded_and_only_their_sandboxes_trust_the_ca(node):
    sandbox = recording(node, "chosen", hosts=["a.example.test"])
    assert fetch(sandbox, RANDOM) == fetch(sandbox, RANDOM)
    assert len({fetch(sandbox, "https://b.example.test/random") for _ in range(2)}) == 2
    assert fetch(recording(node, "another"), RANDOM) != fetch(sandbox, RANDOM)

    sandbox.snapshot("recorded")
    bundle = node.create("recorded", network_rules=RULES).read("/dev/shm/.dsec/ca-certificates.crt")
    sandbox.write("/tmp/others.crt", bundle)
    assert fetch(sandbox, f"--cacert /tmp/others.crt {RANDOM}") == UNTRUSTED
    assert fetch(sandbox, f"--cacert /etc/ssl/certs/ca-certificates.crt {RANDOM}") == UNTRUSTED


def test_no_sandbox_can_have_its_own_answer_kept_for_the_others(node):
    first, second = recording(node, "shared"), recording(node, "shared")
    tricks = "-A 'curl/1 trick' -H 'Referer: trick' -H 'Host: trick.example.test'"
    fetch(first, "-A curl/1 -H 'X-Forwarded-Host: trick' https://a.example.test/echo")
    fetch(first, f"{tricks} https://a.example.test/echo")
    fetch(first, "-A curl/1 -X GET -d trick https://a.example.test/echo")
    seen = fetch(second, "-A curl/1 https://a.example.test/echo")
    assert "trick" not in seen and json.loads(seen)["size"] == 0


def test_an_answer_to_a_secret_is_not_given_to_a_sandbox_without_one(node):
    secret = {"host": "a.example.test", "value": "Bearer 0123456789"}
    trusted = node.create(network_rules=RULES, recording={"name": "mixed"}, secrets=[secret])
    assert fetch(trusted, RANDOM) == fetch(trusted, RANDOM)
    assert fetch(trusted, RANDOM) != fetch(recording(node, "mixed"), RANDOM)


def test_a_stalled_fetch_ends_with_its_last_client(node, internet):
    sandbox = recording(node, "stalled")

    def has_asked_again():
        sandbox.run("curl -m 0.2 a.example.test/held; sleep 1.2")
        return len(internet.paths("/held")) > 1

    wait_until(has_asked_again, "a new fetch")


def test_a_key_stands_for_its_recording_too(node):
    node.create(key="k", recording={"name": "keyed"})
    other = {"image": "base", "key": "k", "recording": {"name": "another"}}
    node.post("/v1/sandboxes", other).error(409, "key_conflict", "recording")


def test_a_servers_passing_failure_is_not_kept(node):
    sandbox = recording(node, "failures")
    for status, answers in ((503, 2), (429, 2), (403, 2), (404, 1)):
        assert len({fetch(sandbox, f"{RANDOM}?status={status}") for _ in range(2)}) == answers


def test_a_replay_refuses_what_was_not_recorded(node, internet):
    body = {"image": "base", "recording": {"name": "partial", "mode": "replay"}}
    node.post("/v1/sandboxes", body).error(404, "not_found", "partial")
    first = fetch(recording(node, "partial"), RANDOM)
    sandbox = recording(node, "partial", mode="replay")
    assert fetch(sandbox, RANDOM) == first
    assert "is not in recording" in fetch(sandbox, RANDOM + "?more")
    assert "ready" not in sandbox.run("cat </dev/tcp/a.example.test/7")["stdout"]
    assert len(internet.requests) == 1
    assert [detail.split(": ")[0] for detail in findings(sandbox)] == [
        "a.example.test:443",
        "a.example.test:7",
    ]


def test_nodes_share_a_recording_and_damage_is_the_platforms_fault(start_node, internet, tmp_path):
    store = tmp_path / "store"
    one, other = (start_node(f'store = "{store}"\nnetwork.max_recorded_mb = 4') for _ in "ab")
    one.import_image(small_image.make_root(tmp_path / "root", "curl"), "base")
    download = f"{CURL} -fk https://a.example.test/big?mib=3 -o /dev/null -w %{{size_download}}"
    writer = recording(one, "kept")
    assert writer.output(download) == str(3 << 20)
    assert "max_recorded_mb" in fetch(writer, "-k https://a.example.test/big?mib=2")
    reader = recording(other, "kept", mode="replay")
    assert reader.output(download) == str(3 << 20)
    listed = [{"name": "kept", "responses": 1, "size_bytes": 3 << 20}]
    assert other.get("/v1/recordings").json() == {"recordings": listed}

    [body] = store.glob("recordings/kept/body-*")
    with body.open("r+b") as file:
        file.write(b"damage")
    reader.try_run(download).error(503, "network_unavailable", "damaged", "platform")

    other.delete("/v1/recordings/kept").expect(204)
    other.delete("/v1/recordings/kept").error(404, "not_found", "kept")
    other.delete("/v1/recordings/..").error(400, "invalid_request", "name")
    assert one.get("/v1/recordings").json() == {"recordings": []}
