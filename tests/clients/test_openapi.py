"""Schemathesis sends requests that /openapi.json allows and forbids, and checks the answers by it.

Generated requests name hosts and paths. So the server has a network namespace with no route out,
and mounts of its own in which /run, with the sockets of the host's daemons, is empty.
"""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import Server
from harness.namespaces import Namespace

SEED = os.environ.get("DSEC_TEST_SEED", "1")
# Random requests for each operation, besides those that try each of its stated bounds.
EXAMPLES = os.environ.get("DSEC_TEST_EXAMPLES", "10")

# Their `source` is a path on the server's machine, which the server would read.
LEFT_OUT = ["POST /v1/images", "POST /v1/layers"]
# These can only be refused here: they need a VM, a cluster, a recording or another protocol.
NEVER_SUCCEED = re.compile(r"/(console|screenshot|keyboard|mouse|vnc|tcp)$|/nodes/|/recordings/")

CONFIG = """
[admission]
max_sandboxes = 16
[vm]
qemu = "/nonexistent"
"""
SETTINGS = """
[generation]
database = "none"
# `check_faults` and `check_shape`, in openapi_hooks.py, take the place of these two.
[checks.not_a_server_error]
enabled = false
[checks.positive_data_acceptance]
enabled = false
[checks.negative_data_rejection]
expected-statuses = [400, 401, 403, 404, 405, 409, 410, 413, 501]
# A port takes any method.
[[operations]]
include-path-regex = "/http/"
checks.unsupported_method.enabled = false
"""


@pytest.fixture
def lone_server(base_images):
    """This thread, and what it starts, are in the server's network namespace."""
    with contextlib.closing(Namespace()) as network, network.entered():
        network.run("ip link set lo up")
        with contextlib.closing(Server(CONFIG, base_images)) as server:
            script = 'mount -t tmpfs tmpfs /run && exec "$@"'
            server.wrapper = ["unshare", "--mount", "--propagation=private", "sh", "-c", script, ""]
            server.start()
            yield server


def test_the_server_does_as_its_document_says(lone_server, tmp_path):
    program = Path(sys.executable).with_name("schemathesis")
    if not program.exists():
        pytest.skip("schemathesis is not installed; run `make test-clients`")
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    command = [program, "run", f"{lone_server.url}/openapi.json", "--phases=coverage,fuzzing"]
    command += [f"--header=Authorization: Bearer {lone_server.api_key}", "--request-timeout=60"]
    command += [f"--seed={SEED}", f"--max-examples={EXAMPLES}", "--no-shrink", "--no-color"]
    command += ["--suppress-health-check=all", *(f"--exclude-name={it}" for it in LEFT_OUT)]
    here = Path(__file__).parent
    hooks = {"SCHEMATHESIS_HOOKS": "openapi_hooks", "PYTHONPATH": f"{here}:{here.parent}"}
    done = subprocess.run(command, cwd=tmp_path, env=lone_server.client_env | hooks, timeout=900)
    assert done.returncode == 0, "see its report below"

    # Refusals alone would say nothing of an operation's answers.
    paths = lone_server.get("/openapi.json").json()["paths"]
    labels = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    expected = {label for label in labels if not NEVER_SUCCEED.search(label)} - set(LEFT_OUT)
    assert expected - set((tmp_path / "succeeded").read_text().splitlines()) == set()
