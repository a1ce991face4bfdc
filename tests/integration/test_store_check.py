"""`dsec store check`, and through it the stores, on real and imitated servers and mounts."""

import json
import os
import signal
import ssl
import subprocess

import pytest
from harness import binary, run_dsec, wait_until
from harness.fuse_wire import unmount
from harness.stores import FaultyProxy

pytestmark = pytest.mark.usefixtures("dsec_binary")


def check(location, second=None, env=None, **options):
    """Gives what each failed check found, by its name."""
    assert env or not str(location).startswith("s3://"), "S3 must be pointed at loopback"
    extra = ["--second", second] if second else []
    done = run_dsec(
        "store", "check", location, "--json", *extra, env=os.environ | (env or {}), **options
    )
    report = json.loads(done.stdout)
    failed = [entry for entry in report["checks"] if not entry["ok"]]
    assert (done.returncode, report["ok"]) == ((1, False) if failed else (0, True))
    assert all(entry["breaks"] for entry in failed)
    return {entry["name"]: entry["found"] for entry in failed}


def test_a_folder_passes_and_is_left_as_it_was(tmp_path):
    (tmp_path / "mine").write_text("kept")
    done = run_dsec("store", "check", ".", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert "MB/s" in done.stdout
    assert "--second" in done.stdout
    assert os.listdir(tmp_path) == ["mine"]


def test_a_missing_folder_is_not_made(tmp_path):
    done = run_dsec("store", "check", tmp_path / "typo")
    assert done.returncode == 1
    assert "give a folder that exists" in done.stderr
    assert not os.listdir(tmp_path)


def test_a_second_path_to_another_store_fails(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "b").mkdir()
    assert "new_names" in check(tmp_path / "a", tmp_path / "b")


def test_a_full_file_system_says_so(root, tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "small", tmp_path], check=True)
    try:
        assert "is full" in check(tmp_path)["ranged_reads"]
        assert not os.listdir(tmp_path)
    finally:
        unmount(tmp_path)


def test_the_imitation_has_the_limits_of_3fs(mount_3fs):
    one, two = mount_3fs().path, mount_3fs(keeps_deleted=True).path
    assert not (two / "missed").exists()
    (one / "missed").write_text("x")
    assert not (two / "missed").exists()

    with open(one / "unsynced", "wb", buffering=0) as writer:
        writer.write(b"old")
        assert (two / "unsynced").stat().st_size == 0

    (one / "replaced").write_text("old")
    assert (two / "replaced").read_text() == "old"
    with open(one / "replaced") as reader:
        (two / "gone").write_text("new")
        (two / "gone").rename(two / "replaced")
        assert reader.read() == ""

    (one / "next").write_text("newer")
    (one / "next").rename(one / "replaced")
    assert (two / "replaced").read_text() == "new"


@pytest.mark.parametrize("keeps_deleted", [False, True])
def test_two_nodes_of_3fs_pass(mount_3fs, keeps_deleted):
    one, two = (mount_3fs(keeps_deleted=keeps_deleted) for _ in range(2))
    assert check(one.path, two.path) == {}
    assert not os.listdir(one.backing)
    assert two.bytes_read > 2 * (33 << 20), "the second pass of reads came from the page cache"


@pytest.mark.parametrize("oddity", ["link_answers_lost", "listings_untyped"])
def test_harmless_oddities_pass(mount_3fs, oddity):
    assert check(mount_3fs(defect=oddity).path, mount_3fs(defect=oddity).path) == {}


@pytest.mark.parametrize(
    ("writer", "observer", "failing"),
    [
        (None, "misses_cached", {"new_names"}),
        ("renames_copy", None, {"whole_objects"}),
        ("links_overwrite", "links_overwrite", {"exclusive_create"}),
        ("no_links", None, {"exclusive_create"}),
        (None, "listings_cached", {"fresh_listings"}),
        (None, "listings_cut", {"long_listings"}),
        (None, "lengths_rounded", {"lengths"}),
        (None, "far_reads_zeroed", {"ranged_reads", "sustained_reads"}),
        ("renames_keep_the_old", None, {"replace"}),
        ("deletes_ignored", None, {"delete"}),
    ],
)
def test_each_check_catches_its_defect(mount_3fs, writer, observer, failing):
    assert failing <= check(mount_3fs(defect=writer).path, mount_3fs(defect=observer).path).keys()


def test_an_interrupted_check_cleans_up(mount_3fs):
    node = mount_3fs()
    node.hang(only_reads=True)
    with subprocess.Popen([binary(), "store", "check", node.path]) as checker:
        try:
            wait_until(lambda: node.hung, "a read")
            checker.send_signal(signal.SIGTERM)
        finally:
            node.heal()
        assert checker.wait(60) == 128 + signal.SIGTERM
    assert not os.listdir(node.backing)


def test_one_mount_of_seaweedfs_passes(mount_seaweedfs):
    assert check(mount_seaweedfs()) == {}


def test_s3_passes_with_parts_pages_and_lost_answers(seaweedfs, s3_proxy):
    url = seaweedfs.url() + "/a b+é"
    lost = set()

    def is_first_of_its_kind(request):
        completes = request.method == "POST" and "uploadId=" in request.target
        creates = "if-none-match" in request.headers
        return (
            (completes or creates) and request.target not in lost and not lost.add(request.target)
        )

    s3_proxy.lose_answers(when=is_first_of_its_kind)
    assert check(url, env=s3_proxy.env) == {}
    targets = " ".join(request.target for request in s3_proxy.log)
    assert "partNumber=3" in targets
    assert "continuation-token=" in targets
    assert any("uploadId=" in target for target in lost)
    assert seaweedfs.objects(url) == {}
    assert seaweedfs.unfinished_uploads(url) == []


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "check AWS_SECRET_ACCESS_KEY"),
        ({"AWS_ACCESS_KEY_ID": "nobody"}, "check AWS_ACCESS_KEY_ID"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no credentials were found"),
    ],
)
def test_wrong_credentials_name_the_fix(seaweedfs, tmp_path, variables, advice):
    env = seaweedfs.env | {"HOME": str(tmp_path)} | variables
    found = check(seaweedfs.url(), env=env)["access"]
    assert advice in found
    assert "wrong-secret" not in found
    assert seaweedfs.env["AWS_SECRET_ACCESS_KEY"] not in found


def test_a_missing_bucket_names_the_fix(seaweedfs):
    assert "create the bucket" in check(seaweedfs.url("missing/x"), env=seaweedfs.env)["access"]


def test_a_certificate_must_be_trusted(seaweedfs, tmp_path):
    certificate, key = tmp_path / "certificate", tmp_path / "key"
    request = "openssl req -x509 -newkey ed25519 -noenc -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    url = seaweedfs.url("missing/x")
    with FaultyProxy(seaweedfs.endpoint, tls) as proxy:
        env = seaweedfs.env | proxy.env
        assert "AWS_CA_BUNDLE" in check(url, env=env)["access"]
        assert proxy.requests == 0
        trusting = env | {"AWS_CA_BUNDLE": str(certificate)}
        assert "NoSuchBucket" in check(url, env=trusting)["access"]


def test_a_server_that_is_down_is_named(seaweedfs, s3_proxy):
    s3_proxy.refuse()
    failed = check(seaweedfs.url(), env=s3_proxy.env)
    assert list(failed) == ["access"]
    assert s3_proxy.endpoint.removeprefix("http://") in failed["access"]
