"""Several nodes on one store, of each kind, and what the cache fetches from it."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import host, run_dsec, wait_until
from harness.server import link_or_copy
from harness.small_image import checksum_line, content, make_root

MIB = 1 << 20


@pytest.fixture
def start_node(start_server, tmp_path):
    def start(config="", store=tmp_path / "store", env=None):
        return start_server(f'store = "{store}"\n{config}', base=False, env=env)

    return start


@pytest.fixture(params=["folder", "3fs", "seaweedfs", "s3"])
def two_nodes(request, tmp_path):
    kind, env = request.param, None
    if kind == "s3":
        seaweedfs = request.getfixturevalue("seaweedfs")
        stores, env = [seaweedfs.url()] * 2, seaweedfs.env
    elif kind == "3fs":
        stores = [request.getfixturevalue("mount_3fs")().path / "dsec" for _ in range(2)]
    elif kind == "seaweedfs":
        stores = [request.getfixturevalue("mount_seaweedfs")() / "dsec" for _ in range(2)]
    else:
        stores = [tmp_path / "store"] * 2
    # Only now, so that the servers end before the mounts.
    start = request.getfixturevalue("start_node")
    return [start(store=store, env=env) for store in stores]


def cache(server):
    return server.store()["cache"]


def inspect(server, name):
    return server.get("/v1/images/inspect", name=name).expect(200).json()


def test_an_images_whole_life_on_two_nodes(two_nodes, tmp_path):
    one, other = two_nodes
    other.post("/v1/sandboxes", {"image": "task"}).error(404, "image_not_found")
    image = one.import_image(make_root(tmp_path / "root", used=3 * MIB, unused=24 * MIB), "task")
    assert other.get("/v1/images").json()["images"] == [image]

    sandbox = other.create("task")
    assert sandbox.output("sha256sum /data/used") == checksum_line("used", 3 * MIB)
    assert 3 * MIB < cache(other)["fetched_bytes"] < 12 * MIB

    sandbox.output("echo changed >/data/note; rm /data/used")
    sandbox.snapshot("task", replace=True)
    copy = one.create("task")
    assert copy.output("cat /data/note; ls /data") == "changed\nnote\nunused\n"
    assert one.finish("/v1/images/verify", name="task")["problems"] == []

    copy.delete()
    one.delete("/v1/images", name="task").expect(204)
    other.post("/v1/sandboxes", {"image": "task"}).error(404, "image_not_found")
    other.kill()  # Its sandbox lives on, and has not yet read this file.
    collected = one.finish("/v1/gc")
    assert (collected["removed_layers"], len(collected["holders"])) == (1, 1)
    other.start()
    assert sandbox.output("sha256sum /data/unused") == checksum_line("unused", 24 * MIB)

    other.down()
    assert one.finish("/v1/gc")["removed_layers"] == 1
    assert cache(one)["used_bytes"] == 0
    one.import_image(tmp_path / "root", "task")
    other.start()
    assert other.create("task").output("sha256sum /data/used") == checksum_line("used", 3 * MIB)


def test_of_two_nodes_importing_one_name_one_wins(two_nodes, tmp_path, request):
    def attempt(number):
        root = make_root(tmp_path / f"root-{number}", **{f"file{number}": 1000})
        return two_nodes[number % 2].last_event("/v1/images", source=str(root), name="task")

    with ThreadPoolExecutor() as pool:
        events = list(pool.map(attempt, range(4)))
    winners = [number for number, event in enumerate(events) if event["event"] == "done"]
    assert {event["error"]["code"] for event in events if "error" in event} == {"name_exists"}
    # SeaweedFS's mounts each let one through, and one of those two stays.
    assert len(winners) == 1 or "seaweedfs" in request.node.name

    def contents():
        return {node.create("task").output("ls /data") for node in two_nodes}

    wait_until(lambda: len(contents()) == 1, "the nodes to agree")
    assert contents().pop() in [f"file{number}\n" for number in winners]


@pytest.mark.parametrize("config", ["", "container.loop_devices = true"])
def test_many_cold_creates_fetch_each_chunk_once(start_node, base_images, tmp_path, config):
    shutil.copytree(base_images, tmp_path / "store", copy_function=link_or_copy)
    server = start_node(config)
    with ThreadPoolExecutor(20) as pool:
        answers = pool.map(lambda _: server.create().output("python3 -c 'print(6 * 7)'"), range(20))
        assert set(answers) == {"42\n"}
    figures = cache(server)
    assert figures["fetched_bytes"] <= figures["used_bytes"] < 40 * MIB


def test_reads_go_on_while_the_server_is_down(start_node, tmp_path):
    server = start_node()
    server.import_image(make_root(tmp_path / "root", a=8 * MIB), "task")
    sandbox = server.create("task")
    sandbox.start(
        "trap 'sha256sum /data/a >/out; : >/done' USR1; : >/set; while :; do sleep .01; done"
    )
    sandbox.wait_for("test -e /set")
    processes = server.cache_processes()
    server.kill()

    [shell] = [pid for pid in server.sandbox_processes() if is_the_loop(pid)]
    os.kill(shell, signal.SIGUSR1)
    wait_until(lambda: list(server.state_dir.glob("containers/live/*/upper/done")), "the read")
    server.start()
    assert sandbox.output("cat /out") == checksum_line("a", 8 * MIB)
    assert server.cache_processes() == processes


def is_the_loop(pid):
    parent = int(host.status(pid).get("PPid", 0))
    return "trap" in host.command_line(pid) and "trap" not in host.command_line(parent)


def test_what_one_node_learns_the_next_fetches_before_it_is_read(start_node, tmp_path):
    first = start_node()
    first.import_image(make_root(tmp_path / "root", a=3 * MIB, b=20 * MIB), "task")
    assert not first.finish("/v1/images/warm", name="task")["learned"]
    first.create("task").output("sha256sum /data/a")
    first.down()

    warmed, cold = start_node(), start_node()
    learned = inspect(cold, "task")["layers"][0]["prefetch_bytes"]
    assert 3 * MIB < learned < 10 * MIB
    assert warmed.finish("/v1/images/warm", name="task")["fetched_bytes"] == learned
    sandboxes = [warmed.create("task"), cold.create("task")]
    wait_until(lambda: cache(cold)["fetched_bytes"] >= learned, "the prefetch")

    assert warmed.finish("/v1/images/warm", name="task", all=True)["cached_bytes"] > 23 * MIB
    for layer in (tmp_path / "store").glob("layers/*/*.erofs"):
        layer.unlink()
    # The kernel reads ahead a little differently each time, so this asks for the data alone.
    assert sandboxes[1].read("/data/a") == content("a", 3 * MIB)
    assert sandboxes[0].output("sha256sum /data/b") == checksum_line("b", 20 * MIB)


def test_fetches_can_be_made_large_and_aligned(seaweedfs, s3_proxy, start_node, tmp_path):
    server = start_node("cache.fetch_kb = 512", seaweedfs.url(), s3_proxy.env)
    server.import_image(make_root(tmp_path / "root", a=5 * MIB), "task")
    assert server.create("task").output("sha256sum /data/a") == checksum_line("a", 5 * MIB)
    ranges = [request.headers.get("range", "") for request in s3_proxy.log]
    starts = [int(text[len("bytes=") :].partition("-")[0]) for text in ranges if text]
    # The index carries the first chunk, and that of /etc/passwd.
    assert 5 <= len(starts) <= 25 and sum(start % (MIB // 2) > 0 for start in starts) <= 2


def test_the_cache_stays_within_its_size(start_node, tmp_path):
    server = start_node("cache.size_mb = 16")
    server.import_image(make_root(tmp_path / "root", a=50 * MIB), "task")
    sandbox = server.create("task")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(sandbox.output, "sha256sum /data/a")
        while not reading.done():
            files = server.state_dir.glob("cache/layers-1/*")
            # The file system adds blocks of its own to map a sparse file.
            assert sum(file.stat().st_blocks * 512 for file in files) < 16.5 * MIB
    assert reading.result() == checksum_line("a", 50 * MIB)
    assert (
        "cache.size_mb"
        in server.last_event("/v1/images/warm", name="task", all=True)["error"]["message"]
    )

    assert server.finish("/v1/gc", empty_cache=True)["cache_freed_bytes"] == 0
    sandbox.delete()
    wait_until(
        lambda: server.finish("/v1/gc", empty_cache=True) and not cache(server)["used_bytes"],
        "the cache to empty",
    )


def test_a_damaged_cache_is_fetched_again_and_a_whole_one_outlasts_down(start_node, tmp_path):
    server = start_node("cache.prefetch = false")
    server.import_image(make_root(tmp_path / "root", a=4 * MIB), "task")
    server.finish("/v1/images/warm", name="task", all=True)

    def fetched_after_restart():
        server.down()
        server.start()
        assert server.create("task").output("sha256sum /data/a") == checksum_line("a", 4 * MIB)
        return cache(server)["fetched_bytes"]

    assert fetched_after_restart() == 0
    [chunks] = server.state_dir.glob("cache/layers-1/*.chunks")
    with chunks.open("r+b") as file:
        file.seek(MIB)
        file.write(b"wrong")
    assert fetched_after_restart() == 16 << 10
    server.down()
    os.truncate(chunks.with_suffix(".index"), 1000)
    assert fetched_after_restart() > 4 * MIB


def test_a_dead_nodes_layers_are_freed_only_when_it_is_forgotten(start_node, tmp_path):
    server, dead = start_node(), start_node()
    server.import_image(make_root(tmp_path / "root"), "task")
    dead.create("task")
    node = dead.store()["node"]
    dead.kill()
    server.delete("/v1/images", name="task").expect(204)
    assert [holder["node"] for holder in server.finish("/v1/gc")["holders"]] == [node]
    assert server.last_event("/v1/gc", forget_node="../names")["error"]["code"] == "not_found"
    [holder] = server.finish("/v1/gc")["holders"]
    assert f"give its id: {node}" in server.cli("gc", "--forget-node", holder["name"]).stderr
    assert "--forget-node" in server.cli("gc").stdout
    assert server.finish("/v1/gc", forget_node=node)["removed_layers"] == 1


def test_a_node_with_sandboxes_refuses_another_store(start_node, tmp_path):
    server = start_node()
    server.import_image(make_root(tmp_path / "root"), "task")
    sandbox = server.create("task")
    server.kill()
    for flags in ([], ["--store", tmp_path / "another"]):
        done = run_dsec("serve", "--state-dir", server.state_dir, "--listen", "127.0.0.1:0", *flags)
        assert done.returncode == 1 and "dsec down" in done.stderr
    server.start()
    assert sandbox.output("ls /etc/passwd") == "/etc/passwd\n"


def test_gc_does_not_offer_to_forget_the_node_that_it_runs_on(start_node, tmp_path):
    server = start_node()
    server.import_image(make_root(tmp_path / "root"), "task")
    server.create("task")
    server.delete("/v1/images", name="task").expect(204)
    printed = server.cli("gc").stdout
    assert "(this node)" in printed and "--forget-node" not in printed


def test_other_programs_files_in_the_store_are_left_alone(start_node, tmp_path):
    server = start_node()
    node = server.store()["node"]
    folders = ("sweeps", "holds", f"holds/{node}", "names", "layers", "reserve")
    names = (".DS_Store", f"{node}.0123456789abcdef.bak")
    strays = [tmp_path / "store" / folder / name for folder in folders for name in names]
    for stray in strays:
        stray.parent.mkdir(exist_ok=True)
        stray.write_text("stray")
    server.import_image(make_root(tmp_path / "root"), "task")
    server.create("task")
    assert server.finish("/v1/gc")["holders"] == []
    assert all(stray.exists() for stray in strays)


def test_only_the_node_that_makes_a_store_warns_of_it(start_node):
    assert "made a new, empty one" in start_node().log()
    assert "made a new, empty one" not in start_node().log()


@pytest.mark.parametrize("store_is", ["there", "missing", "an empty mount point"])
def test_down_warns_if_its_holds_stay(start_node, tmp_path, store_is):
    server = start_node()
    server.import_image(make_root(tmp_path / "root"), "task")
    server.create("task")
    if store_is != "there":
        (tmp_path / "store").rename(tmp_path / "away")
    if store_is == "an empty mount point":
        (tmp_path / "store").mkdir()
    done = run_dsec("down", "--state-dir", server.state_dir)
    assert done.returncode == 0 and ("holds stay" in done.stderr) == (store_is != "there")


def test_many_names_are_removed_and_no_node_trusts_them_afterwards(start_node, tmp_path):
    server, other = start_node(), start_node()
    (tmp_path / "empty").mkdir()
    names = [f"layer-{number}" for number in range(20)]
    for name in names:
        server.import_layer(tmp_path / "empty", name)
    inspect(other, names[-1])
    done = server.cli("image", "rm", "absent", *names)
    assert done.returncode == 1 and done.stderr.count("not found") == 1
    other.get("/v1/images/inspect", name=names[-1]).error(404, "image_not_found")
    assert other.get("/v1/images").json()["images"] == []
