"""The cluster demo, as a user runs it."""

import asyncio
import hashlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import binary, host, wait_until
from harness.etcd import find_etcd
from harness.server import REPOSITORY
from libdsec import DSecClient


@pytest.fixture
def temp_dir():
    with tempfile.TemporaryDirectory(dir=os.environ.get("DSEC_TEST_DIR", "/var/tmp")) as folder:
        yield Path(folder).resolve()


@pytest.fixture
def demo(base_images, temp_dir):
    """The demo's process, once its nodes are up. Afterwards nothing of it may be left."""
    if not find_etcd():
        pytest.skip("etcd is not installed; run `make tools`")
    flags = ["--rollouts", "6", "--dsec", binary(), "--images", base_images, "--temp-dir", temp_dir]
    command = [sys.executable, "-m", "examples.cluster", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=REPOSITORY, start_new_session=True, **pipes) as process:
        try:
            assert "6 rollouts on" in process.stdout.readline(), process.stderr.read()
            digests = (hashlib.sha256(bytes(path)) for path in temp_dir.glob("*/node-*"))
            cgroups = [f"dsec-{digest.hexdigest()[:12]}" for digest in digests]
            assert len(cgroups) == 3 and all(map(host.cgroups_named, cgroups))
            yield process
        finally:
            process.terminate()

    def is_gone():
        running = any(str(temp_dir) in host.command_line(pid) for pid in host.pids())
        return not running and not any(map(host.cgroups_named, cgroups))

    wait_until(is_gone, "the demo's processes and cgroups to go", 10)
    assert list(temp_dir.iterdir()) == []


def test_every_reward_is_right_after_a_crash_and_a_drain(demo):
    output, complaint = demo.communicate(timeout=300)
    assert demo.returncode == 0, output + complaint
    for line in (
        r"node-\d +lost +\w+ +[1-9] +0",
        r"node-\d +ready +draining +\d +0",
        r"node-\d +ready +open +\d +6",
        r"Moves +[1-9]\d*",
        r"Rewards right +6 of 6",
        r"Platform faults +0",
    ):
        assert re.search(f"^{line}$", output, re.MULTILINE), output


def test_an_interrupted_demo_cleans_up(demo):
    assert "kill -9" in demo.stdout.readline(), demo.stderr.read()
    os.killpg(demo.pid, signal.SIGINT)  # The whole group, as a terminal does.
    complaint = demo.communicate(timeout=120)[1]
    assert (demo.returncode, complaint.splitlines()[-1]) == (130, "cluster demo: interrupted")
    assert "Traceback" not in complaint


@pytest.mark.parametrize(
    ("harm", "reward"), [("true", 1), ("sed -i 1d /ledger", 0), ("sed -i 1p /ledger", 0)]
)
def test_the_reward_notices_a_lost_or_repeated_step(server, monkeypatch, harm, reward):
    monkeypatch.syspath_prepend(REPOSITORY)
    from examples.cluster import ledger

    monkeypatch.setattr(ledger, "TURNS", 2)

    async def roll_out():
        client = DSecClient(server.url, server.api_key)
        async with client, client.rollout(f"ledger: {harm}", ledger.SANDBOX) as rollout:
            return await ledger.keep_ledger(rollout, lambda _: rollout.run_shell(harm))

    assert asyncio.run(roll_out()) == reward
