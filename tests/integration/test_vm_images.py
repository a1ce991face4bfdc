"""What VMs make of images: Docker among the layers, and reads from a shared store."""

import os

import pytest
from harness import oci, wait_until
from harness.docker_layer import cached_docker_layer
from harness.small_image import checksum_line, make_root
from harness.vms import vm_config, vm_folders

MIB = 1 << 20


def test_docker_runs_in_a_microvm(microvm_server):
    microvm_server.import_layer(cached_docker_layer(), "docker")
    sandbox = microvm_server.create(backend="microvm", layers=["docker"])
    sandbox.write("/tmp/bash.tar", oci.bash_layer())
    sandbox.output("dockerd &> /tmp/log &")
    wait_until(lambda: sandbox.run("grep 'API listen' /tmp/log")["exit_code"] == 0, "Docker", 300)
    sandbox.output("docker import /tmp/bash.tar bash")
    script = 'read -r -d "" net < /proc/net/dev; [[ $net = *eth0* ]] && echo $$ $HOSTNAME'
    run = ["docker", "run", "--hostname", "inner", "--memory", "64m", "bash", "/bin/bash", "-c"]
    process = sandbox.start(None, argv=[*run, script], keep_output=True)
    output = b"".join(event["data"] for event in sandbox.events(process))
    assert output.splitlines()[-1] == b"1 inner", output
    assert sandbox.output("docker info --format '{{.Driver}}'") == "overlay2\n"


@pytest.fixture
def stored_task(start_server, tmp_path):
    """A server whose store has an image with files that nothing has read."""
    store = tmp_path / "store"
    store.mkdir()
    settings = f'store = "{store}"\ncache.patience_s = 4\ncache.prefetch = false\n'
    server = start_server(settings + vm_config(accelerator='"emulate"'), base=False)
    server.import_image(make_root(tmp_path / "root", a=MIB, b=MIB, unread=100 * MIB), "task")
    server.store_path = store
    return server


def cached_bytes(server):
    return sum(path.stat().st_blocks * 512 for path in server.state_dir.glob("cache/**/*"))


@pytest.mark.parametrize("dax", [False, True])
def test_layers_are_read_on_demand_and_a_failed_read_is_the_platforms(stored_task, dax):
    server = stored_task
    sandbox = server.create("task", backend="microvm", dax=dax, memory_limit_mb=256)
    assert sandbox.output("sha256sum /data/a") == checksum_line("a", MIB)
    sandbox.pause()
    server.restart()
    assert sandbox.output("sha256sum /data/b") == checksum_line("b", MIB)
    assert 2 * MIB < cached_bytes(server) < 40 * MIB

    for layer in server.store_path.rglob("*.erofs"):
        os.truncate(layer, 0)
    error = sandbox.try_run("cat /data/unread > /dev/null; true").json()["error"]
    assert error["fault"] == "platform", error
    # A mapped page that cannot be read ends QEMU.
    assert error["code"] == ("sandbox_lost" if dax else "store_unavailable")
    sandbox.delete()
    wait_until(lambda: not vm_folders(server), "the teardown")
