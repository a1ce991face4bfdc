"""The .deb, the wheel and a git URL, installed for real, with the checkout out of sight.

dpkg runs in a mount namespace whose system folders are overlays, so the host does not change.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from harness import binary, wait_until
from harness.server import REPOSITORY

# Containers mount single files in /etc, and an overlay would show what lies under them.
MOUNT_OVERLAYS = """
mount -t tmpfs tmpfs "$1" && cd "$1"
for folder in /usr /etc /var/lib /var/log /run; do
  mkdir -p "upper$folder" "work$folder"
  [ $folder != /etc ] || cp /etc/hosts /etc/resolv.conf upper/etc/
  layers="lowerdir=$folder,upperdir=$1/upper$folder,workdir=$1/work$folder"
  mount -t overlay -o "$layers" overlay $folder
done
rm -rf /run/systemd /var/lib/dsec /etc/dsec /usr/sbin/policy-rc.d /usr/local/bin/dsec
mount -t tmpfs tmpfs "$2"
echo ready
exec cat
"""
# Stands in for a running systemd, and writes down what it is asked.
SYSTEMCTL = '#!/bin/sh\necho "$*" >>/run/systemctl.log\n'
SMALL_DEMO = ["demo", "--rollouts", "3"]


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout


class Machine:
    """This one, as it would be with no checkout. `root` leads to its files."""

    def __init__(self, pid, cache):
        self.root = Path(f"/proc/{pid}/root")
        self.enter = ["nsenter", f"--target={pid}", "--mount"]
        self.cache = cache
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "DSEC_"))}
        self.env |= {"PATH": "/usr/sbin:/usr/bin", "XDG_CACHE_HOME": str(cache)}

    def run(self, *command, **env):
        options = {"capture_output": True, "text": True, "timeout": 600, "env": self.env | env}
        return subprocess.run([*self.enter, *command], **options)

    def output(self, *command, **env):
        return output_of(*self.enter, *command, env=self.env | env)

    def dpkg(self, *arguments):
        # Container images tell dpkg to leave documentation out.
        flags = ["--no-triggers", "--force-unsafe-io", "--path-include=*"]
        return self.output("dpkg", *flags, *arguments)

    def pretend_to_run_systemd(self):
        (self.root / "run/systemd/system").mkdir(parents=True)
        program = self.root / "usr/bin/systemctl"
        program.unlink(missing_ok=True)
        program.write_text(SYSTEMCTL)
        program.chmod(0o755)

    def take_unit_actions(self):
        """What systemctl was told to do to dsec.service since the last call."""
        log = self.root / "run/systemctl.log"
        text = log.read_text()
        log.write_text("")
        verbs = r"(?<!\S)((?:try-|re)*start|stop|enable|preset|disable|kill|mask) .*dsec"
        return re.findall(verbs, text)


@pytest.fixture(scope="module")
def packages(dsec_binary, tmp_path_factory):
    if not shutil.which("dh"):
        pytest.skip("debhelper is not installed; run `make package`")
    folder = tmp_path_factory.mktemp("dist")
    settings = {"DSEC_BINARY": str(binary()), "PYTHON": sys.executable}
    output_of(REPOSITORY / "scripts/package", folder, env=os.environ | settings)
    return folder


@pytest.fixture
def deb(packages):
    (found,) = packages.glob("dsec_*.deb")
    return found


@pytest.fixture
def wheel(packages):
    (found,) = packages.glob("libdsec-*.whl")
    return found


@pytest.fixture
def machine(root, tmp_path):
    layers = tmp_path / "layers"
    layers.mkdir()
    unshare = ["unshare", "--mount", "--propagation=private"]
    command = [*unshare, "sh", "-euc", MOUNT_OVERLAYS, "sh", layers, REPOSITORY]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as holder:
        assert holder.stdout.readline() == "ready\n"
        machine = Machine(holder.pid, tmp_path / "cache")
        assert machine.output("ls", "-A", REPOSITORY) == ""
        yield machine


@pytest.fixture
def run_demo(machine, deb, start_server):
    """Installs the .deb. The demo's usual state directory has `base`, which saves minutes."""
    server = start_server()
    server.down()
    (server.state_dir / "client.json").unlink(missing_ok=True)
    (machine.cache / "dsec").mkdir(parents=True)
    (machine.cache / "dsec/demo-state").symlink_to(server.state_dir)
    machine.dpkg("--install", deb)

    def run(*flags, **env):
        printed = machine.output("dsec", *SMALL_DEMO, *flags, **env)
        assert "3 rollouts, 3 sandboxes" in printed
        assert re.search(r"^ok +3 of 3 +rewards follow", printed, re.MULTILINE), printed
        wait_until(lambda: not server.leaks(), "the demo's sandboxes and mounts to go", 10)
        return printed

    return run


def test_lintian_has_no_complaint(deb):
    if not shutil.which("lintian"):
        pytest.skip("lintian is not installed; run `make test-clients`")
    output_of("lintian", "--allow-root", "--fail-on=error,warning", deb)


def test_the_wheel_has_every_module_of_the_sdk(wheel):
    sdk = REPOSITORY / "sdk/python"
    modules = {str(path.relative_to(sdk)) for path in sdk.glob("libdsec/**/*.py")}
    with zipfile.ZipFile(wheel) as archive:
        assert modules | {"libdsec/py.typed"} <= set(archive.namelist())


def test_the_deb_alone_runs_the_demo_and_is_removed_without_a_trace(machine, run_demo):
    printed = run_demo()
    assert "Installing libdsec" in printed and "dsec has paused" in printed
    assert "Installing libdsec" not in run_demo("--no-kill")
    machine.dpkg("--purge", "dsec")
    assert not (machine.root / "usr/share/dsec").exists()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_takes_libdsec_from_your_own_environment(
    machine, run_demo, wheel, tmp_path, source
):
    if source == "git" and not (REPOSITORY / ".git").exists():
        pytest.skip("this is no git checkout")
    sources = {"wheel": wheel, "git": f"git+file://{REPOSITORY}#subdirectory=sdk/python"}
    programs = tmp_path / "venv/bin"
    output_of("/usr/bin/python3", "-m", "venv", programs.parent)
    output_of(programs / "pip", "install", sources[source], env=machine.env)
    found_by = {
        "wheel": {"PATH": f"{programs}:{machine.env['PATH']}"},
        "git": {"DSEC_PYTHON": str(programs / "python")},
    }
    assert "Installing libdsec" not in run_demo("--no-kill", **found_by[source])


def test_the_demo_names_what_it_lacks(machine, deb, tmp_path):
    def complaint(*flags, program="dsec", **env):
        done = machine.run("env", f"--chdir={tmp_path}", program, "demo", *flags, **env)
        assert done.returncode != 0 and "Traceback" not in done.stderr, done.stderr
        return done.stderr

    machine.dpkg("--install", deb)
    assert "--rollouts" in machine.output("dsec", "demo", "--help")
    assert "must be at least 1" in complaint("--rollouts", "0")
    assert not machine.cache.exists()
    assert "set DSEC_PYTHON" in complaint(DSEC_PYTHON="/nonexistent")
    assert "Not a directory" in complaint("--cache-dir", "/etc/passwd/cache")
    os.chown(tmp_path, 65534, -1)
    assert "another user owns" in complaint()
    os.chown(tmp_path, 0, -1)
    for module in ("venv", "pip"):
        (tmp_path / f"{module}.py").write_text("raise RuntimeError")
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/nonexistent"}
    assert "could not install libdsec" in complaint(**offline)
    next(machine.root.glob("usr/share/dsec/libdsec-*.whl")).unlink()
    assert "Install libdsec" in complaint()
    machine.output("cp", "/usr/bin/dsec", "/usr/local/bin/")
    assert "install the dsec package" in complaint(program="/usr/local/bin/dsec")


def test_the_deb_has_a_unit_a_config_completions_and_docs(machine, deb, tmp_path):
    machine.dpkg("--install", deb)
    unit = machine.output("cat", "/lib/systemd/system/dsec.service")
    program, _, *flags = re.search(r"^ExecStart=(.*)", unit, re.MULTILINE).group(1).split()
    assert "/var/lib/dsec" not in machine.output("dpkg", "--listfiles", "dsec")
    machine.output(program, "down", *flags, "--state-dir", tmp_path)  # It reads the config.
    for shell, path in {
        "bash": "bash-completion/completions/dsec",
        "zsh": "zsh/vendor-completions/_dsec",
        "fish": "fish/vendor_completions.d/dsec.fish",
    }.items():
        installed = (machine.root / "usr/share" / path).read_text()
        assert installed == machine.output("dsec", "completion", shell)
    for name in ("README.md", "copyright", "docs/cli.md", "examples/demo/rollout.py"):
        machine.output("test", "-s", f"/usr/share/doc/dsec/{name}")
    for path in REPOSITORY.glob("deploy/monitoring/*"):
        machine.output("test", "-e", f"/usr/share/dsec/monitoring/{path.name}")


def test_only_an_upgrade_or_a_removal_touches_the_service(machine, deb):
    machine.pretend_to_run_systemd()
    machine.dpkg("--install", deb)
    assert machine.take_unit_actions() == []
    machine.dpkg("--install", deb)
    assert machine.take_unit_actions() == ["try-restart"]
    enabling = machine.root / "etc/systemd/system/multi-user.target.wants/dsec.service"
    assert not enabling.is_symlink()
    enabling.parent.mkdir(parents=True, exist_ok=True)
    enabling.symlink_to("/lib/systemd/system/dsec.service")
    machine.dpkg("--purge", "dsec")
    assert machine.take_unit_actions() == ["stop"]
    assert not enabling.is_symlink()


def test_sandboxes_and_data_outlive_an_upgrade_and_a_purge(machine, deb, start_server):
    machine.dpkg("--install", deb)
    server = start_server()
    server.down()
    server.wrapper = [*machine.enter, "sh", "-c", 'shift; exec /usr/bin/dsec "$@"', "sh"]
    server.start()
    sandbox = server.create()
    sandbox.write("/work", b"kept")
    sleeper = sandbox.start("sleep 600")
    config = machine.root / "etc/dsec/dsec.toml"
    config.write_text("# Edited.\n")
    data = machine.root / "var/lib/dsec/data"
    data.parent.mkdir()
    data.write_text("kept")

    machine.dpkg("--install", deb)
    assert os.readlink(f"/proc/{server.pid}/exe") == "/usr/bin/dsec (deleted)"
    assert server.create(network_rules={"example.invalid": True}).output("echo hi") == "hi\n"
    server.restart(signal.SIGTERM)
    assert config.read_text() == "# Edited.\n"

    server.kill(signal.SIGTERM)
    assert "/var/lib/dsec is kept" in machine.dpkg("--purge", "dsec")
    assert data.read_text() == "kept"
    machine.dpkg("--install", deb)
    server.start()
    assert sandbox.read("/work") == b"kept"
    assert server.get(sleeper).expect(200).json()["running"]
