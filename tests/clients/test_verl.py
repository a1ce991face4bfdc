"""verl's code reward, unmodified, against the listener for SandboxFusion."""

import contextlib
import importlib.util
import sys
from pathlib import Path

import pytest
from harness import Server
from harness.sandbox_fusion import LISTEN, run_code_url

SUMS = {"inputs": ["1 2\n", "30 12\n", "-1 1\n", "0 0\n"], "outputs": ["3", "42", "0", "0"]}
CPP_SUM = "#include <iostream>\nint main() { long a, b; std::cin >> a >> b; std::cout << a + b; }"
# What check_correctness gives in place of True or False.
API_ERROR, RUNTIME_ERROR, TIMEOUT, COMPILE_ERROR = -1, -2, -3, -4


@pytest.fixture(scope="module")
def reward():
    """verl.utils.reward_score.sandbox_fusion, without its parents, which import PyTorch and Ray."""
    package = importlib.util.find_spec("verl")
    if not package:
        pytest.skip("verl is not installed; run `make test-clients`")
    source = Path(package.origin).parent / "utils/reward_score/sandbox_fusion/__init__.py"
    spec = importlib.util.spec_from_file_location("verl_sandbox_fusion", source)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="module")
def url(base_images):
    with contextlib.closing(Server(LISTEN, base_images)) as server:
        server.start()
        yield run_code_url(server)


def score(reward, url, code, cases):
    completion = f"Here is my solution.\n```python\n{code}\n```"
    value, details = reward.compute_score(url, None, 1024, completion, cases, continuous=True)
    return value, [detail["status"] for detail in details]


def test_a_score_is_the_share_of_cases_that_pass(reward, url):
    right = "print(sum(map(int, input().split())))"
    assert score(reward, url, right, SUMS) == (1, ["success"] * 4)
    assert score(reward, url, "print(0)", SUMS) == (0.5, ["wrong_answer"] * 2 + ["success"] * 2)


def test_functions_and_assertions_are_judged(reward, url):
    code = "class Solution:\n    def pair(self, a, b): return [b, a]"
    cases = {"fn_name": "pair", "inputs": ['1\n"x"'], "outputs": ['["x", 1]']}
    assert score(reward, url, code, cases) == (1, ["success"])
    cases = {"assert_case": ["assert twice(2) == 4", "assert twice(2) == 5"]}
    assert score(reward, url, "twice = (2).__mul__", cases) == (0.5, ["success", "runtime_error"])


@pytest.mark.parametrize(
    ("language", "code", "verdict"),
    [
        ("cpp", CPP_SUM, True),
        ("cpp", "int main() { return missing; }", COMPILE_ERROR),
        ("cpp", "int main() { *(volatile int*)0 = 1; }", RUNTIME_ERROR),
        ("python", "while True: pass", TIMEOUT),
        ("python", "b'x' * (512 << 20); print(3)", RUNTIME_ERROR),
        ("bash", "read -r a b; echo $((a + b))", True),
    ],
)
def test_each_ending_gets_verls_verdict(reward, url, language, code, verdict):
    cases = {"inputs": ["1 2\n" + "0\n" * 1_000_000], "outputs": ["3"]}
    verdicts, details = reward.check_correctness(url, cases, code, 1, 128, language)
    assert verdicts == [verdict], details[0]["api_response"]


def test_a_queue_longer_than_verls_own_timeout_costs_no_reward(reward, start_server):
    # verl gives up, and does not retry, after 12 s of silence. The last of these waits over 14 s.
    server = start_server(LISTEN + "fncall.max_running = 1\nfncall.max_queued = 8")
    cases = {"inputs": [""] * 30, "outputs": ["done"] * 30}
    code = "import time; time.sleep(0.5); print('done')"
    verdicts, _ = reward.check_correctness(run_code_url(server), cases, code, timeout=1)
    assert verdicts == [True] * 30


def test_verl_retries_a_platform_fault_and_never_blames_the_code(reward, start_server):
    server = start_server(LISTEN + "sandbox_fusion.image = 'absent'", base=False)
    cases = {"inputs": [""], "outputs": [""]}
    verdicts, [detail] = reward.check_correctness(run_code_url(server), cases, "")
    assert (verdicts, detail["status"]) == ([API_ERROR], "api_error")
    assert server.log().count("status=504 code=internal") == reward.utils.MAX_RETRIES
