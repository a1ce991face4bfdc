"""Snapshots of sandboxes, through E2B's own SDK."""

import pytest
from e2b import Sandbox
from e2b.exceptions import SandboxException, SandboxNotFoundException
from harness.e2b_calls import control


def listed(**filters):
    pages = Sandbox.list_snapshots(limit=2, **filters)
    ids = []
    while pages.has_next:
        ids += [snapshot.snapshot_id for snapshot in pages.next_items()]
    return ids


def test_a_snapshot_keeps_files_user_folder_and_limits_but_no_variables(server, create):
    body = {"templateID": "base", "allow_internet_access": False, "memoryMB": 200}
    created = control(server, "POST", "/v2/sandboxes", body | {"envVars": {"A": "hush", "B": "2"}})
    box = Sandbox.connect(created.expect(201).json()["sandboxID"])
    box.commands.run("echo before >.bash_history")
    snapshot = box.create_snapshot()
    box.commands.run("echo after >.bash_history")

    copy = create(template=snapshot.snapshot_id, envs={"B": "3"})
    result = copy.commands.run("echo $(whoami) $PWD $A $B $(cat .bash_history)")
    assert result.stdout == "user /home/user 3 before\n"
    assert copy.get_info().memory_mb == 200
    name = snapshot.snapshot_id.removesuffix(":default")
    assert server.image_names() == {"base", name}
    assert server.create(name).output("echo $(whoami) $A") == "user\n"
    assert "hush" not in str(server.get("/v1/images/inspect", name=name).expect(200).json())


def test_a_name_takes_the_latest_snapshot_even_of_a_paused_sandbox(box, create):
    for text in ("first", "second"):
        box.connect().files.write("state", text)
        box.pause()
        snapshot = box.create_snapshot(name="saved")
    assert (snapshot.snapshot_id, snapshot.names) == ("saved:default", ["saved:default"])
    assert create(template="saved").files.read("state") == "second"


def test_snapshots_are_listed_newest_first_and_deleted_one_by_one(box, create):
    other = create()
    ids = [
        owner.create_snapshot(name=name).snapshot_id
        for owner, name in ((box, "a"), (other, "a:v2"), (box, "b"))
    ]
    assert listed() == ids[::-1]
    assert listed(sandbox_id=other.sandbox_id) == listed(name="a:v2") == ["a:v2"]
    assert listed(name="a") == ["a:v2", "a:default"]
    assert [Sandbox.delete_snapshot(ids[0]) for _ in "12"] == [True, False]
    assert listed() == ["b:default", "a:v2"]


def test_a_refused_snapshot_leaves_nothing(server, box):
    for name, words in (("base", "cannot be called"), ("a b", "invalid image name")):
        with pytest.raises(SandboxException, match=words):
            box.create_snapshot(name=name)
    route = f"/sandboxes/{box.sandbox_id}/snapshots"
    control(server, "POST", route, {"memory": True}).expect(501)
    control(server.member("root", "viewer"), "POST", route, {}).expect(403)
    box.kill()
    with pytest.raises(SandboxNotFoundException):
        box.create_snapshot()
    assert server.image_names() == {"base"}
