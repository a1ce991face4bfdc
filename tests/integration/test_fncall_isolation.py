"""No call sees anything of an earlier one, and the harm that it does to itself is its result."""

import pytest
from harness.fncalls import call, output

WARM_AND_COLD = pytest.mark.parametrize("env", [{}, {"PYTHONUTF8": "1"}], ids=["warm", "cold"])

LOOK = """
import ctypes, json, os, random, resource, sys
print([os.listdir(folder) for folder in (".", "/tmp", "/var/tmp", "/dev/shm")])
print([len(open(f"/proc/{table}").readlines()) for table in
       ("sysvipc/shm", "sysvipc/msg", "sysvipc/sem", "net/tcp", "net/unix")])
print(ctypes.CDLL(None).mq_open(b"/canary", os.O_RDONLY))
print(sum(os.stat(f"/proc/{pid}/task").st_uid == os.getuid() for pid in os.listdir("/proc")
          if pid.isdigit()))
print(hasattr(json, "canary"), "CANARY" in os.environ, os.nice(0), os.umask(0),
      resource.getrlimit(resource.RLIMIT_NOFILE), os.stat("/tmp").st_mode)
"""

LEAVINGS = {
    "files": """
for folder in ".", "/tmp", "/var/tmp", "/dev/shm":
    open(folder + "/canary", "w").close()""",
    "locked and deep folders": """
for _ in range(3000):
    os.mkdir("d"); os.chdir("d"); os.chmod("..", 0) if _ else None
os.mkfifo("fifo"); os.symlink("/usr", "link")""",
    "daemon": "if os.fork() == 0: os.setsid(); os.fork(); time.sleep(600)",
    "hopping process": """
if os.fork() == 0:
    for _ in range(100_000):
        if os.fork(): break
    os._exit(0)""",
    "false farewell": "os.write(63, b'\\0') if os.path.exists('/dev/fd/63') else exit(); os.fork()",
    "module state": "import json; json.canary = 1; os.environ['CANARY'] = '1'; os.nice(5)",
    "shared memory": "assert libc.shmget(7, 4096, 0o1600) >= 0",
    "message queue": "assert libc.msgget(7, 0o1600) >= 0",
    "semaphore": "assert libc.semget(7, 1, 0o1600) >= 0",
    "posix queue": "assert libc.mq_open(b'/canary', os.O_CREAT, 0o600, None) >= 0",
    "closed connection": """
listener = socket.create_server(("127.0.0.1", 5000))
client = socket.create_connection(("127.0.0.1", 5000))
listener.accept()[0].close(); client.close()""",
    "socket in flight": """
listener = socket.socket(socket.AF_UNIX); listener.bind("\\0canary"); listener.listen()
client = socket.socket(socket.AF_UNIX); client.connect("\\0canary")
socket.send_fds(client, [b"x"], [listener.fileno()])""",
}


@pytest.fixture(scope="module")
def looks():
    """What a call saw first, by its variables."""
    return {}


@WARM_AND_COLD
@pytest.mark.parametrize("name", LEAVINGS)
def test_nothing_is_left_for_a_later_call(server, looks, env, name):
    # No other test has this limit, so the first look is from a new worker.
    fields = {"env": env, "memory_limit_mb": 201}
    if str(env) not in looks:
        looks[str(env)] = output(server, LOOK, **fields)
    prelude = "import ctypes, os, socket, time; libc = ctypes.CDLL(None)\n"
    output(server, prelude + LEAVINGS[name], **fields)
    for _ in range(3):  # Workers take turns.
        assert output(server, LOOK, **fields) == looks[str(env)]


@WARM_AND_COLD
def test_a_call_cannot_change_its_image_or_reach_its_worker(server, env):
    code = """
import errno, os, resource
def refusal(action, *arguments):
    try:
        action(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
print(refusal(open, "/run/lock/x", "w"), refusal(os.setuid, 0), refusal(os.chmod, "/tmp", 0),
      refusal(os.write, 0, b"x"))
for pid in {1, os.getppid()}:
    assert refusal(os.kill, pid, 19) and refusal(open, f"/proc/{pid}/mem", "rb")
    assert refusal(resource.prlimit, pid, resource.RLIMIT_NOFILE, (0, 0))
    assert refusal(os.setpriority, os.PRIO_PROCESS, pid, 19)
assert os.system("sudo -n true 2>/dev/null")
"""
    assert output(server, code, env=env) == "EROFS EPERM EPERM EPERM\n"


HARMS = {
    "memory": ("held = b'x' * (500 << 20)", "out_of_memory"),
    "endless": ("print('so far', flush=True)\nwhile True: pass", "timed_out"),
    "stopped": ("os.kill(os.getpid(), 19)", "timed_out"),
    "kill all": ("os.system('kill -9 -1')", "signaled"),
    "flood": ("for _ in range(200): os.write(1, b'x' * (1 << 20))", "exited"),
    "full folder": ("open('/tmp/x', 'wb').writelines([b'x' * 4096] * 50_000)", "exited"),
    "many files": ("for n in range(100_000): open(str(n), 'w')", "exited"),
    "fork loop": ("os.execlp('sh', 'sh', '-c', 'for n in `seq 999`; do sleep 9 & done')", "exited"),
}


@WARM_AND_COLD
@pytest.mark.parametrize("name", HARMS)
def test_harm_to_itself_is_a_result_and_the_next_call_works(server, env, name):
    code, outcome = HARMS[name]
    fields = {"env": env, "memory_limit_mb": 128, "max_output_bytes": 1000}
    timeout_s = 0.5 if outcome == "timed_out" else 60
    result = call(server, "import os\n" + code, timeout_s=timeout_s, **fields)
    assert result["outcome"] == outcome
    assert (result["exit_code"] == 0) == (name == "flood")
    if name == "flood":
        assert (result["stdout"], result["truncated"]) == ("x" * 1000, True)
    for _ in range(2):
        assert output(server, "open('/tmp/x', 'w').write('x'); print(1)", **fields) == "1\n"


def test_peak_memory_is_the_largest_processs(server):
    grow = "b'x' * (50 << 20)"
    for code in (f"len({grow} * len('a'))", f"import os\nos.wait() if os.fork() else len({grow})"):
        assert 50 << 20 < call(server, code)["peak_memory_bytes"] < 150 << 20
    assert call(server, "")["peak_memory_bytes"] < 30 << 20


def test_cpu_time_counts_children_that_nobody_waits_for(server):
    code = """
import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
reader, writer = os.pipe()
if os.fork() == 0:
    while time.process_time() < 0.1: pass
else:
    os.close(writer); os.read(reader, 1)"""
    assert call(server, code)["cpu_ms"] >= 100
