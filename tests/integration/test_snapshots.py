"""A sandbox's changes as a new image."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.small_image import make_root

LISTING = r"""cd /; find etc/skel opt srv home usr/share/doc/bash moved -printf \
  '%p %y %m %U:%G %l\n' 2>/dev/null | sort; cat srv/* opt/*/f 2>/dev/null; stat -c %h srv/a"""


@pytest.fixture
def name(server, request):
    yield request.node.name
    server.delete("/v1/images", name=request.node.name)


def test_changes_deletions_and_renames_carry_over(server, sandbox, name):
    sandbox.output("""set -e
        echo one >/srv/a; ln /srv/a /srv/b; ln -s a /srv/c; chown 1234:99 /srv/a; chmod 4750 /srv/a
        rm /etc/skel/.profile; mv /usr/share/perl5 /moved; echo new >/moved/new
        rm -r /home/user; mkdir /home/user; mkdir /opt/x; mv /etc/apt /opt/x; echo f >/opt/x/f
        useradd -m tester""")
    taken = sandbox.snapshot(name)
    copy = server.create(name)

    assert copy.output(LISTING) == sandbox.output(LISTING)
    assert copy.output("test ! -e /usr/share/perl5 -a ! -e /etc/apt && su tester -c 'cd; pwd'") == (
        "/home/tester\n"
    )
    assert copy.created["image_digest"] == taken["digest"]
    assert copy.created["layer_digests"][:-1] == sandbox.created["layer_digests"]
    assert taken["size_bytes"] < 20 << 20


def test_answers_are_left_behind_nowhere(server, sandbox, name):
    sandbox.output("""set -e
        echo SECRET1 >~/.bash_history; echo SECRET2 >/home/user/.python_history
        echo SECRET3 >>/var/log/dpkg.log; mkdir -p /task/key; echo SECRET4 >/task/key/answer
        echo SECRET5 >/task/fix.patch; echo kept >/task/README; rm /etc/skel/.profile""")
    sandbox.snapshot(name, exclude=["/task/key", "/**/*.patch", "/etc/skel/*", "/etc/issue"])
    copy = server.create(name)

    assert copy.output("ls -A /task; test ! -e /etc/skel/.profile -a ! -e /etc/issue") == "README\n"
    stem = copy.created["layer_digests"][-1].removeprefix("sha256:")
    [layer] = server.state_dir.glob(f"images/layers/*/{stem}.erofs")
    assert b"kept" in layer.read_bytes() and b"SECRET" not in layer.read_bytes()

    sandbox.snapshot(name, keep_traces=True, replace=True)
    assert server.create(name).output("cat ~/.bash_history") == "SECRET1\n"


def test_an_exclude_that_leaves_nothing_out_is_warned_of(sandbox, name):
    sandbox.output("mkdir -p /task/key; touch /task/key/answer /task/fix.patch /bin/hint")
    useful = [
        "/task/key",
        "/task/key/*",
        "/**/*.patch",
        "/bin/hi*",
        "/etc/skel",
        "/etc/skel/.bashrc",
    ]
    idle = ["/task/soluton", "/etc/apt/*", "/**/*.pach"]
    for taker in (sandbox, *sandbox.fork()):
        fields = {"exclude": useful + idle, "step": "s", "replace": True}
        warnings = taker.snapshot(name, **fields)["warnings"]
        assert [warning.split('"')[1] for warning in warnings] == idle
        assert "image's own files" in warnings[1]
        assert taker.snapshot(name, **fields)["warnings"] == warnings


def test_a_snapshot_is_of_one_moment_and_the_sandbox_runs_on(server, sandbox, name):
    # The big file lies between the two counters, so an unfrozen writer would get far ahead.
    sandbox.output("mkdir /c; cd /c; head -c 50M /dev/urandom >m")
    sandbox.start("cd /c; for ((n = 0; ; n++)); do echo $n >>a; echo $n >>z; done")
    sandbox.wait_for("test -s /c/z")
    with ThreadPoolExecutor() as pool:
        taking = pool.submit(sandbox.snapshot, name)
        while not taking.done():
            assert sandbox.output("echo alive") == "alive\n"
        taking.result()

    first, last = map(int, server.create(name).output("tail -qn1 /c/a /c/z").split())
    assert first - last in (0, 1)
    sandbox.wait_for(f"test $(tail -n1 /c/z) -gt {first}")


def test_a_name_keeps_its_content_and_a_step_is_taken_once(sandbox, name):
    def attempt(**body):
        return sandbox.client.post(f"{sandbox.route}/snapshot", {"name": name, **body})

    first = sandbox.snapshot(name, step="s")
    assert sandbox.snapshot(name)["digest"] == first["digest"]
    sandbox.output("touch /f")
    assert sandbox.snapshot(name, step="s") == first | {"replayed": True}
    attempt().error(409, "name_exists")
    attempt(step="s", replace=True).error(409, "step_diverged")
    attempt(name="no name").error(400, "invalid_request")
    attempt(exclude=["relative"]).error(400, "invalid_request")
    sandbox.delete()
    attempt(replace=True).error(410, "sandbox_stopped")


def test_a_tree_too_deep_to_store_is_the_callers_fault_and_thaws(sandbox, name):
    sandbox.output("mkdir -p /deep$(printf '/d%.0s' {1..300})")
    answer = sandbox.client.post(f"{sandbox.route}/snapshot", {"name": name})
    assert answer.error(413, "too_large")["fault"] == "caller"
    sandbox.snapshot(name, exclude=["/deep"])


def test_a_chain_goes_on_past_the_limit_on_layers(start_server, tmp_path):
    server = start_server(base=False)
    server.import_image(make_root(tmp_path / "root"), "chain")
    for number in range(130):
        sandbox = server.create("chain")
        sandbox.output(f"echo {number} >/data/{number}; rm -f /data/{number - 100}")
        sandbox.snapshot("chain", replace=True)
        sandbox.delete()
    sandbox = server.create("chain")
    assert sorted(map(int, sandbox.output("cat /data/*").split())) == list(range(30, 130))
    assert len(sandbox.created["layer_digests"]) < 128
