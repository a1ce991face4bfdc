"""Create, connect, list, timeouts, pause, fork and metrics."""

import os
import signal
import uuid
from datetime import UTC, datetime, timedelta

import e2b
import pytest
from e2b import Sandbox, SandboxQuery, SandboxState
from harness import host, wait_until
from harness.e2b_calls import settings_for


def seconds_left(box):
    return (box.get_info().end_at - datetime.now(UTC)).total_seconds()


def described(server, box):
    return server.get(f"/v1/sandboxes/{box.sandbox_id}").json()


def test_a_sandbox_has_what_it_was_asked_for(create):
    box = create(metadata={"team": "a&b=c"}, envs={"GIVEN": "yes"}, cpu_count=1, memory_mb=256)
    assert box.is_running()
    assert box.commands.run("echo $GIVEN; whoami; pwd; sudo whoami").stdout.split() == [
        *("yes", "user", "/home/user", "root")
    ]
    info = box.get_info()
    assert (info.template_id, info.metadata) == ("base", {"team": "a&b=c"})
    assert (info.state, info.cpu_count, info.memory_mb) == (SandboxState.RUNNING, 1, 256)
    assert info.end_at - info.started_at == pytest.approx(
        timedelta(seconds=300), abs=timedelta(seconds=1)
    )


def test_a_killed_sandbox_is_not_found(box):
    assert (box.kill(), box.kill(), Sandbox.kill("never-was")) == (True, False, False)
    assert not box.is_running()
    for call in (box.get_info, box.connect, box.pause, box.get_metrics, lambda: box.set_timeout(9)):
        with pytest.raises(e2b.SandboxNotFoundException):
            call()
    for call in (lambda: box.commands.run("true"), lambda: box.files.read("/etc/hostname")):
        with pytest.raises(e2b.SandboxNotRunningException):
            call()


def test_one_idempotency_key_makes_one_sandbox(create):
    key = uuid.uuid4().hex
    assert create(idempotency_key=key).sandbox_id == create(idempotency_key=key).sandbox_id


def test_a_timeout_ends_even_a_busy_sandbox(box, server):
    box.set_timeout(1)
    with pytest.raises(e2b.SandboxNotRunningException):
        box.commands.run("sleep 50")
    assert described(server, box)["stop_reason"] == "lifetime"


def test_connect_prolongs_and_never_shortens(create, sandbox):
    box = create(timeout=1000)
    assert seconds_left(Sandbox.connect(box.sandbox_id, timeout=10)) > 900
    assert seconds_left(Sandbox.connect(box.sandbox_id, timeout=5000)) > 4900
    assert Sandbox.connect(sandbox.id).commands.run("whoami").stdout == "root\n"
    assert sandbox.describe()["lifetime_ends_at"] is None


def test_a_paused_sandbox_keeps_its_processes_until_it_is_connected_to(box):
    process = box.commands.run("read word; echo got $word", background=True, stdin=True)
    process.disconnect()
    assert (box.pause(), box.pause(), box.is_running()) == (True, False, False)
    assert box.get_info().state == SandboxState.PAUSED
    assert box.get_info().paused_expires_at > datetime.now(UTC)
    box.set_paused_retention(None)
    assert box.get_info().paused_expires_at is None
    with pytest.raises(e2b.SandboxNotRunningException, match="paused"):
        box.commands.run("true")
    again = Sandbox.connect(box.sandbox_id).commands.connect(process.pid)
    again.send_stdin("on\n")
    assert again.wait().stdout == "got on\n"


def test_at_its_timeout_it_can_pause_and_then_resume_by_itself(create, server):
    box = create(timeout=4, lifecycle={"on_timeout": "pause", "auto_resume": True})
    for _ in range(2):
        wait_until(lambda: described(server, box)["state"] == "paused", "the pause")
        assert box.commands.run("echo up").stdout == "up\n"


def test_lists_are_filtered_ordered_and_paged(create):
    mark = {"run": f"{uuid.uuid4().hex} é&=%41+"}
    boxes = [create(metadata=mark) for _ in range(3)]
    create()
    ids = [box.sandbox_id for box in boxes]

    def pages(order=None, limit=None, **query):
        paginator = Sandbox.list(SandboxQuery(metadata=mark, **query), limit=limit, order=order)
        while paginator.has_next:
            yield [info.sandbox_id for info in paginator.next_items()]

    assert list(pages(limit=2)) == [ids[:0:-1], ids[:1]]
    assert list(pages("asc", 1)) == [[each] for each in ids]
    assert list(pages(started_after=boxes[2].get_info().started_at)) == [ids[2:]]
    assert list(pages(template="other")) == [[]]
    boxes[1].pause()
    assert list(pages(state=[SandboxState.PAUSED])) == [[ids[1]]]


def test_forks_have_the_files_and_a_timeout_of_their_own(box):
    box.files.write("note", "before")
    forks = box.fork(count=2, timeout=2000)
    forks[0].files.write("note", "after")
    assert [each.files.read("note") for each in (box, *forks)] == ["before", "after", "before"]
    assert seconds_left(forks[1]) > 1900


def test_metrics_show_its_memory_and_work(create):
    box = create(cpu_count=1, memory_mb=512)
    box.commands.run("python3 -c 'held = b\"x\" * 100_000_000\nwhile True: pass'", background=True)
    wait_until(lambda: box.get_metrics()[0].mem_used > 100e6, "the memory")
    wait_until(lambda: box.get_metrics()[0].cpu_used_pct > 0, "the work")
    assert box.get_metrics()[0].mem_total == 512 << 20
    assert box.get_metrics(end=datetime(2020, 1, 1, tzinfo=UTC)) == []


def test_what_is_not_offered_is_refused_by_name(create, box, server):
    before = len(server.sandboxes())
    refusals = {
        "volumeMounts": lambda: create(volume_mounts={"/data": "one"}),
        "egressProxy": lambda: create(network={"egress_proxy": {"address": "localhost:1"}}),
        "only the files": lambda: box.pause(mode="filesystem"),
        "reboot": lambda: box.connect(on_resume="reboot"),
        "GET /volumes": e2b.Volume.list,
    }
    for name, call in refusals.items():
        with pytest.raises(Exception, match=f"does not offer .*{name}"):
            call()
    with pytest.raises(e2b.SandboxException, match="pyhton"):
        create(template="pyhton")
    with pytest.raises(e2b.AuthenticationException):
        create(api_key="e2b_" + "0" * 40)
    assert len(server.sandboxes()) == before


def test_a_timeout_outlives_the_server(start_server, monkeypatch, create):
    server = start_server()
    for name, value in settings_for(server).items():
        monkeypatch.setenv(name, value)
    box = create(timeout=1000)
    box.set_timeout(2000)
    server.restart()
    assert 1900 < seconds_left(Sandbox.connect(box.sandbox_id)) < 2000


def test_a_lost_sandbox_is_a_platform_fault_and_no_exit_code(box, server):
    running = box.commands.run("exec sleep 603", background=True)
    sleeper = wait_until(lambda: server.sandbox_process("sleep 603"), "the command")
    os.kill(int(host.status(sleeper)["PPid"]), signal.SIGKILL)
    for call in (running.wait, box.get_info, lambda: box.commands.run("true")):
        with pytest.raises(e2b.SandboxException, match="platform fault") as raised:
            call()
        assert not isinstance(raised.value, e2b.CommandExitException)
    assert box.kill()
