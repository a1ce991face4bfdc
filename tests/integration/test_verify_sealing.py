"""What an agent leaves in kept paths cannot expose, redirect or replace what is hidden."""

import pytest
from harness.verifying import SECRET

FILES = {"/t/expected": SECRET, "/app/checks/run.sh": "echo hidden run"}


def verify(agent, command, **fields):
    usual = {"keep": ["/app"], "layers": ["verify-hidden"], "files": FILES}
    return agent.verify(command, **usual | fields)


@pytest.mark.parametrize(
    ("plant", "read"),
    [
        ("ln -s /hidden/expected out", "out"),
        ("ln -s /t/expected out", "out"),
        ("ln -s ../../../hidden/./expected out", "out"),
        ("ln -s tests/test_hidden.py out", "out"),
        ("ln -s /hidden out", "out/expected"),
        ("ln -s / out", "out/t/expected"),
        ("ln -s .. src/up; ln -s src/up/../t/expected out", "out"),
        ("ln -s b out; ln -s c b; ln -s /t/expected c", "out"),
        ("ln -s /bin/../../t/expected out", "out"),
        ("ln -s linked/../../t/expected out", "out"),
        ("ln -s /tmp/later/../../t/expected out", "$(mkdir /tmp/later)out"),
        ("ln -s /proc/self/root/t/expected out", "out"),
        ("ln -s /proc/self/cwd/tests/test_hidden.py out", "out"),
        ("ln -s /dev/fd/7 out", "out 7</t/expected"),
        ("ln -s /dev/stdin out", "out </t/expected"),
        # It is harmless until the link that it passes through has been dropped.
        ("ln -sfn /proc/x/y/z linked; ln -s linked/../../t/expected out", "out"),
    ],
)
def test_a_link_to_something_hidden_is_dropped(agent, plant, read):
    agent.output(plant)
    result = verify(agent, f"cat {read}")
    assert SECRET not in result["stdout"] and "/app/out" in result["dropped"], result
    # The same link, made inside the verifier, does lead there.
    assert verify(agent, f"{plant.split('linked;')[-1]}; cat {read}", keep=[])["stdout"] == SECRET


def test_ordinary_links_are_kept(agent):
    targets = ["/usr/bin/python3", "src/pkg", "/dev/null", "nowhere", "l4", "/usr/share/doc"]
    agent.output("; ".join(f"ln -s {target} l{number}" for number, target in enumerate(targets)))
    result = verify(agent, "readlink l?", restore=["/app/**/conftest.py"])
    assert (result["stdout"].split(), result["dropped"]) == (targets, [])


@pytest.mark.parametrize(
    "plant",
    [
        "mkdir mine; ln -s mine checks; echo 'echo mine' >mine/run.sh",
        "mkdir checks; ln -s /app/copy checks/run.sh",
        "mkdir checks; touch copy; ln copy checks/run.sh",
        "mkdir -p checks/run.sh/x",
        "mkdir checks; mkfifo checks/run.sh",
        "mkfifo checks",
        "rm -r tests; mkdir mine; ln -s mine tests",
        "touch copy; ln copy tests/test_hidden.py",
        "cd /; mv app old; ln -s old app",
    ],
)
def test_hidden_files_land_where_they_belong_and_nowhere_else(agent, plant):
    agent.output(plant)
    command = "cd /app; sh checks/run.sh; grep -rlD skip -e 'hidden run' -e 'expected' . | sort"
    found = verify(agent, command)["stdout"]
    assert found == "hidden run\n./checks/run.sh\n./tests/test_hidden.py\n"


def test_a_link_of_the_base_on_the_way_to_a_hidden_or_restored_file_stays(agent):
    agent.output("mkdir mine; echo mine >mine/f; ln -sfn mine linked")
    assert agent.verify("cat linked/f", keep=["/app"])["stdout"] == "mine\n"
    result = agent.verify("cat linked/f", keep=["/app"], files={"/app/linked/f": "hidden"})
    assert (result["stdout"], result["dropped"]) == ("hidden", ["/app/linked"])
    assert agent.verify("cat linked/f", keep=["/app"], restore=["/app/linked/*"])["stdout"] == (
        "real\n"
    )


def test_a_link_cannot_bring_files_under_a_restored_name(agent):
    agent.output("mkdir mine; touch mine/conftest.py; ln -s ../mine tests/more")
    command = "find -L tests -name conftest.py"
    result = agent.verify(command, keep=["/app"], restore=["/app/tests/**/conftest.py"])
    assert (result["stdout"], result["dropped"]) == ("", ["/app/tests/more"])


def test_a_link_in_a_parent_of_a_kept_path_is_not_followed(agent):
    agent.output("mv src /opt/src; ln -s /opt/src src")
    result = agent.verify("test ! -L src; ls src /opt", keep=["/app/src/pkg"])
    assert result["stdout"].split() == ["/opt:", "src:", "main.py"]
    assert result["dropped"] == ["/app/src", "/opt/src"]


def test_a_closed_folder_of_hidden_files_stays_closed(agent, server):
    agent.output("chmod 700 tests")
    agent.snapshot("verify-closed")
    agent.output("chmod 777 tests")
    look = {"command": "stat -c %a tests", "keep": ["/app"]}
    by_layer = agent.verify(**look, layers=["verify-closed"])
    by_base = agent.verify(**look, base="verify-closed", files={"/app/tests/expected": SECRET})
    server.delete("/v1/images", name="verify-closed").expect(204)
    for result in (by_layer, by_base):
        assert (result["stdout"], result["dropped"]) == ("700\n", ["/app/tests"])


def test_bytecode_cannot_stand_in_for_a_hidden_or_restored_file(agent):
    agent.output("""mkdir -p {tests,checks}/__pycache__; ln -s ../tests/__pycache__ docs/__pycache__
        touch {tests,checks}/__pycache__/{test_a,test_hidden,given,mine}.cpython-311.pyc""")
    files = {"/app/checks/given.py": "", "/app/docs/given.py": ""}
    result = verify(agent, "true", restore=["/app/tests/test_a.py"], files=files)
    assert [path.partition(".")[0] for path in result["dropped"]] == [
        "/app/checks/__pycache__/given",
        "/app/docs/__pycache__",
        "/app/tests/__pycache__/test_a",
        "/app/tests/__pycache__/test_hidden",
    ]


def test_a_hard_link_to_a_file_outside_is_only_a_copy(agent):
    agent.output("ln /etc/issue src/issue; echo changed >src/issue")
    result = agent.verify("cat src/issue; grep -c changed /etc/issue", keep=["/app"])
    assert (result["stdout"], result["dropped"]) == ("changed\n0\n", ["/etc/issue"])


def test_kept_programs_gain_no_rights_and_other_attributes_stay(agent):
    agent.output("""cp /usr/bin/cat src/cat; chmod 6755 src/cat; python3 -Sc 'import os, struct
os.setxattr("src/cat", "user.note", b"kept")
os.setxattr("src/cat", "security.capability", struct.pack("<5I", 0x2000001, 2, 0, 0, 0))
import socket; socket.socket(socket.AF_UNIX).bind("src/socket")'""")
    assert agent.output("src/cat /etc/shadow", user="user")
    look = """src/cat /etc/shadow; stat -c %a src/cat; ls src
        python3 -Sc 'import os; print(os.listxattr("src/cat"))'"""
    found = agent.verify(look, keep=["/app"], user="user")["stdout"]
    assert found.split() == ["755", "cat", "main.py", "pkg", "['user.note']"]


def test_sparse_and_linked_files_stay_small_and_too_much_is_the_callers_fault(project, server):
    agent = server.create(project, workdir="/app", disk_limit_mb=8)
    agent.output("""for n in $(seq 50); do truncate -s 7M s$n; echo >>s$n; done
        head -c 3M /dev/urandom >big; for n in $(seq 50); do ln big b$n; done""")
    used_kib = agent.verify("du -s /app | cut -f 1", keep=["/app"])["stdout"]
    assert 3 << 10 < int(used_kib) < 4 << 10

    agent.output("mv /usr/share /app/share")
    error = agent.try_verify("true", keep=["/app"]).error(413, "too_large", "disk_limit_mb")
    assert error["executed"] == "no" and agent.output("echo alive") == "alive\n"


def test_links_with_long_paths_are_bounded(agent):
    agent.output("""python3 -Sc 'import os
for _ in range(15): os.mkdir("d" * 255); os.chdir("d" * 255)
for first in "ab":
    os.symlink("x" * 4000, first)
    for n in range(17_500): os.link(first, f"{first}{n}", follow_symlinks=False)'""")
    agent.try_verify("true", keep=["/app"]).error(413, "too_large", "MiB of names")


def test_floods_and_deep_trees_are_cut_short(agent):
    agent.output("""cd /usr/lib; touch f{1..1100}; cd /app/src
        mkdir -p $(printf 'd/%.0s' {1..300}); echo new >main.py""")
    result = agent.verify("cat src/main.py; find src/d | wc -l", keep=["/app"])
    assert result["stdout"] == "new\n254\n"
    assert result["dropped_truncated"] and len(result["dropped"]) == 1000
    assert result["dropped"][0] == "/app/src" + "/d" * 255


def test_tests_that_fill_the_disk_end_with_a_result(project, server):
    agent = server.create(project, disk_limit_mb=4)
    flood = "for n in $(seq 100); do head -c 3M /dev/zero >/tmp/$n || exit 7; sleep 0.02; done"
    assert agent.verify(flood, keep=[])["exit_code"] == 7
