"""What the tests of pauses and of jobs share."""

import select

MIB = 1 << 20


def is_answered(connection):
    return bool(select.select([connection.sock], [], [], 0)[0])


def let_time_pass(server, seconds):
    assert server.create().run("sleep 600", timeout_s=seconds)["outcome"] == "timed_out"


def changes(sandbox):
    entries = sandbox.trajectory("pause", "resume", "stop")
    return [f"{entry['kind']} {entry['request']['reason']}" for entry in entries]


def stop_reason(sandbox):
    sandbox.wait_for_state("stopped")
    return sandbox.describe()["stop_reason"]
