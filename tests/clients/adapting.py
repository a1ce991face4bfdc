"""What the tests of the SDK's adapters share. Import it before any harness."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading

from harness import binary, wait_until
from harness.server import REPOSITORY

# The harnesses read these on import.
os.environ.update(
    HARBOR_TELEMETRY="0",
    HF_HUB_OFFLINE="1",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    MSWEA_SILENT_STARTUP="1",
)

# A command that a fault is to interrupt.
HANG = "sleep 6001"


@contextlib.contextmanager
def pointed_at(server, monkeypatch, home):
    """The harnesses reach `server` and nothing else, keep their files in `home`, and leak none."""
    (home / "registries.conf").write_text("unqualified-search-registries = []\n")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        variables = {
            "DSEC_URL": server.url,
            "DSEC_API_KEY": server.api_key,
            "DSEC_BINARY": binary(),
            "HOME": home,
            "CONTAINERS_REGISTRIES_CONF": home / "registries.conf",
            **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), proxy),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1,localhost"),
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
            monkeypatch.delenv(name, raising=False)
        yield
    assert server.sandboxes() == [], "the adapter left sandboxes"


def run_python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        **{"cwd": REPOSITORY, "capture_output": True, "text": True, "timeout": 900} | options,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done


def run_example(name):
    return run_python("-m", f"examples.clients.{name}").stdout


def kill_agent(server, command_pid):
    """Kills PID 1 of the sandbox in which that process runs."""
    namespace = os.readlink(f"/proc/{command_pid}/ns/pid")
    for pid in server.sandbox_processes():
        with contextlib.suppress(FileNotFoundError), open(f"/proc/{pid}/status") as status:
            is_first = any(line.startswith("NSpid") and line.endswith("\t1\n") for line in status)
            if is_first and os.readlink(f"/proc/{pid}/ns/pid") == namespace:
                os.kill(pid, signal.SIGKILL)
                return
    raise AssertionError("the sandbox has no agent")


def delete_sandboxes(server, _):
    for sandbox in server.sandboxes():
        server.delete(f"/v1/sandboxes/{sandbox['id']}").expect(204)


FAULTS = [kill_agent, delete_sandboxes]


@contextlib.contextmanager
def fault_during_hang(server, fault):
    """Brings on `fault` once the block has made a sandbox run HANG."""
    failures = []

    def strike():
        try:
            fault(server, wait_until(lambda: server.sandbox_process(HANG), HANG, timeout_s=300))
        except BaseException as error:
            failures.append(error)

    thread = threading.Thread(target=strike, daemon=True)
    thread.start()
    yield
    thread.join()
    assert not failures
