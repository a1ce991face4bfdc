"""Forks and checkpoints carry all of a sandbox's files and its history, and share nothing after."""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Sandbox, host, wait_until
from harness.small_image import checksum_line, make_root
from harness.ticker import Ticker

MIB = 1 << 20
CHANGES = r"""set -e
    echo one >/srv/a; ln /srv/a /srv/b; ln -s a /srv/c; chown 1234:99 /srv/a; chmod 4750 /srv/a
    mkfifo /srv/fifo; truncate -s 1G /srv/sparse; echo odd >/srv/$'\377 \n'; mkdir -m 1733 /srv/e
    touch -d '2001-02-03 04:05:06.789' /srv/old
    python3 -Sc 'import os; os.setxattr("/srv/old", "user.note", b"kept")'
    rm /etc/skel/.profile; mv /etc/apt /srv/moved; echo new >/srv/moved/new
    rm -r /home/user; mkdir /home/user; useradd -m tester; chmod 751 /
    echo typed >~/.bash_history; echo logged >>/var/log/dpkg.log; echo new >/var/log/new.log
    echo '127.0.0.9 mine' >>/etc/hosts; echo other >/etc/hostname; echo '# x' >/etc/resolv.conf
    echo scratch >/tmp/t; echo pid >/run/p"""
LISTING = r"""cd /; stat -c '%a %u' .; ls -A . etc
    places='srv home root tmp run var/log etc/skel etc/hosts etc/hostname etc/resolv.conf'
    find $places -type d -printf '%p %m %U:%G\n' -o -printf '%p %y %m %U:%G %s %n %T@ %l\n' | sort
    find $places -type f -size -9M -print0 | sort -z | xargs -0 cksum
    python3 -Sc 'import os; print(os.getxattr("/srv/old", "user.note"))'; id tester"""
INHERITED = ("image", "image_digest", "job", "labels", "qos", "ttl_running_stop", "ttl_paused_stop")
LIMITS = {"memory_limit_mb": 64, "cpu_cores_limit": 0.5, "disk_limit_mb": 99, "pids_limit": 77}


def history(sandbox):
    fields = ("index", "step", "kind", "request", "result")
    return [{field: entry[field] for field in fields} for entry in sandbox.trajectory()]


def checkpoints(sandbox):
    return sandbox.client.get(f"{sandbox.route}/checkpoints").expect(200).json()["checkpoints"]


def attempt(sandbox, route, **body):
    return sandbox.client.post(f"{sandbox.route}/{route}", body)


def layer_files(*folders):
    return [path for folder in folders for path in folder.rglob("*.erofs")]


@pytest.fixture(params=["own store", "shared store"])
def small_server(request, start_server, tmp_path):
    """A server whose one image, `task`, is small. `stores` are the folders with its layers."""
    config = "mounts.max_idle = 0\ncontainer.warm_pool = 0\n"
    if request.param == "shared store":
        config += f'store = "{tmp_path}/store"'
    server = start_server(config, base=False)
    server.import_image(make_root(tmp_path / "root", unread=2 * MIB), "task")
    server.stores = [tmp_path / "store", server.state_dir / "images", server.state_dir / "node"]
    return server


def test_a_fork_a_checkpoint_and_a_rollback_leave_nothing_out(sandbox):
    sandbox.output(CHANGES)
    listing = sandbox.output(LISTING)
    sandbox.checkpoint("c")
    [fork] = sandbox.fork()
    [grandchild] = fork.fork()
    sandbox.output("rm -rf /srv/* /home/* /root/.bash_history; mkdir /etc/apt; : >/etc/hosts")
    [from_checkpoint] = sandbox.fork(checkpoint="c")
    sandbox.rollback("c")
    for copy in (fork, grandchild, from_checkpoint, sandbox):
        assert copy.output(LISTING) == listing


def test_forks_have_their_parents_settings_and_are_independent(server):
    settings = {"env": {"E": "env"}, "workdir": "/tmp", "init_user": "user", "qos": "batch"}
    settings |= {"job": "group", "labels": {"a": "b"}, "ttl_running_stop": 77, "key": "parent"}
    parent = server.create(**settings, **LIMITS, ttl_paused_stop=88)
    parent.output("echo shared > f")
    answer = attempt(parent, "fork", count=3).expect(201).json()
    assert (answer["carried"], answer["replayed"]) == ("files", False)
    family = [parent, *(Sandbox(server, created) for created in answer["sandboxes"])]
    assert [found["id"] for found in server.sandboxes(job="group")] == [m.id for m in family]

    for number, member in enumerate(family):
        member.output(f"echo {number} >> f")
    assert server.create(**settings, **LIMITS, ttl_paused_stop=88).id == parent.id
    parent.delete()
    for number, fork in enumerate(family[1:], 1):
        assert fork.output("echo $E $PWD $USER; cat f") == f"env /tmp user\nshared\n{number}\n"
        for field in (*INHERITED, *LIMITS):
            assert fork.created[field] == parent.created[field], field
    assert family[1].run("tail /dev/zero")["outcome"] == "out_of_memory"


def test_the_parents_processes_run_on_and_are_not_carried(server, sandbox):
    sandbox.output("V=kept", shell="a")
    ticker = Ticker(server, sandbox)
    [fork] = sandbox.fork()
    sandbox.checkpoint("c")
    ticker.wait()
    assert sandbox.output("echo $V", shell="a") == "kept\n"
    assert fork.output("echo ${V-none}; ! pgrep -f '^ticker'", shell="a") == "none\n"
    assert server.get(f"{fork.route}/processes").json()["processes"] == []


def test_a_fork_has_its_parents_history_and_then_its_own(sandbox):
    content = random.Random(0).randbytes(MIB)
    sandbox.write("/tmp/f", content)
    sandbox.read("/tmp/f", step="read")
    first = sandbox.run("echo $RANDOM | tee -a /tmp/runs; rm /tmp/f", step="run")
    sandbox.checkpoint("c")
    at_checkpoint = history(sandbox)
    sandbox.memo("later", value="1")
    at_fork = history(sandbox)
    one, other = sandbox.fork(count=2)
    [earlier] = sandbox.fork(checkpoint="c")

    for fork, inherited in ((one, at_fork), (earlier, at_checkpoint[:-1])):
        *before, create = history(fork)
        assert before[: len(inherited)] == inherited and len(before) <= len(inherited) + 1
        assert (create["kind"], create["result"]["forked_from"]) == ("create", sandbox.id)
        assert {entry["sandbox"] for entry in fork.trajectory()} == {fork.id}
        assert fork.read("/tmp/f", step="read") == content
        again = fork.run("echo $RANDOM | tee -a /tmp/runs; rm /tmp/f", step="run")
        assert again == first | {"replayed": True}
        assert fork.output("cat /tmp/runs") == first["stdout"]
    assert (one.memo("later")["value"], earlier.memo("later")["value"]) == ("1", None)
    for member in (sandbox, one, other):
        assert member.output(f"echo {member.id}", step="next") == f"{member.id}\n"


def test_a_step_that_was_running_at_the_fork_is_not_run_again_in_it(server, sandbox):
    command = "echo x >> /tmp/runs; cat /tmp/gate"
    sandbox.output("mkfifo /tmp/gate")
    running = sandbox.begin(command, step="s")
    sandbox.wait_for("test -s /tmp/runs")
    [fork] = sandbox.fork()
    sandbox.output("echo open > /tmp/gate", timeout_s=10)
    assert server.receive(running).expect(200).json()["stdout"] == "open\n"
    fork.try_run(command, step="s", timeout_s=1).error(409, "step_interrupted", fault="platform")
    assert fork.read("/tmp/runs") == b"x\n"


def test_a_fork_is_of_one_moment(sandbox):
    # The big file lies between the two counters, so an unfrozen writer would get far ahead.
    sandbox.output("mkdir /c; cd /c; head -c 30M /dev/urandom >m")
    sandbox.start("cd /c; for ((n = 0; ; n++)); do echo $n >>a; echo $n >>z; done")
    sandbox.wait_for("test -s /c/z")
    [ends] = {fork.output("tail -qn1 /c/a /c/z") for fork in sandbox.fork(count=3)}
    first, last = map(int, ends.split())
    assert first - last in (0, 1)
    sandbox.wait_for(f"test $(tail -n1 /c/z) -gt {first}")


@pytest.mark.parametrize("route", ["fork", "snapshot"])
def test_a_timeout_does_not_count_the_time_that_a_copy_takes(server, sandbox, route):
    sandbox.output("yes | head -c 200M > /big")
    clock = "echo $EPOCHREALTIME; touch /tmp/began; while sleep 0.005; do echo $EPOCHREALTIME; done"

    def seconds_lived():
        running = sandbox.begin(clock, timeout_s=2)
        sandbox.wait_for("rm /tmp/began")
        attempt(sandbox, route, **{"name": "slow"} if route == "snapshot" else {}).expect(201)
        server.delete("/v1/images", name="slow")
        result = server.receive(running).expect(200).json()
        assert result["outcome"] == "timed_out"
        first, *_, last = map(float, result["stdout"].split())
        return last - first

    # A shell that is held up at either end can hide the time that it has gained.
    assert any(seconds_lived() > 2 for _ in range(3)), "it never lived past its timeout"


def test_a_paused_sandbox_can_be_copied_and_its_forks_run(server, sandbox):
    sandbox.output("echo before > /tmp/f")
    ticker, twin = Ticker(server, sandbox), Ticker(server, server.create())
    for copy in (sandbox.fork, lambda: sandbox.checkpoint("c")):
        sandbox.pause()
        copy()
        assert ticker.stands_still_beside(twin) == (sandbox.state() == "paused")
    sandbox.pause()
    [fork] = sandbox.fork()
    assert fork.created["state"] == "running" and fork.read("/tmp/f") == b"before\n"
    sandbox.output("echo after > /tmp/f")
    sandbox.pause()
    sandbox.rollback("c")
    assert sandbox.read("/tmp/f") == b"before\n"
    wait_until(lambda: not host.is_alive(ticker.pid), "the frozen processes to end")


def test_a_fork_with_a_step_is_made_once(server):
    parent = server.create(job="once")
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: attempt(parent, "fork", count=2, step="s"), range(6)))
    answers = [answer.expect(201).json() for answer in answers]
    assert sorted(answer["replayed"] for answer in answers) == [False] + [True] * 5
    assert len({tuple(fork["id"] for fork in answer["sandboxes"]) for answer in answers}) == 1
    attempt(parent, "fork", count=3, step="s").error(409, "step_diverged")
    assert len(server.sandboxes(job="once", state="all")) == 3


def test_all_forks_are_made_or_none(start_server):
    server = start_server("admission.max_sandboxes = 4\ncontainer.warm_pool = 0")
    parent, other = server.create(), server.create()
    for wait_s in (0, 0.2):
        answer = attempt(parent, "fork", count=3, wait_s=wait_s, step="s")
        error = answer.error(503, "no_capacity", "max_sandboxes", fault="platform")
        assert (error["retryable"], error["executed"]) == (True, "no")
        assert len(server.sandboxes()) == 2
    wait_until(lambda: len(server.container_folders()) == 2, "the attempt to be freed")

    waiting = server.send("POST", f"{parent.route}/fork", {"count": 3, "step": "s"})
    assert parent.output("echo served", timeout_s=10) == "served\n"
    other.delete()
    assert len(server.receive(waiting).expect(201).json()["sandboxes"]) == 3


def test_a_rollback_restores_the_files_in_place_and_the_log_goes_on(server, sandbox):
    ticker = Ticker(server, sandbox)
    taken = []
    for name in ("one", "two"):
        sandbox.output(f"echo {name} >> /tmp/f; V=set", shell="a", step=name)
        taken.append(sandbox.checkpoint(name, step=f"take-{name}"))
    assert (taken[0]["carried"], taken[0]["replayed"]) == ("files", False)
    assert sandbox.checkpoint("one", step="take-one") == taken[0] | {"replayed": True}
    listed = [{field: each[field] for field in ("name", "index", "size_bytes")} for each in taken]
    assert checkpoints(sandbox) == listed
    assert [entry["index"] for entry in sandbox.trajectory("checkpoint")] == [3, 5]
    sandbox.output("touch /tmp/later; rm /etc/issue")
    logged = sandbox.trajectory()

    back = sandbox.rollback("one", step="back")
    assert (back["id"], back["state"], back["carried"]) == (sandbox.id, "running", "files")
    assert sandbox.output("cat /tmp/*; echo ${V-unset}; ls /etc/issue", shell="a") == (
        "one\nunset\n/etc/issue\n"
    )
    wait_until(lambda: not host.is_alive(ticker.pid), "its old processes to end")
    assert sandbox.trajectory()[: len(logged)] == logged
    assert sandbox.run("echo two >> /tmp/f; V=set", shell="a", step="two")["replayed"]

    sandbox.rollback("two")
    assert sandbox.rollback("one", step="back")["replayed"]
    assert sandbox.read("/tmp/f") == b"one\ntwo\n"
    assert checkpoints(sandbox) == listed


def test_a_rollback_is_refused_while_a_command_runs(server, sandbox):
    sandbox.checkpoint("c")
    sandbox.output("mkfifo /tmp/gate")
    running = sandbox.begin("touch /tmp/began; cat /tmp/gate")
    sandbox.wait_for("test -e /tmp/began")
    assert attempt(sandbox, "rollback", checkpoint="c", step="s").error(429, "quota_exceeded")
    sandbox.output("echo open > /tmp/gate", timeout_s=10)
    assert server.receive(running).expect(200).json()["stdout"] == "open\n"
    assert not sandbox.rollback("c", step="s")["replayed"]
    assert sandbox.output("ls /tmp") == ""


def test_checkpoints_are_bounded_and_deleting_one_harms_nothing_made_from_it(server, sandbox):
    sandbox.output("echo kept > /tmp/f")
    for number in range(64):
        sandbox.checkpoint(f"c{number}")
    assert "64" in attempt(sandbox, "checkpoints", name="more").json()["error"]["message"]
    [fork] = sandbox.fork(checkpoint="c0")
    sandbox.rollback("c0")
    for number in range(63):
        server.delete(f"{sandbox.route}/checkpoints/c{number}").expect(204)
    attempt(sandbox, "checkpoints", name="c63").error(409, "name_exists", "c63")
    attempt(sandbox, "rollback", checkpoint="c0").error(404, "not_found", "c0")
    sandbox.checkpoint("more")
    assert [each["name"] for each in checkpoints(sandbox)] == ["c63", "more"]
    assert sandbox.read("/tmp/f") == fork.read("/tmp/f") == b"kept\n"


def test_a_chain_of_forks_goes_on_after_its_ancestors_are_gone(small_server):
    server = small_server
    sandbox = server.create("task")
    for number in range(40):
        change = f"echo {number} >/data/{number}; rm -f /data/{number - 10}"
        change += f"; mkdir -p /d{number}; mv /d{number} /d{number + 1}; : >/d{number + 1}/{number}"
        sandbox.output(change, step=str(number))
        [fork] = sandbox.fork()
        sandbox.delete()
        sandbox = fork
    server.finish("/v1/gc", empty_cache=True)
    server.restart()

    assert sorted(map(int, sandbox.output("cat /data/[0-9]*").split())) == list(range(30, 40))
    assert sorted(map(int, sandbox.output("ls /d[0-9]*").split())) == list(range(40))
    assert len(sandbox.trajectory("create")) == 41
    assert [entry["step"] for entry in sandbox.trajectory("command")][:40] == [*map(str, range(40))]


def test_a_snapshot_of_a_fork_has_what_it_inherited_but_for_what_is_left_out(server, sandbox):
    sandbox.output("""echo parent >/srv/a; echo gone >/srv/b; rm /etc/issue
        echo SECRET1 >~/.bash_history; echo SECRET2 >/srv/fix.patch; echo SECRET3 >/srv/answer
        echo SECRET4 >>/var/log/dpkg.log; echo '127.0.0.9 mine' >>/etc/hosts""")
    [fork] = sandbox.fork()
    fork.output("echo fork >/srv/c; rm /srv/b")
    fork.snapshot("of-a-fork", exclude=["/**/*.patch", "/srv/answer"])
    sandbox.delete()
    fork.delete()
    server.finish("/v1/gc")

    copy = server.create("of-a-fork")
    server.delete("/v1/images", name="of-a-fork").expect(204)
    assert copy.output("cat /srv/*; test ! -e /etc/issue") == "parent\nfork\n"
    assert copy.run("grep -rl SECRET /root /srv /var/log; grep mine /etc/hosts")["stdout"] == ""
    for digest in set(copy.created["layer_digests"]) - set(sandbox.created["layer_digests"]):
        [layer] = server.state_dir.glob(f"images/layers/*/{digest.removeprefix('sha256:')}.erofs")
        assert b"SECRET" not in layer.read_bytes()


def test_gc_takes_what_forks_and_checkpoints_need_only_after_the_last_of_them(small_server):
    server = small_server
    parent, keeper = server.create("task"), server.create("task")
    for sandbox in (parent, keeper):
        sandbox.output("cp /data/unread /data/copy; echo $RANDOM$RANDOM >/data/own")
    own = keeper.read("/data/own")
    [fork] = parent.fork()
    keeper.checkpoint("c")
    keeper.output("rm /data/*")
    parent.delete()
    fork.pause()
    server.delete("/v1/images", name="task").expect(204)
    server.finish("/v1/gc", empty_cache=True)
    server.restart()
    server.finish("/v1/gc", empty_cache=True)

    [late] = keeper.fork(checkpoint="c")
    keeper.rollback("c")
    assert keeper.read("/data/own") == late.read("/data/own") == own
    expected = checksum_line("unread", 2 * MIB)
    for sandbox in (fork, keeper, late):
        assert layer_files(*server.stores)
        assert sandbox.output("sha256sum /data/unread") == expected
        assert sandbox.output("sha256sum /data/copy") == expected.replace("unread", "copy")
        sandbox.delete()
        server.finish("/v1/gc", empty_cache=True)
    wait_until(
        lambda: server.finish("/v1/gc") and not layer_files(*server.stores), "every layer to go", 10
    )
    wait_until(lambda: not server.container_folders(), "every container to go")


def test_another_nodes_gc_takes_nothing_from_a_fork_or_checkpoint(start_server, tmp_path):
    node, other = (start_server(f'store = "{tmp_path}/store"', base=False) for _ in range(2))
    node.import_image(make_root(tmp_path / "root", unread=2 * MIB), "task")
    parent = node.create("task")
    parent.output("echo forked >/data/f")
    [fork] = parent.fork()
    parent.delete()
    fork.output("echo taken >>/data/f")
    fork.checkpoint("c")
    node.delete("/v1/images", name="task").expect(204)
    node.finish("/v1/gc", empty_cache=True)
    node.kill()
    other.finish("/v1/gc")
    node.start()
    fork.rollback("c")
    assert fork.output("cat /data/f; sha256sum /data/unread") == (
        "forked\ntaken\n" + checksum_line("unread", 2 * MIB)
    )


@pytest.mark.parametrize("route", ["fork", "checkpoints", "rollback"])
def test_a_crash_at_any_moment_leaves_a_step_done_once_and_nothing_frozen(start_server, route):
    server = start_server("container.warm_pool = 0")
    sandbox = server.create().take_epoch("trainer")
    sandbox.output("head -c 4M /dev/urandom > /tmp/big; echo start > /tmp/f")
    sandbox.checkpoint("start")
    bodies = {
        "fork": lambda step: {"count": 3, "step": step},
        "checkpoints": lambda step: {"name": step, "step": step},
        "rollback": lambda step: {"checkpoint": "start", "step": step},
    }
    began = time.monotonic()
    attempt(sandbox, route, **bodies[route]("whole")).expect(200, 201)
    takes_s = time.monotonic() - began

    moments = 6
    for moment in range(moments):
        sandbox.output(f"echo {moment} > /tmp/f")
        body = bodies[route](f"s{moment}")
        with contextlib.closing(sandbox.client.send("POST", f"{sandbox.route}/{route}", body)):
            time.sleep(takes_s * (moment + 0.5) / moments)  # Picks the moment; waits for nothing.
            server.restart()
        sandbox.output("true", timeout_s=10)
        answer = attempt(sandbox, route, **body).expect(200, 201).json()
        for created in answer["sandboxes"] if route == "fork" else []:
            assert Sandbox(server, created).output("cat /tmp/f") == f"{moment}\n"
        if route == "checkpoints":
            sandbox.output("rm /tmp/f")
            sandbox.rollback(f"s{moment}")
        assert sandbox.output("cat /tmp/f") == ("start\n" if route == "rollback" else f"{moment}\n")

    count = 1 + (3 * (moments + 1) if route == "fork" else 0)
    assert len(server.sandboxes()) == count
    assert len(checkpoints(sandbox)) == 1 + (moments + 1 if route == "checkpoints" else 0)
    wait_until(lambda: len(server.container_folders()) == count, "strays to be freed", 10)


def test_a_delete_during_a_fork_leaves_whole_forks_or_none(server):
    parent = server.create(job="deleted-meanwhile")
    parent.output("head -c 20M /dev/urandom > /tmp/f")
    forking = server.send("POST", f"{parent.route}/fork", {"count": 4})
    wait_until(lambda: parent.trajectory("fork"), "the fork to begin")
    server.delete("/v1/jobs/deleted-meanwhile").expect(204)
    answer = server.receive(forking)
    if answer.status != 201:
        answer.error(410, "sandbox_stopped")
    assert server.sandboxes(job="deleted-meanwhile") == []


def test_a_tree_too_deep_to_copy_is_the_callers_fault_and_thaws(sandbox):
    sandbox.output("mkdir -p /deep$(printf '/d%.0s' {1..300})")
    attempt(sandbox, "fork").error(413, "too_large")
    attempt(sandbox, "checkpoints", name="c").error(413, "too_large")
    sandbox.output("rm -r /deep", timeout_s=10)
    sandbox.checkpoint("c")


def test_bad_forks_and_checkpoints_are_refused(server, sandbox):
    for route, field, value in [
        *(("fork", "count", count) for count in (0, -1, 257, 1.5, "2")),
        *(("fork", "wait_s", -1), ("fork", "checkpoint", 1), ("fork", "cuont", 1)),
        *(("checkpoints", "name", name) for name in (None, "", 1, "n" * 100_000, "a\0b")),
        ("rollback", "checkpoint", None),
    ]:
        answer = attempt(sandbox, route, **{field: value})
        assert answer.status == 400, (route, field, value)
        answer.error(400, "invalid_request", field)

    other = server.create()
    other.checkpoint("theirs")
    for route in ("fork", "rollback"):
        attempt(sandbox, route, checkpoint="theirs").error(404, "not_found", "theirs")
    server.post("/v1/sandboxes/absent/fork", {}).error(404, "not_found")
    other.delete()
    attempt(other, "fork").error(410, "sandbox_stopped")
    attempt(other, "checkpoints", name="c").error(410, "sandbox_stopped")
    attempt(other, "rollback", checkpoint="theirs").error(410, "sandbox_stopped")
