"""libdsec against the real server."""

import asyncio
import hashlib
import multiprocessing
import operator
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from harness import oci, wait_until
from harness.server import REPOSITORY
from libdsec import DSecClient, DSecContainerRunArgs, DSecWarning, RequestError, SyncDSecClient


@pytest.fixture
def client(server):
    with SyncDSecClient(server.url, server.api_key) as client:
        yield client


@pytest.fixture
def box(client):
    with client.run_container("base") as box:
        yield box


def read_until(process, wanted):
    text = ""
    for chunk in process.output():
        text += chunk.text
        if wanted in text:
            return
    pytest.fail(f"{wanted!r} is not in {text!r}")


def test_the_papers_way_of_calling_works(server, monkeypatch):
    monkeypatch.setenv("DSEC_URL", server.url)
    monkeypatch.setenv("DSEC_API_KEY", server.api_key)

    async def main():
        client = DSecClient()
        await client.open()
        args = DSecContainerRunArgs(
            container_image="base",
            memory_limit_mb=4096,
            cpu_cores_limit=4,
            ttl_running_stop=300,
            network_rules={"npm": False, "pypi": True},
            init_user="root",
        )
        sandbox = await client.run_container(args, timeout=120)
        result = await sandbox.run_shell("echo hello world")
        await sandbox.stop()
        return result, await sandbox.refresh()

    result, info = asyncio.run(main())
    assert (result.stdout, result.stderr, result.ok) == ("hello world\n", "", True)
    assert (info.state, info.stop_reason, info.memory_limit_mb) == ("stopped", "deleted", 4096)


def test_the_quickstart_works(server):
    command = [sys.executable, REPOSITORY / "examples/quickstart.py"]
    done = subprocess.run(command, env=server.client_env, capture_output=True, timeout=120)
    assert done.stdout.split() == [b"%d" % n**2 for n in range(64)], done.stderr
    assert server.sandboxes() == []


def test_a_command_runs_once_across_a_kill_of_the_server(start_server):
    server = start_server()
    box = SyncDSecClient(server.url, server.api_key).run_container("base")
    command = "echo ran >> /runs; until [ -e /go ]; do sleep 0.02; done; cat /runs"
    with ThreadPoolExecutor() as threads:
        call = threads.submit(box.run_shell, command, timeout_s=60)
        wait_until(lambda: box.run_shell("test -e /runs").ok, "the command to start")
        server.restart()
        box.write_file("/go", "")
        assert call.result().stdout == "ran\n"


def test_output_resumes_across_a_kill_of_the_server(start_server):
    server = start_server()
    box = SyncDSecClient(server.url, server.api_key).run_container("base")
    process = box.start(r"printf 'a\342\202'; read; printf '\254b'")
    chunks = process.output()
    assert next(chunks).text == "a"
    server.restart()
    process.write("\n")
    assert "".join(chunk.text for chunk in chunks) == "€b"


def test_what_a_command_does_is_a_result(box):
    binary = box.run(["cat"], stdin=b"\xff\0")
    assert (binary.stdout, binary.stdout_bytes) == ("\ufffd\0", b"\xff\0")
    slow = box.run_shell("sleep 60", timeout_s=0.1)
    assert (slow.outcome, slow.exit_code, slow.ok) == ("timed_out", 137, False)
    options = {"env": {"A": "b"}, "cwd": "/etc", "user": "user", "merge_stderr": True}
    assert box.run_shell("echo $A $PWD $(id -un) >&2", **options).stdout == "b /etc user\n"


def test_a_named_shell_keeps_its_state_and_a_named_step_replays(box):
    first, second, again = (
        box.run_shell("echo $((++n))", shell="main", step=step) for step in ("a", "b", "a")
    )
    assert (first.stdout, second.stdout, again.stdout) == ("1\n", "2\n", "1\n")
    assert (first.replayed, again.replayed) == (False, True)


def test_mistakes_are_request_errors_that_name_the_cause(server, client, box):
    with pytest.raises(RequestError, match="unauthenticated"):
        SyncDSecClient(server.url, "wrong").open()
    with pytest.raises(RequestError, match=r"image_not_found.*pyhton"):
        client.run_container("pyhton")
    with pytest.raises(RequestError, match=r"invalid_request.*tiemout"):
        box.run_shell("true", tiemout=1)
    with pytest.raises(RequestError, match="not_found"):
        box.read_file("/missing")
    with pytest.raises(RequestError, match="forbidden"):
        box.write_file("/etc/big", bytes(32 << 20), user="user")
    box.stop()
    with pytest.raises(RequestError, match="sandbox_stopped"):
        box.run_shell("true")


def test_a_background_process_takes_input_and_signals(box):
    counter = box.start(["wc", "-c"])
    counter.write(bytes(2_500_000), close=True)
    assert counter.wait().exit_code == 0
    read_until(counter, "2500000")

    sleeper = box.start(["sleep", "60"])
    with pytest.raises(TimeoutError):
        sleeper.wait(0.05)
    assert [each.id for each in box.list_processes() if each.info.running] == [sleeper.id]
    box.get_process(sleeper.id).signal(signal.SIGTERM)
    assert sleeper.wait().exit_code == 128 + signal.SIGTERM

    with box.start("sleep 60") as killed:
        pass
    assert killed.wait().exit_code == 137


def test_a_terminal_can_be_resized(box):
    terminal = box.start("while stty size; read; do :; done", terminal=(24, 80))
    read_until(terminal, "24 80")
    terminal.resize(50, 132)
    terminal.write("\n")
    read_until(terminal, "50 132")
    terminal.close_stdin()
    assert terminal.wait(30).outcome == "exited"


def test_files_go_in_and_come_out_whole(box, tmp_path):
    data = random.Random(0).randbytes(5_000_000)
    (tmp_path / "in").write_bytes(data)
    path = "/a b/é&+%.bin"
    box.upload_file(tmp_path / "in", path, mode=0o750)
    assert box.run(["stat", "-c", "%a", path]).stdout == "750\n"
    assert box.run(["sha256sum", path]).stdout.startswith(hashlib.sha256(data).hexdigest())
    box.download_file(path, tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == b"".join(box.stream_file(path)) == data
    box.write_file("/empty", "")
    assert box.read_text("/empty") == ""


def test_folders_go_in_and_come_out_without_links_that_lead_away(box, tmp_path):
    script = tmp_path / "in" / ("é" * 100) / "run"
    script.parent.mkdir(parents=True)
    script.write_text("#!/bin/sh\necho ran")
    script.chmod(0o755)
    (tmp_path / "in/link").symlink_to(script.relative_to(tmp_path / "in"))
    box.upload_folder(tmp_path / "in", "/work")
    assert box.run_shell("ln -s .. /work/up; /work/link").stdout == "ran\n"
    with pytest.warns(DSecWarning, match="up"):
        box.download_folder("/work", tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == ["link", script.parent.name]
    assert (tmp_path / "out/link").read_text() == script.read_text()
    assert os.access(tmp_path / "out/link", os.X_OK)


def test_a_job_is_listed_by_label_and_deleted_at_once(client):
    def create(n):
        args = DSecContainerRunArgs("base", job="run-1", labels={"odd": str(n % 2)})
        return client.run_container(args).id

    ids = client.map(create, range(6))
    assert {box.id for box in client.list_sandboxes(labels={"odd": "1"})} == set(ids[1::2])
    client.delete_job("run-1")
    assert client.list_sandboxes(job="run-1") == []
    assert len(client.list_sandboxes(job="run-1", state="all")) == 6


def test_an_image_is_imported_with_progress_and_forgotten(client, tmp_path):
    (tmp_path / "file").write_text("content")
    events = []
    image = client.import_image(tmp_path, "sdk-tiny", progress=events.append)
    assert image in client.list_images()
    assert events and all(event.stage for event in events)
    client.delete_image("sdk-tiny")
    assert image not in client.list_images()


def test_layers_and_a_snapshot_make_an_image_that_survives_an_export(start_server, tmp_path):
    server = start_server(f'store = "{tmp_path}/store"', base=False)
    client = SyncDSecClient(server.url, server.api_key)
    client.import_image(
        oci.write_image(tmp_path / "small", [oci.bash_layer()]), "small", upload=True
    )
    (tmp_path / "tools.tar").write_bytes(oci.layer({"tool": b"v1"}))
    layer = client.import_layer(tmp_path / "tools.tar", "tools", at="/opt")
    with client.run_container(DSecContainerRunArgs("small", layers=["tools"])) as box:
        box.run_shell(": >/x-kept >/x-answer")
        made = box.snapshot("task", exclude=["/x-a*"], step="snapshot")
        assert box.snapshot("task", exclude=["/x-a*"], step="snapshot").replayed
    details = client.inspect_image("task")
    assert (details.digest, details.layers[1].digest) == (made.digest, layer.layer_digests[0])
    assert client.verify_image("task") == []
    assert client.warm_image("task", all=True).cached_bytes > 0
    assert client.store_status().cache.used_bytes > 0

    client.export_image("task", tmp_path / "task.tar")
    client.import_image(tmp_path / "task.tar", "again")
    with client.run_container("again") as box:
        assert box.run_shell("echo $(</opt/tool) /x-*").stdout == "v1 /x-kept\n"
    (tmp_path / "tools.tar").write_bytes(oci.layer({"tool": b"v2"}))
    client.delete_image(client.import_layer(tmp_path / "tools.tar", "unused").name)
    assert client.gc(dry_run=True).removed_layers == 1


def test_a_sandbox_works_in_another_process(box):
    box.write_file("/note", "hello")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        read = operator.methodcaller("read_text", "/note")
        assert worker.submit(read, box).result(60) == "hello"


def test_a_cancelled_burst_leaves_no_sandbox(server):
    async def main():
        client = DSecClient(server.url, server.api_key)
        first_is_up = asyncio.Event()

        async def rollout(_):
            async with await client.run_container("base") as sandbox:
                first_is_up.set()
                await sandbox.run_shell("sleep 600")

        burst = asyncio.create_task(client.map(rollout, range(16)))
        await asyncio.wait_for(first_is_up.wait(), 60)
        burst.cancel()
        await asyncio.wait([burst])
        await asyncio.to_thread(wait_until, lambda: not server.sandboxes(), "the clean-up", 30)

    asyncio.run(main())
