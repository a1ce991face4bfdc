"""`dsec image build`, with the real buildah. It can reach no registry but one on loopback."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import Server, binary, host, oci, wait_until
from harness.image_servers import run_registry


@pytest.fixture(scope="module")
def server(root, tmp_path_factory):
    """A server of this file's own, on which `base` is a small image."""
    layers = [oci.bash_layer(), oci.layer({"/bin/sh": b'#!/bin/bash\nexec /bin/bash "$@"\n'})]
    source = oci.write_image(tmp_path_factory.mktemp("base"), layers, Env=["PARENT=1"])
    with contextlib.closing(Server()) as server:
        server.start()
        server.import_image(source, "base")
        yield server


class Builder:
    """A user's home, with a build context in it."""

    def __init__(self, server, home):
        self.server = server
        self.home = home
        self.context = home / "context"
        self.context.mkdir()
        (home / "tmp").mkdir()
        # With no search registries, only a short name's alias could lead buildah elsewhere.
        (home / "registries.conf").write_text("unqualified-search-registries = []\n")
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "TMPDIR": str(home / "tmp"),
            "CONTAINERS_REGISTRIES_CONF": str(home / "registries.conf"),
            "DSEC_URL": server.url,
            "DSEC_API_KEY": server.api_key,
        }

    def attempt(self, dockerfile, *arguments):
        (self.context / "Dockerfile").write_text(dockerfile)
        done = self.server.cli("image", "build", ".", *arguments, env=self.env, cwd=self.context)
        assert self.leftovers() == []
        return done

    def build(self, dockerfile, *arguments):
        done = self.attempt(dockerfile, *arguments)
        assert done.returncode == 0, done.stderr
        return done

    @contextlib.contextmanager
    def stuck(self, *program):
        """A build in the middle of a RUN, which has also started a daemon."""
        dockerfile = f"FROM base\nRUN set -m; ({self.wait}) & echo stuck-$((1 + 1)); {self.wait}\n"
        (self.context / "Stuck").write_text(dockerfile)
        command = [*program, "image", "build", self.context, "stuck", "-f", "Stuck"]
        options = {"env": self.env, "cwd": self.context, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **options) as process:
            try:
                seen = []
                assert any(seen.append(line) or "stuck-2" in line for line in process.stderr), seen
                yield process
            finally:
                process.kill()

    @property
    def wait(self):
        return f"while :; do : {self.home}; read -t 1 <> <(:); done"

    def processes(self):
        alive = filter(host.is_alive, host.pids())
        return [line for line in map(host.command_line, alive) if str(self.home) in line]

    def leftovers(self):
        files = [*self.home.glob(".cache/dsec/build/*/work"), *self.home.glob("tmp/*")]
        storage = list(self.home.glob(".local/share/containers/storage"))
        return files + storage + self.processes() + host.mounts_mentioning(str(self.home))

    def show(self, image, script):
        done = self.server.cli("run", image, "--", "bash", "-c", script, input="")
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def layers(self, image):
        return self.server.get("/v1/images/inspect", name=image).json()["layer_digests"]


@pytest.fixture
def builder(server):
    if not shutil.which("buildah"):
        pytest.skip("buildah is not installed")
    with tempfile.TemporaryDirectory(dir=server.folder.parent) as home:
        yield Builder(server, Path(home))


def test_a_build_runs_its_steps_and_shares_its_parents_layers(builder):
    (builder.context / "note").write_text("copied")
    (builder.context / "secret").write_text("ignored")
    (builder.context / ".dockerignore").write_text("secret\n")
    dockerfile = """
        FROM base
        SHELL ["/bin/bash", "-O", "nullglob", "-c"]
        WORKDIR /work
        COPY . .
        RUN echo shown-$((1 + 1)); echo $PARENT /none* $SRANDOM > made
        USER 1000
    """
    first = builder.build(dockerfile, "-t", "task")
    assert "shown-2" in first.stderr and first.stdout.startswith("task@sha256:")
    script = "read parent _ < made; echo $UID $PWD $parent $(<note) s*; [[ $(<made) != *none* ]]"
    assert builder.show("task", script) == "1000 /work 1 copied s*"
    assert builder.layers("task")[:2] == builder.layers("base")

    again = builder.build(dockerfile, "task")
    assert again.stdout == first.stdout and "copying it" not in again.stderr
    refused = builder.attempt(dockerfile, "task", "--no-cache")
    assert "pass --replace" in refused.stderr and "STEP" not in refused.stderr
    assert builder.build(dockerfile, "task", "--no-cache", "--replace").stdout != first.stdout


def test_stages_and_arguments_may_name_the_servers_images(builder, tmp_path):
    builder.server.import_image(oci.write_image(tmp_path, [oci.layer({"tool": b"v1"})]), "Tools+1")
    dockerfile = """
        ARG PARENT=unused
        FROM ${PARENT} AS base
        RUN --mount=from=Tools+1,target=/mounted echo $(</mounted/tool) > /staged
        FROM base AS wanted
        COPY --from=Tools+1 /tool /copied
        FROM scratch
        RUN false
    """
    builder.build(dockerfile, "staged", "--build-arg", "PARENT=base:latest", "--target", "wanted")
    assert builder.show("staged", "echo $(</staged) $(</copied)") == "v1 v1"


def test_a_parent_may_come_from_a_registry_and_storage_need_not_be_overlay(builder, tmp_path):
    builder.env["STORAGE_DRIVER"] = "vfs"
    with run_registry(tmp_path) as registry:
        parent = registry.push(oci.write_image(tmp_path / "image", [oci.bash_layer()]), "parent")
        (tmp_path / "auth.json").write_text(registry.auth())
        flags = ["--tls-verify=false", "--authfile", tmp_path / "auth.json", "--cache-size", "1"]
        builder.build(f"FROM {parent}\n", "pulled", *flags)
    assert builder.show("pulled", "echo hi") == "hi"
    assert os.listdir(builder.home / ".cache/dsec/build/0") == ["lock"]


def test_a_step_sees_no_disks_host_processes_or_key(builder):
    checks = f"[[ ! -e /proc/{os.getpid()} && ! $DSEC_API_KEY && -c /dev/null ]]"
    disks = "for device in /dev/*; do [[ ! -b $device ]] || exit 1; done"
    builder.build(f"FROM base\nRUN {checks} && {disks}\n", "confined")


def test_a_failed_build_imports_nothing_and_a_taken_name_stops_one_early(builder):
    done = builder.attempt("FROM base\nRUN echo why-$((1 + 1)) >&2; exit 127\n", "failed")
    assert done.returncode == 1 and "why-2" in done.stderr and "not installed" not in done.stderr
    builder.server.get("/v1/images/inspect", name="failed").error(404, "image_not_found")
    taken = builder.attempt("FROM scratch\n", "base")
    assert "pass --replace" in taken.stderr and "STEP" not in taken.stderr


def test_a_missing_buildah_is_named(builder):
    builder.env["PATH"] = str(builder.context)
    assert "buildah is not installed" in builder.attempt("FROM base\n", "a").stderr


def test_an_interrupted_build_leaves_nothing_and_never_held_up_another(builder):
    with builder.stuck(binary()) as process:
        (builder.context / "Dockerfile").write_text("FROM scratch\nCOPY Stuck /\n")
        other = builder.server.cli("image", "build", builder.context, "other", env=builder.env)
        assert other.returncode == 0, other.stderr
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert builder.leftovers() == []


def test_a_killed_build_ends_its_processes_and_the_next_clears_its_files(builder):
    with builder.stuck(binary()) as process:
        process.kill()
    wait_until(lambda: not builder.processes(), "the build's processes to end")
    builder.build("FROM base\nRUN :\n", "after-kill")
    containers = next(builder.home.rglob("containers.json"))
    assert json.loads(containers.read_text()) == []


@pytest.mark.may_skip
def test_a_build_without_root_leaves_nothing_either(builder):
    as_nobody = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    if not shutil.which("newuidmap") or subprocess.call([*as_nobody, "unshare", "-U", "true"]):
        pytest.skip("only root may make user namespaces here")
    home = builder.home
    (home / "ids").write_text("nobody:300000:65536\n")
    (home / "run").mkdir(0o700)
    for folder in (home, home / "run", home / "tmp"):
        shutil.chown(folder, "nobody")
    builder.env["XDG_RUNTIME_DIR"] = str(home / "run")
    # The ids are granted within this mount namespace alone.
    grant = 'mount --bind "$0" /etc/subuid && mount --bind "$0" /etc/subgid && exec "$@"'
    program = ["unshare", "-m", "sh", "-c", grant, home / "ids", *as_nobody]
    with builder.stuck(*program, shutil.copy(binary(), home)) as process:
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 143
    assert builder.leftovers() == []
