"""Builds the container image over a Debian that mmdebstrap makes, so no registry is needed."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import run_dsec
from harness.server import REPOSITORY


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout.strip()


def host_mirror():
    listed = output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    return [uri for uri in listed.split() if uri.startswith("http")][:1]


@pytest.fixture(scope="module")
def run_in_image(root, dsec_binary):
    if not shutil.which("buildah") or not shutil.which("mmdebstrap"):
        pytest.skip("buildah or mmdebstrap is not installed; run `make build`")
    with tempfile.TemporaryDirectory(dir=os.environ.get("DSEC_TEST_DIR", "/var/tmp")) as name:
        folder = Path(name)
        storage = [f"--root={folder}/root", f"--runroot={folder}/run", "--storage-driver=vfs"]
        buildah = ["buildah", *storage]
        tar = folder / "base.tar"
        quickly = "--dpkgopt=force-unsafe-io"
        output_of("mmdebstrap", "--variant=apt", quickly, "bookworm", tar, *host_mirror())
        blank = output_of(*buildah, "from", "scratch")
        output_of(*buildah, "add", blank, tar, "/")
        base = output_of(*buildah, "commit", "--quiet", "--rm", blank)

        context = folder / "context"
        (context / "build/bin").mkdir(parents=True)
        shutil.copy(dsec_binary, context / "build/bin/dsec")
        shutil.copy(REPOSITORY / ".dockerignore", context)
        flags = ["--isolation=chroot", "--pull-never", "--quiet", f"--build-arg=BASE={base}"]
        flags += [f"--file={REPOSITORY}/deploy/Containerfile"]
        image = output_of(*buildah, "build", *flags, context).split()[-1]
        container = output_of(*buildah, "from", "--pull-never", image)
        yield lambda *command: output_of(*buildah, "run", "--isolation=chroot", container, *command)


def test_the_binary_runs(run_in_image):
    assert run_in_image("dsec", "--version") == run_dsec("--version").stdout.strip()


def test_the_image_has_what_the_server_and_the_chart_launch(run_in_image):
    for program in ("skopeo", "mmdebstrap", "nsenter"):
        run_in_image(program, "--version")
    run_in_image("python3", "-c", "import ctypes; ctypes.CDLL('libcurl.so.4')")
    assert run_in_image("apt-cache", "depends", "linux-image-cloud-amd64")
