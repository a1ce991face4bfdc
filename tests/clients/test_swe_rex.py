"""`DSecDeployment` through SWE-ReX's own interfaces, with a new event loop for each call."""

import gc
from asyncio import run

import pytest
from clients.adapting import FAULTS, HANG, fault_during_hang, pointed_at, run_example
from harness import wait_until
from libdsec import PlatformError

pytest.importorskip("swerex")

from libdsec.adapters.swe_rex import DSecDeployment, DSecDeploymentConfig
from swerex import exceptions
from swerex.deployment.config import get_deployment
from swerex.runtime import abstract as rex
from swerex.runtime.local import LocalRuntime

PROMPT = {"is_interactive_command": True, "expect": [">>> "], "timeout": 60}


@pytest.fixture(autouse=True)
def pointed(server, monkeypatch, tmp_path):
    with pointed_at(server, monkeypatch, tmp_path):
        yield


@pytest.fixture
def runtime():
    deployment = DSecDeployment(docker_args=["--network=none"])
    run(deployment.start())
    run(deployment.runtime.create_session(rex.CreateBashSessionRequest()))
    yield deployment.runtime
    run(deployment.stop())


def bash(runtime, command, **options):
    return run(runtime.run_in_session(rex.BashAction(command=command, **options)))


def execute(runtime, command, **options):
    return run(runtime.execute(rex.Command(command=command, **options)))


def test_the_example_keeps_its_state():
    assert run_example("swe_rex_session") == "6 in /tmp\n42\n"


def test_a_session_answers_as_swe_rexs_own_does(runtime):
    commands = [
        "word=plum; greet() { echo hi $1; }; alias twice='echo two'; cd /usr",
        "greet $word; pwd",
        "twice",
        "echo out; echo err >&2; (exit 7)",
        "cat <<'END'\n$a `b`\nEND",
        "echo a\necho b",
        "# only a comment",
        r"printf '\033[31mred\033[0m \xff\n'",
    ]

    def answers(runtime):
        observations = [bash(runtime, command, check="silent") for command in commands]
        return [(each.output.strip(), each.exit_code) for each in observations]

    local = LocalRuntime()
    run(local.create_session(rex.CreateBashSessionRequest(startup_timeout=60)))
    try:
        assert answers(runtime) == answers(local)
    finally:
        run(local.close())


def test_failures_raise_swe_rexs_errors(runtime):
    with pytest.raises(exceptions.NonZeroExitCodeError, match=r"^setup: .*exit code 1"):
        bash(runtime, "false", error_msg="setup")
    assert bash(runtime, "false", check="ignore").exit_code is None
    with pytest.raises(exceptions.BashIncorrectSyntaxError) as syntax:
        bash(runtime, "touch /tmp/ran\nif")
    assert "syntax error" in syntax.value.extra_info["bash_stderr"]
    with pytest.raises(exceptions.CommandTimeoutError):
        bash(runtime, "word=kept; sleep 600", timeout=1)
    run(runtime.run_in_session(rex.BashInterruptAction()))
    assert bash(runtime, "echo $word; ls /tmp").output == "kept\n"


def test_sessions_are_apart_and_start_again_from_their_sources(server, runtime):
    run(runtime.write_file(rex.WriteFileRequest(path="/opt/rc", content="word=sourced; echo hi")))
    request = rex.CreateBashSessionRequest(session="second", startup_source=["/opt/rc"])
    assert run(runtime.create_session(request)).output == "hi\n"
    with pytest.raises(exceptions.SessionExistsError):
        run(runtime.create_session(request))
    assert bash(runtime, "echo $word").output == "\n"
    assert bash(runtime, "word=changed; exit 0", session="second").failure_reason
    assert bash(runtime, f"{HANG} & echo $word", session="second").output == "sourced\n"

    wait_until(lambda: server.sandbox_process(HANG), "the job to start")
    run(runtime.close_session(rex.CloseBashSessionRequest(session="second")))
    wait_until(lambda: not server.sandbox_process(HANG), "the job to end")
    with pytest.raises(exceptions.SessionDoesNotExistError):
        bash(runtime, "true", session="second")


def test_an_interactive_program_can_time_out_and_be_interrupted(server, runtime):
    assert bash(runtime, "python3 -q", **PROMPT).expect_string == ">>> "
    with pytest.raises(exceptions.CommandTimeoutError):
        bash(
            runtime, f"import subprocess; subprocess.run({HANG.split()})", **PROMPT | {"timeout": 1}
        )
    wait_until(lambda: server.sandbox_process(HANG), "the child to start")
    stopped = run(runtime.run_in_session(rex.BashInterruptAction(expect=[">>> "], timeout=60)))
    assert "KeyboardInterrupt" in stopped.output
    assert bash(runtime, "6 * 7", **PROMPT).output == "42"

    run(runtime.run_in_session(rex.BashInterruptAction()))  # Python outlives Ctrl-C.
    assert not server.sandbox_process("python3 -q")
    assert bash(runtime, "echo back", is_interactive_command=True).output == "back"


def test_a_command_is_not_typed_at_a_program_that_has_ended(runtime):
    bash(runtime, f"echo ready; exec {HANG}", **PROMPT | {"expect": ["ready"]})
    [program] = run(runtime.sandbox.list_processes())
    run(program.signal("SIGKILL"))
    run(program.wait(60))
    assert bash(runtime, "echo next", is_interactive_command=True).output == "next"


def test_commands_outside_a_session(runtime):
    result = execute(
        runtime, "echo $A $PWD; echo e >&2; exit 3", shell=True, env={"A": "1"}, cwd="/usr"
    )
    assert (result.stdout, result.stderr, result.exit_code) == ("1 /usr\n", "e\n", 3)
    assert execute(runtime, ["echo", "$A; b"]).stdout == "$A; b\n"
    assert execute(runtime, "echo e >&2", shell=True, merge_output_streams=True).stdout == "e\n"
    with pytest.raises(exceptions.NonZeroExitCodeError):
        execute(runtime, "false", check=True)
    with pytest.raises(exceptions.CommandTimeoutError):
        execute(runtime, ["sleep", "600"], timeout=0.5)


def test_files_and_folders(runtime, tmp_path):
    tool = tmp_path / "tools/bin/tool"
    tool.parent.mkdir(parents=True)
    tool.write_text("#!/bin/sh\nprintf 'caf\\351\\r\\n' >> /tmp/made\n")
    tool.chmod(0o755)
    for source, target in ((tmp_path / "tools", "/opt/tools"), (tool, "/opt/tool")):
        run(runtime.upload(rex.UploadRequest(source_path=str(source), target_path=target)))
    bash(runtime, "/opt/tools/bin/tool && /opt/tool")
    request = rex.ReadFileRequest(path="/tmp/made", encoding="latin-1")
    assert run(runtime.read_file(request)).content == "café\n" * 2
    with pytest.raises(FileNotFoundError):
        run(runtime.read_file(rex.ReadFileRequest(path="/missing")))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("options", [{"check": "silent"}, {"is_interactive_command": True}])
def test_a_platform_fault_is_raised_whatever_the_check(server, runtime, options, fault):
    with fault_during_hang(server, fault), pytest.raises(PlatformError) as raised:
        bash(runtime, HANG, **options)
    assert isinstance(raised.value, exceptions.SwerexException)
    assert not run(runtime.is_alive())
    with pytest.raises(PlatformError):
        run(runtime.read_file(rex.ReadFileRequest(path="/etc/passwd")))


def test_a_deployment_from_a_config_stops_when_it_is_dropped(server):
    deployment = get_deployment(DSecDeploymentConfig(image="base", sandbox={"qos": "batch"}))
    with pytest.raises(exceptions.DeploymentNotStartedError):
        run(deployment.is_alive())
    run(deployment.start())
    assert run(deployment.is_alive()) and server.sandboxes()[0]["qos"] == "batch"
    del deployment
    gc.collect()
    wait_until(lambda: not server.sandboxes(), "the sandbox to stop")
