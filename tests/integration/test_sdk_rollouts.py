"""libdsec's rollouts, pauses, forks, leases and hosted rollouts, against the real server."""

import asyncio
import contextlib
import functools
import math
import os
import pickle
import random
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from harness import wait_until
from harness.mock_model import TOKEN_IDS, MockModel
from libdsec import (
    DSecContainerRunArgs,
    ModelEntry,
    PlatformError,
    RequestError,
    RolloutEnded,
    StepDiverged,
    Superseded,
    SyncDSecClient,
    transport,
)
from libdsec.errors import ended_from

RANDOM = "head -c 8 /dev/urandom | od -An -tx8"


class Preempted(Exception):
    pass


@pytest.fixture
def client(server):
    with SyncDSecClient(server.url, server.api_key) as client:
        yield client


@pytest.fixture
def job():
    return uuid.uuid4().hex


def commands_of(sandbox):
    return [entry.request["command"] for entry in sandbox.trajectory() if entry.kind == "command"]


def use_everything(rollout, folder):
    """Yields after each call what it gave, which by chance would never be the same twice."""
    yield rollout.memo("model", lambda: (random.random(), -math.inf), input={"turn": 1})
    yield rollout.run_shell(f"echo ran >> /runs; {RANDOM} | tee /noise").stdout
    yield rollout.upload_folder(folder / "in", "/in")
    yield rollout.write_file("/in/b", "b")
    with pytest.raises(RequestError, match="not_found"):
        rollout.read_file("/later")
    yield rollout.checkpoint("early").index
    yield rollout.run(["touch", "/later"]).index
    yield [each.name for each in rollout.list_checkpoints()]
    yield rollout.pause().state
    yield rollout.resume().state
    with rollout.start(f"{RANDOM}; read line; echo $line $RANDOM; sleep 600") as process:
        yield next(process.output())
        yield process.write("hello\n")
        with pytest.raises(TimeoutError):
            process.wait(0.01)
        yield next(process.output())
        yield [each.info.running for each in rollout.list_processes()]
        yield process.signal("SIGTERM")
        yield process.wait().exit_code
        yield rollout.get_process(process.id).refresh().running
        yield [chunk.text for chunk in process.output(0)]
    yield rollout.rollback("early").id
    yield rollout.delete_checkpoint("early")
    yield b"".join(rollout.stream_file("/noise"))
    yield rollout.download_folder("/in", folder / "out")
    yield sorted(os.listdir(folder / "out")), rollout.read_text("/runs")


def test_a_trainer_that_dies_after_every_call_sees_what_one_run_would(client, job, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_text("a")
    seen = []

    def train():
        os.utime(tmp_path / "in/a", (0, len(seen)))  # As after a new checkout.
        with client.rollout("k", "base", job=job) as rollout:
            for number, value in enumerate(use_everything(rollout, tmp_path)):
                if number == len(seen):
                    seen.append(value)
                    raise Preempted
                assert value == seen[number]
        return rollout

    for _ in range(30):
        try:
            last = train()
            break
        except Preempted:
            pass
    assert seen[0][1] == -math.inf
    assert seen[-1] == (["a", "b"], "ran\n")
    assert (last.refresh().state, last.epoch) == ("stopped", len(seen) + 1)
    after_the_stop = train()
    assert (after_the_stop.steps_replayed, after_the_stop.steps_run) == (last.steps_replayed, 0)
    assert last.steps_replayed > len(seen)


def test_a_rerun_joins_the_command_in_flight_and_shuts_out_the_old_trainer(client, job):
    command = "echo ran >> /runs; until [ -e /go ]; do sleep 0.01; done; cat /runs"

    async def main():
        old = await client.aio.rollout("k", "base", job=job)
        plain = await client.aio.get_sandbox(old.id)
        call = asyncio.ensure_future(old.run_shell(command))
        await plain.run_shell("until [ -e /runs ]; do sleep 0.01; done")
        call.cancel()
        async with client.aio.rollout("k", "base", job=job) as new:
            result, _ = await asyncio.gather(new.run_shell(command), plain.write_file("/go", ""))
            for stale in (old.run_shell("echo stale"), old.stop()):
                with pytest.raises(Superseded):
                    await stale
            assert (await new.run_shell("true")).ok
        return result.stdout, new.steps_replayed, new.steps_run

    assert asyncio.run(main()) == ("ran\n", 1, 1)


def test_a_divergence_shows_both_requests(client, job):
    first = client.rollout("k", "base", job=job).open()
    first.memo("model", lambda: 1, input="old prompt")
    first.run_shell("echo old")
    with pytest.raises(StepDiverged, match=r"(?s)old prompt.*new prompt"):
        client.rollout("k", "base", job=job).open().memo("model", pytest.fail, input="new prompt")
    third = client.rollout("k", "base", job=job).open()
    third.memo("model", pytest.fail, input="old prompt")
    with pytest.raises(StepDiverged, match=r"(?s)echo old.*echo new"):
        third.run_shell("echo new")


def test_branches_inside_memos_replay_in_whatever_order_they_ran(client, job):
    async def train(order):
        turn = {name: asyncio.Event() for name in order}
        turn[order[0]].set()

        async def branch(name):
            await turn[name].wait()
            output = (await rollout.run_shell(f"echo {name} >> /order; cat /order")).stdout
            turn[order[1]].set()
            return output

        rollout = await client.aio.rollout("k", "base", job=job)
        both = [rollout.memo(name, lambda name=name: branch(name)) for name in "ab"]
        return [*await asyncio.gather(*both), await rollout.read_text("/order")]

    assert asyncio.run(train("ba")) == asyncio.run(train("ab")) == ["b\na\n", "b\n", "b\na\n"]


def test_a_step_that_was_given_up_in_an_outage_does_not_run_on_the_rerun(start_server):
    server = start_server()
    client = SyncDSecClient(server.url, server.api_key, retry_s=0.1)

    def train(outage):
        rollout = client.rollout("k", "base").open()
        if outage:
            server.kill()
        with pytest.raises(PlatformError, match="unreachable"):
            rollout.run_shell("touch /skipped")
        if outage:
            server.start()
        rollout.run_shell("true")
        return rollout

    train(outage=True)
    assert commands_of(train(outage=False)) == ["true"]


def test_a_rerun_gets_the_same_forks_and_their_own_steps(client, job):
    def train():
        with client.rollout("k", "base", job=job) as root:
            root.run_shell("echo root > /f")
            forks = root.fork(2)
            assert forks.carried == "files"
            forks += forks[0].fork()
            root.run_shell("echo late >> /f")
            outputs = []
            for number, fork in enumerate(pickle.loads(pickle.dumps(forks))):
                with fork:
                    outputs.append(fork.run_shell(f"echo {number} >> /f; cat /f; {RANDOM}").stdout)
            return [(fork.id, fork.info.forked_from) for fork in forks], outputs, forks[2].epoch

    ids, outputs, epoch = train()
    assert [output.split()[:2] for output in outputs] == [["root", f"{n}"] for n in range(3)]
    assert ids[2][1] == ids[0][0]
    assert train() == (ids, outputs, epoch + 1)
    assert client.list_sandboxes(job=job) == []


def test_a_plain_sandbox_forks_rolls_back_and_tells_its_history(client, job):
    args = DSecContainerRunArgs("base", job=job, ttl_paused_stop=77)
    with client.run_container(args) as box:
        box.write_file("/f", "one")
        box.checkpoint("a/b c")
        box.run_shell("echo two > /f; exit 3")
        (early,) = box.fork(checkpoint="a/b c")
        assert (early.read_text("/f"), box.read_text("/f")) == ("one", "two\n")
        box.rollback("a/b c")
        assert (box.read_text("/f"), box.info.ttl_paused_stop) == ("one", 77)
        box.delete_checkpoint("a/b c")
        assert box.list_checkpoints() == []
    _, write, _, command, *_ = entries = list(box.trajectory())
    assert (box.read_logged(write.index), command.command_result.exit_code) == (b"one", 3)
    assert list(box.trajectory(3)) == entries[3:]
    assert list(client.trajectory(job)) == [*entries, *early.trajectory()]


def test_a_call_whose_patience_ends_in_a_pause_waits_and_wakes_nothing(client, job, monkeypatch):
    box = client.run_container(DSecContainerRunArgs("base", job=job))
    looks, paused = [], threading.Event()
    real_call = transport.Transport.call

    async def call(self, request, retry=None):
        # The SDK's patience with that command, and no other call. It ends once, in the pause.
        if request.work_s == 30 + 600 and not paused.is_set():
            try:
                await real_call(self, replace(request, work_s=2 - transport.GRACE_S), retry)
            finally:
                await asyncio.to_thread(paused.wait, 60)
        answer = await real_call(self, request, retry)
        if request.method == "GET" and request.path.endswith(box.id):
            looks.append(answer["state"])
        return answer

    monkeypatch.setattr(transport.Transport, "call", call)
    command = "touch /began; until [ -e /go ]; do sleep 0.01; done"
    with ThreadPoolExecutor() as threads:
        result = threads.submit(box.run_shell, command, timeout_s=30)
        box.run_shell("until [ -e /began ]; do sleep 0.01; done")
        assert client.pause_job(job).changed == 1
        paused.set()
        wait_until(lambda: looks.count("paused") > 2, "the call to find the sandbox paused")
        assert client.resume_job(job).changed == 1
        box.write_file("/go", "")
        assert result.result().ok


def test_a_lease_keeps_a_job_running_and_its_lapse_pauses_it(client, job):
    box = client.run_container(DSecContainerRunArgs("base", job=job))
    with client.lease(job, ttl_s=30):
        assert client.get_job(job).lease.ttl_s == 30
    assert client.get_job(job).lease is None
    with pytest.raises(Preempted), client.lease(job, ttl_s=0.2, remove_after_s=0):
        raise Preempted
    wait_until(lambda: client.get_job(job).lease.lapsed, "the lapse")
    assert client.get_job(job).paused == 1
    with client.lease(job, ttl_s=30):
        assert box.run_shell("true").ok


AGENT = """
import os
import dsec_worker as dsec

dsec.write_file("/task", os.environ["TASK"])
reply = dsec.chat([{"role": "user", "content": "?"}], model="m")
dsec.run_shell(f"echo ' {reply.text}' >> /task")
dsec.finish({"file": dsec.read_file("/task").decode(), "version": reply.policy_version})
"""


def submit(client, job, key, **program):
    files = {"/agent/main.py": AGENT}
    return client.submit(
        job, key, sandbox="base", worker="base", files=files, env={"TASK": key}, **program
    )


def test_hosted_rollouts_are_collected_with_their_tokens(client, job):
    with MockModel() as model:
        client.set_model(job, model.url, policy_version=4, extra_body={"logprobs": True})
        submit(client, job, "a/0", command="python3 /agent/main.py")
        (first,) = client.collect(job)
        submit(client, job, "b/0", argv=["python3", "/agent/main.py"])
        with pytest.raises(RequestError, match='image "no-such-image" not found'):
            client.submit(job, "c/0", sandbox="base", worker="no-such-image", command="true")
        client.submit(job, "c/0", sandbox="base", worker="base", command="true", user="absent")
        later = {each.key: each for each in client.collect(job, first.cursor)}
    assert first.program.ok, first.program.stderr
    assert first.result == {"file": "a/0 model 1\n", "version": "4"}
    assert later.pop("b/0").result["file"] == "b/0 model 2\n"
    with pytest.raises(RequestError, match="absent"):
        later.pop("c/0").raise_for_error()
    assert not later
    assert client.get_rollout(job, "a/0").result == first.result
    assert model.calls[0].body["logprobs"] is True
    calls = [entry for entry in client.trajectory(job) if isinstance(entry, ModelEntry)]
    assert [(call.policy_version, call.token_ids) for call in calls] == [("4", TOKEN_IDS)] * 2
    client.clear_model(job)
    assert client.get_job(job).model is None


def test_a_worker_that_waits_for_its_model_outlives_the_server(start_server):
    server = start_server()
    client = SyncDSecClient(server.url, server.api_key)
    submit(client, "j", "k", command="python3 /agent/main.py")
    wait_until(lambda: client.get_job("j").paused == 2, "the pair to pause")
    server.restart()
    with MockModel() as model:
        client.set_model("j", model.url, policy_version="v2")
        (rollout,) = client.collect("j")
    assert rollout.result == {"file": "k model 1\n", "version": "v2"}, rollout.program


def test_a_memo_may_step_other_rollouts_and_open_its_own(client, job):
    def count(rollout):
        return rollout.run_shell("echo >> /n; wc -l < /n").stdout.strip()

    def judge():
        with client.rollout("judge", "base", job=job) as own:
            return [count(own), count(own)]

    def train():
        with client.rollout("k", "base", job=job) as rollout:
            (fork,) = rollout.fork()
            seen = [rollout.memo("branch", lambda: [count(fork), judge()]), count(fork)]
            seen.append(fork.memo("back", lambda: rollout.memo("deep", lambda: count(fork))))
            return [*seen, count(fork), count(rollout)]

    assert train() == train() == [["1", ["1", "2"]], "2", "3", "4", "1"]


def test_an_exception_from_a_memo_that_the_loop_went_on_from_is_replayed(client, job):
    class Unparsed(ValueError):
        def __init__(self, text, *, at):
            super().__init__(f"{text} at {at}")

    def train(*failures):
        def policy(failure):
            if failure:
                raise failure
            return "echo sampled"

        with client.rollout("k", "base", job=job) as rollout:
            for failure in failures:
                try:
                    command = rollout.memo("policy", functools.partial(policy, failure))
                except TimeoutError as error:
                    command = f"echo slow: {error}"
                except ValueError as error:
                    command = f"echo bad: {error}"
                yield rollout.run_shell(command).stdout

    first = list(train(TimeoutError("late"), Unparsed("x", at=1), None))
    assert first == ["slow: late\n", "bad: x at 1\n", "sampled\n"]
    assert list(train(None, None, None)) == first


def test_a_stale_trainer_takes_nothing_from_its_successor(server, client, job):
    successor = SyncDSecClient(server.url, server.api_key)
    stale_lease = client.lease(job, 600).__enter__()
    early = client.rollout("opened first", "base", job=job).open()
    with successor.lease(job, 600):
        theirs = successor.rollout("queued", "base", job=job).open()
        with pytest.raises(Superseded, match="lease"):
            client.rollout("queued", "base", job=job).open()
        assert early.run_shell("echo stale").ok
        taken = successor.rollout("opened first", "base", job=job).open()
        with pytest.raises(Superseded):
            early.run_shell("true")
        stale_lease.__exit__(None, None, None)
        assert successor.get_job(job).lease is not None
        assert theirs.run_shell("true").ok and taken.run_shell("echo stale").replayed
    assert successor.get_job(job).lease is None
    with client.lease(job, 600):
        assert client.rollout("queued", "base", job=job).open().epoch == 2


def test_a_rollout_that_expired_is_not_the_policys_failure_but_a_full_disk_is(client, job):
    args = DSecContainerRunArgs("base", ttl_paused_stop=0.01)
    rollout = client.rollout("expired", args, job=job).open()
    rollout.run_shell("true")
    client.pause_job(job)
    wait_until(lambda: rollout.refresh().state == "stopped", "the paused TTL")
    rerun = client.rollout("expired", args, job=job).open()
    assert rerun.run_shell("true").replayed
    with pytest.raises(RolloutEnded, match="new key") as caught:
        rerun.memo("policy", lambda: "true")
    assert isinstance(caught.value, PlatformError) and caught.value.stop_reason == "paused_ttl"
    assert pickle.loads(pickle.dumps(caught.value)).stop_reason == "paused_ttl"
    assert ended_from(RequestError("sandbox_stopped", "", stop_reason="disk_limit")) is None


def test_a_divergence_that_the_loop_swallowed_is_raised_at_the_end_and_stops_nothing(client, job):
    client.rollout("k", "base", job=job).open().run_shell("echo a")
    with (
        pytest.raises(StepDiverged),
        client.rollout("k", "base", job=job) as rollout,
        contextlib.suppress(RequestError),
    ):
        rollout.run_shell("echo b")
    assert rollout.refresh().state == "running"
