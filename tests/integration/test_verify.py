"""What a verifier's root is made of."""

import base64
import random

import pytest
from harness.verifying import SECRET, SET_UP, listing

WORK = """set -e; cd /app/src
    echo new >main.py; rm pkg/more.py; mkdir -p a/b; echo deep >a/b/c; ln a/b/c hard
    ln -s pkg/lib.py soft; mkfifo pipe; chown 1234:99 main.py; chmod 751 main.py; chmod 700 pkg
    mv /etc/skel skel; echo x >skel/added; rm skel/.profile; : >empty; echo >$'odd\\xff\\nname'"""


def test_kept_paths_are_as_the_agent_left_them_and_the_rest_is_dropped(agent):
    agent.output(WORK)
    agent.output("echo 'exit 0' >/usr/bin/md5sum2; echo x >>docs/index; mkdir -p /opt/new/er")
    agent.output("rm /usr/bin/yes; chmod 777 /srv; touch /etc/passwd")

    result = agent.verify(listing("/app/src"), keep=["/app/src"])
    assert result["stdout"] == agent.output(listing("/app/src")) and result["exit_code"] == 0
    assert result["dropped"] == [
        "/app/docs/index",
        "/etc/skel",
        "/opt/new",
        "/srv",
        "/usr/bin/md5sum2",
        "/usr/bin/yes",
    ]
    outside = listing("/app/docs /etc/skel /opt /srv /usr/bin/yes")
    untouched = agent.client.create(agent.created["image"]).output(outside)
    assert agent.verify(outside, keep=["/app/src"])["stdout"] == untouched


def test_nothing_but_files_comes_along_and_nothing_goes_back(project, server):
    agent = server.create(project, env={"A": "1"}, workdir="/made/here", init_user="user")
    agent.output("export B=2; sleep 1000 & echo x >/dev/shm/x", shell="s")
    look = "echo $A $B $C $PWD $(id -un) $(ls /dev/shm) $(grep -l sleep /proc/[0-9]*/comm); cat"
    result = agent.verify(f"{look}; touch /tmp/left", keep=["/"], env={"C": "3"}, stdin="in")
    assert (result["stdout"], result["dropped"]) == ("1 3 /made/here user\nin", [])
    assert agent.verify("true", keep=[])["dropped"] == []
    assert agent.output("ls /tmp; echo $B", shell="s") == "2\n"
    assert [each["id"] for each in server.sandboxes()].count(agent.id) == 1


def test_restored_globs_are_as_the_base_has_them(agent):
    before = agent.output(listing("/app/tests"))
    agent.output("""echo x >tests/test_a.py; rm -r tests/data; echo x >tests/new.py
        mkdir src/n; echo x | tee conftest.py src/n/conftest.py src/n/fine.py""")
    restore = ["/app/tests/**", "/**/conftest.py"]
    result = agent.verify(listing("/app/tests"), keep=["/app"], restore=restore)
    assert result["stdout"] == before
    assert result["dropped"] == [
        "/app/conftest.py",
        "/app/src/n/conftest.py",
        "/app/tests/data",
        "/app/tests/new.py",
        "/app/tests/test_a.py",
    ]
    assert agent.verify("ls src/n", keep=["/app"], restore=restore)["stdout"] == "fine.py\n"


@pytest.mark.parametrize("instead", ["", "echo x >/app", "ln -s /tmp /app", "mkdir /app"])
def test_a_folder_that_is_gone_keeps_just_what_is_restored(agent, instead):
    agent.output(f"cd /; rm -r /app; {instead}")
    result = agent.verify("find /app | sort", keep=["/app"], restore=["/app/**/test_*.py"])
    assert result["stdout"].split() == ["/app", "/app/tests", "/app/tests/test_a.py"]


def test_hidden_layers_and_files_go_on_top_and_the_agent_never_has_them(agent, hidden_layer):
    agent.output("echo mine | tee tests/test_hidden.py tests/run tests/mine.py; mkdir /hidden")
    files = {"/app/tests/run": "#!/bin/sh\necho ran", "/new/folder/f": "é", "/app/src/main.py": ""}
    command = "tests/run; cat tests/{test_hidden,mine}.py /hidden/* /new/folder/f src/main.py"
    result = agent.verify(command, keep=["/"], layers=[hidden_layer], files=files)
    assert result["stdout"] == f"ran\n{SECRET}mine\n{SECRET}é"
    assert result["dropped"] == ["/app/tests/run", "/app/tests/test_hidden.py"]
    assert agent.output("ls /hidden; test ! -e /new; cat tests/run") == "mine\n"


def test_paths_are_read_through_the_bases_links_and_keep_takes_globs(agent):
    agent.output("echo new >linked/f; echo 1 >/lib/one; mkdir -p x/y z; touch x/y/a.c x/b z/b")
    keep = ["/app/linked/", "/lib/one", "/app/**/*.c"]
    files = {"/bin/two": "2"}
    result = agent.verify("cat /srv/real/f /usr/lib/one /usr/bin/two x/y/*", keep=keep, files=files)
    assert (result["stdout"], result["exit_code"]) == ("new\n1\n2", 0)
    assert result["dropped"] == ["/app/x/b", "/app/z"]


def test_a_snapshot_of_the_same_sandbox_as_base_leaves_set_up_out_of_dropped(server):
    agent = server.create()
    agent.output(SET_UP + "; echo log >/var/log/set-up; mv /etc/skel /opt/skel; sleep 0.03")
    digest = agent.snapshot("after-set-up")["digest"]
    assert agent.verify("true", keep=[], base="after-set-up")["dropped"] == []

    # Neither size nor time shows these.
    agent.output("""cd /app; for f in src/main.py docs/index; do
        touch -r $f /dev/shm/t; echo NEW >$f; touch -r /dev/shm/t $f; done; rm src/pkg/lib.py""")
    command = "cd /app; cat src/main.py docs/index; ls src/pkg"
    result = agent.verify(command, keep=["/app/src"], base="after-set-up")
    assert (result["stdout"], result["dropped"]) == ("NEW\ndoc\nmore.py\n", ["/app/docs/index"])
    assert result["base_digest"] == digest


def test_forked_rolled_back_and_paused_sandboxes_have_all_their_changes(agent):
    agent.output(WORK + "; echo x >/opt/x; truncate -s 1G sparse; echo end >>sparse")
    agent.checkpoint("worked")
    (fork,) = agent.fork()
    agent.output("rm -r /app/src/*")
    agent.rollback("worked")
    fork.output("echo later >>src/a/b/c; mv src/pkg src/moved; sleep 100 &")
    for sandbox in (agent, fork):
        look = "tail -c 4 src/sparse; stat -c %s src/sparse; rm src/sparse; " + listing("src")
        sandbox.pause()
        result = sandbox.verify(look, keep=["/app"])
        assert sandbox.state() == "paused"
        # Overlayfs breaks a hard link when it copies one name up.
        assert result["stdout"].replace(" 5 1 ", " 5 2 ") == sandbox.output(look)
        assert result["dropped"] == ["/etc/skel", "/opt/x"]


@pytest.mark.parametrize("seed", range(4))
def test_random_work_is_kept_exactly(agent, seed):
    chance = random.Random(seed)
    names = ["src", "pkg", "tests", "data", "docs", "main.py", "n"]

    def path():
        return "/".join(chance.choices(names, k=chance.choice([1, 1, 2, 2, 3])))

    def work():
        moves = ["mkdir -p {0}", "echo {1} >{0}", "rm -r {0}", "mv -T {0} {1}", "chmod 750 {0}"]
        moves += ["mv -T {0} {1}", "cp -aT {0} {1}", "rm -r {0}; mkdir {0}"]
        return "\n".join(chance.choice(moves).format(path(), path()) for _ in range(25))

    base = None
    for turn in range(4):
        agent.run(work())
        result = agent.verify(listing("/app"), keep=["/app"], base=base)
        assert (result["stdout"], result["dropped"]) == (agent.output(listing("/app")), [])
        if turn == seed % 3:
            base = agent.snapshot("half-way") and "half-way"
        if turn % 2 == seed % 2:
            (agent,) = agent.fork()


def test_collected_files_come_whole_or_with_a_reason(agent):
    command = r"""head -c 3000000 /dev/zero | tr '\0' x >/tmp/report; printf '\xff' >bytes
        ln -s bytes link; truncate -s 1G huge; mkfifo pipe; exit 3"""
    wanted = ["/tmp/report", "bytes", "link", "huge", "pipe", "/app", "missing"]
    result = agent.verify(command, keep=[], collect=wanted, max_output_bytes=10)
    assert result["exit_code"] == 3 and result["collected"]["/tmp/report"] == "x" * 3000000
    assert result["collected_base64"] == dict.fromkeys(
        ["bytes", "link"], base64.b64encode(b"\xff").decode()
    )
    assert list(result["uncollected"]) == wanted[3:]
    assert "16 MiB" in result["uncollected"]["huge"]


def test_the_verifier_has_the_sandboxs_limits(project, server):
    agent = server.create(project, memory_limit_mb=32)
    assert agent.verify("tail /dev/zero", keep=[])["outcome"] == "out_of_memory"
    result = agent.verify("echo so far; sleep 100", keep=[], timeout_s=2)
    assert (result["outcome"], result["stdout"]) == ("timed_out", "so far\n")


def test_a_microvm_is_verified_in_a_microvm(microvm_server):
    agent = microvm_server.create(backend="microvm")
    agent.output(f"{SET_UP}; {WORK}; ln -s /t/expected answer; echo x >/opt/x")
    agent.output("head -c 1500000 /dev/urandom >/app/big")
    (fork,) = agent.fork()
    look = "uname -r; " + listing("/app/src /app/big")
    fork.pause()
    result = fork.verify(
        look, keep=["/app"], files={"/t/expected": SECRET}, collect=["/t/expected"]
    )
    assert result["stdout"] == agent.output("rm /app/src/answer; " + look)
    assert result["dropped"] == ["/app/src/answer", "/etc/skel", "/opt/x", "/srv/real"]
    assert result["collected"] == {"/t/expected": SECRET} and fork.state() == "paused"
    agent.start("mkdir /tmp/www; echo served >/tmp/www/page; python3 -m http.server -d /tmp/www 80")
    agent.wait_for("curl -sf localhost/page")
    joined = agent.verify("curl -sS $DSEC_AGENT_HOST/page", keep=[], join_network=True)
    assert joined["stdout"] == "served\n"


@pytest.mark.parametrize(
    ("fields", "naming"),
    [
        ({"keep": None}, '"keep" is required'),
        ({"keep": "/app"}, "list of strings"),
        ({"keep": ["app"]}, "must start with /"),
        ({"keep": ["/app/../etc"]}, '".."'),
        ({"keep": ["/dev/shm"]}, "/dev"),
        ({"keep": ["/a"] * 257}, "256 entries"),
        ({"restore": ["*.py"]}, '"*.py" in "restore"'),
        ({"restore": ["/**/{a,b}.py"]}, "braces"),
        ({"shell": "s"}, 'unknown field "shell"'),
        ({"files": {"/app/tests": ""}}, "is a folder"),
        ({"files": {"/app/": ""}}, "names a folder"),
        ({"files": {"/etc/passwd/x": ""}}, "not a folder"),
        ({"files": {"/a": "", "/a/b": ""}}, "not a folder"),
        ({"files": {"/a": "", "//a": ""}}, "twice"),
        ({"collect": [""]}, "collect"),
        ({"user": "nobody-at-all"}, "nobody-at-all"),
    ],
)
def test_a_bad_request_is_refused_by_name(agent, fields, naming):
    agent.try_verify("true", **{"keep": []} | fields).error(400, "invalid_request", naming)


def test_missing_images_are_named(agent):
    agent.try_verify("true", keep=[], base="nope").error(404, "image_not_found", "nope")
    agent.try_verify("true", keep=[], layers=["nix"]).error(404, "image_not_found", "nix")
