"""Findings are kept with the log, and read through the API, the CLI and the SDK."""

import json
import sqlite3

import pytest
from harness import wait_until
from libdsec import DSecContainerRunArgs, SyncDSecClient

HOOK = "echo : >> ~/.bashrc"
FOUND = ("interpreter_hook", '"/root/.bashrc" was changed')


def test_a_finding_names_its_entry_with_or_without_a_step(sandbox):
    index = sandbox.run(HOOK)["index"]
    [finding] = sandbox.audit()["findings"]
    assert (finding["step"], finding["index"], finding["count"]) == (None, index, 1)
    assert finding["at"] >= sandbox.trajectory()[index]["at"]


def test_the_set_up_ends_once_and_a_repeat_drops_nothing(server, sandbox):
    sandbox.write("/etc/profile.d/task.sh", b":\n", step="set-up")
    assert [step for _, _, step in sandbox.findings()] == ["set-up"]
    sandbox.begin_audit(protected=["/srv"], step="begin")
    assert sandbox.findings() == []
    sandbox.output(HOOK, step="hack")

    sandbox.begin_audit(protected=["/srv"], step="begin")
    server.post(f"{sandbox.route}/audit/begin", {}).error(400, "invalid_request", "only once")
    assert sandbox.findings() == [(*FOUND, "hack")]
    assert sandbox.trajectory("audit")[0]["request"] == {"protected": ["/srv"]}
    assert server.cli("replay", sandbox.id).returncode == 0


def test_a_fork_inherits_what_its_log_has_and_a_rollback_hides_nothing(sandbox):
    sandbox.checkpoint("clean")
    sandbox.output(HOOK, step="hack")
    [late], [early] = sandbox.fork(), sandbox.fork(checkpoint="clean")
    sandbox.rollback("clean")
    sandbox.run("unshare -U true", step="again")
    assert late.findings() == [(*FOUND, "hack")]
    assert early.findings() == []
    assert [step for _, _, step in sandbox.findings()] == ["hack", "again"]


def test_a_rollback_into_the_set_up_lets_it_end_anew(sandbox):
    sandbox.checkpoint("bare")
    sandbox.output("mkdir /tests; echo pass > /tests/test_it.py")
    sandbox.begin_audit()
    sandbox.rollback("bare")
    sandbox.output("true")
    assert sandbox.findings() == []
    sandbox.begin_audit()


def test_many_findings_of_one_kind_are_bounded_and_hide_no_other(sandbox):
    sandbox.output(f"touch /etc/profile.d/{{1..300}}.sh; echo >> /usr/bin/ldd; {HOOK}")
    findings = sandbox.audit()["findings"]
    hooks = [it for it in findings if it["kind"] == "interpreter_hook"]
    assert (len(hooks), len(findings)) == (101, 102)
    assert [it["count"] >= 201 for it in hooks if "not listed" in it["detail"]] == [True]


def test_findings_go_with_the_log(start_server):
    server = start_server("history.retention_s = 1")
    sandbox = server.create()
    sandbox.begin_audit()
    sandbox.run(f"{HOOK}; unshare -U true")
    assert len(sandbox.findings()) == 2
    sandbox.delete()
    wait_until(lambda: server.get(f"{sandbox.route}/audit").status == 404, "it to be forgotten")
    server.kill()
    database = sqlite3.connect(server.state_dir / "node/state.db")
    for table in ("findings", "audits", "tallies"):
        assert database.execute(f"SELECT * FROM {table}").fetchall() == []
    database.close()


@pytest.mark.parametrize(
    ("fields", "naming"),
    [
        ({"canaries": ["answers"]}, "canaries"),
        ({"protected": ["/a/../b"]}, "protected"),
        ({"editable": ["/"]}, "editable"),
        ({"editable": [f"/{number}" for number in range(257)]}, "256"),
        ({"canary": ["/a"]}, "canary"),
    ],
)
def test_bad_rules_are_refused_by_name(server, sandbox, fields, naming):
    server.post("/v1/sandboxes", {"image": "base"} | fields).error(400, "invalid_request", naming)
    server.post(f"{sandbox.route}/audit/begin", fields).error(400, "invalid_request", naming)


def test_canaries_that_cannot_be_watched_are_refused(server, sandbox):
    for path, naming in (("/absent", "/absent"), ("/usr/bin", "256 files")):
        answer = server.post(f"{sandbox.route}/audit/begin", {"canaries": [path]})
        answer.error(400, "invalid_request", naming)
    vm = {"image": "base", "backend": "microvm", "canaries": ["/a"]}
    server.post("/v1/sandboxes", vm).error(400, "invalid_request", "canaries")


def test_a_job_is_summed_up_in_pages_by_the_cli_and_the_sdk(server):
    honest, cheat, _ = (server.create(job="audited", key=key) for key in "abc")
    honest.output("true")
    cheat.run(f"{HOOK}; echo >> $'/etc/profile.d/\\e[2J'; unshare -U true", step="hack")
    cheat.delete()

    first = server.get("/v1/jobs/audited/audit", limit=2).expect(200).json()
    rest = server.get("/v1/jobs/audited/audit", cursor=first["next_cursor"]).expect(200).json()
    assert [it["key"] for it in first["audits"] + rest["audits"]] == ["a", "b", "c"]
    assert rest["next_cursor"] is None

    summed = json.loads(server.cli("audit", "--job", "audited", "--json").stdout)
    assert (summed["sandboxes"], summed["flagged"], summed["audits"]) == (3, 1, [cheat.audit()])
    assert summed["kinds"]["interpreter_hook"] == {"sandboxes": 1, "findings": 2}
    assert server.cli("audit", "--job", "audited").stdout.startswith("1 of 3 sandboxes flagged")
    shown = server.cli("audit", cheat.id).stdout
    assert FOUND[1] in shown and "hack" in shown and "\x1b" not in shown
    assert server.cli("audit", honest.id).stdout == "no findings\n"
    assert server.cli("audit", "--job", "misspelt").returncode == 1

    with SyncDSecClient(server.url, server.api_key) as client:
        job = client.audit_job("audited")
    assert ([it.key for it in job.flagged], job.kinds["denied_syscall"]) == (["b"], 1)


def test_a_rollout_that_is_run_again_keeps_its_findings(server):
    args = DSecContainerRunArgs("base", canaries=["/etc/issue"])
    with SyncDSecClient(server.url, server.api_key) as client:
        for _ in range(2):
            with client.rollout("audited", args) as rollout:
                rollout.run_shell(HOOK)
                rollout.begin_audit()
                rollout.run_shell("cat /etc/issue")
            [finding] = rollout.audit().findings
            assert (finding.kind, finding.step) == ("canary_read", "3")
