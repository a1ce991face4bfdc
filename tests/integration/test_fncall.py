"""FnCalls: languages, results, batches, bad input, the SDK and the CLI."""

import asyncio
import base64
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness.fncalls import call, output, try_call
from libdsec import DSecClient, DSecFnCallRunArgs, RequestError, SyncDSecClient

DOUBLE = {
    "python": "print(2 * int(input()))",
    "c": '#include <stdio.h>\nint main() { int n; scanf("%d", &n); printf("%d\\n", 2 * n); }',
    "c++": '#include <cstdio>\nint main() { int n; scanf("%d", &n); printf("%d\\n", 2 * n); }',
    "bash": "read n; echo $((2 * n))",
}


@pytest.mark.parametrize("language", DOUBLE)
def test_a_program_reads_its_input_and_answers(server, language):
    result = call(server, DOUBLE[language], language, stdin="21\n")
    assert (result["outcome"], result["stdout"], result["stage"]) == ("exited", "42\n", "run")
    assert ("compile" in result) == language.startswith("c")


def test_javascript_runs_once_a_layer_has_node(server, tmp_path):
    code = "console.log(2 * require('fs').readFileSync(0, 'utf8'))"
    try_call(server, code, "js").error(400, "invalid_request", '"node"')
    try_call(server, code, "js", inputs=["1"]).error(400, "invalid_request", '"node"')

    server.import_layer(node_root(tmp_path), "node")
    batch = call(server, code, "javascript", layers=["node"], inputs=["21", "4"])
    assert [result["stdout"] for result in batch["results"]] == ["42\n", "8\n"]
    broken = call(server, "let let", "js", layers=["node"], inputs=[""])
    assert (broken["stage"], broken["results"]) == ("compile", [])
    assert "SyntaxError" in broken["compile"]["stderr"]


def node_root(root):
    """This machine's Node.js, with the libraries and scripts that Debian keeps apart from it."""
    node = shutil.which("node") or pytest.skip("Node.js is not installed")
    needs = subprocess.run(["ldd", node], capture_output=True, text=True, check=True).stdout
    (root / "usr/local/bin").mkdir(parents=True)
    shutil.copy(node, root / "usr/local/bin/node")
    for path in re.findall(r"=> (/\S+)", needs):
        target = root / Path(path).parent.resolve().relative_to("/") / Path(path).name
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.name.startswith(("libc.", "libm.", "libdl.", "libpthread.")):
            shutil.copy(path, target)
    if Path("/usr/share/nodejs").is_dir():
        shutil.copytree(
            "/usr/share/nodejs", root / "usr/share/nodejs", ignore_dangling_symlinks=True
        )
    return root


def test_files_variables_and_any_bytes_reach_the_program(server):
    code = "cat data/a.txt blob - | od -An -tx1; echo $NAME; touch data/new; printf '\\377' >&2"
    result = call(
        server,
        code,
        "bash",
        files={"data/a.txt": "a"},
        files_base64={"blob": "AP8="},
        stdin_base64="/g==",
        env={"NAME": "value"},
    )
    assert result["stdout"] == " 61 00 ff fe\nvalue\n"
    assert base64.b64decode(result["stderr_base64"]) == b"\xff"


def test_a_large_input_need_not_be_read(server):
    assert output(server, "print(1)", stdin="x" * (8 << 20)) == "1\n"
    assert call(server, "true", "bash", stdin="x" * (8 << 20))["peak_memory_bytes"] < 8 << 20


def test_a_compile_error_is_told_from_a_run_error(server):
    broken = call(server, "int main() { return x; }", "c")
    assert (broken["stage"], broken["exit_code"]) == ("compile", 1)
    assert "undeclared" in broken["stderr"]
    crashed = call(server, "int main() { *(volatile int*)0 = 1; }", "c")
    assert (crashed["stage"], crashed["outcome"], crashed["exit_code"]) == ("run", "signaled", 139)


def test_compiling_has_its_own_limits_and_the_stack_may_be_deep(server):
    code = """#include <vector>
        int down(int n) { volatile char pad[100]; pad[0] = 0; return n ? down(n - 1) + pad[0] : 0; }
        int main() { return down(150000); }"""
    assert output(server, code, "cpp", memory_limit_mb=32) == ""


def test_each_input_of_a_batch_has_its_own_files_limits_and_result(server):
    code = r"""#include <stdio.h>
        #include <stdlib.h>
        int main() {
          if (fopen("mark", "r") || !fopen("mark", "w")) return 9;
          long n; scanf("%ld", &n);
          while (n < 0) {}
          volatile char* held = malloc(n << 20);
          for (long at = 0; at < n << 20; at += 4096) held[at] = 1;
          printf("%ld", n);
        }"""
    inputs = ["1", "40", "-1", "500", "2"]
    batch = call(server, code, "c", inputs=inputs, timeout_s=1.5, memory_limit_mb=64)
    small, large, _, _, last = results = batch["results"]
    outcomes = [result["outcome"] for result in results]
    assert outcomes == ["exited", "exited", "timed_out", "out_of_memory", "exited"]
    assert [result["stdout"] for result in results] == ["1", "40", "", "", "2"]
    assert large["peak_memory_bytes"] > 40 << 20 > 4 * small["peak_memory_bytes"] > 0
    assert last["peak_memory_bytes"] < 10 << 20
    assert results[2]["cpu_ms"] > last["cpu_ms"]


@pytest.mark.parametrize("env", [{}, {"PYTHONUTF8": "1"}])
def test_a_python_batch_is_checked_first_and_not_run_by_the_check(server, env):
    broken = call(server, "print(1)\nif x", inputs=["", ""], env=env)
    assert (broken["stage"], broken["results"]) == ("compile", [])
    assert "SyntaxError" in broken["compile"]["stderr"]
    batch = call(server, "print(1 // int(input()))", inputs=["1", "0"], env=env)
    assert (batch["compile"]["exit_code"], batch["compile"]["stdout"]) == (0, "")
    assert [result["exit_code"] for result in batch["results"]] == [0, 1]


def test_a_language_can_be_configured(start_server):
    server = start_server("""
        [fncall.languages.shout]
        file = "main.txt"
        compile = ["sh", "-c", "tr a-z A-Z < main.txt > main.up; touch other"]
        artefacts = ["*.up"]
        run = ["sh", "-c", "cat main.up; ls"]
        [fncall.languages.c]
        compile = ["sh", "-c", "truncate -s 65M main"]
    """)
    assert output(server, "hi\n", "shout") == "HI\nmain.txt\nmain.up\n"
    huge = call(server, "", "c")
    assert (huge["stage"], huge["exit_code"]) == ("compile", 1)
    assert "64 MiB" in huge["stderr"]


@pytest.mark.parametrize(
    ("fields", "status", "naming"),
    [
        ({"language": "cobol"}, 400, "bash, c, cpp"),
        ({"image": "absent"}, 404, "absent"),
        ({"files": {"../x": ""}}, 400, "../x"),
        ({"files": {"/etc/x": ""}}, 400, "/etc/x"),
        ({"files": {"main.py": ""}}, 400, "main.py"),
        ({"files": {"a": "", "a/b": ""}}, 400, "a/b"),
        ({"files": {str(n): "" for n in range(1025)}}, 413, "files"),
        ({"files": {"big": "x" * (9 << 20)}, "memory_limit_mb": 16}, 413, "memory_limit_mb"),
        ({"files_base64": {"a": "*"}}, 400, "base64"),
        ({"stdin": "", "stdin_base64": ""}, 400, "stdin"),
        ({"gpu": 1}, 400, "gpu"),
        ({"gpu": "all"}, 400, "exclusive shared"),
        ({"gpu_device": "0"}, 400, "gpu_device"),
        ({"inputs": []}, 400, "inputs"),
        ({"inputs": [""] * 1025}, 413, "inputs"),
        ({"inputs": [""] * 65, "max_output_bytes": 1 << 20}, 400, "max_output_bytes"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_bad_input_is_refused_by_name(server, fields, status, naming):
    code = {400: "invalid_request", 404: "image_not_found", 413: "too_large"}[status]
    try_call(server, "", **fields).error(status, code, naming)


def test_the_sdk_runs_calls_and_batches(server):
    code = "import sys; print(open('a').read(), open('b', 'rb').read(), sys.stdin.buffer.read())"
    args = DSecFnCallRunArgs("base", code=code, files={"a": "text", "b": b"\xff"})

    async def run():
        async with DSecClient(server.url, server.api_key) as client:
            return await client.run_fncall_batch(args, ["x", b"\0"])

    printed = [result.stdout for result in asyncio.run(run()).results]
    assert printed == ["text b'\\xff' b'x'\n", "text b'\\xff' b'\\x00'\n"]
    with SyncDSecClient(server.url, server.api_key) as client:
        args = DSecFnCallRunArgs("base", language="c", code=DOUBLE["c"], stdin=b"4")
        result = client.run_fncall(args)
        assert (result.ok, result.stdout, result.compile.stage) == (True, "8\n", "compile")
        with pytest.raises(RequestError, match="language"):
            client.run_fncall(DSecFnCallRunArgs("base", language="cobol", code=""))


def test_the_cli_passes_on_streams_and_the_exit_code(server, tmp_path):
    (tmp_path / "a.sh").write_text("cat - data; echo oh >&2; exit 3")
    (tmp_path / "data").write_text("there")
    done = server.cli(
        "fncall", "base", tmp_path / "a.sh", "-f", tmp_path / "data", "-i", "-", input="hi "
    )
    assert (done.returncode, done.stdout, done.stderr) == (3, "hi there", "oh\n")
    assert json.loads(server.cli("fncall", "base", "-c", "print(1)", "--json").stdout)["stdout"]
    assert "did not compile" in server.cli("fncall", "base", "-l", "c", "-c", "?").stderr
    assert server.cli("fncall", "absent", "-c", "").returncode == 125
    assert server.cli("fncall", "base").returncode == 2
