"""Real Inspect evals on the provider `dsec`, which Inspect finds by its entry point."""

import contextlib
import shutil

import pytest
from clients.adapting import FAULTS, HANG, fault_during_hang, pointed_at, run_example, run_python
from harness.small_image import make_root

pytest.importorskip("inspect_ai")

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash, bash_session, text_editor
from inspect_ai.util import OutputLimitExceededError, sandbox


@pytest.fixture(autouse=True)
def pointed(server, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with pointed_at(server, monkeypatch, tmp_path):
        yield


def evaluate(steps, calls=(), *, config=None, samples=None, **options):
    """The model makes each of `calls`, a tool's name and arguments, and then says "done"."""
    outputs = [ModelOutput.for_tool_call("mockllm", *call) for call in calls]
    outputs.append(ModelOutput.from_content("mockllm", "done"))
    for output in outputs:
        output.usage = ModelUsage()
    task = Task(
        dataset=samples or [Sample("go", target="done")],
        solver=steps,
        scorer=includes(),
        sandbox=("docker", config) if config else "docker",
    )
    model = get_model("mockllm/model", custom_outputs=outputs)
    [log] = eval(task, model=model, sandbox="dsec", log_dir="logs", display="none", **options)
    return log


def with_tools(*calls, tools=None, **options):
    return evaluate([use_tools(tools or bash(timeout=600)), generate()], calls, **options)


def in_a_sample(body, **options):
    """Runs the coroutine function `body` as the solver."""

    @solver
    def scripted():
        async def solve(state, _):
            await body()
            return state

        return solve

    return evaluate(scripted(), **options)


def succeeded(log):
    assert log.status == "success", log.error.traceback
    return log


def tool_messages(log):
    return [message for message in log.samples[0].messages if message.role == "tool"]


def write_compose(tmp_path, text):
    (tmp_path / "compose.yaml").write_text(text)
    return str(tmp_path / "compose.yaml")


def test_the_example_scores():
    assert run_example("inspect_eval") == "accuracy: 1.0\n"


def test_what_the_model_gets_wrong_is_shown_to_it():
    commands = ["echo oops; exit 3", "echo early; sleep 600", "echo \0", "head -c 11M /dev/zero"]
    calls = [("bash", {"command": command}) for command in commands]
    log = succeeded(with_tools(*calls, tools=bash(timeout=3)))
    failed, slow, malformed, long = tool_messages(log)
    assert "oops" in failed.text
    assert slow.error.type == "timeout" and "early" in slow.text
    assert "NUL" in malformed.text
    assert long.error.type == "limit"
    assert log.samples[0].scores["includes"].value == "C"


def test_the_tools_that_inspect_injects_work():
    calls = [
        ("text_editor", {"command": "create", "path": "/tmp/note", "file_text": "kept-42"}),
        ("bash_session", {"action": "type_submit", "input": "cat /tmp/note"}),
    ]
    log = succeeded(with_tools(*calls, tools=[text_editor(), bash_session()]))
    assert "kept-42" in tool_messages(log)[1].text


def test_odd_paths_raise_errors_that_inspect_shows_the_model():
    async def body():
        with pytest.raises(FileNotFoundError):
            await sandbox().read_file("/etc/passwd/below")
        with pytest.raises(PermissionError):
            await sandbox().read_file("/dev/zero")
        with pytest.raises(OutputLimitExceededError):
            await sandbox().exec(["head", "-c", "11M", "/dev/zero"])
        result = await sandbox().exec(["true"], cwd="/gone")
        assert result.returncode == 126 and "/gone" in result.stderr
        big = await sandbox().exec(["wc", "-c"], input=bytes(17 << 20), user="user")
        assert big.stdout == f"{17 << 20}\n"
        assert (await sandbox().exec(["ls", "-A", "/tmp"])).stdout == ""

    succeeded(in_a_sample(body))


def test_a_full_disk_is_shown_to_the_model(tmp_path):
    async def body():
        with pytest.raises(PermissionError, match="No space left"):
            await sandbox().write_file("/tmp/big", bytes(40 << 20))

    text = "services: {default: {image: base, x-dsec: {disk_limit_mb: 16}}}"
    succeeded(in_a_sample(body, config=write_compose(tmp_path, text)))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_platform_fault_is_the_samples_error_and_no_observation(server, fault):
    with fault_during_hang(server, fault):
        log = with_tools(("bash", {"command": HANG}), fail_on_error=False)
    [sample] = log.samples
    assert "dsec platform fault" in sample.error.message
    assert not sample.scores and log.results is None
    assert sum(event.event == "model" for event in sample.events) == 1


def test_a_fault_that_a_solver_swallows_still_fails_the_sample(server):
    async def body():
        with contextlib.suppress(Exception):
            await sandbox().exec(HANG.split())

    with fault_during_hang(server, FAULTS[0]):
        log = in_a_sample(body, fail_on_error=False)
    assert "dsec platform fault" in log.samples[0].error.message
    assert not log.samples[0].scores and log.results is None


def test_inspect_retries_a_sample_after_a_fault(server):
    with fault_during_hang(server, FAULTS[0]):
        log = succeeded(with_tools(("bash", {"command": HANG}), retry_on_error=1))
    assert len(log.samples[0].error_retries) == 1
    assert log.samples[0].scores["includes"].value == "C"


def test_a_sample_that_is_cut_short_leaves_no_sandbox():
    log = succeeded(with_tools(("bash", {"command": HANG}), time_limit=2))
    assert log.samples[0].limit.type == "time"


def test_the_services_of_a_compose_file_reach_each_other(server, tmp_path):
    text = """
        services:
          web:
            image: base
            working_dir: /srv
            command: sh -c 'echo $$WORD > page; exec python3 -m http.server 80'
            environment: {WORD: "${SAMPLE_METADATA_WORD}"}
            healthcheck: {test: [CMD, curl, -sf, "http://127.0.0.1/page"]}
            networks: [inner]
          agent:
            image: base
            x-default: true
            x-dsec: {qos: batch}
            depends_on: [web]
            user: user
            mem_limit: 256m
            cpus: 0.5
            networks: [inner]
        networks:
          inner: {internal: true}
    """

    async def body():
        result = await sandbox().exec(["sh", "-c", "whoami; curl -sS http://web/page"])
        assert result.stdout == "user\nplum\n", result.stderr
        assert await sandbox("web").read_file("page") == "plum\n"
        _, agent = server.sandboxes(label="harness=inspect")
        assert (agent["memory_limit_mb"], agent["cpu_cores_limit"]) == (256, 0.5)
        assert (agent["qos"], agent["network_rules"]) == ("batch", {})
        assert (await sandbox().connection()).command == f"dsec shell {agent['id']}"

    samples = [Sample("go", target="done", metadata={"word": "plum"})]
    succeeded(in_a_sample(body, config=write_compose(tmp_path, text), samples=samples))


@pytest.mark.parametrize(
    ("second", "complaint"),
    [
        ("{image: base, privileged: true}", "cannot honour privileged"),
        ("{image: missing}", '"missing" not found'),
        ("{image: base, healthcheck: {test: 'echo ill; false', interval: 1ms}}", "ill"),
    ],
)
def test_a_service_that_cannot_start_is_named_and_stops_the_others(tmp_path, second, complaint):
    config = write_compose(tmp_path, f"services: {{default: {{image: base}}, second: {second}}}")
    log = with_tools(config=config)
    assert log.status == "error" and complaint in log.error.message


def test_a_dockerfile_is_built_once_for_all_samples(server, tmp_path):
    if not shutil.which("buildah"):
        pytest.skip("buildah is not installed")
    server.import_image(make_root(tmp_path / "root", "sh"), "small")
    dockerfile = tmp_path / "task/Dockerfile"
    dockerfile.parent.mkdir()
    seen = []

    async def body():
        seen.append(await sandbox().read_file("/made"))

    for word in ("first", "second"):
        dockerfile.write_text(f"FROM small\nRUN echo {word} > /made\n")
        samples = [Sample("go", target="done") for _ in range(3)]
        succeeded(in_a_sample(body, config=str(dockerfile), samples=samples))
    assert seen == ["first\n"] * 3 + ["second\n"] * 3
    assert len([name for name in server.image_names() if name.startswith("inspect/task:")]) == 1


def test_sandboxes_that_were_kept_go_with_the_cleanup_command(server):
    other = server.create()
    succeeded(with_tools(sandbox_cleanup=False))
    assert len(server.sandboxes()) == 2
    run_python("-m", "inspect_ai._cli.main", "sandbox", "cleanup", "dsec")
    assert [each["id"] for each in server.sandboxes()] == [other.id]
    other.delete()
