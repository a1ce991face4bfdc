"""Plays the steps of one case against one sandbox, through the public API alone."""

import base64
import contextlib
import time

from .values import brief, expand, mismatches, pack, unpack

UNTIL_TIMEOUT_S = 30
STEP_FIELDS = {"run", "call", "follow", "await", "json", "body", "tar"}
STEP_FIELDS |= {"status", "expect", "until", "detach"}


class Runner:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.client = sandbox.client
        self.process_id = None
        self.detached = {}

    def play(self, steps):
        try:
            for number, step in enumerate(steps, 1):
                assert set(step) <= STEP_FIELDS, f"step {number} has an unknown field"
                self.play_step(number, expand(step))
            assert not self.detached, f"never awaited: {list(self.detached)}"
        finally:
            for connection in self.detached.values():
                connection.close()

    def play_step(self, number, step):
        if "detach" in step:
            self.detached[step["detach"]] = self.send(step)
            return
        expected = expectations(step)
        deadline = time.monotonic() + UNTIL_TIMEOUT_S
        for answer in self.answers(step):
            wrong = mismatches(answer, expected)
            if not wrong:
                return
            if time.monotonic() > deadline:
                break
        raise AssertionError(
            f"step {number}: {'; '.join(wrong)}\n"
            f"  sent: {brief.repr(step)}\n  got: {brief.repr(answer)}"
        )

    def answers(self, step):
        """The step's one answer; with `until`, ever newer ones."""
        if "follow" in step:
            yield from self.follow(step)
        elif "await" in step:
            yield self.receive(step, self.detached.pop(step["await"]))
        else:
            yield self.receive(step, self.send(step))
            while step.get("until"):
                time.sleep(0.02)
                yield self.receive(step, self.send(step))

    def route(self, suffix):
        return self.sandbox.route + suffix.replace("{id}", str(self.process_id))

    def send(self, step):
        if "run" in step:
            request = {"command": step["run"]} if isinstance(step["run"], str) else step["run"]
            return self.client.send("POST", self.route("/commands"), request)
        method, _, suffix = step["call"].partition(" ")
        body = pack(step["tar"]) if "tar" in step else step.get("json", step.get("body"))
        body = body.encode() if isinstance(body, str) else body
        return self.client.send(method, self.route(suffix), body)

    def receive(self, step, connection):
        response = self.client.receive(connection)
        if response.headers.get_content_type() == "application/json":
            answer = response.json()
        elif "tar" in step.get("expect", {}):
            answer = {"tar": unpack(response.body)}
        else:
            answer = {
                "body": response.body.decode(errors="replace"),
                "body_base64": base64.b64encode(response.body).decode(),
            }
        if response.status == 201:
            self.process_id = answer["id"]
        headers = {name.lower(): value for name, value in response.headers.items()}
        return answer | {"status": response.status, "headers": headers}

    def follow(self, step):
        """A process's output so far: after each line with `until`, otherwise at its end."""
        route, _, offset = self.route(step["follow"]).partition("/output")
        seen = {"stdout": "", "stderr": ""}
        events = self.sandbox.events(route, int(offset.removeprefix("?offset=") or 0), beats=True)
        deadline = time.monotonic() + UNTIL_TIMEOUT_S
        with contextlib.closing(events):
            for event in events:
                if event["event"] == "output":
                    seen.setdefault("offset", event["offset"])
                    seen[event["stream"]] += event["data"].decode(errors="replace")
                else:
                    seen |= event
                if step.get("until"):
                    yield seen
                assert time.monotonic() < deadline, f"the output did not end: {brief.repr(seen)}"
        yield seen


def expectations(step):
    """What the step states, and what goes without saying."""
    stated = step.get("expect", {})
    if "follow" in step:
        return stated if step.get("until") else {"event": "exit"} | stated
    implied = {"status": step.get("status", 200)}
    if "call" not in step and implied["status"] == 200 and "outcome" not in stated:
        implied |= {"outcome": "exited", "exit_code": 0}
    return implied | stated
