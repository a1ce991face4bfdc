"""The Ray example. Ray and the server are in a network namespace that has only loopback."""

import contextlib
import re
import subprocess
import sys

import pytest
from harness import Server
from harness.namespaces import Namespace
from harness.server import REPOSITORY


@pytest.fixture
def secluded_server(base_images):
    with contextlib.closing(Namespace()) as namespace:
        namespace.run("ip link set lo up")
        with namespace.entered(), contextlib.closing(Server(images=base_images)) as server:
            server.start()
            yield server


def test_rollouts_whose_workers_are_killed_fast_forward(secluded_server, tmp_path):
    trace = tmp_path / "trace"
    command = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=bind,connect", "-o", trace]
    command += [sys.executable, "-m", "examples.ray_rollouts", "--rollouts=4", "--workers=2"]
    env = secluded_server.client_env
    done = subprocess.run(
        command, cwd=REPOSITORY, env=env, capture_output=True, text=True, timeout=300
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    rows = re.findall(r"^ledger-\d +(\d+) +(\d+) +(\d+) +\d+ +(\d+)$", done.stdout, re.MULTILINE)
    assert len(rows) == 4
    for killed_at, attempts, replayed, reward in (map(int, row) for row in rows):
        assert (attempts, reward) == (2, 1)
        assert replayed > 2 * killed_at  # Each turn is a memo and a command.
    assert "Commands logged  40 of 40" in done.stdout
    assert secluded_server.sandboxes() == []

    addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text())
    assert addresses and set(addresses) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
