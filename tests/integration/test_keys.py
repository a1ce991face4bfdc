"""API keys on one machine: roles, expiry, delegation and revocation."""

import re

import pytest
from harness import fncalls, wait_until
from harness.client import project_route
from harness.cluster import is_accepted


def key_ids(client):
    return {key["id"] for key in client.get("/v1/keys").expect(200).json()["keys"]}


def delegate(client, **fields):
    """A new key's id, and a client with it."""
    key = client.make_key(**fields)
    return key["id"], client.with_key(key["key"])


def test_a_key_is_shown_once_and_only_its_hash_is_kept(tenants, team):
    key = tenants.make_key(project=team, name="nightly")
    secret = key.pop("key")
    assert re.fullmatch(r"e2b_[0-9a-f]{32,}", secret)
    expected = {"name": "nightly", "project": team, "role": "runner", "expires_at": None}
    assert expected.items() <= key.items()
    tenants.with_key(secret).create().output("true")

    listing = tenants.get("/v1/keys").expect(200)
    [listed] = [it for it in listing.json()["keys"] if it["id"] == key["id"]]
    assert listed.get("key") is None and key.items() <= listed.items()
    files = [*tenants.state_dir.glob("*"), *tenants.state_dir.glob("node/**/*"), tenants.log_path]
    for content in (listing.body, *(path.read_bytes() for path in files if path.is_file())):
        assert secret.removeprefix("e2b_").encode() not in content


def test_the_servers_own_key_is_in_no_list(start_server):
    assert key_ids(start_server(base=False)) == set()


def test_a_viewer_reads_and_changes_nothing(tenants, team):
    sandbox = tenants.member(team).create(job="j")
    viewer = tenants.member(team, "viewer")
    seen = sandbox.through(viewer)
    assert (seen.state(), seen.findings(), len(seen.trajectory())) == ("running", [], 1)
    assert [it["id"] for it in viewer.sandboxes()] == [sandbox.id]
    assert viewer.job("j")["running"] == viewer.project_usage(team)["total"]["creates"] == 1
    assert viewer.image_names() == {"base"}

    refused = [
        viewer.try_create(),
        seen.try_run("true"),
        viewer.put(f"{sandbox.route}/files", b"", path="/tmp/f"),
        viewer.get(f"{sandbox.route}/files", path="/etc/passwd"),
        viewer.get(f"{sandbox.route}/ports/80/http/"),
        viewer.post(f"{sandbox.route}/pause"),
        viewer.delete(sandbox.route),
        viewer.delete("/v1/jobs/j"),
        viewer.delete("/v1/images", name="base"),
        fncalls.try_call(viewer, ""),
    ]
    for answer in refused:
        answer.error(403, "forbidden")
    assert len(sandbox.trajectory()) == 1


def test_an_admin_manages_only_the_projects_below_its_own(tenants, team):
    admin, runner = tenants.member(team, "admin"), tenants.member(team)
    route = project_route(admin.make_project(f"{team}/below")["name"])
    refused = [
        runner.post("/v1/projects", {"name": f"{team}/other"}),
        runner.put(route, {"max_sandboxes": 1}),
        runner.delete(route),
        admin.put(project_route(team), {"max_sandboxes": 1}),
        admin.delete(project_route(team)),
    ]
    for answer in refused:
        answer.error(403, "forbidden")
    admin.post("/v1/projects", {"name": f"{team}-beside"}).expect(403, 404)
    admin.put(route, {"max_sandboxes": 1}).expect(200)
    admin.delete(route).expect(204)


def test_only_an_admin_of_root_reads_the_servers_files_or_collects_garbage(tenants, team, tmp_path):
    (tmp_path / "file").touch()
    for client in (tenants.member(team, "admin"), tenants.member("root")):
        for route in ("/v1/images", "/v1/layers"):
            client.post(route, {"source": str(tmp_path), "name": "x"}).error(403, "forbidden")
        client.post("/v1/gc", {"dry_run": True}).error(403, "forbidden")
    tenants.member("root", "admin").finish("/v1/gc", dry_run=True)


def test_a_key_expires_and_passes_its_expiry_on(tenants, team):
    key = tenants.make_key(project=team, expires_in_s=3600)
    assert tenants.with_key(key["key"]).make_key()["expires_at"] == key["expires_at"] is not None

    _, brief = delegate(tenants, project=team, expires_in_s=1)
    wait_until(lambda: not is_accepted(brief), "the key to expire")
    brief.try_create().error(401, "unauthenticated")


@pytest.mark.parametrize("more", [{"role": "admin"}, {"project": "root"}, {"expires_in_s": 7200}])
def test_a_key_delegates_no_more_than_it_has(tenants, team, more):
    _, runner = delegate(tenants, project=team, expires_in_s=3600)
    runner.post("/v1/keys", more).expect(*((403, 404) if "project" in more else (403,)))
    below = tenants.make_project(f"{team}/below")["name"]
    less = runner.make_key(role="viewer", project=below, expires_in_s=60)
    assert (less["role"], less["project"]) == ("viewer", below)


def test_delegation_ends_at_a_depth_of_8(tenants, team):
    client = tenants
    for _ in range(8):
        _, client = delegate(client, project=team)
    client.post("/v1/keys", {}).expect(400, 403)


def test_a_revocation_takes_the_keys_that_were_made_with_it(tenants, team):
    _, top = delegate(tenants, project=team)
    middle_id, middle = delegate(top)
    last = middle.make_key()
    assert last["created_by"] == middle_id
    assert {middle_id, last["id"]} <= key_ids(top)
    sandbox = middle.create()
    running = sandbox.begin("touch /tmp/began; until [ -e /tmp/gate ]; do sleep 0.01; done")
    sandbox.wait_for("test -e /tmp/began")

    top.delete(f"/v1/keys/{middle_id}").expect(204)
    assert not is_accepted(middle) and not is_accepted(top.with_key(last["key"]))
    assert not {middle_id, last["id"]} & key_ids(tenants)
    sandbox.through(top).write("/tmp/gate", b"")
    assert top.receive(running).expect(200).json()["exit_code"] == 0


def test_only_its_maker_and_the_admins_above_see_and_revoke_a_key(tenants, team):
    below, beside = (tenants.make_project(f"{team}/{name}")["name"] for name in ("a", "ab"))
    key_id, holder = delegate(tenants, project=below)
    for outsider in (tenants.member(below), tenants.member(team), tenants.member(beside, "admin")):
        assert key_id not in key_ids(outsider)
        outsider.delete(f"/v1/keys/{key_id}").expect(403, 404)
    assert is_accepted(holder)

    admin = tenants.member(team, "admin")
    assert key_id in key_ids(admin)
    admin.delete(f"/v1/keys/{key_id}").expect(204)
    assert not is_accepted(holder)
