"""A sandbox sees nothing of the host or of its neighbours. Each test plants its own canary."""

import os
import socket
import subprocess
import uuid

import pytest
from harness import host, wait_until

CAP_SYS_MODULE, CAP_SYS_RAWIO, CAP_SYS_PTRACE, CAP_SYS_ADMIN = 16, 17, 19, 21


@pytest.fixture
def canary():
    return f"canary-{uuid.uuid4().hex}"


def python(sandbox, program):
    return sandbox.run(argv=["python3", "-c", program])


def status_inside(sandbox):
    lines = sandbox.output("cat /proc/self/status").splitlines()
    return dict(line.split(":\t", 1) for line in lines)


def test_a_crash_cannot_be_sent_to_the_hosts_handler(sandbox):
    limits = sandbox.output("ulimit -c 0; grep 'core file' /proc/self/limits")
    assert limits.split()[4:6] == ["1", "1"]


def test_sockets_that_would_load_a_module_are_refused(sandbox):
    program = """
import socket
for arguments in [(2, 1, 132), (2, 5, 0), (2, 6, 0), (40, 1, 0), (38, 5, 0), (2, 1, 6)]:
    try:
        print(socket.socket(*arguments).close())
    except OSError as error:
        print(error.errno)
"""
    assert sandbox.output(argv=["python3", "-c", program]).split() == ["38"] * 5 + ["None"]


def test_a_host_file_cannot_be_read_or_written(server, sandbox, tmp_path, canary):
    path = tmp_path / "canary"
    path.write_text(canary)
    sandbox.output(f"ln -s {path} /tmp/absolute; ln -s {'../' * 20}{path} /tmp/relative")

    for way in (path, f"/../../..{path}", "/tmp/absolute", "/tmp/relative", f"/proc/1/root{path}"):
        assert sandbox.run(f"cat {way}")["exit_code"] == 1
        server.get(f"{sandbox.route}/files", path=way).expect(403, 404)
    for way in (path, f"/../../..{path}", "/tmp/absolute", "/tmp/relative"):
        sandbox.write(str(way), b"changed")
    assert path.read_text() == canary


def test_a_host_process_cannot_be_seen_or_signalled(sandbox, canary):
    with subprocess.Popen([canary], executable="cat", stdin=subprocess.PIPE) as process:
        assert canary not in sandbox.output("ps -e -o args")
        assert sandbox.run(f"kill -0 {process.pid}")["exit_code"] == 1


def test_the_hosts_sockets_cannot_be_reached(sandbox, canary):
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(f"\0{canary}")
        unix.listen()
        for listener in (tcp, unix):
            connect = f"socket.socket({int(listener.family)}).connect({listener.getsockname()!r})"
            result = python(sandbox, f"import socket; {connect}")
            assert "ConnectionRefusedError" in result["stderr"]


def test_there_is_only_loopback_and_no_route(sandbox):
    assert sandbox.output("tail -n +3 /proc/net/dev | cut -d: -f1").split() == ["lo"]
    assert sandbox.output("tail -n +2 /proc/net/route") == ""
    assert set(sandbox.output("ls /sys/class/net 2>&-; true").split()) <= {"lo"}


def test_neighbours_share_no_files_processes_or_ipc(server, sandbox, canary):
    sandbox.output(f"touch /etc/{canary} /tmp/{canary} /dev/shm/{canary}; ipcmk -M 4096")
    sandbox.run(f"touch /dev/{canary}; chmod 0 /dev/null")
    sandbox.start(f"exec -a {canary} sleep 600", terminal={"rows": 24, "cols": 80})
    neighbour = server.create()
    assert canary not in neighbour.output("ls /etc /tmp /dev /dev/shm; ps -e -o args")
    assert neighbour.output("tail -n +2 /proc/sysvipc/shm; ls /dev/pts") == "ptmx\n"
    neighbour.output("echo > /dev/null", user="user")


def test_a_neighbours_sockets_and_processes_cannot_be_reached(server, sandbox, canary):
    listen = f"""
import signal, socket
held = [socket.create_server(("127.0.0.1", 8123))]
for address in ("\\0{canary}", "/tmp/{canary}"):
    held.append(socket.create_server(address, family=socket.AF_UNIX))
signal.pause()
"""
    reach = f"""
import socket
for family, address in [(2, ("127.0.0.1", 8123)), (1, "\\0{canary}"), (1, "/tmp/{canary}")]:
    print(socket.socket(family).connect_ex(address) == 0)
"""
    sandbox.write("/tmp/listen.py", listen.encode())
    sandbox.start("exec python3 /tmp/listen.py")
    wait_until(lambda: python(sandbox, reach)["stdout"].split() == ["True"] * 3, "it to listen")
    neighbour = server.create()
    assert python(neighbour, reach)["stdout"].split() == ["False"] * 3
    neighbour.run("kill -9 -1")
    assert python(sandbox, reach)["stdout"].split() == ["True"] * 3


def test_a_new_sandbox_has_nothing_of_a_deleted_one(start_server, canary):
    server = start_server("admission.max_sandboxes = 1")
    for _ in range(8):
        sandbox = server.create()
        sandbox.output(f"test -e /etc/issue -a ! -e /{canary} -a ! -e /dev/shm/{canary}")
        sandbox.output(f"rm /etc/issue; touch /{canary} /dev/shm/{canary}")
        sandbox.delete()


def test_the_servers_environment_is_not_inherited(start_server, canary):
    sandbox = start_server(env={"SECRET": canary}).create()
    seen = sandbox.run("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline")["stdout"]
    assert "PATH=" in seen
    assert canary not in seen


def test_root_inside_is_an_unprivileged_user_in_namespaces_of_its_own(server, sandbox, canary):
    sandbox.start(f"exec -a {canary} cat")
    [pid] = wait_until(
        lambda: [pid for pid in server.processes() if host.command_line(pid) == canary],
        "the process to start",
    )
    for ids in ("Uid", "Gid"):
        assert min(map(int, host.status(pid)[ids].split())) >= 1 << 30
    assert "0" not in host.status(pid)["Groups"].split()
    for kind in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup"):
        assert os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")


def test_commands_are_filtered_and_lack_the_dangerous_capabilities(sandbox):
    status = status_inside(sandbox)
    assert status["Seccomp"] == "2"
    for capability in (CAP_SYS_MODULE, CAP_SYS_RAWIO, CAP_SYS_PTRACE, CAP_SYS_ADMIN):
        assert not int(status["CapBnd"], 16) >> capability & 1
        assert not int(status["CapPrm"], 16) >> capability & 1


@pytest.mark.parametrize(
    "command",
    [
        "unshare --user true",
        "unshare --mount true",
        "mount -t tmpfs none /mnt",
        "umount /dev/shm",
        "mknod /tmp/zero c 1 5",
        "ls /proc/1/fd/",
        "cat /proc/1/environ",
        "cat /proc/1/exe",
    ],
)
def test_root_inside_is_refused(sandbox, command):
    result = sandbox.run(command)
    assert result["exit_code"] not in (0, 127), result


def test_the_kernels_settings_and_global_files_are_out_of_reach(sandbox):
    assert sandbox.output("find /sys /proc/sys/vm -type f -writable 2>&- | head") == ""
    masked = "/proc/{kcore,kpagecgroup,kpageflags,kpagecount,keys,timer_list}"
    assert sandbox.output(f"head -qc 8 {masked} 2>&- | wc -c") == "0\n"


def test_dev_has_only_harmless_devices(sandbox):
    devices = sandbox.output(r"find /dev \( -xtype b -o -xtype c \) -printf '%f\n'").split()
    harmless = {"null", "zero", "full", "random", "urandom", "tty", "ptmx", "stdin"}
    assert "null" in devices
    assert set(devices) <= harmless


def test_the_agent_has_no_socket_inside(sandbox):
    assert sandbox.output("find / /dev /dev/shm /run -xdev -type s 2>&-; true") == ""
    assert "@" not in sandbox.output("cat /proc/net/unix")


def test_the_agents_channel_cannot_be_inherited_taken_or_dialled(server, sandbox):
    kinds = "for fd in /proc/[0-9]*/fd/*; do readlink $fd; done; true"
    for seen in (sandbox.output(kinds), sandbox.output(kinds, shell="main")):
        assert "pipe:" in seen
        assert "socket:" not in seen and "anon_inode:" not in seen

    sockets = [str(path) for path in server.state_dir.glob("containers/live/*/agent.sock")]
    assert sockets
    program = f"""
import ctypes, os, socket
libc = ctypes.CDLL(None)
PIDFD_GETFD, PTRACE_SEIZE = 438, 0x4206
taken = [libc.syscall(PIDFD_GETFD, os.pidfd_open(1), number, 0) for number in range(32)]
print(max(taken), libc.ptrace(PTRACE_SEIZE, 1, 0, 0), os.access("/proc/1/mem", os.R_OK))
paths = [prefix + path for path in {sockets!r} for prefix in ("", "/proc/1/root")]
short = [path for path in paths if len(path) < 108]  # No longer one fits in an address.
dialled = any(socket.socket(socket.AF_UNIX).connect_ex(path) == 0 for path in short)
print(dialled or any(map(os.path.exists, paths)))
"""
    assert python(sandbox, program)["stdout"].split() == ["-1", "-1", "False", "False"]


def test_the_servers_key_and_logs_are_nowhere_inside(server, sandbox, canary):
    sandbox.output(f"echo {canary} > /dev/null")
    assert server.trajectory_files_with(canary)
    search = "grep -rlsF -D skip -f - /tmp /run /var/tmp /var/log /root /dev/shm /etc"
    patterns = f"{canary}\n{server.api_key}\n"
    assert sandbox.run(f"{search} {server.state_dir}", stdin=patterns)["stdout"] == ""
    sandbox.output(f"echo {canary} > /run/planted")
    assert sandbox.run(search, stdin=patterns)["stdout"] == "/run/planted\n"
