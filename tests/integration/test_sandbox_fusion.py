"""SandboxFusion's POST /run_code, at the HTTP level. tests/clients has it under verl."""

import base64
import contextlib
import json

import pytest
from harness import Server, wait_until
from harness.fncalls import held_call
from harness.metrics import scrape
from harness.sandbox_fusion import LISTEN, Fusion
from harness.server import run_dsec

NARROW = "sandbox_fusion.heartbeat_s = 0.1\nfncall.max_running = 1\nfncall.max_queued = 1\n"
DEEP_CPP = r"""
#include <cstdio>
int depth(int left) {
  volatile char frame[200] = {1};
  return left == 0 ? 0 : depth(left - 1) + frame[0];
}
int main() { int n; scanf("%d", &n); printf("%d\n", depth(n)); }
"""
DEEP_PYTHON = """
import functools, sys
sys.setrecursionlimit(10**6)
@functools.cache  # Through C, so each level takes room on the real stack.
def depth(left):
    return left and depth(left - 1) + 1
print(depth(100_000))
"""


@pytest.fixture(scope="module")
def narrow(base_images):
    """It runs one call, and has room for one more in its queue."""
    with contextlib.closing(Server(LISTEN + NARROW, base_images)) as server:
        server.start()
        yield server


@pytest.fixture
def fusion(narrow):
    return Fusion(narrow)


def test_a_success_has_sandbox_fusions_form(fusion):
    code = "import sys; print(input()[::-1]); print('é', file=sys.stderr)"
    answer = fusion.run(code, stdin="abc\n", memory_limit_MB=-1, files={}, fetch_files=[])
    assert answer["run_result"].pop("execution_time") >= 0
    assert answer == {
        "status": "Success",
        "message": "",
        "compile_result": None,
        "run_result": {"status": "Finished", "return_code": 0, "stdout": "cba\n", "stderr": "é\n"},
        "executor_pod_name": None,
        "files": {},
    }


def test_what_the_code_does_to_itself_is_a_failure_with_status_200(fusion):
    def failure(code, **fields):
        answer = fusion.run(code, **fields)
        assert (answer["status"], answer["compile_result"]) == ("Failed", None)
        return answer["run_result"] | {"message": answer["message"]}

    assert failure("exit(3)")["return_code"] == 3
    assert "SyntaxError" in failure("def")["stderr"]
    late = failure("print('so far', flush=True)\nwhile True: pass", run_timeout=2)
    assert (late["status"], late["return_code"]) == ("TimeLimitExceeded", None)
    assert late["stdout"] == "so far\n"
    greedy = failure("b'x' * (256 << 20)", memory_limit_MB=64)
    assert (greedy["status"], greedy["return_code"]) == ("Finished", 137)
    assert "memory" in greedy["message"]


def test_a_compile_error_has_no_run(fusion):
    answer = fusion.run("int main() { return missing; }", "cpp")
    assert (answer["status"], answer["run_result"]) == ("Failed", None)
    compiled = answer["compile_result"]
    assert (compiled["status"], compiled["return_code"]) == ("Finished", 1)
    assert "missing" in compiled["stderr"]


def test_solutions_may_recurse_deeply(fusion):
    answer = fusion.run(DEEP_CPP, "cpp", stdin="300000")
    assert (answer["status"], answer["compile_result"]["return_code"]) == ("Success", 0)
    assert answer["run_result"]["stdout"] == "300000\n"
    assert fusion.output(DEEP_PYTHON) == "100000\n"


def test_large_input_may_stay_unread_and_large_output_is_whole(fusion):
    assert fusion.output("print('7' * 3_000_000)", stdin="1 " * 2_000_000) == "7" * 3_000_000 + "\n"


def test_requests_are_read_as_leniently_as_sandbox_fusion_reads_them(fusion):
    content = bytes(range(256))
    files = {"./in/a": base64.encodebytes(content).decode(), "b": None, "IGNORE_THIS_FILE": ""}
    code = "ls; base64 -w0 in/a"
    printed = fusion.output(code, "bash", files=files, stdin=None, of_a_later_version=[1])
    assert printed == "in\nmain.sh\n" + base64.b64encode(content).decode()


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"language": "lean"}, "lean"),
        ({"code": None}, "code"),
        ({"run_timeout": 0}, "run_timeout"),
        ({"memory_limit_MB": "much", "unknown": 1}, "memory_limit_MB"),
        ({"files": {"../out": ""}}, "../out"),
        ({"fetch_files": ["out"]}, "fetch_files"),
    ],
)
def test_a_bad_request_is_422_and_names_its_cause(fusion, fields, named):
    answer = fusion.post("/run_code", {"code": "", "language": "python"} | fields)
    answer.error(422, "invalid_request", named)
    assert answer.json()["status"] == "SandboxError"


def test_the_listener_serves_nothing_else_and_the_api_does_not_serve_it(narrow, fusion, server):
    for route in ("/v1/sandboxes", "/v1/fncalls", "/metrics", "/healthz", "/openapi.json"):
        fusion.with_key(narrow.api_key).get(route).error(404, "not_found", "/run_code")
    fusion.get("/run_code").error(405, "method_not_allowed")
    body = {"code": "", "language": "python"}
    fusion.request("POST", "/run_code", body, headers={"Origin": "null"}).error(403, "forbidden")
    narrow.post("/run_code", body).error(404, "not_found")
    assert "sandbox_fusion_url" not in (server.state_dir / "client.json").read_text()


def test_calls_wait_past_a_full_queue_with_heartbeats_and_their_clock_stands(narrow, fusion):
    def refusals():
        return scrape(narrow).total("dsec_errors_total", code="no_capacity")

    earlier = refusals()
    body = {"code": "print(1)", "language": "python", "run_timeout": 0.5}
    with held_call(narrow) as held:
        held.running()
        waiting = [fusion.send("POST", "/run_code", body) for _ in range(2)]
        wait_until(lambda: refusals() > earlier, "the queue to overflow")
        for connection in waiting:
            beats = b"HTTP/1.1 100 Continue\r\n\r\n" * 7  # Longer than run_timeout.
            with connection.sock.makefile("rb", buffering=0) as raw:
                assert b"".join(raw.read(1) for _ in beats) == beats
        held.finish()
    for connection in waiting:
        answer = fusion.receive(connection).expect(200).json()
        assert (answer["status"], answer["run_result"]["stdout"]) == ("Success", "1\n")
        assert answer["run_result"]["execution_time"] <= 0.5


def test_a_wait_that_runs_out_and_a_missing_project_are_504(start_server):
    config = "sandbox_fusion.wait_s = 0.3\nsandbox_fusion.project = 'judge'\nlog.format = 'json'\n"
    server = start_server(LISTEN + NARROW + config)
    fusion = Fusion(server)
    fusion.try_run("").error(504, "internal", "sandbox_fusion.project", fault="platform")
    server.make_project("judge")
    with held_call(server) as held:
        held.running()
        answer = fusion.try_run("")
        answer.error(504, "no_capacity", fault="platform")
        held.finish()
    [line] = [it for it in server.log().splitlines() if answer.headers["X-Request-Id"] in it]
    assert json.loads(line).items() >= {"route": "/run_code", "status": 504}.items()
    wait_until(lambda: fusion.try_run("").status == 200, "a worker")
    assert server.project_usage("judge")["total"]["fncalls"] == 1


def test_a_missing_image_is_the_platforms_fault(start_server):
    server = start_server(LISTEN + "sandbox_fusion.image = 'absent'", base=False)
    Fusion(server).try_run("").error(504, "internal", "absent", fault="platform")
    assert scrape(server).total("dsec_requests_total", outcome="platform_fault") == 1


def test_so_is_an_image_without_the_languages_program(fusion):
    answer = fusion.try_run("", "nodejs")
    answer.error(504, "internal", 'layers: the language needs "node"', fault="platform")


def test_an_image_without_an_address_is_refused(dsec_binary, tmp_path):
    done = run_dsec("serve", "--state-dir", tmp_path, "--sandbox-fusion-image", "base")
    assert done.returncode == 1 and "give --sandbox-fusion an address" in done.stderr
