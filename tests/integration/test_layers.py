"""Layers that are imported apart and stacked at create."""

import os

import pytest
from harness import wait_until
from harness.small_image import make_root


@pytest.fixture
def folder(tmp_path):
    def make(**files):
        path = tmp_path / f"folder-{len(os.listdir(tmp_path))}"
        path.mkdir(0o700)
        for name, text in files.items():
            file = path / name.replace("__", "/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        return path

    return make


@pytest.fixture
def node(start_server, tmp_path):
    server = start_server(base=False)
    server.import_image(make_root(tmp_path / "root"), "small")
    return server


def test_later_layers_win_and_a_replacement_spares_live_sandboxes(node, folder):
    workspace = node.import_layer(folder(a="workspace", b="workspace"), "workspace", at="/work")
    first = node.import_layer(folder(work__b="tools 1"), "tools")
    old = node.create("small", layers=["workspace", "tools"], key="k")
    node.import_layer(folder(work__b="tools 2"), "tools", replace=True)

    assert old.output("cat /work/a /work/b") == "workspacetools 1"
    assert old.created["layer_digests"][1:] == workspace["layer_digests"] + first["layer_digests"]
    for layers, expected in [
        (["workspace", "tools"], "tools 2"),
        (["tools", "workspace"], "workspace"),
        (["workspace", f"tools@{first['digest']}"], "tools 1"),
    ]:
        assert node.create("small", layers=layers).output("cat /work/b") == expected
    answer = node.post("/v1/sandboxes", {"image": "small", "layers": ["tools"], "key": "k"})
    assert "layers" in answer.error(409, "key_conflict")["message"]


def test_equal_layers_are_stored_once_and_mounted_once(node, folder):
    source = folder(f="1")
    node.import_layer(source, "one", at="/opt/x")
    node.import_layer(source, "two", at="/opt/x")
    for layers in ([], ["one"], ["two"], ["one", "two"]):
        node.create("small", layers=layers)
    assert len(list(node.state_dir.glob("images/layers/*/*.erofs"))) == 2
    assert node.store()["mounted_layers"] == 2


def test_a_layer_leaves_the_images_folders_as_they_are(node, folder):
    node.import_layer(folder(f="1"), "deep", at="/tmp/work")
    node.import_layer(folder(g="2"), "onto", at="/tmp")
    sandbox = node.create("small", layers=["deep", "onto"])
    look = "stat -c %a /tmp /tmp/work; cat /tmp/work/f /tmp/g"
    assert sandbox.output(look) == "1777\n700\n12"

    node.restart()
    sandbox.snapshot("both")
    assert node.create("both").output(look) == "1777\n700\n12"
    assert node.create("small", layers=["deep", "onto"]).output(look) == "1777\n700\n12"


def test_a_layer_that_would_hide_a_linked_folder_is_refused(node, folder):
    node.import_layer(folder(lib__f="1"), "tools")
    answer = node.post("/v1/sandboxes", {"image": "small", "layers": ["tools"]})
    message = answer.error(400, "invalid_request")["message"]
    assert "tools" in message and "usr/lib" in message


def test_bad_layers_are_named(node, folder):
    def create(layers):
        return node.post("/v1/sandboxes", {"image": "small", "layers": layers})

    assert 'layer "tols"' in create(["tols"]).error(404, "image_not_found")["message"]
    create([""]).error(404, "image_not_found")
    create("tools").error(400, "invalid_request")
    create(["small"] * 128).error(413, "too_large")
    refused = node.last_event("/v1/layers", source=str(folder()), name="l", at="opt")
    assert "absolute" in refused["error"]["message"]


def test_layers_are_unmounted_once_no_sandbox_has_had_them_for_a_while(start_server, tmp_path):
    server = start_server("mounts.idle_s = 0", base=False)
    server.import_image(make_root(tmp_path / "root"), "small")
    server.import_layer(tmp_path / "root/etc", "extra", at="/extra")
    kept = server.create("small")
    server.create("small", layers=["extra"]).delete()
    wait_until(lambda: server.store()["mounted_layers"] == 1, "the layer to be unmounted")
    assert kept.output("ls /etc/passwd") == "/etc/passwd\n"
    assert server.create("small", layers=["extra"]).output("ls /extra") == "passwd\n"


def test_garbage_collection_frees_a_removed_image_once_its_sandboxes_are_gone(node):
    sandbox = node.create("small")
    node.delete("/v1/images", name="small").expect(204)
    node.restart()
    assert node.finish("/v1/gc")["removed_layers"] == 0
    assert sandbox.output("ls /etc/passwd") == "/etc/passwd\n"

    sandbox.delete()
    freed = node.finish("/v1/gc")
    assert (freed["removed_layers"], node.store()["mounted_layers"]) == (1, 0)
    assert freed["freed_bytes"] > 1 << 20
    assert list(node.state_dir.glob("images/layers/*/*")) == []
