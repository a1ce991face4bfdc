"""The real mini-swe-agent on `DSecEnvironment`, and its SWE-bench runner."""

import gc
import json
import os
import tempfile

import pytest
from clients.adapting import FAULTS, HANG, fault_during_hang, pointed_at, run_example, run_python
from harness import wait_until
from libdsec import PlatformError

# The package makes this folder on import, and loads the settings in it.
CONFIG_FOLDER = tempfile.TemporaryDirectory()
os.environ["MSWEA_GLOBAL_CONFIG_DIR"] = CONFIG_FOLDER.name
pytest.importorskip("minisweagent")

from minisweagent.agents.default import DefaultAgent  # noqa: E402
from minisweagent.environments import get_environment  # noqa: E402
from minisweagent.exceptions import Submitted  # noqa: E402
from minisweagent.models.test_models import DeterministicModel, make_output  # noqa: E402

ENVIRONMENT = "libdsec.adapters.mini_swe_agent.DSecEnvironment"
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


@pytest.fixture(autouse=True)
def pointed(server, monkeypatch, tmp_path):
    with pointed_at(server, monkeypatch, tmp_path):
        yield
        gc.collect()
        wait_until(lambda: not server.sandboxes(), "dropped environments to stop their sandboxes")


def environment(**settings):
    return get_environment({"environment_class": ENVIRONMENT, "image": "base", **settings})


def script(*commands):
    return [make_output("", [{"command": command}], cost=0) for command in commands]


def test_the_example_submits_its_fix():
    assert run_example("mini_swe_agent_run") == "Submitted: def add(a, b): return a + b\n"


def test_dockers_settings_carry_over(server, monkeypatch):
    monkeypatch.setenv("PASSED", "on")
    monkeypatch.setenv("WORD", "loses")
    env = environment(
        cwd="/testbed",
        env={"WORD": "wins"},
        forward_env=["PASSED", "WORD", "UNSET"],
        run_args=["--rm", "--network", "none", "--memory=1g"],
        container_timeout="2h",
        sandbox={"qos": "batch", "env": {"HIDDEN": "from the trajectory"}},
    )
    result = env.execute({"command": "echo $PWD $WORD $PASSED; echo ${UNSET-none} >&2; exit 3"})
    assert result == {"output": "/testbed wins on\nnone\n", "returncode": 3, "exception_info": ""}
    [info] = server.sandboxes()
    assert (info["network_rules"], info["memory_limit_mb"], info["qos"]) == ({}, 1024, "batch")
    assert env.get_template_vars()["node"] == "sandbox"
    assert env.sandbox.id == info["id"] and "HIDDEN" not in json.dumps(env.serialize())
    env.cleanup()
    assert server.sandboxes() == []


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"run_args": ["--privileged"]}, "cannot honour the Docker flag '--privileged'"),
        ({"sandbox": {"memory": 1}}, "no setting 'memory'"),
        ({"imgae": "base"}, "imgae"),
    ],
)
def test_a_setting_that_would_be_lost_is_refused(settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        environment(**settings)


def test_what_the_agent_gets_wrong_is_an_observation():
    env = environment(cwd="/work")
    slow = env.execute({"command": "echo early; sleep 600"}, timeout=2)
    assert (slow["output"], slow["returncode"]) == ("early\n", -1)
    assert "timed out" in slow["exception_info"]
    assert env.execute({"command": f"{SUBMIT}; false"})["returncode"] == 1
    assert env.execute({"command": "echo \0"})["returncode"] == 126
    assert env.execute({"command": "echo \ud800"})["returncode"] == 126
    env.execute({"command": "rmdir /work"})
    assert "/work" in env.execute({"command": "true"})["output"]
    with pytest.raises(Submitted):
        env.execute({"command": SUBMIT}, cwd="/")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_platform_fault_ends_the_agent_and_is_no_observation(server, fault):
    model = DeterministicModel(outputs=script(HANG, SUBMIT))
    agent = DefaultAgent(model, environment(timeout=600), system_template="", instance_template="")
    with fault_during_hang(server, fault), pytest.raises(PlatformError):
        agent.run()
    assert [message["role"] for message in agent.messages[2:]] == ["assistant", "exit"]
    assert agent.serialize()["info"]["exit_status"] == "PlatformError"


@pytest.fixture
def own_server(start_server, monkeypatch):
    server = start_server("fair_clock.max_stall_ratio = 1")
    monkeypatch.setenv("DSEC_URL", server.url)
    monkeypatch.setenv("DSEC_API_KEY", server.api_key)
    return server


def test_dsec_down_is_a_platform_fault(own_server):
    def down_and_up(server, _):
        server.down()
        server.start()

    env = environment(timeout=600)
    with fault_during_hang(own_server, down_and_up), pytest.raises(PlatformError):
        env.execute({"command": HANG})
    env.cleanup()


def test_a_fault_outlasts_the_platforms_recovery(own_server):
    def be_away_at_the_timeout(server, _):
        server.kill()
        wait_until(lambda: not server.sandbox_process(HANG), "the command's end", timeout_s=300)
        server.start()

    env = environment(timeout=3)
    with fault_during_hang(own_server, be_away_at_the_timeout), pytest.raises(PlatformError):
        env.execute({"command": HANG})
    assert env.sandbox.run_shell("true").ok
    with pytest.raises(PlatformError, match="stalled"):
        env.execute({"command": "true"})
    env.cleanup()


def test_the_sandbox_stops_when_the_program_exits(server):
    program = f"from {ENVIRONMENT.rpartition('.')[0]} import *; e = DSecEnvironment(image='base')"
    assert run_python("-W", "error::ResourceWarning", "-c", program).stderr == ""
    assert server.sandboxes() == []


def test_the_swebench_runner_writes_no_prediction_for_a_fault(server, tmp_path):
    (tmp_path / "data").mkdir()
    instances = [
        {"instance_id": name, "problem_statement": "", "image_name": "base", "setup": setup}
        for name, setup in (("sound", "true"), ("struck", HANG))
    ]
    dataset = tmp_path / "data/test.jsonl"
    dataset.write_text("\n".join(map(json.dumps, instances)))
    config = {
        "model": {"model_class": "deterministic", "outputs": script(f"{SUBMIT}; pwd")},
        "environment": {"timeout": 600},
        "run": {"env_startup_command": "{{setup}}"},
    }
    (tmp_path / "scripted.yaml").write_text(json.dumps(config))

    def run():
        flags = ["--subset", dataset.parent, "--split", "test", "-o", tmp_path / "out", "-m", "m"]
        flags += ["-c", "swebench.yaml", "-c", tmp_path / "scripted.yaml"]
        run_python("-m", "libdsec.adapters.mini_swebench", *flags)
        predictions = json.loads((tmp_path / "out/preds.json").read_text())
        return {name: each["model_patch"] for name, each in predictions.items()}

    with fault_during_hang(server, FAULTS[0]):
        assert run() == {"sound": "/testbed\n"}
    dataset.write_text(dataset.read_text().replace(HANG, "true"))
    assert run() == {"sound": "/testbed\n", "struck": "/testbed\n"}
