"""Files, folders and watches."""

import asyncio
import io
import random
import urllib.error
import urllib.request

import e2b
import pytest
from e2b import AsyncSandbox, FileType
from harness import oci, wait_until

NOISE = random.Random(1).randbytes(3 << 20) + b"\r\n--"


@pytest.mark.parametrize("options", [{}, {"gzip": True}, {"use_octet_stream": True}])
def test_bytes_come_back_as_they_went(box, options):
    for content in (NOISE, b"", bytes(5 << 20)):
        written = box.files.write("deep/er/data", content, **options)
        assert (written.name, written.path) == ("data", "/home/user/deep/er/data")
        assert box.files.read("~/deep/er/data", format="bytes") == content
    box.files.write("streamed", io.BytesIO(NOISE), **options)
    assert b"".join(box.files.read("streamed", format="stream")) == NOISE


def test_several_files_go_in_one_request_under_any_names(box):
    names = ["/tmp/plain", '/tmp/é "quoted"; a=b', "/tmp/back\\slash", "/tmp/line\nbreak"]
    written = box.files.write_files([{"path": name, "data": name} for name in names])
    assert [each.path for each in written] == [box.files.read(name) for name in names] == names
    assert [entry.path for entry in box.files.list("/tmp")] == sorted(names)


def test_a_user_has_only_that_users_rights_and_home(box):
    assert box.files.write("mine", "x", user="root").path == "/root/mine"
    for call in (box.files.read, box.files.get_info, box.files.remove, box.files.make_dir):
        with pytest.raises(e2b.SandboxException, match="ermission denied"):
            call("/root/mine")


def test_a_name_cannot_pass_for_a_platform_fault(box):
    with pytest.raises(e2b.FileNotFoundException, match="platform_fault"):
        box.files.read("platform fault (internal)")


def test_entries_are_described(box):
    box.files.write("/tmp/a/file", "12345", metadata={"Origin": "a test"})
    box.commands.run("cd /tmp/a; chmod 640 file; ln -s file link; ln -s gone broken; mkdir -p b/c")
    info = box.files.get_info("/tmp/a/file")
    assert (info.type, info.size, info.mode) == (FileType.FILE, 5, 0o640)
    assert (info.permissions, info.owner, info.group) == ("-rw-r-----", "user", "user")
    assert info.metadata == {"origin": "a test"}
    assert [(it.name, it.type, it.symlink_target) for it in box.files.list("/tmp/a", depth=2)] == [
        ("b", FileType.DIR, None),
        ("c", FileType.DIR, None),
        ("broken", FileType.SYMLINK, "gone"),
        ("file", FileType.FILE, None),
        ("link", FileType.SYMLINK, "/tmp/a/file"),
    ]


def test_folders_are_made_moved_and_removed(box):
    assert (box.files.make_dir("a/b"), box.files.make_dir("a/b")) == (True, False)
    box.files.write("a/b/file", "x")
    with pytest.raises(e2b.InvalidArgumentException):
        box.files.make_dir("a/b/file")
    assert box.files.rename("a", "new/place").path == "/home/user/new/place"
    assert (box.files.exists("a"), box.files.exists("new/place/b/file")) == (False, True)
    box.files.remove("new")
    box.files.remove("new")
    for call in (box.files.read, box.files.list, box.files.get_info, box.files.watch_dir):
        with pytest.raises(e2b.FileNotFoundException):
            call("new")


def test_files_need_no_program_in_the_image(create, server, tmp_path):
    server.import_image(oci.write_image(tmp_path / "bare", [oci.layer({"/only": b"x"})]), "bare")
    box = create(template="bare")
    box.files.rename("/only", "/moved/there")
    assert [entry.path for entry in box.files.list("/moved")] == ["/moved/there"]


def test_a_watch_reports_changes_once_and_in_order(box):
    box.files.make_dir("watched")
    watch = box.files.watch_dir("watched", recursive=True, include_entry=True)
    assert watch.get_new_events() == []
    box.files.write("watched/up", "loaded")
    box.files.make_dir("watched/inner")
    events = watch.get_new_events()
    assert events[1].entry.size == 6
    box.commands.run("cd watched; echo x > inner/new; chmod 600 up; mv up down; rm down")
    assert [(it.type.value, it.name) for it in events + watch.get_new_events()] == [
        *[("create", "up"), ("write", "up"), ("create", "inner"), ("create", "inner/new")],
        *[("write", "inner/new"), ("chmod", "up"), ("rename", "up"), ("create", "down")],
        ("remove", "down"),
    ]
    watch.stop()


def test_a_streamed_watch_ends_with_its_client(server):
    async def play():
        box = await AsyncSandbox.create(allow_internet_access=False)
        events = asyncio.Queue()
        watch = await box.files.watch_dir("/tmp", on_event=events.put_nowait)
        await box.commands.run("mkdir /tmp/made")
        assert (await asyncio.wait_for(events.get(), 30)).name == "made"
        await box.pause()
        await watch.stop()
        await box.connect()
        return f"/v1/sandboxes/{box.sandbox_id}/processes/1"

    watcher = asyncio.run(play())
    wait_until(lambda: not server.get(watcher).json()["running"], "the watcher's end")


def test_a_signed_url_opens_one_file_for_one_purpose(box, create):
    create().files.write("note", "another's")
    upload = box.upload_url("note", use_signature_expiration=60)
    urllib.request.urlopen(upload, b"signed").close()
    with urllib.request.urlopen(box.download_url("note")) as answer:
        assert answer.read() == b"signed"
        assert answer.headers["X-Content-Type-Options"] == "nosniff"
    expired = box.download_url("note", use_signature_expiration=-10)
    for url in (upload, expired, box.download_url("note").replace("note", ".bashrc")):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(url)
