"""A time to run that activity does not prolong, and the programs that every sandbox has."""

import errno
import json

import pytest
from libdsec import DSecContainerRunArgs, RequestError, SyncDSecClient


def test_a_lifetime_is_the_callers_doing(server):
    with SyncDSecClient(server.url, server.api_key) as client:
        sandbox = client.run_container(DSecContainerRunArgs("base", lifetime_s=0.5))
        with pytest.raises(RequestError, match="lifetime"):
            sandbox.run_shell("sleep 50")


def test_a_lifetime_is_changed_in_parts_and_lifted(server, sandbox):
    def change(**fields):
        return server.put(f"{sandbox.route}/lifetime", fields).expect(200).json()

    assert change(lifetime_end="pause")["lifetime_ends_at"] is None
    change(lifetime_s=0.001)
    sandbox.wait_for_state("paused")
    changed = change(lifetime_s=0)
    assert changed["paused_at"] and changed["ttl_paused_stop"] == 86400
    assert (changed["lifetime_ends_at"], changed["lifetime_end"]) == (None, "pause")
    assert sandbox.output("echo on") == "on\n"


def test_a_built_in_program_prints_json_and_exits_with_its_errno(sandbox):
    sandbox.output("printf x > $'/tmp/a\\xff\"\\n'")
    entry = json.loads(sandbox.output(argv=["dsec:list", "../tmp/.", "1"]))
    assert (entry["path"], entry["size"], entry["owner"]) == ('/tmp/a\ufffd"\n', 1, "root")
    for argv, code in [
        (["dsec:stat", "/gone"], errno.ENOENT),
        (["dsec:move", "/tmp"], errno.EINVAL),
        (["dsec:remove", "/tmp/.."], errno.EINVAL),
        (["dsec:other", "/"], 127),
    ]:
        assert sandbox.run(argv=argv)["exit_code"] == code
