"""A live sandbox's changed files, as they are listed from outside."""

WORK = """
mkdir -p /opt/new/empty; echo 12345 > /opt/new/file; ln -s /etc/shadow /opt/link; mkfifo /opt/pipe
echo '# more' >> /etc/profile; rm /usr/bin/cmp; rm -r /etc/apt
rm -r /etc/skel; mkdir /etc/skel; echo 1 > /etc/skel/.bashrc
touch /opt/brief; rm /opt/brief
"""
EXPECTED = {
    "/etc/apt": ("deleted", "folder"),
    "/etc/profile": ("modified", "file"),
    "/etc/skel/.bash_logout": ("deleted", "file"),
    "/etc/skel/.bashrc": ("modified", "file"),
    "/etc/skel/.profile": ("deleted", "file"),
    "/opt/link": ("added", "link"),
    "/opt/new": ("added", "folder"),
    "/opt/new/empty": ("added", "folder"),
    "/opt/new/file": ("added", "file"),
    "/opt/pipe": ("added", "other"),
    "/usr/bin/cmp": ("deleted", "file"),
}


def listing(server, sandbox, **query):
    return server.get(f"/v1/sandboxes/{sandbox.id}/changes", **query)


def changes(server, sandbox):
    answer = listing(server, sandbox).expect(200).json()
    assert not answer["truncated"]
    return {each["path"]: (each["change"], each["type"]) for each in answer["changes"]}


def test_each_kind_of_change_is_listed_and_a_fork_has_its_parents(server, sandbox):
    assert changes(server, sandbox) == {}
    sandbox.output(WORK)
    assert changes(server, sandbox) == EXPECTED
    sizes = {
        each["path"]: each["size_bytes"] for each in listing(server, sandbox).json()["changes"]
    }
    assert (sizes["/opt/new/file"], sizes["/opt/new"], sizes["/usr/bin/cmp"]) == (6, None, None)

    [fork] = sandbox.fork()
    assert changes(server, fork) == EXPECTED
    fork.output("rm /opt/pipe; touch /usr/bin/cmp")
    later = EXPECTED | {"/usr/bin/cmp": ("modified", "file")}
    del later["/opt/pipe"]
    assert changes(server, fork) == later


def test_a_listing_is_no_step_and_wakes_nothing(server, sandbox):
    sandbox.write("/opt/file", b"")
    sandbox.pause()
    before = sandbox.trajectory()
    assert changes(server, sandbox) == {"/opt/file": ("added", "file")}
    assert (sandbox.state(), sandbox.trajectory()) == ("paused", before)


def test_what_is_left_out_is_said(server, sandbox):
    sandbox.output(r"cd /opt; touch a b $'c\xff\n'")
    whole = listing(server, sandbox, limit=3).json()
    assert (whole["changes"][2]["path"], whole["truncated"]) == ("/opt/c\ufffd\n", False)
    assert listing(server, sandbox, limit=2).json() == {
        "changes": whole["changes"][:2],
        "truncated": True,
    }
    listing(server, sandbox, limit=10_001).error(400, "invalid_request", "limit")

    sandbox.output("mkdir -p /opt/$(printf 'd/%.0s' {1..400})")
    assert listing(server, sandbox).json()["truncated"]
    sandbox.delete()
    listing(server, sandbox).error(410, "sandbox_stopped")


def test_a_microvm_lists_its_own_while_it_runs(microvm_server):
    vm = microvm_server.create(backend="microvm")
    before = changes(microvm_server, vm)
    vm.output(WORK)
    assert changes(microvm_server, vm) == before | EXPECTED
    vm.pause()
    listing(microvm_server, vm).error(400, "invalid_request", "resume")
