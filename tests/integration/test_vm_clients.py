"""The SDK and the CLI on real VMs. The tests share one VM of each kind."""

import socket
import struct
import subprocess

import pytest
from harness import binary
from libdsec import DSecFullVMRunArgs, RequestError, SyncDSecClient

PNG_MAGIC = b"\x89PNG\r\n\x1a\n"


@pytest.fixture
def client(vm_server):
    with SyncDSecClient(vm_server.url, vm_server.api_key) as client:
        yield client


@pytest.fixture
def microvm(client):
    with client.run_sandbox("base", isolation="kernel") as sandbox:
        yield sandbox


@pytest.fixture
def fullvm(client):
    """Root is logged in on its console and on its screen."""
    with client.run_fullvm(DSecFullVMRunArgs("debian")) as sandbox:
        sandbox.wait_for_console("root@sandbox")
        assert sandbox.run_shell("until pgrep -t tty1 -x bash; do sleep 0.1; done").ok
        yield sandbox


def cli(server, *arguments):
    done = server.cli(*arguments, errors="replace")
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_kernel_isolation_gives_a_microvm_with_a_console_and_no_screen(microvm):
    assert (microvm.info.backend, microvm.info.isolation) == ("microvm", "kernel")
    assert microvm.info.emulated is not None
    assert microvm.run_shell("echo ok").stdout == "ok\n"
    page = microvm.read_console()
    assert page.next_offset == page.offset + len(page.output_bytes)
    with pytest.raises(RequestError, match="fullvm"):
        microvm.screenshot()


def test_the_console_takes_input_from_both_clients(vm_server, fullvm):
    fullvm.write_console("echo sdk-$((6 * 7))\n")
    seen = fullvm.wait_for_console("sdk-42")
    cli(vm_server, "console", fullvm.id, "--input", "echo cli-$((6 * 7))")
    fullvm.wait_for_console("cli-42", offset=seen.next_offset)
    assert "cli-42" in cli(vm_server, "console", fullvm.id)


def test_keys_reach_the_shell_on_the_screen(vm_server, fullvm):
    fullvm.type_text("echo Typed-$((6 * 7)) >/dev/ttyS0")
    fullvm.press_keys(["enter"])
    fullvm.wait_for_console("Typed-42")
    cli(vm_server, "type", fullvm.id, "echo Typed-$((6 * 8)) >/dev/ttyS0", "--key", "enter")
    fullvm.wait_for_console("Typed-48")


def test_a_screenshot_with_a_step_and_the_mouse_are_logged(vm_server, fullvm, tmp_path):
    first = fullvm.screenshot(step="picture")
    fullvm.mouse(10, 20, "left")
    cli(vm_server, "screenshot", fullvm.id, tmp_path / "screen.png")
    assert first.startswith(PNG_MAGIC)
    assert (tmp_path / "screen.png").read_bytes().startswith(PNG_MAGIC)
    assert fullvm.screenshot(step="picture") == first
    log = cli(vm_server, "log", fullvm.id)
    assert log.count("PNG ->") == 1
    assert "] 10,20 (" in log


def test_a_vnc_viewer_gets_the_screen_without_a_password(vm_server, fullvm):
    no_password, shared = b"\1", b"\1"
    command = [binary(), "vnc", fullvm.id]
    with subprocess.Popen(command, env=vm_server.client_env, stdout=subprocess.PIPE) as process:
        try:
            port = int(process.stdout.readline().rpartition(b":")[2])
            with socket.create_connection(("127.0.0.1", port), timeout=60) as viewer:
                read = viewer.makefile("rb").read
                assert read(12) == b"RFB 003.008\n"
                viewer.sendall(b"RFB 003.008\n")
                assert read(2) == b"\1" + no_password
                viewer.sendall(no_password + shared)
                refused, width, height = struct.unpack(">IHH", read(8))
                assert not refused
                assert width >= 640 and height >= 400
        finally:
            process.terminate()
