"""One `dsec serve` with a state directory of its own."""

import base64
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from . import host
from .client import Client
from .waiting import wait_until

REPOSITORY = Path(__file__).resolve().parents[2]
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|: runtime error: ")
# Inherited by whatever the server launches, so that a leaked helper program can be recognised.
OWNER_VARIABLE = "DSEC_TEST_OWNER"
CLEAN_ENDS = (None, 0, -signal.SIGKILL, -signal.SIGTERM)


def binary() -> Path:
    """$DSEC_BINARY, or the optimised build."""
    return Path(os.environ.get("DSEC_BINARY") or REPOSITORY / "build/bin/dsec").resolve()


def run_dsec(*arguments: object, **options: Any) -> "subprocess.CompletedProcess[Any]":
    """Runs the binary to its end, capturing text. `options` go to `subprocess.run`."""
    defaults: dict[str, Any] = {"capture_output": True, "text": True, "timeout": 300}
    done = subprocess.run([binary(), *map(str, arguments)], **(defaults | options))
    assert not SANITIZER_REPORT.search(str(done.stderr)), done.stderr
    return done


def link_or_copy(source: str, target: str) -> None:
    """Shares layers, which never change. Small files are copied, since a server may write them."""
    if os.path.getsize(source) > 1 << 20:
        try:
            os.link(source, target)
            return
        except OSError:
            pass
    shutil.copy2(source, target)


class Server(Client):
    """A server, and a client of it. Call `start`, and in the end `close`.

    `config` is TOML text, `images` a stored `images/` folder to start from, and `env` adds to the
    server's environment. `folder` holds its state directory, config and log. It is under
    $DSEC_TEST_DIR or /var/tmp, since /tmp is often in memory.
    """

    def __init__(
        self, config: str = "", images: Path | None = None, env: dict[str, str] | None = None
    ) -> None:
        super().__init__("http://127.0.0.1:0", None)
        parent = os.environ.get("DSEC_TEST_DIR", "/var/tmp")
        self.folder = Path(tempfile.mkdtemp(prefix="dsec-test-", dir=parent)).resolve()
        self.state_dir = self.folder / "state"
        self.config_path = self.folder / "dsec.toml"
        self.log_path = self.folder / "server.log"
        self.cgroup_name = f"dsec-{hashlib.sha256(bytes(self.state_dir)).hexdigest()[:12]}"
        self._env = os.environ | (env or {}) | {OWNER_VARIABLE: self.folder.name}
        self._process: subprocess.Popen[bytes] | None = None
        self._log_checked = 0
        self.wrapper: list[str] = []  # A command that ends by becoming the one after it.
        self.config_path.write_text(config)
        self.log_path.touch()
        if images:
            shutil.copytree(images, self.state_dir / "images", copy_function=link_or_copy)

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def client_env(self) -> dict[str, str]:
        """An environment in which the CLI and the SDK reach this server."""
        return os.environ | {"DSEC_URL": self.url, "DSEC_API_KEY": self.api_key or ""}

    def cli(self, *arguments: object, **options: Any) -> "subprocess.CompletedProcess[Any]":
        """`run_dsec` as a client of this server."""
        return run_dsec(*arguments, **({"env": self.client_env} | options))

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def launch(self) -> None:
        """Runs `serve` without waiting for it: on a free port at first, then on the same one."""
        (self.state_dir / "client.json").unlink(missing_ok=True)
        flags = ["--state-dir", str(self.state_dir), "--config", str(self.config_path)]
        flags += ["--listen", f"{self.address[0]}:{self.address[1]}"]
        with self.log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [*self.wrapper, str(binary()), "serve", *flags],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._env,
            )

    def start(self) -> None:
        """Runs `serve` and waits until it is ready."""
        self.launch()
        client_file = self.state_dir / "client.json"
        wait_until(lambda: host.read(client_file) or not self.is_running, "the server to start")
        assert self.is_running, f"the server did not start:\n{self.log()[-4000:]}"
        settings = json.loads(client_file.read_text())
        self.url, self.api_key = settings["url"], settings["api_key"]
        assert self.cgroups(), f"no cgroup is named {self.cgroup_name}, so leaks would be missed"

    def refusal(self) -> str:
        """Runs a `serve` that must give up, and returns what it logged, without its own paths."""
        start = len(self.log())
        self.launch()
        client_file = self.state_dir / "client.json"
        wait_until(lambda: host.read(client_file) or not self.is_running, "the server to give up")
        assert self._process and not self.is_running, "the server started"
        assert self._process.returncode > 0, self.log()[-4000:]
        self._process = None
        return self.log()[start:].replace(str(self.folder), "")

    def kill(self, signal_number: int = signal.SIGKILL) -> int:
        """Ends the server alone, leaving its sandboxes. Returns its exit status."""
        assert self._process and self.is_running, f"the server had ended:\n{self.log()[-4000:]}"
        self._process.send_signal(signal_number)
        return self._process.wait(60)

    def restart(self, signal_number: int = signal.SIGKILL) -> None:
        self.kill(signal_number)
        self.start()

    def down(self) -> None:
        """Runs `dsec down`, and checks that nothing is left. `start` may follow."""
        done = run_dsec("down", "--state-dir", self.state_dir)
        assert done.returncode == 0, done.stderr
        # The kernel frees a mount namespace, and its loop devices, a moment after its last user.
        deadline = time.monotonic() + 5
        while (leaks := self.leaks()) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not leaks, f"left after `dsec down`: {leaks[:20]}"
        assert not self.is_running, "the server outlived `dsec down`"

    def close(self) -> None:
        """`down`, then checks the log, and removes the folder."""
        try:
            status = self._process.poll() if self._process else None
            self.down()
            self.check_log()
            crashed = status not in CLEAN_ENDS
            assert not crashed, f"the server ended with status {status}:\n{self.log()[-4000:]}"
        finally:
            if self.is_running:
                self.kill()
            if not host.mounts_mentioning(self.folder.name):
                shutil.rmtree(self.folder, ignore_errors=True)

    def check_no_crash(self) -> None:
        """Fails if it has ended by anything but a test's signal."""
        status = self._process.poll() if self._process else None
        assert status in CLEAN_ENDS, f"the server ended with status {status}:\n{self.log()[-4000:]}"

    def check_log(self) -> None:
        """Fails on a sanitizer report that is new since the last check."""
        log = self.log()
        report = SANITIZER_REPORT.search(log, self._log_checked)
        self._log_checked = len(log)
        assert not report, log[max(report.start() - 200, 0) :][:8000]

    def cgroups(self) -> list[Path]:
        """The server's `dsec-HASH` in every hierarchy."""
        return host.cgroups_named(self.cgroup_name)

    def trajectory_file(self, serial: int) -> Path:
        """The log of the node's sandbox with that number, counted from 1."""
        return self.state_dir / f"node/logs/{serial}"

    def trajectory_files(self) -> list[Path]:
        """Every sandbox's log, and the contents that are kept beside them."""
        paths = [*self.state_dir.glob("node/logs/*"), *self.state_dir.glob("node/contents/*/*")]
        return sorted(paths)

    def trajectory_files_with(self, secret: str) -> list[Path]:
        """Those that hold a text, as it is or in base64."""
        plain = secret.encode()
        # Base64 gives one of three texts, by where in a group of three bytes the secret starts.
        forms = [plain, *(base64.b64encode(plain[skip:])[:-4] for skip in range(3))]
        contents = ((path, path.read_bytes()) for path in self.trajectory_files())
        return [path for path, content in contents if any(form in content for form in forms)]

    def container_folders(self) -> set[str]:
        """One name for each container, blank ones too: set `warm_pool = 0` to count."""
        return {path.name for path in self.state_dir.glob("containers/live/*")}

    def container_cgroups(self) -> set[str]:
        """The containers that have a cgroup in any hierarchy."""
        entries = (entry for top in self.cgroups() for entry in top.glob("sandboxes/*"))
        return {entry.name for entry in entries if entry.is_dir()} - {"agents"}

    def processes(self) -> list[int]:
        """The live processes in the server's cgroups: its helpers, and its sandboxes'."""
        inside = (
            pid for pid in host.pids() if self.cgroup_name in host.read(f"/proc/{pid}/cgroup")
        )
        return [pid for pid in inside if host.is_alive(pid)]

    def sandbox_processes(self) -> list[int]:
        """Those in a PID namespace of their own. An idle sandbox has one, its agent."""
        return [pid for pid in self.processes() if "\t" in host.status(pid).get("NSpid", "")]

    def sandbox_process(self, command_line: str) -> int | None:
        running = self.sandbox_processes()
        return next((pid for pid in running if host.command_line(pid) == command_line), None)

    def cache_processes(self) -> list[int]:
        """With a shared store: the supervisor, then its worker."""
        found = [pid for pid in self.processes() if "cache-process" in host.command_line(pid)]
        return sorted(found, key=lambda pid: int(host.status(pid).get("PPid", 0)) in found)

    def gateway(self) -> int | None:
        running = self.processes()
        return next((pid for pid in running if "gateway-process" in host.command_line(pid)), None)

    def loop_devices(self) -> list[str]:
        """Those on layers that it imported itself. One on a seeded layer could be any server's."""
        layers = (path.stat() for path in self.state_dir.glob("images/layers/*/*"))
        own = {layer.st_ino for layer in layers if layer.st_nlink == 1}
        return [name for name, inode in host.loop_devices().items() if inode in own]

    def leaks(self) -> list[str]:
        """Everything of this server's that exists on the host, apart from stored data."""
        name = self.folder.name
        mark = f"{OWNER_VARIABLE}={name}"
        marked = {pid for pid in host.pids() if mark in host.read(f"/proc/{pid}/environ")}
        processes = marked.union(self.processes())
        return [
            *(f"process {pid}: {host.command_line(pid)}" for pid in processes),
            *(f"mount {line}" for line in host.mounts_mentioning(name)),
            *(f"loop device {device}" for device in self.loop_devices()),
            *(f"cgroup {path}" for path in self.cgroups()),
            *(f"folder {path}" for path in self.state_dir.glob("vms/[lt]*/*")),
            *(f"folder containers/live/{folder}" for folder in self.container_folders()),
        ]
