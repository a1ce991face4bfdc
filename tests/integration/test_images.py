"""Importing images from every source, and what a sandbox then sees. tests/image has the details."""

import contextlib
import io
import json
import os
import pty
import re
import shutil
import socket
import struct
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import host, wait_until
from harness.image_servers import PASSWORD, USER, run_mock_daemon, run_registry, skopeo_copy
from harness.oci import bash_layer, layer, write_image


def entry(name, content=b"", **fields):
    """A tar entry; `fields` are attributes of tarfile.TarInfo."""
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def tar(*entries):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return output.getvalue()


def host_program(name):
    return Path(shutil.which(name)).read_bytes()


def tools_layer(*names):
    """The host's programs in /bin, with the libraries that they load."""
    linked = subprocess.check_output(["ldd", *map(shutil.which, names)], text=True)
    libraries = {path: Path(path).read_bytes() for path in re.findall(r"(/\S+) \(", linked)}
    return layer(libraries | {f"bin/{name}": host_program(name) for name in names})


def import_error(server, source, **fields):
    """The error that an import ends with, which must leave nothing behind."""

    def stored():
        paths = server.state_dir.glob("images/*/*")
        return {path for path in paths if path.parent.name not in ("sweeps", "reserve")}

    before = stored()
    answer = server.post("/v1/images", {"source": str(source), "name": "refused", **fields})
    error = answer.json_lines()[-1]["error"]
    assert stored() == before
    return error


def assert_is_greeter(server, name):
    assert server.create(name).output('echo "$WORD $(</greeting) $PWD"') == "well hello /work\n"


@pytest.fixture(scope="module")
def greeter(tmp_path_factory):
    """An OCI layout of two layers, with settings."""
    layers = [bash_layer(), layer({"greeting": b"hello", "work/file": b""})]
    folder = tmp_path_factory.mktemp("greeter")
    return write_image(folder, layers, Env=["WORD=well"], WorkingDir="/work")


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with run_registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture
def create_from(server, tmp_path):
    """`create_from(*layers)` gives a sandbox of those layers, over a few of the host's tools."""

    def create(*layers):
        tools = tools_layer("bash", "cat", "getfattr", "id", "ls", "stat")
        server.import_image(write_image(tmp_path / "image", [tools, *layers]), tmp_path.name)
        return server.create(tmp_path.name)

    return create


def test_every_packaging_by_skopeo_is_the_same_image(server, greeter, tmp_path):
    digest = server.import_image(greeter, "greeter")["digest"]
    sources = [
        skopeo_copy(greeter, f"oci:{tmp_path}/gzip:v1", "--dest-compress-format=gzip"),
        skopeo_copy(greeter, f"oci:{tmp_path}/zstd:v1", "--dest-compress-format=zstd"),
        skopeo_copy(greeter, f"oci-archive:{tmp_path}/oci.tar"),
        skopeo_copy(greeter, f"docker-archive:{tmp_path}/docker.tar:team/task:1"),
        tmp_path / "oci.tar",
        tmp_path / "docker.tar",
    ]
    assert any(b"tar+zstd" in blob.read_bytes() for blob in tmp_path.glob("zstd/blobs/*/*"))
    for index, source in enumerate(sources):
        assert server.import_image(source, f"packaged-{index}")["digest"] == digest, source
    assert_is_greeter(server, "packaged-1")


@pytest.mark.parametrize("suffix", ["", ".tar", ".tar.gz", ".tar.zst", ".tar.xz"])
def test_a_root_file_system_runs_from_a_folder_or_a_tar(server, tmp_path, suffix):
    root = tmp_path / "root"
    root.mkdir()
    subprocess.run(["tar", "-xC", root], input=bash_layer(), check=True)
    (root / "marker").write_text(f"from root{suffix}")
    if suffix:
        subprocess.run(["tar", "-caf", f"{root}{suffix}", "-C", root, "."], check=True)
    server.import_image(f"{root}{suffix}", f"root{suffix}")
    assert server.create(f"root{suffix}").output("echo $(</marker)") == f"from root{suffix}\n"


@pytest.mark.parametrize("flag", ["--format=v2s2", "--dest-compress-format=zstd"])
def test_a_registry_is_read_with_the_requests_credentials(server, registry, greeter, flag):
    reference = registry.push(greeter, f"team/task:{flag.split('=')[1]}", flag)
    auth = registry.auth()
    server.import_image(f"docker://{reference}", reference, registry_auth=auth, tls_verify=False)
    assert_is_greeter(server, reference)
    secret = json.loads(auth)["auths"][registry.host]["auth"]
    records = [path.read_text() for path in server.state_dir.glob("images/names/*/*")]
    assert any(reference in record for record in records)
    assert secret not in "".join([server.log(), *records])


def test_a_registrys_refusals_say_whose_fault_they_are(server, registry, greeter):
    source = f"docker://{registry.push(greeter, 'team/private:1')}"

    def refusal(source, auth, tls_verify=False):
        error = import_error(server, source, registry_auth=auth, tls_verify=tls_verify)
        return error["code"], error["fault"]

    assert refusal(source, registry.auth("wrong")) == ("forbidden", "caller")
    assert refusal(source, "{}") == ("forbidden", "caller")
    assert refusal(source, "{") == ("invalid_request", "caller")
    assert refusal(source, json.dumps({"auths": {registry.host: 7}})) == (
        "invalid_request",
        "caller",
    )
    assert refusal(source, registry.auth(), tls_verify=True) == ("invalid_request", "caller")
    assert refusal(f"{source}-typo", registry.auth()) == ("image_not_found", "caller")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"docker://127.0.0.1:{closed.getsockname()[1]}/task"
        assert refusal(nowhere, "{}") == ("store_unavailable", "platform")


def test_many_creates_import_an_image_once_with_the_servers_login(
    start_server, registry, greeter, tmp_path
):
    reference = registry.push(greeter, "team/burst:1")
    (tmp_path / "auth.json").write_text(registry.auth())
    server = start_server(
        f'insecure_registries = ["{registry.host}"]\ndefault_registry = "{registry.host}/team"',
        base=False,
        env={"REGISTRY_AUTH_FILE": str(tmp_path / "auth.json")},
    )
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: assert_is_greeter(server, reference), range(16)))
    assert registry.pulls("team/burst") == 1

    registry.push(greeter, "team/short:1")
    assert_is_greeter(server, "short:1")
    server.post("/v1/sandboxes", {"image": f"{reference}-typo"}).error(404, "image_not_found")


def test_dockers_daemon_is_a_source(start_server, greeter, tmp_path):
    skopeo_copy(greeter, f"docker-archive:{tmp_path}/saved.tar:task:latest")
    saved = {"task:latest": (tmp_path / "saved.tar").read_bytes()}
    with run_mock_daemon(tmp_path / "daemon", saved) as address:
        server = start_server(base=False, env={"DOCKER_HOST": address})
        server.import_image("docker-daemon:task", "task")
        assert import_error(server, "docker-daemon:other:1")["code"] == "image_not_found"
    assert_is_greeter(server, "task")


@pytest.mark.parametrize("signal_number", [9, 15])
def test_a_stalled_download_ends_with_the_server(start_server, signal_number):
    server = start_server(base=False)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        source = f"docker://127.0.0.1:{silent.getsockname()[1]}/task"

        def downloaders():
            return [pid for pid in host.pids() if source in host.command_line(pid)]

        body = {"source": source, "name": "task", "registry_auth": "{}", "tls_verify": False}
        with contextlib.closing(server.send("POST", "/v1/images", body)):
            wait_until(downloaders, "skopeo to start")
            server.restart(signal_number)
        wait_until(lambda: not downloaders(), "skopeo to end", timeout_s=5)
    wait_until(lambda: not list(server.state_dir.glob("images/*/*")), "an empty store")


def test_whiteouts_and_opaque_folders_hide_lower_files(create_from):
    sandbox = create_from(
        layer({"t/gone": b"", "t/tree/leaf": b"", "t/kept": b"", "t/opaque/old": b""}),
        layer({"t/.wh.gone": b"", "t/.wh.tree": b"", "t/.wh.never": b""}),
        layer({"t/opaque/new": b"", "t/opaque/.wh..wh..opq": b""}),
    )
    listing = sandbox.output("shopt -s globstar dotglob; cd /t; echo **")
    assert listing == "kept opaque opaque/new\n"


def test_hard_links_owners_times_and_xattrs_come_through(create_from):
    notes = {"SCHILY.xattr.user.note": "kept"}
    sandbox = create_from(
        tar(
            entry("open", type=tarfile.DIRTYPE, mode=0o1777),
            entry("open/a", b"data", uid=1000, gid=70000, mtime=12345, pax_headers=notes),
            entry("open/b", type=tarfile.LNKTYPE, linkname="open/a"),
        ),
        layer({"open/later": b""}),
    )
    first, second = sandbox.output("stat -c '%h %u:%g %Y %i' /open/a /open/b").splitlines()
    assert first == second
    assert first.startswith("2 1000:65534 12345 ")
    assert sandbox.output("stat -c %a /open") == "1777\n"
    assert sandbox.output("getfattr --only-values -n user.note /open/b") == "kept"
    assert sandbox.output("echo more >>/open/a; cat /open/a", user="1000") == "datamore\n"


def test_setuid_bits_and_file_capabilities_take_effect(create_from):
    net_bind_service = 1 << 10
    capability = struct.pack("<5I", 0x02000001, net_bind_service, 0, 0, 0).decode()
    granted = {"SCHILY.xattr.security.capability": capability}
    sandbox = create_from(
        tar(
            entry("raised/id", host_program("id"), mode=0o4755),
            entry("raised/cat", host_program("cat"), mode=0o755, pax_headers=granted),
        )
    )
    assert sandbox.output("id -u; /raised/id -u", user="1000") == "1000\n0\n"
    status = sandbox.output("/raised/cat /proc/self/status", user="1000")
    assert f"CapEff:\t{net_bind_service:016x}" in status


def test_125_layers_stack_in_order(create_from):
    layers = [layer({f"each/{index}": b"", "top": b"%d" % index}) for index in range(124)]
    sandbox = create_from(*layers)
    assert len(set(sandbox.created["layer_digests"])) == 125
    assert sandbox.output("set -- /each/*; echo $# $(</top)") == "124 123\n"


def test_a_repeated_layer_counts_at_its_top_place(create_from):
    repeated = layer({"file": b"repeated"})
    sandbox = create_from(repeated, layer({"file": b"between"}), repeated)
    assert sandbox.read("/file") == b"repeated"


def test_no_entry_writes_outside_its_layer(server, create_from, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "canary").write_text("safe")
    climb = f"{'../' * 20}{outside}"
    sandbox = create_from(
        tar(
            entry(f"{outside}/canary", b"absolute"),
            entry("link", type=tarfile.SYMTYPE, linkname=climb),
            entry("link/planted", b" linked"),
        )
    )
    assert sandbox.output(f"cat {outside}/canary {outside}/planted") == "absolute linked"

    for refused in (
        entry(f"{climb}/canary", b"climbed"),
        entry("stolen", type=tarfile.LNKTYPE, linkname=f"{outside}/canary"),
    ):
        (tmp_path / "hostile.tar").write_bytes(tar(refused))
        assert import_error(server, tmp_path / "hostile.tar")["code"] == "invalid_request"
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"canary": "safe"}


def test_a_corrupt_archive_is_refused_with_its_cause(server, tmp_path):
    sound = layer({"file": b"payload" * 1000})
    (tmp_path / "cut.tar").write_bytes(sound[:3000])
    (tmp_path / "text.tar").write_text("not an archive\n" * 100)
    changed = write_image(tmp_path / "image", [bash_layer(), sound])
    [blob] = (path for path in tmp_path.glob("image/blobs/*/*") if path.read_bytes() == sound)
    blob.write_bytes(sound.replace(b"payload", b"Payload", 1))
    for source, cause in {
        tmp_path / "cut.tar": "truncated",
        tmp_path / "text.tar": "not a tar archive",
        tmp_path / "absent.tar": "No such file",
        changed: "layer 2 of 2: corrupt data",
    }.items():
        error = import_error(server, source)
        assert (error["code"], error["fault"]) == ("invalid_request", "caller")
        assert cause in error["message"]


def test_a_pinned_digest_outlives_a_replacement(server, tmp_path):
    old, new = (
        write_image(tmp_path / word, [bash_layer(), layer({"word": word.encode()})])
        for word in ("old", "new")
    )
    digest = server.import_image(old, "moving")["digest"]
    running = server.create("moving")
    assert import_error(server, new, name="moving")["code"] == "name_exists"
    server.import_image(new, "moving", replace=True)
    assert server.create("moving").read("/word") == b"new"
    assert server.create(f"moving@{digest}").read("/word") == b"old"
    assert running.read("/word") == b"old"


def test_the_cli_logs_in_and_shows_progress_on_a_terminal(server, registry, tmp_path):
    # The server passes on only the latest report, so a stage must last a moment to be seen.
    image = write_image(tmp_path, [layer({"bulk": b"data" * (16 << 20)})])
    source = f"docker://{registry.push(image, 'team/cli:1')}"
    flags = ["--creds", f"{USER}:{PASSWORD}", "--tls-verify=false"]
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown:
        streams = {"capture_output": False, "stdout": subprocess.PIPE, "stderr": terminal}
        done = server.cli("image", "import", source, "from-cli", *flags, **streams)
        os.close(terminal)
        progress = b""
        with contextlib.suppress(OSError):  # A terminal's end of file.
            while piece := shown.read(4096):
                progress += piece
    assert done.returncode == 0, progress
    assert done.stdout.startswith("from-cli@sha256:")
    assert re.search(rb"downloading.*layer 1 of 1: [^\r]+ of ", progress, re.DOTALL)


def test_base_has_its_tools_and_nothing_of_the_host(sandbox):
    sandbox.output(
        "set -e; cd /tmp; echo 'int main() {}' >a.cc; make a; ./a; git init -q repo; "
        "python -m venv --without-pip venv; python -m ensurepip --version; pip --version; "
        "pytest --version; tmux -V; curl --version; less --version; ps"
    )
    assert sandbox.output("id -u; echo ~; sudo -n id -u", user="user") == "1000\n/home/user\n0\n"
    leftovers = r"grep -rE '://[^/ ]*@|Proxy|netrc' /etc/apt --exclude='*.asc' --exclude='*.gpg'"
    assert sandbox.run(leftovers)["exit_code"] == 1
