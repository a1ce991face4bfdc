"""A store that is down, slow, truncated or corrupt gives store_unavailable, never wrong bytes."""

import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import oci, run_dsec, wait_until
from harness.small_image import checksum_line, content, make_root
from harness.stores import FaultyProxy

SIZE = 1 << 20
FILES = dict.fromkeys(["a", "b", "c", "d"], SIZE)
QUICK = "cache.patience_s = 3\ncache.prefetch = false\n"


@pytest.fixture
def start_task(start_server, tmp_path):
    """A server with the image `task`, and a sandbox that has read its programs but no data."""

    def start(store, config=QUICK, env=None):
        server = start_server(f'store = "{store}"\n{config}', base=False, env=env)
        server.import_image(make_root(tmp_path / "root", **FILES), "task")
        sandbox = server.create("task")
        sandbox.output("cat /usr/bin/* /usr/lib/*/* >/dev/null")
        return server, sandbox

    return start


def is_data(request):
    return ".erofs" in request.target


def assert_void(answer, words=""):
    error = answer.error(503, "store_unavailable", fault="platform")
    assert (error["fault"], error["executed"], error["retryable"]) == ("platform", "yes", False)
    assert words in error["message"]


def assert_reads(sandbox, name):
    assert sandbox.output(f"sha256sum /data/{name}") == checksum_line(name, SIZE)


@pytest.mark.parametrize("fault", ["refuse", "hang", "answer", "cut_bodies", "flip_bytes"])
def test_an_s3_fault_voids_the_command_and_work_goes_on(seaweedfs, s3_proxy, start_task, fault):
    _, sandbox = start_task(seaweedfs.url(), env=s3_proxy.env)
    getattr(s3_proxy, fault)(when=is_data)
    command = "echo ran >>/count; cat /data/a >/copy; true"
    assert_void(sandbox.try_run(command, step="s"))
    s3_proxy.heal()

    assert_void(sandbox.try_run(command, step="s"))
    assert sandbox.output("cat /count") == "ran\n"
    assert content("a", SIZE).startswith(sandbox.read("/copy"))
    assert_reads(sandbox, "a")


def test_a_write_that_hangs_after_damage_holds_up_no_later_read(seaweedfs, s3_proxy, start_task):
    with FaultyProxy(s3_proxy.endpoint) as writes:
        _, sandbox = start_task(seaweedfs.url(), env=s3_proxy.env | writes.env)
        writes.hang(when=lambda request: request.method == "PUT")
        s3_proxy.flip_bytes(when=is_data)
        assert_void(sandbox.try_run("cat /data/a >/dev/null"))
        wait_until(lambda: writes.hung, "the mark of damage")
        s3_proxy.heal()
        assert_reads(sandbox, "b")
        assert_reads(sandbox, "a")
        writes.heal()


def test_a_fetch_that_stays_stuck_holds_up_no_later_read(seaweedfs, s3_proxy, start_task):
    _, sandbox = start_task(seaweedfs.url(), env=s3_proxy.env)
    stuck = threading.Event()
    stuck.set()
    s3_proxy.hang(when=lambda request: stuck.is_set() and is_data(request))
    assert_void(sandbox.try_run("cat /data/a >/dev/null"))
    stuck.clear()  # Unlike `heal`, this frees no request that hangs.
    assert_reads(sandbox, "b")
    assert_reads(sandbox, "a")
    s3_proxy.heal()


def test_passing_faults_are_retried_unseen(seaweedfs, s3_proxy, start_task):
    _, sandbox = start_task(seaweedfs.url(), "cache.prefetch = false", s3_proxy.env)
    faults = [s3_proxy.refuse, s3_proxy.answer, s3_proxy.cut_bodies, s3_proxy.flip_bytes]
    for name, fault in zip(FILES, faults, strict=True):
        fault(when=is_data, times=2)
        assert_reads(sandbox, name)


@pytest.mark.parametrize("fault", ["fail", "hang", "close"])
def test_a_file_systems_fault_voids_the_command_and_work_goes_on(mount_3fs, start_task, fault):
    mount = mount_3fs()
    server, sandbox = start_task(mount.path / "dsec")
    getattr(mount, fault)()
    assert_void(sandbox.try_run("cat /data/a >/dev/null"))
    assert server.post("/v1/sandboxes", {"image": "new"}).error(
        503, "store_unavailable", fault="platform"
    )["retryable"]
    if fault != "hang":  # The kernel does not let a process end while it waits for FUSE.
        server.restart()
    assert sandbox.output("echo cached") == "cached\n"

    mount.mount() if fault == "close" else mount.heal()
    assert_reads(sandbox, "a")
    assert_reads(server.create("task"), "b")


@pytest.mark.parametrize("config", [QUICK, QUICK + "container.loop_devices = true"])
@pytest.mark.parametrize("damage", ["corrupt", "truncated"])
def test_damage_fails_only_its_readers_until_an_import_repairs_it(
    start_task, tmp_path, damage, config
):
    server, sandbox = start_task(tmp_path / "store", config)
    [layer] = (tmp_path / "store").glob("layers/*/*.erofs")
    place = layer.read_bytes().index(content("c", SIZE)) + SIZE // 2
    with layer.open("r+b") as file:
        file.seek(place)
        file.write(bytes(100)) if damage == "corrupt" else file.truncate()

    assert_void(sandbox.try_run("sha256sum /data/c"), damage)
    assert_void(sandbox.try_run("echo more >>/data/c"), damage)
    folder = server.send("GET", f"{sandbox.route}/folders", query={"path": "/data", "step": "t"})
    assert server.receive(folder).error(503, "store_unavailable", fault="platform")["retryable"]
    server.get(f"{sandbox.route}/files", path="/data/c", step="r").error(
        503, "store_unavailable", fault="platform"
    )
    assert_reads(sandbox, "a")
    assert len(server.finish("/v1/images/verify", name="task")["problems"]) == 1

    server.import_image(tmp_path / "root", "task")
    assert sandbox.read("/data/c", step="r") == content("c", SIZE)


def test_a_truncated_layer_or_corrupt_index_fails_the_create(start_server, start_task, tmp_path):
    start_task(tmp_path / "store")
    for pattern in ("*.index", "*.erofs"):
        [path] = (tmp_path / "store").glob(f"layers/*/{pattern}")
        whole = path.read_bytes()
        path.write_bytes(whole[:-9])
        cold = start_server(f'store = "{tmp_path}/store"', base=False)
        cold.post("/v1/sandboxes", {"image": "task"}).error(
            503, "store_unavailable", fault="platform"
        )
        path.write_bytes(whole)
        assert_reads(cold.create("task"), "a")


def test_a_failed_read_spares_other_sandboxes_but_not_its_own_next_command(start_task, tmp_path):
    server, sandbox = start_task(tmp_path / "store")
    bystander = server.create("task")
    waiting = bystander.begin(": >/began; until [ -e /end ]; do sleep .01; done; exit 3")
    bystander.wait_for("test -e /began")
    [layer] = (tmp_path / "store").glob("layers/*/*.erofs")
    layer.chmod(0o600)
    os.truncate(layer, 0)

    innocent = sandbox.start("true")
    assert list(sandbox.events(innocent))[-1]["exit_code"] == 0
    process = sandbox.start("cat /data/a")
    assert list(sandbox.events(process))[-1]["error"]["code"] == "store_unavailable"
    assert_void(server.get(process))
    listed = server.get(f"{sandbox.route}/processes").json()["processes"]
    assert [(entry["exit_code"], "error" in entry) for entry in listed] == [
        (0, False),
        (None, True),
    ]
    assert_void(sandbox.try_run("true"))
    sandbox.start("cat /data/b; : >/failed")
    wait_until(lambda: list(server.state_dir.glob("containers/live/*/upper/failed")), "the read")
    assert_void(sandbox.try_run("true"))
    assert sandbox.output("echo fine") == "fine\n"

    bystander.output(": >/end")
    assert server.receive(waiting).expect(200).json()["exit_code"] == 3


def test_a_slow_store_is_not_the_commands_timeout(seaweedfs, s3_proxy, start_task):
    _, sandbox = start_task(seaweedfs.url(), "cache.prefetch = false", s3_proxy.env)
    s3_proxy.slow(0.9, when=is_data)
    assert_void(sandbox.try_run("cat /data/a /data/b >/dev/null", timeout_s=3))
    s3_proxy.slow(3.6, when=is_data)
    assert_void(sandbox.try_run("timeout 3 cat /data/c /data/d >/dev/null"))
    s3_proxy.slow(0.3, when=is_data)
    assert_reads(sandbox, "a")
    s3_proxy.heal()
    sandbox.output("cat /data/* >/dev/null")
    assert sandbox.run("sleep 9", timeout_s=0.3)["outcome"] == "timed_out"


@pytest.mark.parametrize("config", ["", "container.loop_devices = true"])
def test_a_timeout_that_a_grader_hides_is_still_void(seaweedfs, s3_proxy, start_task, config):
    _, sandbox = start_task(seaweedfs.url(), f"cache.prefetch = false\n{config}", s3_proxy.env)
    s3_proxy.hang(when=is_data)
    assert_void(sandbox.try_run("timeout 3 sha256sum /data/a | cat; echo score=0"))
    s3_proxy.heal()
    assert_reads(sandbox, "a")


def test_a_background_failure_on_a_loop_device_voids_the_next_command(start_task, tmp_path):
    server, sandbox = start_task(tmp_path / "store", QUICK + "container.loop_devices = true")
    idle = server.create("task")
    [layer] = (tmp_path / "store").glob("layers/*/*.erofs")
    os.truncate(layer, 0)
    sandbox.start("cat /data/b; : >/failed")
    wait_until(lambda: list(server.state_dir.glob("containers/live/*/upper/failed")), "the read")
    assert_void(sandbox.try_run("true"))
    assert idle.output("echo fine") == "fine\n"


def test_reading_a_lot_from_a_working_store_voids_nothing(start_server, tmp_path):
    def outcomes(name):
        server = start_server(f'store = "{tmp_path}/{name}"', base=False)
        server.import_image(root, "task")
        neighbour = server.create("task")
        looping = neighbour.begin("while :; do sleep .1; done", timeout_s=2)
        reading = server.create("task").try_run("cat /data/big >/dev/null; exit 124").json()
        return reading.get("exit_code", reading), server.receive(looping).json().get("outcome")

    root = make_root(tmp_path / "root", big=60 * SIZE)
    # On a busy machine the cache can be truly late. A rule that went by volume would void all.
    assert (124, "timed_out") in map(outcomes, "abc")


def test_a_command_waits_out_an_outage_and_a_restart(seaweedfs, s3_proxy, start_task):
    server, sandbox = start_task(seaweedfs.url(), "cache.prefetch = false", s3_proxy.env)
    s3_proxy.hang()
    first = sandbox.begin("sha256sum /data/a", step="s")
    wait_until(
        lambda: any(map(is_data, s3_proxy.log[-s3_proxy.hung :])) and s3_proxy.hung, "a read"
    )
    server.restart()
    first.close()
    s3_proxy.heal()
    assert sandbox.output("sha256sum /data/a", step="s") == checksum_line("a", SIZE)


def test_a_fault_while_the_server_is_down_still_voids_the_command(seaweedfs, s3_proxy, start_task):
    server, sandbox = start_task(seaweedfs.url(), env=s3_proxy.env)
    s3_proxy.hang(when=is_data)
    command = "cat /data/a >/dev/null; : >/ended"
    first = sandbox.begin(command, step="s")
    wait_until(lambda: s3_proxy.hung, "a read")
    server.kill()
    first.close()
    wait_until(lambda: list(server.state_dir.glob("containers/live/*/upper/ended")), "its end")
    s3_proxy.heal()
    server.start()
    assert_void(sandbox.try_run(command, step="s"))

    # A later one is not judged by it.
    command = ": >/began; until [ -e /end ]; do sleep .01; done; exit 3"
    later = sandbox.begin(command, step="t")
    sandbox.wait_for("test -e /began")
    server.restart()
    later.close()
    sandbox.output(": >/end")
    assert sandbox.run(command, step="t")["exit_code"] == 3


def test_a_pinned_image_starts_while_the_store_is_down(seaweedfs, s3_proxy, start_task):
    server, sandbox = start_task(seaweedfs.url(), env=s3_proxy.env)
    s3_proxy.refuse()
    wait_until(lambda: server.post("/v1/sandboxes", {"image": "task"}).status == 503, "the lease")
    pinned = server.create(f"task@{sandbox.created['image_digest']}")
    assert pinned.output("echo up") == "up\n"
    s3_proxy.heal()


def test_a_crashed_worker_is_replaced_under_live_sandboxes(seaweedfs, s3_proxy, start_task):
    server, sandbox = start_task(seaweedfs.url(), "cache.prefetch = false", s3_proxy.env)
    s3_proxy.hang(when=is_data)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(sandbox.try_run, "sha256sum /data/a")
        wait_until(lambda: s3_proxy.hung, "a read")
        os.kill(server.cache_processes()[1], signal.SIGKILL)
        s3_proxy.heal()
        assert_void(reading.result(), "crashed")
    assert_reads(sandbox, "a")
    second = server.create("task")
    assert_reads(second, "b")

    # The new worker knows what is mounted, and what no longer is.
    assert server.finish("/v1/gc", empty_cache=True)["cache_freed_bytes"] == 0
    sandbox.delete()
    second.delete()
    wait_until(lambda: server.finish("/v1/gc", empty_cache=True)["cache_freed_bytes"], "eviction")


@pytest.mark.parametrize("server_is_up", [True, False])
def test_sandboxes_are_lost_with_the_whole_cache_and_new_ones_work(
    start_task, tmp_path, server_is_up
):
    server, sandbox = start_task(tmp_path / "store")
    if not server_is_up:
        server.kill()
    os.kill(server.cache_processes()[0], signal.SIGKILL)
    if not server_is_up:
        wait_until(lambda: not server.cache_processes(), "the cache to end")
        server.start()
    wait_until(lambda: sandbox.describe()["state"] == "lost", "the loss")
    wait_until(lambda: server.post("/v1/sandboxes", {"image": "task"}).status == 201, "a new cache")
    assert_reads(server.create("task"), "a")


@pytest.fixture
def small_disk(mounts, tmp_path):
    def mount(path, size):
        path.mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "full", path], check=True)
        mounts.callback(subprocess.run, ["umount", "--quiet", "--lazy", path])
        return path

    return mount


def test_a_full_store_says_so_and_keeps_nothing(small_disk, start_server, tmp_path):
    store = small_disk(tmp_path / "store", "2m")
    server = start_server(f'store = "{store}"', base=False)
    source = str(make_root(tmp_path / "root"))
    error = server.last_event("/v1/images", source=source, name="task")["error"]
    assert error["fault"] == "platform" and "No space left" in error["message"]
    assert "dsec gc" in error["message"]
    files = (path for path in store.rglob("*") if path.is_file() and path.parent.name != "reserve")
    assert [path.name for path in files] == ["dsec-store"]


def fill(disk):
    with pytest.raises(OSError, match="No space"), (disk / "filler").open("ab", 0) as filler:
        while True:
            filler.write(bytes(4096))


@pytest.mark.parametrize("shared", [True, False])
def test_a_full_store_can_be_freed(small_disk, start_server, tmp_path, shared):
    if shared:
        store = small_disk(tmp_path / "store", "24m")
        server = start_server(f'store = "{store}"', base=False)
    else:
        server = start_server(base=False)
        server.down()
        store = small_disk(server.state_dir / "images", "24m")
        server.start()
    try:
        server.import_image(make_root(tmp_path / "root", a=SIZE), "task")
        for name in ("one", "two"):
            (tmp_path / name).write_bytes(oci.layer({name: content(name, SIZE)}))
            server.import_layer(tmp_path / name, name)
        reserve = sorted(store.glob("reserve/*"))
        fill(store)
        assert_reads(server.create("task"), "a")
        for name in ("one", "two"):
            fill(store)
            server.delete("/v1/images", name=name).expect(204)
        fill(store)
        assert server.finish("/v1/gc")["removed_layers"] == 2
        assert sorted(store.glob("reserve/*")) == reserve

        shutil.rmtree(store / "reserve")
        fill(store)
        assert "dsec gc" in server.cli("image", "rm", "task").stderr
        assert "by other means" in server.cli("gc").stderr
    finally:
        subprocess.run(["umount", "--lazy", store], check=True)


@pytest.mark.parametrize("finder", ["a read", "verify"])
def test_any_import_repairs_a_layer_that_was_found_damaged(start_task, tmp_path, finder):
    server, sandbox = start_task(tmp_path / "store")
    [layer] = (tmp_path / "store").glob("layers/*/*.erofs")
    with layer.open("r+b") as file:
        file.seek(layer.read_bytes().index(content("c", SIZE)) + SIZE // 2)
        file.write(bytes(100))
    if finder == "verify":
        assert server.finish("/v1/images/verify", name="task")["problems"]
    else:
        assert_void(sandbox.try_run("sha256sum /data/c"), "corrupt")

    server.delete("/v1/images", name="task").expect(204)
    server.import_image(tmp_path / "root", "other")
    assert server.finish("/v1/images/verify", name="other")["problems"] == []
    repaired = layer.stat().st_ino
    server.import_image(tmp_path / "root", "third")
    assert layer.stat().st_ino == repaired  # A sound layer is not sent again.


def test_reads_go_on_when_the_caches_disk_is_full(small_disk, start_server, tmp_path):
    server = start_server(f'store = "{tmp_path}/store"\ncache.size_mb = 100', base=False)
    server.import_image(make_root(tmp_path / "root", **FILES), "task")
    server.down()
    disk = small_disk(server.state_dir / "cache", "1m")
    server.start()
    try:
        assert_reads(server.create("task"), "a")
        error = server.last_event("/v1/images/warm", name="task", all=True)["error"]
        assert error["code"] == "node_exhausted" and "free some" in error["message"]
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_state_directory_can_be_freed(small_disk, start_server, tmp_path):
    server = start_server(base=False)
    server.down()
    disk = small_disk(server.state_dir, "24m")
    try:
        server.start()
        (tmp_path / "big").write_bytes(oci.layer({"big": content("big", 3 * SIZE)}))
        server.import_layer(tmp_path / "big", "big")
        fill(disk)
        server.delete("/v1/images", name="big").expect(204)
        fill(disk)
        assert server.finish("/v1/gc")["freed_bytes"] > 3 * SIZE
    finally:
        run_dsec("down", "--state-dir", disk)
        subprocess.run(["umount", "--lazy", disk], check=True)
