"""Projects on one machine: their names, what each sees of the others, and their recorded use."""

import asyncio
import io
import signal
import tarfile

import pytest
from harness import fncalls, wait_until
from harness.client import project_route
from harness.probes import fetch
from libdsec import DSecClient


def project_names(client):
    return {it["name"] for it in client.get("/v1/projects").expect(200).json()["projects"]}


def ids(client, **query):
    return {sandbox["id"] for sandbox in client.sandboxes(**query)}


@pytest.fixture
def family(tenants, team):
    """Runners of a project, and of two below it."""
    children = [tenants.make_project(f"{team}/{name}")["name"] for name in ("a", "ab")]
    return [tenants.member(name) for name in (team, *children)]


def test_a_project_is_made_changed_and_removed_with_its_keys(tenants, team):
    name = f"{team}/evals"
    route = project_route(name)
    made = tenants.make_project(name, max_sandboxes=5, max_memory_mb=4096)
    assert (made["name"], made["max_sandboxes"], made["max_cpu_cores"]) == (name, 5, 0)
    assert tenants.get(route).expect(200).json() == made
    assert {team, name} <= project_names(tenants)
    tenants.post("/v1/projects", {"name": name}).error(409, "name_exists", name)
    changed = tenants.put(route, {"max_sandboxes": 7}).expect(200).json()
    assert changed == made | {"max_sandboxes": 7}

    runner = tenants.member(name)
    tenants.delete(route).expect(204)
    tenants.get(route).error(404, "not_found")
    tenants.make_project(name)
    runner.get("/v1/sandboxes").error(401, "unauthenticated")


@pytest.mark.parametrize("part", ["Upper", "a b", "..", "", "a//b", "x" * 41, "a/b/c/d/e/f/g/h"])
def test_a_bad_name_is_refused(tenants, team, part):
    tenants.post("/v1/projects", {"name": f"{team}/{part}"}).error(400, "invalid_request")


def test_a_project_is_removed_only_when_empty(tenants, team):
    def assert_stays():
        assert tenants.delete(project_route(team)).expect(400, 409).json()["error"]["message"]
        assert team in project_names(tenants)

    child = tenants.make_project(f"{team}/child")["name"]
    assert_stays()
    tenants.delete(project_route(child)).expect(204)
    runner = tenants.member(team)
    sandbox = runner.create()
    assert_stays()
    sandbox.snapshot("kept")
    sandbox.delete()
    assert_stays()
    runner.delete("/v1/images", name="kept").expect(204)
    tenants.delete(project_route(team)).expect(204)


def test_a_sandbox_is_seen_by_its_project_and_those_above(tenants, family):
    parent, child, sibling = family
    own, above = child.create(job="j"), parent.create()
    own.write("/tmp/f", b"private")
    for client in (parent, tenants):
        assert own.through(client).read("/tmp/f") == b"private"
    assert (ids(child), ids(sibling), ids(parent)) == ({own.id}, set(), {own.id, above.id})
    assert ids(parent, job="j") == set()
    child.get(above.route).error(404, "not_found")

    reads = ("", "/trajectory", "/trajectory/1/content", "/audit", "/usage", "/files?path=/tmp/f")
    for route in (*reads, "/processes", "/checkpoints", "/ports/80/http/"):
        sibling.get(own.route + route).error(404, "not_found")
    for route, body in (("commands", {"command": "true"}), ("fork", {}), ("pause", {})):
        sibling.post(f"{own.route}/{route}", body).error(404, "not_found")
    sibling.delete(own.route).error(404, "not_found")
    wait_until(lambda: own.id.encode() in tenants.get("/v1/usage").body, "its use to be sampled")
    assert own.id.encode() not in sibling.get("/v1/usage").body
    assert own.state() == "running"

    [copy] = own.fork()
    sibling.get(copy.route).error(404, "not_found")
    own.delete()
    sibling.get(f"{own.route}/trajectory").error(404, "not_found")
    assert ids(sibling, state="all") == set()
    assert own.trajectory("write_file")


def test_each_project_has_its_own_jobs_and_sandbox_keys(family):
    _, one, other = family
    mine, theirs = (client.create(job="j", key="k") for client in (one, other))
    assert mine.id != theirs.id
    assert one.create(job="j", key="k").id == mine.id

    other.put("/v1/jobs/j/lease", {"ttl_s": 600}).expect(200)
    assert other.post("/v1/jobs/j/pause").expect(200).json()["changed"] == 1
    job = one.job("j")
    assert (job["job"], job["running"], job["paused"], job["lease"]) == ("j", 1, 0, None)
    log = other.get("/v1/jobs/j/trajectory").expect(200).json_lines()
    assert {entry["sandbox"] for entry in log} == {theirs.id}
    audits = other.get("/v1/jobs/j/audit").expect(200).json()["audits"]
    assert [audit["sandbox"] for audit in audits] == [theirs.id]
    other.delete("/v1/jobs/j").expect(204)
    assert (mine.state(), theirs.state()) == ("running", "stopped")


def test_each_project_has_its_own_private_networks(family):
    _, one, other = family
    one.create(private_network="task", network_name="db")
    inside, outside = (client.create(private_network="task") for client in (one, other))
    inside.output("getent hosts db")
    assert outside.run("getent hosts db")["exit_code"] != 0


def test_an_image_is_seen_by_its_project_and_those_below(tenants, team, family):
    parent, child, sibling = family

    def publish(client, text):
        sandbox = client.create()
        sandbox.write("/srv/whose", text)
        return sandbox.snapshot("task")["digest"]

    digest = publish(child, b"child")
    assert child.image_names() == {"base", "task"}
    for outsider in (sibling, parent):
        assert outsider.image_names() == {"base"}
        for name in ("task", f"task@{digest}", f"base@{digest}"):
            outsider.try_create(name).error(404, "image_not_found")
        outsider.get("/v1/images/archive", name="task").error(404, "image_not_found")
        fncalls.try_call(outsider, "", image="task").error(404, "image_not_found")

    publish(parent, b"parent")
    assert sibling.create("task").read("/srv/whose") == b"parent"
    assert child.create("task").read("/srv/whose") == b"child"
    for name in ("task", "base"):
        sibling.delete("/v1/images", name=name).expect(403, 404)
    assert parent.image_names() == {"base", "task"}


def test_an_uploaded_layer_is_private(family):
    _, one, other = family
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("marker"))
    events = one.put("/v1/layers/archive", archive.getvalue(), name="tools").expect(200)
    assert events.json_lines()[-1]["event"] == "done"
    one.create(layers=["tools"]).output("test -e /marker")
    other.try_create(layers=["tools"]).error(404, "image_not_found")


def test_each_project_has_its_own_recordings(start_node):
    node = start_node()
    one, other = (node.member(node.make_project(name)["name"]) for name in ("one", "other"))

    def recorded(client):
        sandbox = client.create(network_rules={"*.example.test": True}, recording={"name": "r"})
        return fetch(sandbox, "https://a.example.test/random")

    first = recorded(one)
    assert [it["name"] for it in one.get("/v1/recordings").json()["recordings"]] == ["r"]
    assert other.get("/v1/recordings").expect(200).json()["recordings"] == []
    assert recorded(other) != first
    other.delete("/v1/recordings/r").expect(204)
    assert recorded(one) == first


def test_a_request_may_act_in_a_project_below_its_key(tenants, team, family):
    parent, child, sibling = family
    made = parent.with_key(parent.api_key, f"{team}/a").create(job="j", key="k")
    assert child.create(job="j", key="k").id == made.id
    for elsewhere in (team, f"{team}/ab", "root", f"{team}/a/absent"):
        child.with_key(child.api_key, elsewhere).try_create().expect(403, 404)

    async def create():
        async with DSecClient(tenants.url, parent.api_key, project=f"{team}/ab") as client:
            return (await client.run_container("base")).id

    made_by_sdk = asyncio.run(create())
    assert ids(sibling) == {made_by_sdk}


def test_use_is_recorded_by_project_and_job_and_seen_from_above(tenants, team, family):
    parent, child, sibling = family
    sandbox = child.create(job="j", cpu_cores_limit=2, memory_limit_mb=100)
    sandbox.output("true")
    sandbox.output("head -c 20M /dev/zero | sha256sum")
    sandbox.delete()
    parent.create(job="j")
    fncalls.output(parent, "true", "bash")

    def used(name):
        jobs = parent.project_usage(team)["jobs"]
        return next(it for it in jobs if (it["project"], it["job"]) == (name, "j"))

    wait_until(lambda: used(f"{team}/a")["live_sandboxes"] == 0, "the stop to be counted")
    row = used(f"{team}/a")
    assert (row["creates"], row["commands"]) == (1, 2) and row["cpu_s"] > 0
    assert row["sandbox_s"] > 0
    assert row["cpu_limit_core_s"] == pytest.approx(2 * row["sandbox_s"], rel=0.1)
    assert row["memory_limit_mb_s"] == pytest.approx(100 * row["sandbox_s"], rel=0.1)
    total = parent.project_usage(team)["total"]
    assert (total["creates"], total["live_sandboxes"], total["fncalls"]) == (2, 1, 1)

    assert sibling.project_usage(f"{team}/ab")["jobs"] == []
    assert project_names(sibling) == {f"{team}/ab"}
    for hidden in (team, f"{team}/a"):
        for route in ("", "/usage"):
            sibling.get(project_route(hidden) + route).expect(403, 404)
    tenants.get(f"{project_route(team)}/usage", days=401).error(400, "invalid_request", "days")


def test_projects_keys_quotas_and_use_outlive_the_server(start_server):
    server = start_server()
    made = server.make_project("one", max_sandboxes=1)
    server.make_project("other")
    runner, outsider = server.member("one"), server.member("other")
    revoked = server.make_key()
    server.delete(f"/v1/keys/{revoked['id']}").expect(204)
    sandbox = runner.create(job="j", key="k")

    server.restart()
    assert server.get(project_route("one")).expect(200).json() == made
    assert runner.create(job="j", key="k").id == sandbox.id
    runner.try_create().error(429, "quota_exceeded")
    outsider.get(sandbox.route).error(404, "not_found")
    server.with_key(revoked["key"]).get("/v1/sandboxes").error(401, "unauthenticated")

    sandbox.output("true")
    server.restart(signal.SIGTERM)
    total = runner.project_usage("one")["total"]
    assert (total["live_sandboxes"], total["commands"]) == (1, 1)
