"""A job of hosted rollouts, as a trainer drives it."""

import json
import textwrap
import uuid

from . import Sandbox, wait_until
from .server import REPOSITORY

AGENT = (REPOSITORY / "tests/harness/hosted_agent.py").read_text()
BASE = {"image": "base"}
WAIT_AT_GATE = "until [ -e /tmp/gate ]; do sleep 0.01; done"


class Job:
    def __init__(self, server):
        self.server = server
        self.name = uuid.uuid4().hex
        self.route = f"/v1/jobs/{self.name}"

    def try_submit(self, key="k", **fields):
        body = {"key": key, "sandbox": BASE, "worker": BASE, **fields}
        return self.server.post(f"{self.route}/rollouts", body)

    def submit(self, key="k", **fields):
        return self.try_submit(key, **fields).expect(201).json()

    def submit_python(self, code, key="k", **fields):
        main = "import json, os\nfrom agent import *\n" + textwrap.dedent(code)
        files = {"/w/agent.py": AGENT, "/w/main.py": main}
        return self.submit(key, files=files, argv=["python3", "-S", "/w/main.py"], **fields)

    def rollout(self, key="k"):
        return self.server.get(f"{self.route}/rollouts/{key}").expect(200).json()

    def reach(self, state, key="k"):
        wait_until(lambda: self.rollout(key)["state"] == state, f"{key} to be {state}", 30)
        return self.rollout(key)

    def pair(self, key="k"):
        """The agent's sandbox and the worker, once the program is running."""
        wait_until(lambda: self.rollout(key)["state"] != "queued", f"{key} to start", 30)
        rollout = self.rollout(key)
        return [Sandbox(self.server, {"id": rollout[role]}) for role in ("sandbox", "worker")]

    def result(self, key="k"):
        rollout = self.reach("finished", key)
        assert rollout["error"] is None and rollout["program"]["exit_code"] == 0, rollout
        return json.loads(rollout["result"])

    def collect(self, **query):
        return self.server.get(f"{self.route}/rollouts", **query).expect(200).json()

    def serve(self, model, version="v1", **fields):
        body = {"url": model.url, "policy_version": version, **fields}
        return self.server.put(f"{self.route}/model", body).expect(200).json()

    def wait_until_paused(self, key="k"):
        for sandbox in self.pair(key):
            sandbox.wait_for_state("paused")

    def model_calls(self, key="k"):
        return self.pair(key)[0].trajectory("model")
