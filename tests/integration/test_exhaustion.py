"""When the node runs out, that is a platform fault; when one sandbox overreaches, it is not."""

import contextlib
import subprocess

import pytest
from harness import Server, host, oci, wait_until
from harness.e2b_calls import E2BSandbox, error_in


def test_a_kill_for_the_nodes_memory_is_never_a_result(start_server):
    total_mb = int(host.read("/proc/meminfo").split()[1]) // 1024
    server = start_server(f"admission.memory_reserve_mb = {total_mb - 200}")
    small, large = server.create(memory_limit_mb=32), server.create(memory_limit_mb=1024)
    assert small.run("tail /dev/zero")["outcome"] == "out_of_memory"

    for command in ("tail /dev/zero", "tail /dev/zero | cat; true"):
        error = large.try_run(command).error(500, "node_exhausted", "memory", fault="platform")
        assert error["executed"] == "yes"
    assert large.output("echo alive") == "alive\n"
    assert small.run("tail /dev/zero")["outcome"] == "out_of_memory"


def test_a_fork_refused_for_the_nodes_process_limit_is_never_a_result(start_server):
    server = start_server()
    sandbox = server.create()
    [limit] = [path for root in server.cgroups() for path in root.glob("sandboxes/pids.max")]
    limit.write_text("40")
    program = "import subprocess\nfor _ in range(60): subprocess.Popen(['sleep', '600'])"
    answer = sandbox.try_run(argv=["python3", "-c", program])
    answer.error(500, "node_exhausted", "processes", fault="platform")


def test_a_sandbox_that_keeps_getting_round_its_disk_limit_is_stopped(start_server):
    sandbox = start_server().create(disk_limit_mb=16)
    program = """
import os, resource, time, uuid
for number in range(150):
    resource.setrlimit(resource.RLIMIT_FSIZE, (16 << 20, 16 << 20))
    try:
        os.posix_fallocate(os.open(f"/tmp/{uuid.uuid4()}", os.O_CREAT | os.O_RDWR), 0, 8 << 20)
    except OSError:
        pass
    time.sleep(0.01 if number < 60 else 0.1)  # So that it outlasts a server that is held up.
"""
    assert sandbox.run(argv=["python3", "-c", program])["exit_code"] == 137
    for _ in range(20):
        if sandbox.try_run(argv=["python3", "-c", program]).status != 200:
            break
    sandbox.try_run("true").error(410, "sandbox_stopped", "disk_limit")


@pytest.fixture
def small_disk_server(root, tmp_path):
    """A server whose state directory is a file system of 400 MiB."""
    server = Server("admission.disk_reserve_mb = 50")
    disk = server.folder / "disk"
    subprocess.run(["mkfs.ext4", "-q", "-m", "0", disk, "400M"], check=True, capture_output=True)
    server.state_dir.mkdir()
    subprocess.run(["mount", "-o", "loop", disk, server.state_dir], check=True)
    with contextlib.closing(server), contextlib.ExitStack() as cleanup:
        cleanup.callback(subprocess.run, ["umount", server.state_dir], check=True)
        cleanup.callback(server.cli, "down", "--state-dir", server.state_dir)
        server.start()
        server.import_image(oci.write_image(tmp_path, [oci.bash_layer()]), "small")
        yield server


def test_a_write_refused_for_the_nodes_disk_is_never_a_result(small_disk_server):
    server = small_disk_server
    sandbox = server.create("small", disk_limit_mb=1000)
    fill = "while printf '%1000000s' ''; do :; done > /big; exit 1"
    for _ in range(2):  # The second gets the stored answer, so the database still works.
        sandbox.try_run(fill, step="s").error(500, "node_exhausted", "disk", fault="platform")

    sandbox.delete()
    wait_until(lambda: server.post("/v1/sandboxes", {"image": "small"}).status == 201, "room")


def test_nor_is_it_the_result_of_a_process_or_an_e2b_command(small_disk_server):
    sandbox = E2BSandbox(small_disk_server, templateID="small")
    answer = sandbox.start("while printf '%1000000s' ''; do :; done > /big; exit 1")
    error = error_in(answer)
    assert error["code"] == "internal"
    assert error["message"].startswith("platform fault (node_exhausted)")
