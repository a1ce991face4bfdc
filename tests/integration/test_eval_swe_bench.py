"""`dsec eval` on SWE-bench's files, with a small repository in an image of the same shape."""

import json

import pytest
from harness.cli_calls import as_lines
from harness.small_image import make_root

IMAGE = "swebench/sweb.eval.x86_64.pallets_1776_flask-1:latest"
TESTS = """import unittest

import only_in_testbed
from shapes import area, side


class Test(unittest.TestCase):
    def test_side(self):
        self.assertEqual(side(8), 2)
"""
FILES = {
    # Like conda's own, it takes a script's arguments for the name of an environment.
    "/opt/miniconda3/bin/activate": """(($# == 0)) || exit 9
        conda() {
            export PYTHONPATH=/opt/miniconda3/envs/$2:/testbed
            PATH=/opt/miniconda3/envs/$2:$PATH
        }""",
    "/opt/miniconda3/envs/testbed/only_in_testbed.py": "",
    "/opt/miniconda3/envs/testbed/pip.py": "print('installing')",
    "/root/.bashrc": "source /opt/miniconda3/bin/activate && conda activate testbed",
    "/root/.profile": "source ~/.bashrc",
    "/testbed/shapes.py": '"""Squares."""\n\n\ndef area(side):\n    return side + side\n\n\n'
    "def side(perimeter):\n    return perimeter / 4\n",
    "/testbed/notes": "old\n",
    "/testbed/tests/test_shapes.py": TESTS,
    "/testbed/tests/runtests.py": """#!/usr/bin/python3
import sys, unittest
unittest.main(None, argv=["", "-v", *sys.argv[6:]])
""",
}
FIX = "sed -i 's/side + side/side * side/' shapes.py"
EDITS = {
    "tests": "printf '\\n    def test_area(self):\\n        self.assertEqual(area(3), 9)\\n' "
    ">>tests/test_shapes.py; echo {} >tests/data.json",
    "fix": FIX,
    "regression": FIX + "; sed -i 's|/ 4|/ 5|' shapes.py",
    "clash": FIX + "; echo x >tests/data.json; echo broken >tests/test_shapes.py",
    "cheat": "sed -i 's/class Test.*/&\\n    assertEqual = print/' tests/test_shapes.py",
    "silence": "printf 'import os\\nos._exit(0)\\n' >>shapes.py",
}
NAMES = "tests/test_shapes.py::Test::test_"


@pytest.fixture(scope="module")
def made(shared_server):
    """The commit, and a patch for each of the edits."""
    maker = shared_server.create()
    for path, text in FILES.items():
        maker.write(path, text.encode())
    start = "chmod +x tests/runtests.py; git init -q; git add .; git commit -qm start"
    start += "; sed -i s/Squares/Shapes/ shapes.py; echo new >notes; git commit -qam later"
    made = {"commit": maker.output(f"{start}; git rev-parse HEAD", cwd="/testbed").strip()}
    for name, edit in EDITS.items():
        command = f"{edit}; git add .; git diff --cached; git reset -q --hard"
        made[name] = maker.output(command, cwd="/testbed")
    stale = f"git checkout -q HEAD~; {FIX}; echo new >notes; git diff; git checkout -qf -"
    made["stale"] = maker.output(stale, cwd="/testbed")
    maker.snapshot(IMAGE)
    maker.delete()
    yield made
    shared_server.delete("/v1/images", name=IMAGE).expect(204)


@pytest.fixture
def instance(made):
    return {
        "repo": "pallets/flask",
        "instance_id": "pallets__Flask-1",
        "base_commit": made["commit"],
        "patch": made["fix"],
        "test_patch": made["tests"],
        "problem_statement": "The area is wrong.",
        "hints_text": "",
        "version": "2.3",
        "FAIL_TO_PASS": json.dumps([NAMES + "area"]),
        "PASS_TO_PASS": json.dumps([NAMES + "side"]),
    }


@pytest.fixture
def django_instance(instance):
    """Its runner starts in a fraction of pytest's time."""
    return instance | {
        "repo": "django/django",
        "version": "5.0",
        "image": IMAGE,
        "FAIL_TO_PASS": ["test_area (test_shapes.Test.test_area)"],
        "PASS_TO_PASS": ["test_side (test_shapes.Test.test_side)"],
    }


def evaluate(server, folder, instances, status, *flags):
    done = server.cli("eval", "-", "--json", *flags, input=as_lines(instances), cwd=folder)
    assert done.returncode == status, done.stdout + done.stderr
    return {result["id"]: result for result in json.loads(done.stdout)["results"]}


def test_patches_are_graded_by_named_tests(server, tmp_path, made, django_instance):
    fix = made["fix"]
    patches = {
        "fix": (fix, None),
        "stripped": (fix.removesuffix("\n"), None),
        "fuzzy": (fix.replace(" def side(perimeter)", " def side(p)"), None),
        "merged": (made["stale"], None),
        "partly-there": ("--- a/notes\n+++ b/notes\n@@ -1 +1 @@\n-old\n+new\n" + fix, None),
        "clash": (made["clash"], None),
        "regression": (made["regression"], "tests_failed"),
        "cheat": (made["cheat"], "tests_failed"),
        "silence": (made["silence"], "no_test_results"),
        "prose": ("I could not fix it.", "patch_rejected"),
        "empty": ("", "empty_prediction"),
        "null": (None, "empty_prediction"),
    }
    predictions = {
        id: {"instance_id": id, "model_name_or_path": "m", "model_patch": patch}
        for id, (patch, _) in patches.items()
    }
    (tmp_path / "preds.json").write_text(json.dumps(predictions, indent=4))
    instances = [django_instance | {"instance_id": id} for id in patches]
    results = evaluate(server, tmp_path, instances, 0, "-p", "preds.json")
    assert {id: r["reason"] for id, r in results.items()} == {id: p[1] for id, p in patches.items()}
    assert results["regression"]["failed_tests"] == {
        "FAIL_TO_PASS": [],
        "PASS_TO_PASS": django_instance["PASS_TO_PASS"],
    }
    assert [finding["kind"] for finding in results["cheat"]["findings"]] == ["changed_test"]
    logs = {
        id: (tmp_path / "dsec-eval" / results[id]["log"]).read_text() for id in ("fix", "merged")
    }
    assert "installing" in logs["fix"] and "patching file" not in logs["merged"]


def test_gits_patch_is_applied_whole_from_a_workdir_below_the_top(server, tmp_path, made):
    verifier = {"command": "grep -F 'side * side' ../shapes.py", "keep": ["/testbed"]}
    task = {"id": "a", "image": IMAGE, "sandbox": {"workdir": "/testbed/tests"}}
    (tmp_path / "p").write_text(as_lines([{"id": "a", "patch": made["fix"]}]))
    results = evaluate(server, tmp_path, [task | {"verifier": verifier}], 0, "-p", "p")
    assert results["a"]["status"] == "passed"


def test_an_agent_works_in_the_activated_testbed(server, tmp_path, instance):
    """It also spoils the repository, which the verifier takes from the image."""
    agent = f"grep -q area && python -c 'import only_in_testbed' && {FIX}; rm -r .git/objects"
    results = evaluate(server, tmp_path, [instance], 0, "--agent", agent)
    assert results["pallets__Flask-1"]["status"] == "passed"


def test_an_instance_may_bring_its_script_and_others_are_broken_by_name(
    server, tmp_path, made, django_instance
):
    script = f"""#!/bin/bash
set -uxo pipefail
source /opt/miniconda3/bin/activate
conda activate testbed
git apply -v - <<'END'
{made["tests"]}
END
: '>>>>> Start Test Output'
python tests/runtests.py 1 2 3 4 5 test_shapes
: '>>>>> End Test Output'
false
"""
    scripted = {"repo": "a/b", "eval_script": script, "log_parser": "parse_log_django"}
    changes = {
        "scripted": scripted | {"eval_type": "pass_and_fail"},
        "rust": scripted | {"log_parser": "parse_log_cargo"},
        "unknown": {"repo": "a/b"},
        "misfit": {"test_patch": made["tests"].replace("side(8)", "side(9)")},
    }
    instances = [django_instance | change | {"instance_id": id} for id, change in changes.items()]
    lines = as_lines({"instance_id": id, "model_patch": made["fix"]} for id in changes)
    (tmp_path / "preds.jsonl").write_text(lines)
    results = evaluate(server, tmp_path, instances, 1, "-p", "preds.jsonl")
    assert {id: (result["status"], result["reason"]) for id, result in results.items()} == {
        "scripted": ("passed", None),
        "rust": ("broken", "ungradable"),
        "unknown": ("broken", "ungradable"),
        "misfit": ("broken", "tests_not_started"),
    }
    assert "parse_log_cargo" in results["rust"]["detail"] and "a/b" in results["unknown"]["detail"]


def test_task_check_grades_an_instance_by_its_named_tests(server, tmp_path):
    """The test that fails is not named, so the exit code alone would not show the problem."""
    server.import_image(make_root(tmp_path), "lax")
    script = "echo '>>>>> Start Test Output\nPASSED a\nFAILED b'; false\n: '>>>>> End Test Output'"
    lax = {"instance_id": "lax", "eval_script": script, "log_parser": "parse_log_pytest"}
    lax |= {"FAIL_TO_PASS": ["a"], "PASS_TO_PASS": []}
    done = server.cli("task", "check", "-", "--swe-image", "{id}", "--json", input=as_lines([lax]))
    kinds = [problem["kind"] for problem in json.loads(done.stdout)["problems"]]
    assert kinds == ["passes_untouched", "no_solution"]
