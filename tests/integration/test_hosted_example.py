"""examples/hosted, as a user runs it, with a mock for the model."""

import subprocess
import sys
import uuid

import pytest
from harness.mock_model import MockModel
from harness.server import REPOSITORY


@pytest.fixture
def example(server):
    """Runs one of the example's commands, on a job of the test's own."""
    job = uuid.uuid4().hex

    def run(command, *arguments):
        return subprocess.run(
            [sys.executable, "-m", "examples.hosted", command, job, *arguments],
            cwd=REPOSITORY,
            env=server.client_env | {"OPENAI_API_KEY": "sk-example"},
            capture_output=True,
            text=True,
            timeout=60,
        )

    yield run
    server.delete(f"/v1/jobs/{job}").expect(204)


def test_rollouts_go_on_without_the_trainer_and_give_rewards_and_model_calls(example):
    with MockModel("echo 5050 #") as model:  # Right for one task, and wrong for the other.
        model.gate.clear()
        flags = ["--samples", "1", "--policy-version", "step-7", "--token-ids"]
        submitted = example("submit", model.url, "tiny", *flags)
        assert submitted.returncode == 0, submitted.stderr
        model.gate.set()
        collected = example("collect")

    assert collected.returncode == 0, collected.stdout + collected.stderr
    call = "  policy step-7, 3 token ids, log-probability -0.125: 'echo 5050"
    lines = [line.partition(" #")[0] for line in collected.stdout.splitlines()]
    assert lines == ["reverse/0: reward 0", call, call, call, "sum/0: reward 1", call]
    assert len(model.calls) == 4
    for sent in model.calls:
        assert sent.headers["authorization"] == "Bearer sk-example"
        assert sent.body["model"] == "tiny"
        assert sent.body["logprobs"] and sent.body["return_token_ids"]


def test_a_refusal_by_the_endpoint_is_not_a_reward_of_zero(example):
    with MockModel() as model:
        model.faults += [401, 401]
        assert example("submit", model.url, "tiny", "--samples", "1").returncode == 0
        collected = example("collect")

    assert collected.returncode == 1
    lines = collected.stdout.splitlines()
    assert [line.partition(" (")[0] for line in lines] == [
        "reverse/0: no reward",
        "sum/0: no reward",
    ]
    assert all("the model answered 401" in line for line in lines)
