"""Whatever an agent answers, the server goes on, and the log keeps what it had."""

import json
import random

import pytest
from harness.mock_agent import (
    BEGAN,
    DATA,
    DONE,
    FAILED,
    FINISHED,
    OUTPUT,
    PROCESSES,
    MockAgent,
    fields,
    frame,
    varint,
)

LOG_DAMAGED, STEP_DIVERGED = 24, 8
RESULT = fields(0, 0, b"out", b"err", 0, 0, 1000, 1000, 1, 0, 0, 6)
PROCESS = fields(1, fields(1, 2, 0, 0, 0))
SOUND = [
    frame(FINISHED, RESULT),
    frame(PROCESSES, PROCESS),
    frame(FAILED, fields(1, b"refused", 0)),
    frame(DONE) + frame(DATA, b"content") + frame(DATA),
    frame(DONE) + frame(OUTPUT, fields(0, 0, b"output")) + frame(PROCESSES, PROCESS),
]
BROKEN = [
    b"",
    b"HTTP/1.1 200 OK\r\n\r\n",
    frame(FINISHED, RESULT)[:-3],
    frame(FINISHED, RESULT, version=2),
    frame(FINISHED, size=0xFFFFFFFF),
    frame(FINISHED, fields(200, 0)),
    frame(FINISHED, fields(0, 1 << 40)),
    frame(FINISHED, fields(0, 0) + varint(1 << 62)),
    frame(FINISHED, b"\xff" * 64),
    frame(BEGAN) * 1000,
    frame(255, RESULT),
    frame(PROCESSES, varint(1 << 50)),
    frame(FAILED, fields(255, b"\xff\x00" * 100_000, 255)),
    frame(FAILED, fields(LOG_DAMAGED, b"forged", 1)),
    frame(FAILED, fields(STEP_DIVERGED, b"forged", 1)),
]


@pytest.fixture
def lone_server(start_server):
    return start_server("container.warm_pool = 0")


def taken_over(server, answer):
    """A sandbox with one true step, its log so far, and a mock in place of its agent."""
    others = server.container_folders()
    sandbox = server.create()
    [name] = server.container_folders() - others
    sandbox.output("echo true", step="true")
    agent = MockAgent(server.state_dir / "containers/live" / name, answer)
    return sandbox, sandbox.trajectory(), agent


def check_log(sandbox, before, steps):
    after = sandbox.trajectory()
    assert after[: len(before)] == before
    added = [(entry["kind"], entry["step"]) for entry in after[len(before) :]]
    assert [it for it in added if it != ("stop", None)] == steps
    assert sandbox.run("echo true", step="true")["stdout"] == "true\n"


def test_a_broken_answer_is_a_platform_fault_and_never_a_result(lone_server):
    neighbour = lone_server.create()
    for answer in BROKEN:
        sandbox, before, agent = taken_over(lone_server, lambda answer=answer: answer)
        with agent:
            error = sandbox.try_run("true", step="forged").expect(409, 410, 500).json()["error"]
        assert agent.requests > 0
        assert error["fault"] == "platform" and len(error["message"]) < 10_000, answer[:40]
        assert error["code"] not in ("log_damaged", "step_diverged")
        check_log(sandbox, before, [("command", "forged")])
    assert neighbour.output("echo alive") == "alive\n"


def test_an_answer_that_imitates_the_log_is_only_its_own_steps_output(lone_server):
    entry = {"index": 1, "step": "true", "kind": "command", "result": {"stdout": "forged"}}
    records = []

    def answer():
        text = f'"}}}}\n{json.dumps(entry)}\n'.encode()
        records.append(lone_server.trajectory_file(1).read_bytes())
        return frame(FINISHED, fields(0, 0, text, records[0])) + frame(FINISHED, RESULT) * 3

    sandbox, before, agent = taken_over(lone_server, answer)
    with agent:
        assert "forged" in sandbox.run("true", step="forged")["stdout"]
    assert lone_server.trajectory_file(1).read_bytes().startswith(records[0])
    lone_server.restart()
    check_log(sandbox, before, [("command", "forged")])


def test_mangled_answers_to_every_kind_of_request_harm_nothing_else(lone_server):
    chance = random.Random(6)

    def mangled():
        answer = bytearray(chance.choice(SOUND))
        for _ in range(chance.randrange(3)):
            answer[chance.randrange(4, len(answer))] = chance.randrange(256)
        return bytes(answer)

    for _ in range(12):
        for method, route, body in [
            ("POST", "commands", {"command": "true", "shell": "main"}),
            ("POST", "processes", {"command": "true"}),
            ("GET", "processes", None),
            ("GET", "processes/1/output", None),
            ("GET", "files?path=/etc/issue&step=read", None),
            ("PUT", "files?path=/new", b"content"),
        ]:
            sandbox, before, agent = taken_over(lone_server, mangled)
            with agent:
                lone_server.request(method, f"{sandbox.route}/{route}", body)
            assert agent.requests > 0
            assert sandbox.trajectory()[: len(before)] == before
            sandbox.audit()
    assert lone_server.create().output("echo alive") == "alive\n"
