"""The choice of a backend, and a VM's console, screen, keyboard and mouse."""

import base64

import pytest
from libdsec import DSecContainerRunArgs, DSecFullVMRunArgs, DSecMicroVMRunArgs, RequestError
from sdk.mock_server import NO_CONTENT, SANDBOX, drop, reply

CREATED = reply(SANDBOX, 201)
PNG = b"\x89PNG\r\n\x1a\n\0"


def console(data, offset=0):
    fields = {"output": data.decode(errors="replace"), "offset": offset}
    encoded = base64.b64encode(data).decode()
    return reply({**fields, "output_base64": encoded, "next_offset": offset + len(data)})


def choices(body):
    return {name: body[name] for name in body.keys() - {"image", "key", "wait_s"}}


@pytest.fixture
def rollout(mock, client):
    mock.script(CREATED, reply({"epoch": 1}))
    return client.rollout("k", "debian", isolation="machine").open()


@pytest.mark.parametrize(
    ("method", "args", "sent"),
    [
        ("run_microvm", "base", {"backend": "microvm"}),
        ("run_microvm", DSecMicroVMRunArgs("base", dax=True), {"backend": "microvm", "dax": True}),
        (
            "run_fullvm",
            DSecFullVMRunArgs("debian", firmware="uefi", agent=False),
            {"backend": "fullvm", "firmware": "uefi", "agent": False},
        ),
        ("run_sandbox", DSecMicroVMRunArgs("base"), {"backend": "microvm"}),
        ("run_sandbox", DSecContainerRunArgs("base", isolation="kernel"), {"isolation": "kernel"}),
    ],
)
def test_a_create_names_its_backend(mock, client, method, args, sent):
    mock.script(reply({**SANDBOX, "isolation": "kernel", "emulated": False, "agent": False}, 201))
    info = getattr(client, method)(args).info
    assert choices(mock.seen[0].json) == sent
    assert (info.isolation, info.emulated, info.agent) == ("kernel", False, False)


@pytest.mark.parametrize(
    ("method", "args", "keywords"),
    [
        ("run_container", DSecMicroVMRunArgs("base"), {}),
        ("run_container", DSecContainerRunArgs("base", isolation="kernel"), {}),
        ("run_microvm", DSecContainerRunArgs("base", isolation="machine"), {}),
        ("run_fullvm", DSecContainerRunArgs("base", backend="container"), {}),
        ("run_sandbox", DSecFullVMRunArgs("debian", backend="microvm"), {}),
        ("run_sandbox", DSecMicroVMRunArgs("base"), {"backend": "container"}),
    ],
)
def test_a_contradiction_creates_nothing(mock, client, method, args, keywords):
    with pytest.raises(ValueError, match="but args"):
        getattr(client, method)(args, **keywords)
    assert mock.seen == []


def test_rollouts_take_the_isolation_and_a_worker_does_not(mock, client, rollout):
    assert choices(mock.seen[0].json) == {"isolation": "machine", "durable": "auto"}
    mock.script(reply({"key": "k", "state": "queued"}, 201))
    client.submit("j", "k", sandbox="base", worker="base", command="true", isolation="kernel")
    body = mock.seen[0].json
    assert (choices(body["sandbox"]), choices(body["worker"])) == ({"isolation": "kernel"}, {})


@pytest.mark.parametrize(
    ("method", "arguments", "route", "fields"),
    [
        ("write_console", ["ls\n"], "console", {"input": "ls\n"}),
        ("type_text", ["ls\n"], "keyboard", {"text": "ls\n"}),
        ("press_keys", [("ctrl+c",)], "keyboard", {"keys": ["ctrl+c"]}),
        ("mouse", [0, 7, "left"], "mouse", {"x": 0, "y": 7, "button": "left", "action": "click"}),
    ],
)
def test_input_is_sent_again_with_the_same_step(mock, box, method, arguments, route, fields):
    mock.script(drop, NO_CONTENT)
    getattr(box, method)(*arguments)
    first, second = mock.seen
    assert second.path == f"/v1/sandboxes/s1/{route}"
    assert second.json == {**fields, "step": first.json["step"]}


def test_a_lone_key_is_not_taken_for_its_letters(box):
    with pytest.raises(TypeError, match=r"\['enter'\]"):
        box.press_keys("enter")


def test_a_screenshot_outside_a_rollout_is_not_logged(mock, box):
    mock.script(reply(PNG))
    assert box.screenshot() == PNG
    assert mock.seen[0].query == {}


def test_a_wait_finds_text_that_is_cut_inside_a_letter_and_ends_behind_it(mock, box):
    mock.script(console(b"\xff caf\xc3", 5), console(b"", 11), console(b"\xa9 more", 11))
    seen = box.wait_for_console("café", offset=5)
    assert (seen.output_bytes, seen.offset, seen.next_offset) == (b"\xff caf\xc3\xa9", 5, 12)
    assert [request.query["offset"] for request in mock.seen] == ["5", "11", "11"]


def test_a_wait_does_not_join_text_across_lost_output(mock, box):
    mock.script(console(b"log"), console(b"in: login:", 100))
    seen = box.wait_for_console("login:")
    assert (seen.output, seen.offset, seen.next_offset) == ("in: login:", 100, 110)


def test_a_rollout_numbers_input_and_screenshots(mock, rollout):
    replayed = {"Dsec-Replayed": "true"}
    mock.script(reply(status=204, headers=replayed), reply(PNG, headers=replayed), NO_CONTENT)
    rollout.type_text("a")
    rollout.screenshot()
    rollout.press_keys(["enter"])
    rollout.mouse(1, 2)
    rollout.write_console("b")
    assert [seen.query.get("step") or seen.json["step"] for seen in mock.seen] == list("12345")
    assert (rollout.steps_replayed, rollout.steps_run) == (2, 3)


def test_a_rerun_gets_the_console_and_the_timeout_that_it_first_got(mock, client):
    memos = {}

    def remember(handler):
        body = handler.seen.json
        if "value" in body:
            memos[body["step"]] = body["value"]
        reply({"value": memos.get(body["step"])})(handler)

    for printed in (b"booting", b"later, login:"):

        def answer(handler, printed=printed):
            (remember if handler.seen.method == "POST" else console(printed))(handler)

        mock.script(CREATED, reply({"epoch": 1}), answer)
        rollout = client.rollout("k", "debian").open()
        assert rollout.read_console().output == "booting"
        assert rollout.wait_for_console("boot").next_offset == 4
        with pytest.raises(TimeoutError, match=r"'login:'.*'booting'"):
            rollout.wait_for_console("login:", timeout_s=0)


@pytest.mark.parametrize("reason", ["guest_halted", "guest_unresponsive"])
def test_a_guest_that_stops_itself_is_no_platform_fault(mock, rollout, reason):
    fields = {"code": "sandbox_stopped", "message": "", "fault": "caller", "stop_reason": reason}
    mock.script(reply({"error": fields}, 410))
    with pytest.raises(RequestError) as raised:
        rollout.run_shell("poweroff")
    assert raised.value.stop_reason == reason
