"""`dsec image import --from-list`, against a real server and registry."""

import contextlib
import json
import signal
import subprocess
import threading

import pytest
from harness import binary, oci, run_dsec, wait_until
from harness.image_servers import PASSWORD, USER, run_gate, run_registry
from sdk.mock_server import MockServer, reply, stream

IMPORT = ["image", "import", "--tls-verify=false", "--from-list"]


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with run_registry(folder) as registry:
        for name in "abc":
            registry.push(oci.write_image(folder / name, [oci.layer({name: b"content"})]), name)
        yield registry


@pytest.fixture
def gate(registry):
    with run_gate(registry) as gate:
        yield gate


@pytest.fixture
def server(start_server):
    return start_server(base=False)


def names(server):
    return {image["name"] for image in server.get("/v1/images").json()["images"]}


def lines(gate, repositories):
    return "".join(f"{gate.host}/{name} {name}\n" for name in repositories)


@contextlib.contextmanager
def importing(server, folder, text, *flags):
    """The running command. Its messages go to `folder/log`."""
    (folder / "list").write_text(text)
    command = [binary(), *IMPORT, folder / "list", *flags]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=server.client_env, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def test_failures_are_passed_over_and_listed_as_a_list(server, gate, tmp_path):
    (tmp_path / "one.tar").write_bytes(oci.layer({"file": b"1"}))
    text = (
        f"\ufeff# tasks\r\n'late one.tar' late\r\n{gate.host}/a\r\n{gate.host}/absent x\r\none.tar"
    )
    first = server.cli(*IMPORT, "-", input=text, cwd=tmp_path)
    assert first.returncode == 1 and "2 imported, 0 already there, 2 failed" in first.stderr
    assert names(server) == {f"{gate.host}/a", "one"}

    (tmp_path / "late one.tar").write_bytes(oci.layer({"file": b"2"}))
    second = server.cli(*IMPORT, "-", input=first.stdout)
    reason, line = second.stdout.splitlines()
    assert "not found" in reason and line == f"docker://{gate.host}/absent x"
    assert "late" in names(server)


def test_a_bad_line_stops_the_list_before_it_starts(server, gate):
    done = server.cli(*IMPORT, "-", input=lines(gate, "ab") + f"{gate.host}/c a\n")
    assert done.returncode == 1 and "standard input:3: line 1 gives the name" in done.stderr
    assert gate.admitted == []


def test_imports_run_at_once(server, gate):
    together = threading.Barrier(2, timeout=30)
    gate.check = lambda repository: together.wait() and None
    assert server.cli(*IMPORT, "-", input=lines(gate, "ab")).returncode == 0


def test_a_second_run_goes_on_where_the_first_was_interrupted(server, gate, tmp_path):
    held, release = threading.Event(), threading.Event()

    def hold_b(repository):
        if repository == "b" and not held.is_set():
            held.set()
            release.wait(60)
            return 500

    gate.check = hold_b
    with importing(server, tmp_path, lines(gate, "abc"), "--jobs", "1") as process:
        assert held.wait(60)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    release.set()
    assert "2 to go" in (tmp_path / "log").read_text()

    assert server.cli(*IMPORT, tmp_path / "list").returncode == 0
    assert sorted(gate.admitted) == ["a", "b", "c"]
    assert server.cli(*IMPORT, tmp_path / "list", "--replace").returncode == 0
    assert gate.admitted.count("a") == 2


def test_a_rate_limit_is_waited_out_while_other_sources_go_on(server, gate, tmp_path):
    (tmp_path / "local.tar").write_bytes(oci.layer({"file": b"1"}))
    gate.check = lambda repository: 429
    text = lines(gate, "abc") + f"{tmp_path}/local.tar\n"
    with importing(server, tmp_path, text, "--jobs", "2") as process:
        log = tmp_path / "log"
        wait_until(lambda: "trying again in 2 s" in log.read_text(), "a second pause")
        wait_until(lambda: names(server) == {"local"}, "the local source alone")
        gate.check = lambda repository: None
        assert process.wait(60) == 0
    assert names(server) == {"a", "b", "c", "local"}


def test_a_rate_limit_that_outlasts_the_wait_fails_the_registrys_images(server, gate):
    gate.check = lambda repository: 429
    done = server.cli(*IMPORT, "-", "--rate-limit-wait", "0.2", input=lines(gate, "abc"))
    assert done.returncode == 1 and done.stdout.count("limiting requests") == 3


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_restart_of_the_server_is_ridden_out(server, gate, tmp_path, ending):
    held, restarted = threading.Event(), threading.Event()

    def hold(repository):
        held.set()
        restarted.wait(60)

    gate.check = hold
    with importing(server, tmp_path, lines(gate, "abc"), "--jobs", "2") as process:
        assert held.wait(60)
        server.restart(ending)
        restarted.set()
        assert process.wait(60) == 0, (tmp_path / "log").read_text()
    assert names(server) == {"a", "b", "c"}


def test_a_login_goes_only_to_its_own_registry(server, registry, gate, tmp_path):
    text = f"{registry.host}/a a\n{gate.host}/b b\n"
    refused = server.cli(*IMPORT, "-", "--creds", f"{USER}:{PASSWORD}", input=text)
    assert refused.returncode == 1 and "use --authfile" in refused.stderr
    (tmp_path / "auth.json").write_text(registry.auth())
    assert (
        server.cli(*IMPORT, "-", "--authfile", tmp_path / "auth.json", input=text).returncode == 0
    )


def test_a_list_of_50000_resumes_at_its_last_lines(dsec_binary):
    references = [f"registry.example/task:{number}" for number in range(50_000)]
    stored = [{"name": name, "source": f"docker://{name}"} for name in references[:-3]]
    with contextlib.closing(MockServer()) as mock:
        mock.script(reply({"images": stored}), stream({"event": "done", "image": {}}))
        env = {"DSEC_URL": mock.url, "DSEC_API_KEY": "key"}
        assert run_dsec(*IMPORT, "-", input="\n".join(references), env=env).returncode == 0
    assert {json.loads(seen.body)["name"] for seen in mock.seen[1:]} == set(references[-3:])
