"""The commands for layers, snapshots, images and the store."""

import contextlib
import io
import json
import os
import signal
import socket
import subprocess
import tarfile
import threading

import pytest
from harness import Server, binary, oci, run_dsec, wait_until
from harness.cli_calls import output
from libdsec import DSecContainerRunArgs, SyncDSecClient
from sdk.mock_server import MockServer, after, error, reply, stream


@pytest.fixture(scope="module")
def server(root, tmp_path_factory):
    """A server of this file's own, with the image `small`."""
    source = oci.write_image(tmp_path_factory.mktemp("small"), [oci.bash_layer()], Env=["A=1"])
    with contextlib.closing(Server()) as server:
        server.start()
        server.import_image(source, "small")
        yield server


@pytest.fixture
def mock(dsec_binary):
    with contextlib.closing(MockServer()) as mock:
        mock.env = {"DSEC_URL": mock.url, "DSEC_API_KEY": "key"}
        yield mock


def bash(server, image, script, *flags):
    return output(server, "run", image, *flags, "--", "bash", "-c", script)


def digest(reference):
    return reference.strip().partition("@")[2]


def test_layers_are_imported_stacked_listed_and_removed(server, tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/version").write_text("1")
    (tmp_path / "update.tar").write_bytes(oci.layer({"opt/version": b"2"}))
    output(server, "layer", "import", "tools", "tools", "--at", "/opt", cwd=tmp_path)
    output(server, "layer", "import", "update.tar", "update", cwd=tmp_path)
    show = "echo $(</opt/version)"
    assert bash(server, "small", show, "--layer", "tools", "--layer", "update") == "2\n"
    assert bash(server, "small", show, "--layer", "update", "--layer", "tools") == "1\n"

    listed = {layer["name"] for layer in json.loads(output(server, "layer", "ls", "--json"))}
    assert listed >= {"tools", "update"} and "small" not in listed
    kinds = dict(line.split()[:2] for line in output(server, "image", "ls").splitlines())
    assert (kinds["tools"], kinds["small"]) == ("layer", "image")
    assert "is an image" in server.cli("layer", "rm", "tools", "small").stderr
    assert output(server, "layer", "inspect", "tools") == output(
        server, "image", "inspect", "tools"
    )
    output(server, "layer", "rm", "tools", "update")
    assert "tools" not in output(server, "layer", "ls")


def test_a_snapshot_leaves_out_what_it_is_told_to(server):
    sandbox = output(server, "create", "small").strip()
    output(server, "exec", sandbox, "--", "bash", "-c", ": >/x-kept >/x-answer >/x-hint")
    flags = ["--exclude", "/x-a*", "--exclude", "/x-hint"]
    reference = output(server, "snapshot", sandbox, "task", *flags).strip()
    assert bash(server, reference, "echo /x-*") == "/x-kept\n"
    assert "--replace" in server.cli("snapshot", sandbox, "task").stderr
    output(server, "snapshot", sandbox, "task", "--replace")
    assert bash(server, "task", "echo /x-*") == "/x-answer /x-hint /x-kept\n"
    assert digest(reference) in output(server, "image", "inspect", "task")
    done = server.cli("snapshot", sandbox, "task", "--exclude", "/typo")
    assert done.returncode == 0 and 'warning: exclude "/typo"' in done.stderr
    output(server, "rm", sandbox)
    client = SyncDSecClient(server.url, server.api_key)
    with client.run_container(DSecContainerRunArgs(container_image="small")) as other:
        assert len(other.snapshot("by-typo", exclude=["/typo"]).warnings) == 1


def test_a_listed_digest_pins_an_image(server):
    rows = (line.split() for line in output(server, "image", "ls").splitlines())
    [short] = (row[2] for row in rows if row[0] == "small")
    assert bash(server, f"small@{short}", "echo $A") == "1\n"
    for wrong in (short[:-1], "sha256:" + "0" * 12):
        assert "dsec image inspect small" in server.cli("create", f"small@{wrong}").stderr


def test_a_saved_image_or_an_empty_path_is_not_a_layer(server, tmp_path):
    output(server, "image", "export", "small", tmp_path / "saved.tar")
    (tmp_path / "layout").mkdir()
    subprocess.run(["tar", "xf", "../saved.tar"], cwd=tmp_path / "layout", check=True)
    for source in ("saved.tar", "layout"):
        for flags in ([], ["--upload"]):
            done = server.cli("layer", "import", tmp_path / source, "saved", *flags)
            assert done.returncode == 1 and "dsec image import" in done.stderr
    assert "source is empty" in server.cli("layer", "import", "", "saved", cwd=tmp_path).stderr


def test_names_are_removed_side_by_side(mock):
    all_came = threading.Barrier(8, timeout=60)

    def once_all_came(handler):
        all_came.wait()
        reply({})(handler)

    mock.script(*[once_all_came] * 8)
    assert run_dsec("image", "rm", *"abcdefgh", env=mock.env).returncode == 0
    assert not all_came.broken


def awkward_folder(folder):
    (folder / "private").mkdir(parents=True, mode=0o700)
    program = folder / "private" / ("long" * 50)
    program.write_bytes(b"program")
    os.chown(program, 1000, 2000)
    program.chmod(0o4750)
    os.setxattr(program, "user.a note%41", b"\0\xff\n")
    os.link(program, folder / "hard")
    (folder / os.fsdecode(b"\xff name")).symlink_to("/nowhere/é")
    (folder / "e\u0301").touch()
    os.mkfifo(folder / "pipe")
    with (folder / "sparse").open("wb") as sparse:
        sparse.seek(1 << 20)
        sparse.write(b"middle")
        sparse.truncate(3 << 20)
    with socket.socket(socket.AF_UNIX) as bound:
        bound.bind(str(folder / "socket"))
    return folder


def test_an_uploaded_folder_equals_one_read_by_path(server, tmp_path):
    folder = awkward_folder(tmp_path / "root")
    for kind, flags in (("image", []), ("layer", ["--at", "/opt"])):
        by_path = output(server, kind, "import", folder, f"{kind}-by-path", *flags)
        sent = server.cli(kind, "import", folder, f"{kind}-sent", *flags, "--upload")
        assert "uploading" in sent.stderr and digest(sent.stdout) == digest(by_path), sent.stderr
        listed = server.get("/v1/images/inspect", name=f"{kind}-sent").json()
        assert listed["source"] == str(folder)  # By which a bulk import resumes.
    client = SyncDSecClient(server.url, server.api_key)
    assert client.import_layer(folder, "by-sdk", at="/opt", upload=True).digest == digest(by_path)


def test_a_refused_upload_says_why(server, tmp_path):
    (tmp_path / "noise").write_bytes(os.urandom(8 << 20))
    for source, name, cause in (
        (tmp_path / "noise", "noise", "not a tar"),
        (tmp_path / "noise", "bad name", "invalid image name"),
        (tmp_path / "absent", "absent", "No such file"),
        (f"oci:{tmp_path}:tag", "tagged", "takes no :TAG"),
    ):
        done = server.cli("image", "import", source, name, "--upload")
        assert done.returncode == 1 and cause in done.stderr


def test_a_server_on_another_machine_is_sent_the_files(mock, tmp_path):
    (tmp_path / "file").write_text("content")
    mock.script(error(403, "forbidden", "caller"), stream({"event": "done", "image": {}}))
    assert run_dsec("layer", "import", tmp_path, "a", "--at", "/opt", env=mock.env).returncode == 0
    upload = mock.seen[1]
    assert (upload.path, upload.query["at"]) == ("/v1/layers/archive", "/opt")
    with tarfile.open(fileobj=io.BytesIO(upload.body)) as tar:
        assert tar.extractfile("file").read() == b"content"


class TestExport:
    def test_comes_back_as_the_same_image(self, server, tmp_path):
        small = json.loads(output(server, "image", "inspect", "small", "--json"))
        output(server, "image", "export", "small", "small.tar", cwd=tmp_path)
        from_file = output(server, "image", "import", "oci-archive:small.tar", "a", cwd=tmp_path)
        script = '"$0" image export small - | "$0" image import - b'
        piped = subprocess.check_output(["sh", "-c", script, binary()], env=server.client_env)
        assert digest(from_file) == digest(piped.decode()) == small["digest"]

    def test_refuses_a_terminal(self, server):
        ours, theirs = os.openpty()
        with open(ours), open(theirs):
            streams = {"capture_output": False, "stdout": theirs, "stderr": subprocess.PIPE}
            for file in ("-", os.ttyname(theirs)):
                assert (
                    "is a terminal"
                    in server.cli("image", "export", "small", file, **streams).stderr
                )

    def test_leaves_the_old_file_if_it_is_cut_or_interrupted(self, mock, tmp_path):
        target = tmp_path / "image.tar"
        target.write_text("old")
        mock.script(stream(b"half", cut=True))
        assert run_dsec("image", "export", "a", target, env=mock.env).returncode == 1

        ended = threading.Event()

        def stall(handler):
            stream(b"half", cut=True)(handler)
            after(ended, lambda handler: None)(handler)

        mock.script(stall)
        with subprocess.Popen([binary(), "image", "export", "a", target], env=mock.env) as process:
            wait_until(lambda: len(list(tmp_path.iterdir())) == 2, "the draft")
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        ended.set()
        assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_verify_finds_damage_and_gc_frees_what_was_removed(start_server, tmp_path):
    server = start_server(base=False)
    for name in ("sound", "harmed"):
        (tmp_path / name).write_bytes(oci.layer({name: name.encode() * 4096}))
        output(server, "image", "import", tmp_path / name, name)
    assert output(server, "image", "verify", "--all") == "harmed: ok\nsound: ok\n"
    [layer] = (p for p in server.state_dir.rglob("*.erofs") if b"harmed" in p.read_bytes())
    layer.write_bytes(layer.read_bytes().replace(b"harmed", b"HARMED", 1))
    done = server.cli("image", "verify", "--all")
    assert done.returncode == 1 and "sound: ok" in done.stdout and "harmed: ok" not in done.stdout

    output(server, "image", "rm", "harmed")
    assert json.loads(output(server, "gc", "--dry-run", "--json"))["removed_layers"] == 1
    assert layer.exists()
    assert "Layers removed    1 (" in output(server, "image", "gc")
    assert not layer.exists()


def test_a_damaged_record_is_reported_and_then_repaired_or_removed(start_server, tmp_path):
    server = start_server(base=False)
    (tmp_path / "source").write_bytes(oci.layer({"file": b"content"}))
    store = server.state_dir / "images"

    def import_and_damage():
        output(server, "image", "import", tmp_path / "source", "task")
        assert output(server, "image", "verify", "--all") == "task: ok\n"
        record = max(store.glob("names/*/*"))
        os.truncate(record, 20)
        return str(record.relative_to(store))

    def assert_reported(key):
        for target in ("task", "--all"):
            done = server.cli("image", "verify", target)
            assert done.returncode == 1 and key in done.stdout + done.stderr

    assert_reported(import_and_damage())  # By a node that had read the record before.
    key = import_and_damage()
    server.restart()
    assert_reported(key)
    for command in (["image", "ls"], ["gc"]):
        assert f"dsec image rm {key}" in server.cli(*command).stderr
    output(server, "image", "rm", key)
    output(server, "image", "verify", "--all")
    wait_until(lambda: output(server, "gc") and not list(store.rglob("*.erofs")), "the layer to go")

    output(server, "image", "import", tmp_path / "source", "task")
    sound = max(store.glob("names/*/*")).relative_to(store)
    assert "not found" in server.cli("image", "rm", sound).stderr


def test_warming_says_what_it_fetched(start_server, tmp_path):
    server = start_server(f'store = "{tmp_path}/store"', base=False)
    (tmp_path / "big.tar").write_bytes(oci.layer({"file": os.urandom(4 << 20)}))
    output(server, "image", "import", tmp_path / "big.tar", "big")
    output(server, "gc", "--empty-cache")
    assert "nothing has been learned" in output(server, "image", "warm", "big")
    done = server.cli("image", "warm", "--all", "absent", "--from-list", "-", input="./big.tar")
    assert done.returncode == 1 and "absent" in done.stderr
    assert done.stdout.startswith("big: fetched") and "learned" not in done.stdout
    assert json.loads(output(server, "store", "status", "--json"))["cache"]["used_bytes"] >= 4 << 20
    output(server, "image", "import", tmp_path / "big.tar", "Big")
    assert output(server, "image", "warm", "--from-list", "-", input="Big").startswith("Big: ")
    assert f"{tmp_path}/store" in output(server, "store", "status")


def test_a_store_is_checked_without_a_server(dsec_binary, tmp_path):
    (tmp_path / "file").touch()
    assert run_dsec("store", "check", tmp_path / "file", env={}).returncode == 1
    done = run_dsec("store", "check", tmp_path, "--second", tmp_path, "--json", env={})
    assert done.returncode == 0 and json.loads(done.stdout)


def test_a_local_store_needs_no_warming(server):
    assert "own disk" in output(server, "image", "warm", "small")
    assert "Cache" not in output(server, "store", "status")


def test_the_servers_text_cannot_command_the_terminal(mock):
    hostile = "\x1b]0;x\x07"
    fields = {"name": hostile, "location": hostile, "env": [hostile], "problems": [hostile]}
    for command, answer in (
        ("image inspect a", reply(fields)),
        ("store status", reply(fields)),
        ("image verify a", stream({"event": "done", **fields})),
        ("gc", stream({"event": "done", "holders": [fields]})),
    ):
        mock.script(answer)
        assert "\\x1b]0;x\\x07" in run_dsec(*command.split(), env=mock.env).stdout


@pytest.mark.parametrize(
    "command",
    [
        "image import source",
        "image import source name --from-list list",
        "image import source name --jobs 2",
        "image import --from-list list --jobs 0",
        "image build context",
        "image build context name -t other",
        "image verify",
        "image verify name --all",
        "image warm --all",
        "layer rm",
    ],
)
def test_misuse_is_refused_before_any_call(mock, command):
    done = run_dsec(*command.split(), env=mock.env)
    assert (done.returncode, mock.seen) == (2, []) and "--help" in done.stderr
