"""Tab in the real bash, zsh and fish, on a terminal; and the grammar behind it."""

import contextlib
import fcntl
import os
import pty
import re
import shutil
import socket
import subprocess
import termios

import pytest
from harness import binary, run_dsec, wait_until

# How each starts with no settings of the user's, and loads the script.
SHELLS = {
    "bash": (["--norc"], "source <(dsec completion bash)"),
    "zsh": (["-f"], "autoload compinit; compinit -u -D; source <(dsec completion zsh)"),
    "zsh from a file": (
        ["-f"],
        "dsec completion zsh >~/_dsec; fpath=(~ $fpath); autoload compinit; compinit -u -D",
    ),
    "fish": (["--no-config"], "dsec completion fish | source"),
}
IMAGE = "registry.invalid:5000/team/task:v1"
# Completion is the real binary's. Any other call writes down the words that the shell gave it.
RECORDER = """#!/bin/sh
case $1 in __complete | completion) exec {binary} "$@" ;; esac
printf '%s|' "$@" >~/words.new && mv ~/words.new ~/words
"""


@pytest.fixture(scope="module")
def sandbox_id(shared_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("content")
    (folder / "file").touch()
    shared_server.import_image(folder, IMAGE)
    shared_server.import_layer(folder, "workspace")
    sandbox = shared_server.create()
    yield sandbox.id
    sandbox.delete()
    for name in (IMAGE, "workspace"):
        shared_server.delete("/v1/images", name=name).expect(204)


@pytest.fixture(scope="module", params=SHELLS)
def type_line(request, shared_server, sandbox_id, tmp_path_factory):
    """Types a line, with tabs, and gives the words that dsec then got."""
    program = request.param.split()[0]
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed; run `make test-clients`")
    flags, load = SHELLS[request.param]
    home = tmp_path_factory.mktemp("home")
    (home / "bin").mkdir()
    (home / "bin/dsec").write_text(RECORDER.format(binary=binary()))
    (home / "bin/dsec").chmod(0o755)
    (home / "my folder").mkdir()
    (home / "my notes.toml").touch()
    (home / "state").symlink_to(shared_server.state_dir)
    # With its folder there, fish starts no search of the manual pages.
    (home / ".local/share/fish/generated_completions").mkdir(parents=True)
    env = {name: shared_server.client_env[name] for name in ("DSEC_URL", "DSEC_API_KEY")}
    env |= {"HOME": str(home), "PATH": f"{home}/bin:/usr/bin", "TERM": "xterm", "LANG": "C.UTF-8"}

    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    shell = subprocess.Popen(
        [program, *flags, "-i"],
        cwd=home,
        env=env,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        **streams,
    )

    def has_run():
        with contextlib.suppress(BlockingIOError):
            print(os.read(ours, 1 << 16))
        return (home / "words").exists()

    def type_line(line):
        (home / "words").unlink(missing_ok=True)
        os.write(ours, f"{line}\n".encode())
        wait_until(has_run, f"{program} to run {line!r}", 30)
        return (home / "words").read_text().split("|")[:-1]

    try:
        type_line(f"{load}; dsec loaded")
        yield type_line
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("checkp\tcr\tx", ["checkpoint", "create", "x"]),
        ("run --qo\tba\t", ["run", "--qos", "batch"]),
        ("run --backend=mi\t", ["run", "--backend=microvm"]),
        ("run -m 64 --layer \tba\t", ["run", "-m", "64", "--layer", "workspace", "base"]),
        ("run reg\t--dax", ["run", IMAGE, "--dax"]),
        ("run registry.invalid:50\t", ["run", IMAGE]),
        ("serve --config my\\ n\t", ["serve", "--config", "my notes.toml"]),
        ("serve --config=my\\ n\t", ["serve", "--config=my notes.toml"]),
        ("cp my\\ n\tx", ["cp", "my notes.toml", "x"]),
        ("run base -- ba\t", ["run", "base", "--", "ba"]),
        ("key revoke bi\t", ["key", "revoke", "bi"]),
    ],
)
def test_tab_completes(type_line, typed, words):
    assert type_line(f"dsec {typed}") == words


def test_tab_completes_a_folder_where_no_file_will_do(type_line):
    assert type_line("dsec down --state-dir my\t")[-1].rstrip("/") == "my folder"


def test_tab_completes_a_live_sandbox(type_line, sandbox_id):
    start = sandbox_id[:-2]
    assert type_line(f"dsec exec {start}\t-t") == ["exec", sandbox_id, "-t"]
    assert type_line(f"dsec cp {start}\t/tmp x") == ["cp", f"{sandbox_id}:/tmp", "x"]
    elsewhere = "DSEC_API_KEY=wrong dsec rm --state-dir ~/state"
    assert type_line(f"{elsewhere} {start}\t")[-1] == sandbox_id


def candidates(*words, **options):
    done = run_dsec("__complete", *words, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return {line.partition("\t")[0] for line in done.stdout.splitlines()[1:]}


@pytest.mark.usefixtures("dsec_binary")
def test_every_command_and_flag_of_the_help_is_offered():
    waiting, seen = [[]], 0
    while waiting:
        command = waiting.pop()
        usage, _, listing = run_dsec(*command, "--help").stdout.partition("Subcommands:")
        flags = set(re.findall(r"^  (?:-\w,)?(--[\w-]+)", usage, re.MULTILINE))
        assert candidates(*command, "--") == flags, command
        if names := set(re.findall(r"^  (\w+)", listing, re.MULTILINE)):
            assert candidates(*command, "") == names
            waiting += [[*command, name] for name in names - {"demo"}]  # Its flags are its own.
        seen += 1
    assert seen > 50


@pytest.mark.usefixtures("dsec_binary")
def test_a_server_that_is_silent_or_gone_gives_no_candidates_and_no_noise():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        env = {"DSEC_URL": url, "DSEC_API_KEY": "key"}
        assert candidates("exec", "", env=env, timeout=20) == set()
    assert candidates("run", "", env=env, timeout=20) == set()


@pytest.mark.usefixtures("dsec_binary")
def test_an_unknown_shell_is_refused():
    done = run_dsec("completion", "csh")
    assert done.returncode == 2 and "bash, zsh or fish" in done.stderr
