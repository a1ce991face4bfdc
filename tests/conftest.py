"""Fixtures that run the real binary: build/bin/dsec, or $DSEC_BINARY.

    def test_a_file_outlives_its_command(sandbox):
        sandbox.run("echo hi > /tmp/f")
        assert sandbox.read("/tmp/f") == b"hi\\n"

Most tests take `server` or `sandbox`, which share one server. A test that needs a config, restarts
the server or counts what it holds takes `start_server`. Every server ends with `dsec down` and a
check for leaks, and a sanitizer report in its log fails the test. The classes are in harness/.

A test that cannot run skips with its reason. With CI=true a skip is a failure, unless the test is
marked `may_skip`.
"""

import contextlib
import itertools
import os
import shutil
import signal

import pytest
from harness import Server, binary
from harness.base_image import cached_images
from harness.debian_disk import cached_disk
from harness.stores import FaultyProxy, Imitation3fs, SeaweedFS, find_weed
from harness.vms import QEMU, vm_config


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, and the programs under test would inherit
    # that. They do not inherit a handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    group = parser.getgroup("conformance")
    group.addoption("--dsec-url", help="test this running server; its key is $DSEC_API_KEY")
    group.addoption("--dsec-image", default="base", help="the image that cases run in")
    group.addoption("--dsec-disk", default="debian", help="the same, for full VMs")
    group.addoption("--dsec-backend", action="append", help="run all cases on it; may repeat")


def _fail_if_skipped_in_ci(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"unexpected skip in CI: {report.longrepr[2]}"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if not item.get_closest_marker("may_skip"):
        _fail_if_skipped_in_ci(report)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    _fail_if_skipped_in_ci((yield).get_result())


@pytest.fixture(scope="session")
def dsec_binary():
    """The path of the binary under test."""
    if not binary().exists():
        pytest.skip(f"{binary()} is not built; run `make build`")
    return binary()


@pytest.fixture(scope="session")
def root(dsec_binary):
    """Skips unless servers can be started."""
    if os.geteuid() != 0:
        pytest.skip("the server needs root")


@pytest.fixture(scope="session")
def base_images(root):
    """A stored `images/` folder with `base`."""
    return cached_images()


@pytest.fixture
def start_server(root, request):
    """`start_server(config="", base=True, env=None)` gives a running `Server` for this test alone.

    `config` is TOML text. With `base=False` the server starts with no images.
    """
    with contextlib.ExitStack() as servers:

        def start(config="", *, base=True, env=None):
            images = request.getfixturevalue("base_images") if base else None
            server = Server(config, images, env)
            servers.callback(server.close)
            servers.callback(lambda: print(server.log()[-8000:]))
            server.start()
            return server

        yield start


@pytest.fixture(scope="session")
def shared_server(base_images):
    """The server behind `server`, for fixtures that last longer than one test."""
    with contextlib.closing(Server(images=base_images)) as server:
        server.start()
        yield server


@pytest.fixture(scope="session")
def shared_vm_server(base_images):
    if not os.path.exists(QEMU):
        pytest.skip("QEMU is not installed; run `make tools`")
    with contextlib.closing(Server(vm_config(), base_images)) as server:
        server.start()
        yield server


@pytest.fixture
def microvm_server(shared_vm_server):
    """As `server`, with a guest kernel. Templates that one test makes serve the next."""
    yield from _lend(shared_vm_server)


@pytest.fixture(scope="session")
def disk_image(shared_vm_server):
    return shared_vm_server.import_image(cached_disk(), "debian")


@pytest.fixture
def vm_server(disk_image, microvm_server):
    """The same, with a bootable disk as `debian`."""
    return microvm_server


@pytest.fixture
def server(shared_server):
    """The shared `Server`, with `base`. Sandboxes and images that the test leaves are deleted."""
    yield from _lend(shared_server)


def _lend(shared_server):
    if not shared_server.is_running:
        shared_server.start()  # The test that it died in has failed; the rest need not.
    log_start = len(shared_server.log())
    earlier = {sandbox["id"] for sandbox in shared_server.sandboxes()}
    earlier_images = shared_server.image_names()
    yield shared_server
    print(shared_server.log()[log_start:][-8000:])
    shared_server.check_log()
    assert shared_server.is_running, "the server died"
    for sandbox in shared_server.sandboxes():
        if sandbox["id"] not in earlier:
            shared_server.delete(f"/v1/sandboxes/{sandbox['id']}").expect(204)
    for name in shared_server.image_names() - earlier_images:
        shared_server.delete("/v1/images", name=name).expect(204)


@pytest.fixture
def sandbox(server):
    """A new `Sandbox` of `base` with default limits, on the shared server."""
    return server.create()


@pytest.fixture(scope="session", autouse=True)
def starting_seaweedfs(request, tmp_path_factory):
    """If any test will need SeaweedFS, it starts now, and gets ready while earlier tests run."""
    if not find_weed() or all("seaweedfs" not in t.fixturenames for t in request.session.items):
        yield None
        return
    folder = tmp_path_factory.mktemp("seaweedfs")
    with SeaweedFS(folder, wait=False) as server:
        yield server
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def seaweedfs(starting_seaweedfs, tmp_path_factory):
    """The one `SeaweedFS`. Give dsec its `env`, and take a prefix of your own with `url()`."""
    if not find_weed():
        pytest.skip("SeaweedFS is not installed; `make tools` installs it with micromamba")
    if starting_seaweedfs:
        starting_seaweedfs.wait_until_ready()
        yield starting_seaweedfs
    else:  # A test has asked for it by name, while running.
        with SeaweedFS(tmp_path_factory.mktemp("seaweedfs")) as server:
            yield server


@pytest.fixture
def s3_proxy(seaweedfs):
    """A `FaultyProxy` in front of `seaweedfs`. Its `env` has the credentials too."""
    with FaultyProxy(seaweedfs.endpoint) as proxy:
        proxy.env = seaweedfs.env | proxy.env
        yield proxy


@pytest.fixture
def mounts(root):
    """An `ExitStack` for FUSE mounts."""
    if not os.path.exists("/dev/fuse"):
        pytest.skip("this kernel has no FUSE")
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def mount_3fs(mounts, tmp_path):
    """Each `mount_3fs(**options)` is another node's `Imitation3fs`, all of one backing folder."""
    paths = (tmp_path / f"3fs-{number}" for number in itertools.count(1))
    backing = tmp_path / "3fs-backing"
    return lambda **options: mounts.enter_context(Imitation3fs(backing, next(paths), **options))


@pytest.fixture
def mount_seaweedfs(seaweedfs, mounts, tmp_path):
    """Each `mount_seaweedfs()` is another node's path to one folder, which is this test's own."""
    paths = (tmp_path / f"seaweedfs-{number}" for number in itertools.count(1))
    return lambda: mounts.enter_context(seaweedfs.mount(next(paths), tmp_path.name))
