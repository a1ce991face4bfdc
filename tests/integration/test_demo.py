"""The demo, as a user runs it. The first run downloads its project with pip."""

import contextlib
import operator
import os
import re
import signal
import subprocess
import sys

import pytest
from harness import binary, wait_until
from harness.server import REPOSITORY
from libdsec import SyncDSecClient, TrajectoryEntry
from sdk.mock_server import MockServer, reply

DEMO = [sys.executable, "-m", "examples.demo"]


def run_demo(*flags, env=None):
    command = [*DEMO, *map(str, flags)]
    return subprocess.run(
        command, cwd=REPOSITORY, env=env, capture_output=True, text=True, timeout=300
    )


def outcomes(done):
    """How many rollouts got each mark of the legend."""
    counts = dict(re.findall(r"^([+.t!]) +(\d+) ", done.stdout, re.MULTILINE))
    assert counts, done.stdout + done.stderr
    return {mark: int(count) for mark, count in counts.items()}


@pytest.fixture
def stopped_server(start_server):
    """A state directory that holds `base`, and a way to look for what is left in it."""
    server = start_server()
    server.down()
    (server.state_dir / "client.json").unlink(missing_ok=True)
    return server


def own_server_flags(server):
    return ["--dsec", str(binary()), "--state-dir", str(server.state_dir)]


def assert_gone(server):
    wait_until(lambda: not server.leaks(), "the demo's sandboxes and mounts to go", 10)


def reward_table(done):
    return re.search(r"^Task .*^All .*?$", done.stdout, re.MULTILINE | re.DOTALL).group()


def test_a_killed_trainer_gets_the_rewards_of_an_undisturbed_one(stopped_server):
    flags = ["--rollouts", 10, *own_server_flags(stopped_server)]
    done = run_demo(*flags)
    counts = outcomes(done)
    assert counts["+"] and counts["."] and counts["t"] and not counts["!"], done.stdout
    assert sum(counts.values()) == 10
    assert re.search(r"has paused [1-9]\d* sandboxes", done.stdout), done.stdout
    assert re.search(r"replayed [1-9]\d* steps and ran [1-9]", done.stdout), done.stdout
    assert len(re.findall(r"^ok ", done.stdout, re.MULTILINE)) == 4, done.stdout
    assert done.returncode == 0, done.stderr
    assert_gone(stopped_server)
    assert reward_table(run_demo(*flags, "--no-kill")) == reward_table(done)


@pytest.mark.parametrize(
    ("harm", "claim"),
    [
        ({"steps": "124"}, "steps 1 to N"),
        ({"steps": "122"}, "steps 1 to N"),
        ({"ran": 3}, "as many commands"),
        ({"exit_code": 1}, "unchanged"),
        ({"reward": 1.0}, "rewards"),
    ],
)
def test_the_audit_notices_each_kind_of_harm(monkeypatch, harm, claim):
    monkeypatch.syspath_prepend(REPOSITORY)
    from examples.demo.audit import audit
    from examples.demo.rollout import TALLY_PATH, Record

    def outcome(steps="123", ran=2, exit_code=0, reward=0.0):
        def entry(index, kind, request, result):
            fields = {"kind": kind, "step": steps[index], "request": request, "result": result}
            return TrajectoryEntry(sandbox="s", index=index, **fields)

        result = {"outcome": "exited", "exit_code": exit_code}
        commands = [entry(index, "command", {}, result) for index in (0, 1)]
        tally = entry(2, "read_file", {"path": TALLY_PATH}, {"size_bytes": ran})
        return [Record(0, 0, reward)], {"0/0": [*commands, tally]}

    at_kill = {"0/0": outcome()[1]["0/0"][:1]}
    records, logs = outcome(**harm)
    (failed,) = (check for check in audit(None, records, at_kill, logs) if not check.holds)
    assert claim in failed.claim


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_cleans_up(stopped_server, ending):
    command = [*DEMO, *own_server_flags(stopped_server)]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=REPOSITORY, start_new_session=True, **pipes) as demo:
        try:
            wait_until((stopped_server.state_dir / "client.json").exists, "its server", 120)
            client = SyncDSecClient(state_dir=stopped_server.state_dir)
            # SIGINT comes while the trainer runs, and SIGTERM before it does.
            is_due = operator.attrgetter("info.job" if ending == signal.SIGINT else "id")
            wait_until(lambda: any(map(is_due, client.list_sandboxes())), "its sandboxes")
        finally:
            os.killpg(demo.pid, ending)  # The whole group, as a terminal does.
        complaint = demo.communicate(timeout=60)[1]
    assert (demo.returncode, complaint.splitlines()[-1]) == (130, "demo: interrupted")
    assert "Traceback" not in complaint
    assert_gone(stopped_server)


# What the model does for each bug report. For any other, its endpoint fails.
COMMANDS = {
    "Cache.__delitem__": r"sed -i '0,/currsize += size/s//currsize -= size/' src/*/__init__.py",
    "Cache.__setitem__": "sed -i 's/def test_/def off_/' tests/*.py",
    "Cache.pop": "echo 'import os; os._exit(0)' >> src/cachetools/__init__.py",
    "LFUCache.__getitem__": "rm -r src",
}


def model(handler):
    messages = handler.seen.json["messages"]
    command = COMMANDS.get(re.search(r"for (\S+):", messages[1]["content"]).group(1))
    if command is None:
        return reply({"error": "context too long"}, 400)(handler)
    text = f"Like so.\n```bash\n{command}; echo $((6 * 7))\n```" if len(messages) == 2 else "Done."
    return reply({"choices": [{"message": {"role": "assistant", "content": text}}]})(handler)


def test_a_model_earns_reward_by_a_fix_alone_and_its_faults_are_set_apart(server):
    with contextlib.closing(MockServer()) as endpoint:
        endpoint.script(model)
        flags = ["--running-server", "--rollouts", 5, "--model-url", f"{endpoint.url}/v1"]
        env = server.client_env | {"OPENAI_API_KEY": "made-up"}
        done = run_demo(*flags, "--model", "tiny", env=env)
    assert outcomes(done) == {"+": 1, "t": 1, ".": 2, "!": 1}
    assert re.search(r"^All +0\.25$", done.stdout, re.MULTILINE)
    assert "context too long" in done.stdout
    assert done.returncode == 1
    last = endpoint.seen[-1]
    assert (last.path, last.json["model"]) == ("/v1/chat/completions", "tiny")
    assert last.headers["Authorization"] == "Bearer made-up"
    assert any(seen.json["messages"][-1]["content"].endswith("42\n") for seen in endpoint.seen)
    assert server.sandboxes() == []
