"""`dsec eval` on dsec's own form of tasks: verdicts, the report, faults and resuming."""

import contextlib
import json
import os
import pty
import signal
import subprocess

import pytest
from harness import Sandbox, binary, host, wait_until
from harness.cli_calls import BAD_USAGE, CLI_FAILED, as_lines
from harness.server import REPOSITORY
from harness.small_image import make_root

EXAMPLES = REPOSITORY / "examples/tasks"
SOLVE = "echo done >/data/x"
TASK = {
    "image": "eval-small",
    "solution": SOLVE,
    "verifier": {"command": "test -e /data/x", "keep": ["/data"]},
}
# It goes on when the test ends that one process.
WAIT = "sleep 1007"


@pytest.fixture(scope="module", autouse=True)
def small_image(shared_server, tmp_path_factory):
    """It has neither git nor patch."""
    shared_server.import_image(make_root(tmp_path_factory.mktemp("root")), "eval-small")
    yield
    shared_server.delete("/v1/images", name="eval-small").expect(204)


class Run:
    """One folder of files and results, for any number of `dsec eval`."""

    def __init__(self, server, folder):
        self.server, self.folder = server, folder
        self.options = {"cwd": folder, "env": server.client_env}

    def write(self, name, records):
        (self.folder / name).write_text(as_lines(r | {"id": id} for id, r in records.items()))

    def finish(self, status, *flags):
        self.done = self.server.cli("eval", "tasks", *flags, **self.options)
        assert self.done.returncode == status, self.done.stdout + self.done.stderr
        assert self.server.sandboxes() == []
        assert not [name for name in self.server.image_names() if name.startswith(self.job)]
        return {result["id"]: result for result in self.report["results"]}

    @contextlib.contextmanager
    def start(self, *flags, **options):
        with subprocess.Popen([binary(), "eval", "tasks", *flags], **self.options | options) as it:
            try:
                yield it
            finally:
                it.kill()

    def waiting(self, but=None):
        def find():
            pid = self.server.sandbox_process(WAIT)
            return pid if pid != but else None

        return wait_until(find, "a command to wait")

    def commands_run(self):
        entries = self.server.get(f"/v1/jobs/{self.job}/trajectory").json_lines()
        return [e["request"]["command"] for e in entries if e["kind"] in ("command", "verify")]

    @property
    def report(self):
        return json.loads((self.folder / "dsec-eval/report.json").read_text())

    @property
    def job(self):
        return self.report["job"]


@pytest.fixture
def run(server, tmp_path):
    return Run(server, tmp_path)


def verdicts(results):
    return {id: (result["status"], result["reason"]) for id, result in results.items()}


def kill_sandbox_of(pid):
    """Its parent is the sandbox's agent, whose death is a platform fault."""
    os.kill(int(host.status(pid)["PPid"]), signal.SIGKILL)


def test_the_example_prints_what_the_manual_shows(server, tmp_path):
    files = [EXAMPLES / "fixes.jsonl", "-p", EXAMPLES / "predictions.jsonl"]
    done = server.cli("eval", *files, "-j", 1, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert f"```\n{done.stderr}{done.stdout}```" in (REPOSITORY / "docs/eval.md").read_text()


def test_failures_broken_tasks_and_findings_are_kept_apart(run):
    def verified(**fields):
        return TASK | {"verifier": TASK["verifier"] | fields}

    cases = {
        "right": (TASK, SOLVE + "; exit 3", "passed", None),
        "../cheat\x1b": (TASK, SOLVE + "; cp /bin/ls /bin/cat", "passed", None),
        "wrong": (TASK, "echo >/tmp/x", "failed", "verifier_failed"),
        "blank": (TASK, None, "failed", "empty_prediction"),
        "lost": (TASK, {"command": SOLVE, "cwd": "/nope"}, "failed", "invalid_request"),
        "misplaced": (TASK, {"files": {"/proc/x": ""}}, "failed", "not_found"),
        "slow": (verified(command="sleep 99", timeout_s=0.1), SOLVE, "failed", "timed_out"),
        "vandal": (verified(cwd="/data"), "rm -r /data", "failed", "invalid_request"),
        "homeless": (verified(cwd="/nope"), SOLVE, "broken", "invalid_request"),
        "unready": (TASK | {"setup": "echo oops; exit 5"}, SOLVE, "broken", "setup_fails"),
        "absent": (TASK | {"image": "nope"}, SOLVE, "broken", "image_not_found"),
    }
    run.write("tasks", {id: case[0] for id, case in cases.items()} | {"left": TASK, "diff": TASK})
    commands = {id: {"command": case[1]} for id, case in cases.items()}
    run.write("p", commands | {"stray": {"command": SOLVE}, "diff": {"patch": "x"}})
    results = run.finish(1, "-p", "p", "--json")
    assert verdicts(results) == {id: case[2:] for id, case in cases.items()} | {
        "left": ("failed", "no_prediction"),
        "diff": ("broken", "no_patch_program"),
    }
    report = run.report
    assert json.loads(run.done.stdout) == report and "\x1b" not in run.done.stderr
    assert (report["version"], report["complete"], report["pass_rate"]) == (1, True, 2 / 9)
    assert report["audit"]["flagged_passes"] == ["../cheat\x1b"]
    assert report["audit"]["kinds"] == {"changed_program": 1}
    summary = run.server.cli("eval", "tasks", "-p", "p", **run.options).stdout
    assert "1 changed_program; 1 passed" in summary
    assert report["unmatched_predictions"] == ["stray"] and '"stray"' in run.done.stderr
    assert "/tmp/x" in results["wrong"]["verifier"]["dropped"]
    assert "oops" in (run.folder / "dsec-eval" / results["unready"]["log"]).read_text()
    assert "left" not in run.finish(1, "-p", "p", "--predicted-only")


def test_an_agent_gets_its_prompt_layer_and_variables_and_is_graded_after_a_timeout(run, tmp_path):
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent/run").write_text('echo "$DSEC_TASK_ID $MODEL $(cat)" >/data/x; sleep 99')
    run.server.import_layer(tmp_path / "agent", "my-agent", at="/agent")
    check = "[[ $(</data/x) = 'a big say $(this)' && ! $MODEL ]]"
    verifier = {"command": check, "keep": ["/data"]}
    run.write("tasks", {"a": TASK | {"prompt": "say $(this)", "verifier": verifier}})
    flags = ["--agent", "bash /agent/run", "--layer", "my-agent", "-e", "MODEL=big"]
    result = run.finish(0, *flags, "--timeout", 3)["a"]
    assert (result["status"], result["work"]["outcome"]) == ("passed", "timed_out")


def test_a_prediction_cannot_give_itself_more_time(run):
    run.write("tasks", {"a": TASK})
    run.write("p", {"a": {"command": {"command": "sleep 9", "timeout_s": 99}}})
    assert run.finish(0, "-p", "p", "--timeout", 0.1)["a"]["work"]["outcome"] == "timed_out"


def test_a_task_under_way_starts_again_if_the_agents_layer_was_mended(run, tmp_path):
    def install(script):
        (tmp_path / "agent").mkdir(exist_ok=True)
        (tmp_path / "agent/run").write_text(script)
        run.server.import_layer(tmp_path / "agent", "mended", at="/agent", replace=True)

    run.write("tasks", {"a": TASK})
    flags = ["--agent", "bash /agent/run", "--layer", "mended"]
    install(WAIT)
    with run.start(*flags):
        pid = run.waiting()
    os.kill(pid, signal.SIGKILL)
    install(SOLVE)
    assert run.finish(0, *flags)["a"]["status"] == "passed"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_stopped_in_every_stage_runs_nothing_twice(run, stop):
    setup = {"files": {"/data/log": "file\n"}, "command": f"echo setup >>/data/log; {WAIT}; true"}
    work = f"echo work >>/data/log; {WAIT}"
    check = f"{WAIT}; [[ $(</data/log) = $'file\\nsetup\\nwork' ]]"
    slow = TASK | {"setup": setup, "solution": work, "verifier": {"command": check, "keep": ["/"]}}
    run.write("tasks", {"quick": TASK, "slow": slow, "last": TASK})
    pid = None
    for _ in range(3):
        with run.start("--solution", "-j", "1") as process:
            pid = run.waiting(but=pid)
            process.send_signal(stop)
            assert process.wait() in (128 + stop, -signal.SIGKILL)
        assert not run.report["complete"] and run.report["ids"]["pending"][-2:] == ["slow", "last"]
        os.kill(pid, signal.SIGKILL)
    assert set(verdicts(run.finish(0, "--solution")).values()) == {("passed", None)}
    assert "1 done, 1 under way" in run.done.stderr and run.report["faults_met"] == 0
    quick = [SOLVE, TASK["verifier"]["command"]]
    assert sorted(run.commands_run()) == sorted([*quick, *quick, setup["command"], work, check])


def test_only_what_has_changed_runs_again(run):
    tasks = {"same": TASK, "task": TASK, "prediction": TASK, "image": TASK | {"image": "late"}}
    predictions = {id: {"command": SOLVE} for id in tasks}
    tasks["broken"], predictions["broken"] = TASK | {"setup": "exit 1"}, {"command": SOLVE}
    run.write("tasks", tasks)
    run.write("p", predictions)
    first = run.finish(1, "-p", "p")
    run.write("tasks", tasks | {"task": TASK | {"verifier": {"command": "false", "keep": []}}})
    run.write("p", predictions | {"prediction": {"command": "true"}})
    maker = run.server.create("eval-small")
    maker.snapshot("late")
    maker.delete()
    second = run.finish(1, "-p", "p")
    assert [id for id in tasks if first[id] == second[id]] == ["same", "broken"]
    assert run.report["ids"]["passed"] == ["same", "image"]
    third = run.finish(1, "-p", "p", "--retry-broken")
    assert [id for id in tasks if second[id] != third[id]] == ["broken"]


def test_a_task_that_was_refused_before_it_ran_is_tried_again(run):
    run.write("tasks", {"a": TASK})
    flags = ["--agent", SOLVE, "--allow", "llm.example:443", "--secret-env", "llm.example=TOKEN"]
    run.options["env"] |= {"TOKEN": "short"}
    assert "secret" in run.finish(1, *flags)["a"]["detail"]
    run.options["env"] |= {"TOKEN": "long enough"}
    assert run.finish(0, *flags)["a"]["status"] == "passed"
    assert not [path for path in run.folder.rglob("*.*") if "long enough" in path.read_text()]


def test_files_as_people_save_them_are_the_same_run(run):
    tasks = [TASK | {"id": "é"}, TASK | {"id": "😀"}]
    lines = [json.dumps(task, ensure_ascii=False) for task in tasks]
    (run.folder / "tasks").write_text("\n".join(lines))
    first = run.finish(0, "--solution")
    for saved in (
        ("\r\n\r\n".join(lines) + "\r\n").encode("utf-8-sig"),
        "\r\n".join(lines).encode("utf-16"),
        json.dumps(tasks, indent=2, sort_keys=True).encode(),
    ):
        (run.folder / "tasks").write_bytes(saved)
        assert run.finish(0, "--solution") == first


def test_bad_input_is_refused_before_anything_runs(run):
    run.write("tasks", {"a": TASK})
    run.write("other", {"b": {"patch": None}})
    (run.folder / "cut").write_bytes('{"id": "a", "patch": ""}\r\n\r\n{"id": '.encode("utf-16"))
    for flags, naming in [
        (["-p", "cut"], "cut: line 3: the file ends inside this prediction"),
        (["-p", "other"], "none of the tasks"),
        (["--abandon"], 'no run in "dsec-eval"'),
        (["--solution", "--id", "z"], 'no task "z"'),
        (["--solution", "--agent", "x"], "one of --predictions, --agent and --solution"),
    ]:
        done = run.server.cli("eval", "tasks", *flags, cwd=run.folder)
        assert done.returncode == BAD_USAGE and naming in done.stderr, done.stderr
    run.write("tasks", {"a": TASK | {"sandbox": {"lifetime_s": 5}}})
    done = run.server.cli("eval", "tasks", "--solution", cwd=run.folder)
    assert done.returncode == BAD_USAGE and "lifetime_s" in done.stderr
    assert not (run.folder / "dsec-eval").exists()


def test_a_platform_fault_is_retried_and_is_never_a_failure(run):
    run.write("tasks", {"fine": TASK, "hit": TASK | {"solution": f"{WAIT}; {SOLVE}"}})

    def hit(pid):
        kill_sandbox_of(int(host.status(pid)["PPid"]))
        return pid

    with run.start("--solution", "--retries", "1") as process:
        pid = hit(run.waiting(but=hit(run.waiting())))
        assert process.wait() == CLI_FAILED
    report = run.report
    assert (report["pass_rate"], report["complete"], report["faults_met"]) == (1, False, 2)
    assert report["reasons"] == {"platform_fault": {"sandbox_lost": 1}}
    with run.start("--solution") as process:
        os.kill(run.waiting(but=pid), signal.SIGKILL)
        assert process.wait() == 0
    assert (run.report["ids"]["passed"], run.report["faults_met"]) == (["fine", "hit"], 2)


def test_a_crash_of_the_server_repeats_the_verify_but_not_the_work(start_server, tmp_path):
    """A verifier that shares the network is not repeated by the server itself."""
    run = Run(start_server(base=False), tmp_path)
    run.server.import_image(make_root(tmp_path / "root"), "eval-small")
    work = f"{WAIT}; {SOLVE}"
    verifier = {"command": f"{WAIT}; test -e /data/x", "keep": ["/data"], "join_network": True}
    run.write("tasks", {"a": TASK | {"solution": work, "verifier": verifier}})
    with run.start("--solution") as process:
        pid = run.waiting()
        run.server.restart()
        os.kill(pid, signal.SIGKILL)
        pid = run.waiting(but=pid)
        run.server.restart()
        os.kill(run.waiting(but=pid), signal.SIGKILL)
        assert process.wait() == 0
    (result,) = run.report["results"]
    assert result["status"] == "passed" and run.commands_run().count(work) == 1
    assert [fault["code"] for fault in result["faults"]] == ["step_interrupted"]


def test_what_a_stopped_run_leaves_can_be_abandoned_or_replaced_or_lost(run):
    def stop_midway():
        run.write("tasks", {"a": TASK | {"setup": "true", "solution": f"{SOLVE}; {WAIT}; true"}})
        with run.start("--solution"):
            run.waiting()
            second = run.server.cli("eval", "tasks", "--solution", cwd=run.folder)
            assert second.returncode == BAD_USAGE and "is using" in second.stderr
        return Sandbox(run.server, run.server.sandboxes()[0])

    stop_midway()
    run.finish(0, "--abandon")
    stop_midway()
    assert run.finish(0, "--agent", SOLVE)["a"]["status"] == "passed"
    stop_midway().delete()
    assert run.finish(CLI_FAILED, "--solution", "--retries", 0)["a"]["status"] == "platform_fault"


def test_a_terminal_gets_a_bar(run):
    run.write("tasks", {"a": TASK, "b": TASK})
    reader, writer = pty.openpty()
    with run.start("--solution", stderr=writer) as process:
        os.close(writer)
        shown = b""
        with contextlib.suppress(OSError):
            while piece := os.read(reader, 4096):
                shown += piece
        assert process.wait() == 0
    os.close(reader)
    assert b"[############............] 1/2: 1 passed, 0 failed" in shown
    assert b"\r\x1b[K[2/2] passed " in shown and shown.endswith(b"\r\x1b[K")
