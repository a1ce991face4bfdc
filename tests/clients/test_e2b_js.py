"""E2B's JavaScript SDK. Its Python twin is tested in tests/e2b."""

import os
import shutil
import subprocess
from pathlib import Path

from harness import host, wait_until
from harness.e2b_calls import settings_for


def test_the_javascript_sdk_works(start_server, tmp_path):
    tour = shutil.copytree(Path(__file__).with_name("e2b_js"), tmp_path / "tour")
    subprocess.run(["npm", "install", "--silent", "--ignore-scripts"], cwd=tour, check=True)
    server = start_server()
    doomed = server.create()
    doomed.start("exec sleep 606")
    sleeper = wait_until(lambda: server.sandbox_process("sleep 606"), "the command")
    env = settings_for(server) | {
        "PATH": os.environ["PATH"],
        "DOOMED_SANDBOX": doomed.id,
        "DOOMED_AGENT": host.status(sleeper)["PPid"],
    }
    subprocess.run(["node", "tour.test.js"], cwd=tour, env=env, check=True, timeout=300)
