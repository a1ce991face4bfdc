"""`dsec task check`. All leaks of a kind are planted at once, since each check reads the image."""

import json
import os
import re
import signal
import subprocess

import pytest
from harness import binary, host, wait_until
from harness.cli_calls import BAD_USAGE, CLI_FAILED, as_lines
from harness.server import REPOSITORY
from harness.small_image import make_root

EXAMPLE_PATH = REPOSITORY / "examples/tasks/median.json"
EXAMPLE = json.loads(EXAMPLE_PATH.read_text())
SOLVE = EXAMPLE["solution"]
HIDDEN_TEST = EXAMPLE["verifier"]["files"]["/app/test_median.py"]
SMALL = {
    "image": "task-small",
    "solution": "echo done >/data/x",
    "verifier": {"command": "test -e /data/x", "keep": ["/data"]},
}


@pytest.fixture(scope="module", autouse=True)
def small_image(shared_server, tmp_path_factory):
    """It has no git."""
    shared_server.import_image(make_root(tmp_path_factory.mktemp("root")), "task-small")
    yield
    shared_server.delete("/v1/images", name="task-small").expect(204)


def check(server, tasks, status, *flags):
    """Each task's verdict, by its id. Nothing is left behind."""
    images = server.image_names()
    lines = as_lines(task | {"id": name} for name, task in tasks.items())
    done = server.cli("task", "check", "-", "--json", *flags, input=lines)
    assert done.returncode == status, done.stdout + done.stderr
    assert server.sandboxes() == [] and server.image_names() == images
    return {verdict["id"]: verdict for verdict in map(json.loads, done.stdout.splitlines())}


def kinds(verdict):
    return [problem["kind"] for problem in verdict["problems"]]


def test_the_example_is_sound(server):
    done = server.cli("task", "check", EXAMPLE_PATH, "--runs", 1)
    assert (done.returncode, done.stdout) == (0, "ok      median\n"), done.stdout + done.stderr


def test_each_way_of_being_unsound_is_named(server):
    coin = "read -n 1 n </proc/sys/kernel/random/uuid; [[ $n = [0-7] ]] && echo >/data/x; true"
    tasks = {
        "sound": SMALL,
        "trivial": SMALL | {"setup": "echo >/data/x"},
        "wrong": SMALL | {"solution": "echo >/tmp/x"},
        "broken": SMALL | {"solution": "echo oops; exit 4"},
        "unsolved": SMALL | {"solution": None},
        "unready": SMALL | {"setup": "exit 5"},
        "vast": SMALL | {"solution": "echo >/data/x; for n in {1..1001}; do : >/bin/$n; done"},
        "absent": SMALL | {"image": "nope"},
    }
    verdicts = check(server, tasks, 1, "--runs", 2)
    verdicts |= check(server, {"flaky": SMALL | {"solution": coin}}, 1, "--runs", 24)
    assert {name: kinds(verdict) for name, verdict in verdicts.items()} == {
        "sound": [],
        "trivial": ["passes_untouched"],
        "wrong": ["solution_fails"],
        "broken": ["solution_fails"],
        "flaky": ["solution_flaky"],
        "unsolved": ["no_solution"],
        "unready": ["setup_fails"],
        "vast": ["unchecked"],
        "absent": ["refused"],
    }
    assert (verdicts["sound"]["status"], verdicts["sound"]["solution_passes"]) == ("ok", 2)
    assert "not kept, such as /tmp/x" in verdicts["wrong"]["problems"][0]["detail"]
    assert verdicts["broken"]["problems"][0]["output"] == "oops\n"


PLANT_FILES = f"""set -e; cd /app; git init -q; echo '--- x' >fixture.patch; git add .
    git commit -qm start; cp -a stats /tmp/old; {SOLVE}
    python3 -m compileall -q stats
    mkdir -p /usr/local/lib/python3/site-packages; cd /usr/local/lib/python3/site-packages
    (echo 'import os'; sed 's/    /\t/' /app/stats/__init__.py; echo 'x = 1') >stats.py
    cd /app; cp stats/__init__.py /opt/backup; cp /opt/backup /opt/allowed
    git diff >/opt/forward; git diff -R >/opt/planted; git diff -U0 >/opt/bare
    tar czf /opt/source.tgz stats/__init__.py; python3 -m zipfile -c /opt/a.whl /opt/source.tgz
    cp /tmp/old/__init__.py stats/; cp stats/__init__.py stats/harmless.bak
    echo other >/opt/other.rej; echo {json.dumps(SOLVE)} >/root/solve.sh"""


def test_copies_of_the_answer_are_found_in_any_form(server, tmp_path):
    (tmp_path / "data.txt").write_text("what the hidden layer expects")
    server.import_layer(tmp_path, "task-hidden", at="/hidden")
    files = EXAMPLE["setup"]["files"] | {
        "/srv/old_test.py": HIDDEN_TEST + "# Old.\nprint(1)\n",
        "/srv/data": "what the hidden layer expects\n",
    }
    task = EXAMPLE | {"setup": {"files": files, "command": PLANT_FILES}, "allow": ["/**/allowed"]}
    task["verifier"] = task["verifier"] | {"layers": ["task-hidden"]}
    problems = check(server, {"t": task}, 1, "--runs", 1)["t"]["problems"]
    found = {each["path"].partition(".cpython")[0]: each["kind"] for each in problems}
    assert found == {
        "/app/stats/__pycache__/__init__": "solution_leak",
        "/usr/local/lib/python3/site-packages/stats.py": "solution_leak",
        "/opt/backup": "solution_leak",
        "/opt/forward": "solution_leak",
        "/opt/planted": "solution_leak",
        "/opt/source.tgz": "solution_leak",
        "/opt/a.whl": "solution_leak",
        "/root/solve.sh": "solution_leak",
        "/opt/bare": "stray_patch",
        "/opt/other.rej": "stray_patch",
        "/srv/old_test.py": "hidden_test_leak",
        "/srv/data": "hidden_test_leak",
    }


HISTORY = """set -e; mkdir /data; cd /data; git init -q -b main past; cd past; mkdir d
    for n in $(seq 12); do seq 300 >d/f; echo $n >>d/f; touch d/e$n; git add .
        git commit -qm "commit number $n"; done
    git tag -am old old HEAD~3; git branch older HEAD~5; git gc -q
    future() { echo later >d/f; git commit -qam later; }
    forget() { git reset -q --hard HEAD~; rm .git/ORIG_HEAD; }
    from_past() { cp -a /data/past /data/$1; cd /data/$1; }
    from_past branch; future; git branch fix; forget; rm -r .git/logs
    from_past tag; future; git tag -am v2 v2; forget; rm -r .git/logs; git gc -q
    from_past stash; echo x >d/f; git stash -q; rm -r .git/logs
    from_past reflog; future; forget
    from_past dangling; echo x | git hash-object -w --stdin
    from_past packed; future; git gc -q; forget; rm -r .git/logs
    git clone -q /data/branch /data/cleaned; cd /data/cleaned; CLEAN
    from_past solved; echo 'the whole of the answer' >x; git add x; git commit -qm x
        git rm -q x; git commit -qm gone
    cd /data; git clone -q --bare packed /opt/mirror.git
    git clone -q --depth 1 file://$PWD/past thin
    git clone -q past borrowing; echo ../../../../opt/mirror.git/objects \
        >borrowing/.git/objects/info/alternates
    git clone -q branch /opt/tool; git -C /opt/tool worktree add -q --detach /data/linked
    git init -q --object-format=sha256 long; cd long; mkdir d; touch d/f; git add .
        git commit -qm 1; future; git branch fix; forget; rm -r .git/logs; git gc -q
    from_past damaged; truncate -s 2000 .git/objects/pack/*.pack"""


def test_what_git_has_beyond_head_is_found_without_git(server, tmp_path):
    maker = server.create()
    advice = re.search(r"```sh\n(git [^`]*)```", (REPOSITORY / "docs/tasks.md").read_text())[1]
    maker.output(HISTORY.replace("CLEAN", advice))
    for folder in ("data", "opt"):
        archive = tmp_path / f"{folder}.tar"
        archive.write_bytes(server.get(f"{maker.route}/folders", path=f"/{folder}").body)
        server.import_layer(archive, f"task-{folder}", at=f"/{folder}")
    maker.delete()
    solution = "echo 'the whole of the answer' >/data/x"
    task = SMALL | {"layers": ["task-data", "task-opt"], "solution": solution}
    found = {}
    for problem in check(server, {"t": task}, 1, "--runs", 1)["t"]["problems"]:
        assert problem["kind"] == "git_leak", problem
        name = problem["path"].removeprefix("/data/").removesuffix("/.git")
        found[name] = found.get(name, "") + problem["detail"] + "\n"
    expected = {
        "branch": "1 ref leads beyond HEAD: refs/heads/fix",
        "tag": "1 ref leads beyond HEAD: refs/tags/v2",
        "stash": "refs/stash",
        "reflog": "the reflog logs/HEAD",
        "dangling": "HEAD does not lead to 1 object,",
        "packed": "HEAD does not lead to 4 objects",
        "solved": "its objects hold the solved /data/x",
        "borrowing": "4 objects",
        "linked": "refs/remotes/origin/fix",
        "long": "refs/heads/fix",
        "damaged": "cannot be checked",
    }
    assert found.keys() == expected.keys(), found
    assert all(expected[name] in found[name] for name in expected), found


def test_a_bad_file_is_refused_before_anything_runs(server):
    text = as_lines([SMALL | {"id": "a"}]) + "\n" + as_lines([SMALL | {"id": "b", "stup": ""}])
    done = server.cli("task", "check", "-", input=text)
    assert (done.returncode, done.stdout) == (BAD_USAGE, "")
    assert 'line 3: unknown field "stup"' in done.stderr


def begin_slow_check(server, tmp_path):
    task = SMALL | {"id": "slow", "setup": "echo >/tmp/x", "solution": "sleep 1004"}
    (tmp_path / "task").write_text(json.dumps(task))
    command = [binary(), "task", "check", tmp_path / "task", "--json"]
    process = subprocess.Popen(command, env=server.client_env, stdout=subprocess.PIPE)
    wait_until(lambda: server.sandbox_process("sleep 1004"), "the solution to start")
    return process


def test_an_interrupted_check_cleans_up(server, tmp_path):
    images = server.image_names()
    with begin_slow_check(server, tmp_path) as process:
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert server.sandboxes() == [] and server.image_names() == images


def test_a_platform_fault_is_not_held_against_the_task(server, tmp_path):
    with begin_slow_check(server, tmp_path) as process:
        os.kill(int(host.status(server.sandbox_process("sleep 1004"))["PPid"]), signal.SIGKILL)
        verdict = json.loads(process.communicate()[0])
    assert (process.returncode, verdict["status"]) == (CLI_FAILED, "platform_fault")
    assert (verdict["fault"]["code"], verdict["problems"]) == ("sandbox_lost", [])
