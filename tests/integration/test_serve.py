"""`dsec serve`, `down` and `doctor` on the host."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import Client, host, oci, run_dsec

NOBODY = 65534


def busy_sandbox(server):
    sandbox = server.create()
    sandbox.output("setsid sleep 600 &", shell="a")
    sandbox.start("cat", terminal={"rows": 24, "cols": 80})
    return sandbox


def test_down_ends_everything_and_keeps_what_is_stored(start_server):
    server = start_server()
    key = server.api_key
    sandbox = busy_sandbox(server)
    running = sandbox.begin("sleep 600")
    kinds = {leak.split()[0] for leak in server.leaks()}
    assert kinds >= {"process", "cgroup", "folder"}, "the leak check sees nothing"

    server.down()
    running.close()
    server.start()
    assert server.api_key == key
    described = sandbox.describe()
    assert (described["state"], described["stop_reason"]) == ("stopped", "shutdown")
    assert server.create().output("echo hi") == "hi\n"


def test_down_cleans_up_after_a_killed_server_and_can_be_repeated(start_server):
    server = start_server()
    sandbox = busy_sandbox(server)
    server.kill()
    assert server.sandbox_processes()
    server.down()
    server.down()
    server.start()
    assert sandbox.describe()["stop_reason"] == "shutdown"


def test_a_running_server_adds_no_mount_to_the_host(server, sandbox):
    assert host.mounts_mentioning(server.folder.name) == []


def test_two_servers_do_not_touch_each_other(start_server):
    first, second = start_server(), start_server()
    mine, theirs = first.create(key="k"), second.create(key="k")
    Client(second.url, first.api_key).get("/v1/sandboxes").error(401, "unauthenticated")
    second.get(mine.route).error(404, "not_found")

    first.restart()
    first.down()
    assert theirs.output("echo alive") == "alive\n"
    assert second.create().output("echo new") == "new\n"


def test_a_state_directory_takes_one_server_at_a_time(server, sandbox):
    done = run_dsec("serve", "--state-dir", server.state_dir, "--listen", "127.0.0.1:0", timeout=30)
    assert done.returncode > 0
    assert str(server.state_dir) in done.stderr
    assert server.url in (server.state_dir / "client.json").read_text()
    assert sandbox.output("echo alive") == "alive\n"


def test_a_port_in_use_is_named(server, start_server):
    other = start_server(base=False)
    other.down()
    address = server.url.removeprefix("http://")
    done = run_dsec("serve", "--state-dir", other.state_dir, "--listen", address, timeout=30)
    assert done.returncode > 0
    assert address in done.stderr


def test_layers_can_be_mounted_through_loop_devices(start_server, tmp_path):
    if not os.path.exists("/dev/loop-control"):
        pytest.skip("this machine has no loop devices")
    server = start_server("container.loop_devices = true", base=False)
    layers = [oci.bash_layer(), oci.layer({"/note": b"upper"})]
    server.import_image(oci.write_image(tmp_path, layers), "small")
    sandbox = server.create("small")
    server.restart()
    for each in (sandbox, server.create("small")):
        assert each.output("echo $(< /note)") == "upper\n"
    assert len(server.loop_devices()) == len(layers)


def test_doctor_passes_where_containers_run(server):
    done = run_dsec("doctor", "--state-dir", server.state_dir)
    assert done.returncode == 0, done.stdout
    for feature in ("cgroup", "erofs", "overlay", "seccomp", "namespace"):
        assert feature in done.stdout.lower()


@pytest.fixture
def open_folder(root):
    """A folder on a real disk that any user may use."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


@pytest.mark.parametrize(
    "command", [["doctor"], ["serve", "--listen", "127.0.0.1:0"]], ids=["doctor", "serve"]
)
def test_missing_root_is_explained(dsec_binary, open_folder, command):
    reachable = shutil.copy(dsec_binary, open_folder)
    as_nobody = {"executable": reachable, "user": NOBODY, "group": NOBODY, "timeout": 30}
    done = run_dsec(*command, "--state-dir", open_folder / "state", **as_nobody)
    assert done.returncode == 1
    assert re.search(r"root.*sudo|sudo.*root", done.stdout + done.stderr, re.DOTALL)


@pytest.mark.parametrize(
    "command", [["doctor"], ["serve", "--listen", "127.0.0.1:0"]], ids=["doctor", "serve"]
)
def test_missing_cgroups_are_explained(dsec_binary, open_folder, command):
    hide_cgroups = ["unshare", "--mount", "sh", "-c", 'umount -l /sys/fs/cgroup && exec "$@"', "-"]
    done = subprocess.run(
        [*hide_cgroups, dsec_binary, *command, "--state-dir", open_folder / "state"],
        capture_output=True,
        text=True,
        timeout=30,
    )
    assert done.returncode == 1
    assert "cgroup" in done.stdout + done.stderr
