"""`dsec verify`, and verifies in `dsec log` and `dsec replay`."""

import json

import pytest
from harness.cli_calls import CLI_FAILED, DIFFERS, output, replay


def test_it_passes_on_output_exit_code_and_files(agent, server, tmp_path):
    agent.output("echo new >src/main.py; echo x >docs/index")
    (tmp_path / "run").write_text(r"cat src/main.py -; printf '\377' >/tmp/r; echo $A >&2; exit 3")
    (tmp_path / "old").write_text("an earlier report")
    flags = ["-k", "/app/src", "-f", f"/t/run={tmp_path}/run", "-e", "A=b", "-i", "-"]
    flags += ["--collect", f"/tmp/r={tmp_path}/r", "--collect", f"/none={tmp_path}/old"]
    done = server.cli("verify", agent.id, *flags, "--", "sh", "/t/run", input="in")
    assert (done.returncode, done.stdout) == (3, "new\nin")
    assert done.stderr.startswith('b\ndsec: dropped "/app/docs/index"\ndsec: "/none" was not')
    assert ((tmp_path / "r").read_bytes(), (tmp_path / "old").read_text()) == (b"\xff", "")

    as_json = output(server, "verify", agent.id, "--keep-nothing", "--json", "--", "true")
    assert json.loads(as_json)["dropped"] == ["/app/docs/index", "/app/src/main.py"]


@pytest.mark.parametrize(
    ("arguments", "naming"),
    [
        ("--keep /app", 'after "--"'),
        ("-- true", "--keep"),
        ("--keep app -- true", "must start with /"),
        ("--keep /app --file /t -- true", "PATH=LOCAL"),
        ("--keep /app --file /t=/usr/bin/true -- true", "layer"),
    ],
)
def test_its_own_failure_is_told_from_that_of_the_tests(sandbox, server, arguments, naming):
    done = server.cli("verify", sandbox.id, *arguments.split())
    assert done.returncode == CLI_FAILED and naming in done.stderr, done.stderr


def test_a_verify_is_shown_and_replayed(agent, server):
    agent.output("echo set >up")
    agent.snapshot("replayed-base")
    agent.output("echo new >src/main.py; touch /opt/x")
    fields = {"keep": ["/app/src"], "files": {"/t": "hidden text"}, "collect": ["/t"]}
    agent.verify("cat src/main.py", **fields)
    agent.verify("cat up", base="replayed-base", **fields)
    shown = output(server, "log", agent.id)
    assert "cat src/main.py" in shown and "/opt/x" in shown and "hidden text" not in shown

    server.create().snapshot("replayed-base", replace=True)
    replay(server, agent, 0)
    for field, other in (("stdout", "old\n"), ("dropped", []), ("collected", {"/t": "x"})):
        entries = agent.trajectory()
        entries[-2]["result"][field] = other
        assert f"{field}:" in replay(server, entries, DIFFERS).stdout
