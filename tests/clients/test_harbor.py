"""Real Harbor trials and jobs on `DSecEnvironment`."""

import asyncio
import contextlib
import json
import shutil

import pytest
from clients.adapting import FAULTS, HANG, fault_during_hang, pointed_at, run_example, run_python
from harness.small_image import make_root
from libdsec import RequestError

pytest.importorskip("harbor")

from harbor.agents.nop import NopAgent
from harbor.models.trial.config import AgentConfig, EnvironmentConfig, TaskConfig, TrialConfig
from harbor.trial.trial import Trial

ENVIRONMENT = "libdsec.adapters.harbor:DSecEnvironment"
PREBUILT = '[environment]\ndocker_image = "base"\nnetwork_mode = "no-network"\n'
GRADE = "if [ -e /tmp/solved ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"

needs_buildah = pytest.mark.skipif(not shutil.which("buildah"), reason="buildah is not installed")


@pytest.fixture(autouse=True)
def pointed(server, monkeypatch, tmp_path):
    with pointed_at(server, monkeypatch, tmp_path):
        yield


@pytest.fixture
def make_task(tmp_path):
    def make(toml=PREBUILT, *, solve="touch /tmp/solved", test=GRADE, files=None):
        contents = {
            "instruction.md": "Make /tmp/solved.",
            "task.toml": toml,
            "solution/solve.sh": f"#!/bin/bash\n{solve}\n",
            "tests/test.sh": f"#!/bin/bash\n{test}\n",
            **(files or {}),
        }
        for folder in ("environment", "solution", "tests"):
            (tmp_path / "task" / folder).mkdir(parents=True, exist_ok=True)
        for name, text in contents.items():
            (tmp_path / "task" / name).write_text(text)
        return tmp_path / "task"

    return make


def run_trial(task, agent="oracle", **environment):
    """`agent` is one of Harbor's, or a coroutine function that gets the environment."""

    async def run():
        config = TrialConfig(
            task=TaskConfig(path=task),
            agent=AgentConfig(name="nop" if callable(agent) else agent),
            environment=EnvironmentConfig(import_path=ENVIRONMENT, **environment),
            trials_dir=task.parent / "trials",
        )
        trial = await Trial.create(config)
        if callable(agent):
            assert isinstance(trial.agent, NopAgent)
            trial.agent.run = lambda instruction, environment, context: agent(environment)
        return await trial.run()

    return asyncio.run(run())


def reward_of(result):
    assert result.exception_info is None, result.exception_info.exception_traceback
    assert result.reward_valid
    return result.verifier_result.rewards["reward"]


def assert_void(result):
    assert result.verifier_result is None and not result.reward_valid
    assert result.exception_info.exception_type == "RuntimeRequestError"
    assert result.exception_info.policy.should_retry


@needs_buildah
def test_the_example_builds_its_task_and_terminus_solves_it_in_tmux():
    assert run_example("harbor_trial").endswith("rewards: {'reward': 1.0}\n")


def test_a_solution_earns_one_and_doing_nothing_earns_zero(make_task):
    assert reward_of(run_trial(make_task())) == 1
    assert reward_of(run_trial(make_task(), "nop")) == 0


@needs_buildah
def test_a_dockerfile_is_built_once_and_again_when_it_changes(server, make_task, tmp_path):
    server.import_image(make_root(tmp_path / "root", "sh"), "small")
    toml = '[environment]\nnetwork_mode = "no-network"\n'
    test = "cat /grade > /logs/verifier/reward.txt"
    for grade in (0.25, 0.5):
        dockerfile = f"FROM small\nRUN echo {grade} > /grade\n"
        task = make_task(toml, test=test, files={"environment/Dockerfile": dockerfile})
        assert reward_of(run_trial(task, "nop")) == grade

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DSEC_BINARY", str(tmp_path / "absent"))
        assert reward_of(run_trial(task, "nop")) == 0.5
        forced = run_trial(task, "nop", force_build=True).exception_info
        assert "needs the dsec program" in forced.exception_message

    task = make_task(
        toml, files={"environment/Dockerfile": "FROM small\nRUN echo o$((0))ps; exit 3"}
    )
    failure = run_trial(task).exception_info
    assert failure.exception_type == "SandboxBuildFailedError"
    assert "o0ps" in failure.exception_message


def test_the_tasks_settings_reach_the_sandbox(server, make_task):
    toml = f"""{PREBUILT}
        cpus = 0.5
        memory_mb = 300
        storage_mb = 700
        workdir = "/app"
        env = {{WORD = "plum"}}
        [agent]
        user = "user"
        network_mode = "allowlist"
        allowed_hosts = ["mirror", "*.example.test", "192.0.2.0/24"]
    """

    async def agent(environment):
        result = await environment.exec("echo $(whoami) $PWD $WORD $(cat seed); touch /tmp/solved")
        assert result.stdout == "user /app plum loose\n"
        [info] = server.sandboxes(label="harness=harbor")
        limits = [info[name] for name in ("cpu_cores_limit", "memory_limit_mb", "disk_limit_mb")]
        assert (limits, info["qos"]) == ([0.5, 300, 700], "batch")
        assert set(info["network_rules"]) == {"mirror.", "*.example.test", "192.0.2.0/24"}

    task = make_task(toml, files={"environment/seed": "loose"})
    assert reward_of(run_trial(task, agent, kwargs={"sandbox": {"qos": "batch"}})) == 1


def test_files_and_timeouts_behave_as_on_docker(server, make_task, tmp_path):
    program = tmp_path / "program"
    program.write_text("#!/bin/sh\ntouch /tmp/solved; echo kept > /logs/artifacts/note\n")
    program.chmod(0o755)

    async def agent(environment):
        assert server.sandboxes()[0]["network_rules"] == {"*": True}
        await environment.upload_file(program, "/opt")
        assert (await environment.exec("/opt/program")).return_code == 0
        await environment.download_file("/opt/program", tmp_path / "back")
        with pytest.raises(FileNotFoundError):
            await environment.download_dir("/missing", tmp_path / "missing")
        with pytest.raises(RuntimeError, match="timed out"):
            await environment.exec("sleep 600", timeout_sec=1)

    assert reward_of(run_trial(make_task('[environment]\ndocker_image = "base"'), agent)) == 1
    assert (tmp_path / "back").read_text() == program.read_text()
    assert [path.read_text() for path in tmp_path.glob("trials/*/artifacts/**/note")] == ["kept\n"]


def test_sparse_files_cannot_fill_the_hosts_disk(make_task, tmp_path):
    async def agent(environment):
        await environment.exec("mkdir /out; for n in 1 2 3; do truncate -s 12M /out/$n; done")
        await environment.download_file("/out/1", tmp_path / "one")
        with pytest.raises(RequestError, match="too_large"):
            await environment.download_dir("/out", tmp_path / "all")

    assert reward_of(run_trial(make_task(f"{PREBUILT}storage_mb = 16"), agent)) == 0


def test_an_agent_that_runs_out_of_time_is_still_graded(make_task):
    result = run_trial(make_task(f"{PREBUILT}[agent]\ntimeout_sec = 2", solve=HANG))
    assert result.exception_info.exception_type == "AgentTimeoutError"
    assert result.reward_valid and result.verifier_result.rewards == {"reward": 0}


def test_what_dsec_cannot_run_is_refused_by_name(make_task):
    with pytest.raises(ValueError, match="no setting 'memory'"):
        run_trial(make_task(), kwargs={"sandbox": {"memory": 1}})
    with pytest.raises(ValueError, match="mounts no folder"):
        run_trial(make_task(), mounts=[{"type": "bind", "source": "/srv", "target": "/srv"}])
    with pytest.raises(ValueError, match="a task is one container"):
        run_trial(make_task(files={"environment/docker-compose.yaml": "services: {}"}))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("phase", ["solve", "test"])
def test_a_platform_fault_gives_no_reward(server, make_task, phase, fault):
    with fault_during_hang(server, fault):
        assert_void(run_trial(make_task(**{phase: HANG})))


@pytest.mark.parametrize("mode", ["shared", "separate"])
def test_a_fault_that_the_agent_swallows_gives_no_reward_either(server, make_task, mode):
    async def agent(environment):
        with contextlib.suppress(Exception):
            await environment.exec(HANG)

    task = make_task(f'{PREBUILT}[verifier]\nenvironment_mode = "{mode}"')
    assert reward_of(run_trial(task, "nop")) == 0
    with fault_during_hang(server, FAULTS[0]):
        assert_void(run_trial(task, agent))


def test_a_job_from_the_command_line_leaves_a_fault_out_of_its_mean(server, make_task, tmp_path):
    task = make_task(solve=HANG)

    def fault(server, pid):
        make_task()  # The second attempt gets the real solution.
        FAULTS[0](server, pid)

    flags = ["--path", task, "--agent", "oracle", "--env", ENVIRONMENT, "-k", 2, "-n", 1]
    with fault_during_hang(server, fault):
        run_python("-m", "harbor.cli.main", "run", *flags, "--jobs-dir", tmp_path / "jobs")
    [summary] = tmp_path.glob("jobs/*/result.json")
    [stats] = json.loads(summary.read_text())["stats"]["evals"].values()
    assert (stats["n_trials"], stats["n_errors"], stats["metrics"]) == (1, 1, [{"mean": 1.0}])
