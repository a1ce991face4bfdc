"""One node's mount of an imitated 3FS. Two mounts of one backing folder are two nodes."""

import json
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from .fuse_wire import unmount


class Imitation3fs:
    """Mounts `backing` at `path`, and makes both. It needs root.

    A deleted file reads as empty at once. With `keeps_deleted` it keeps its bytes, as it does in
    3FS for its first minutes. `defect` is a key of imitation_defects.DEFECTS.
    """

    def __init__(
        self, backing: Path, path: Path, *, keeps_deleted: bool = False, defect: str | None = None
    ) -> None:
        self.backing = backing
        self.path = path
        self._options = {"keeps_deleted": keeps_deleted, "defect": defect}
        self._daemon: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        backing.mkdir(parents=True, exist_ok=True)
        path.mkdir(parents=True, exist_ok=True)
        self.mount()

    def __enter__(self) -> "Imitation3fs":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def mount(self) -> None:
        """Mounts it again after `close`, healthy and with its counts at zero."""
        setup = {"backing": str(self.backing.absolute()), "path": str(self.path.absolute())}
        self._daemon = subprocess.Popen(
            [sys.executable, "-m", "harness.imitation_daemon", json.dumps(setup | self._options)],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._order()

    def close(self) -> None:
        """Unmounts, even while hung or in use. Files still open then fail with ENOTCONN."""
        if self._daemon:
            self._daemon.kill()
            self._daemon.communicate()
            self._daemon = None
            unmount(self.path)

    def _order(self, **order: Any) -> dict[str, int]:
        assert self._daemon and self._daemon.stdin and self._daemon.stdout, "it is not mounted"
        with self._lock:
            print(json.dumps(order), file=self._daemon.stdin, flush=True)
            answer = self._daemon.stdout.readline()
        assert answer, f"the imitation at {self.path} has ended"
        counts: dict[str, int] = json.loads(answer)
        return counts

    def fail(self, *, only_reads: bool = False) -> None:
        """Everything gives EIO until `heal`."""
        self._order(fault={"fail": True, "only_reads": only_reads})

    def hang(self, *, only_reads: bool = False) -> None:
        """Nothing is answered until `heal`. As with 3FS, a waiting process may not be killable."""
        self._order(fault={"hang": True, "only_reads": only_reads})

    def slow(self, delay_s: float = 0, bytes_per_s: float | None = None) -> None:
        """Delays every request, and limits the speed of all reads together."""
        self._order(fault={"delay_s": delay_s, "bytes_per_s": bytes_per_s})

    def heal(self) -> None:
        self._order(fault={})

    def reset_counts(self) -> None:
        self._order(reset=True)

    @property
    def reads(self) -> int:
        return self._order()["reads"]

    @property
    def bytes_read(self) -> int:
        return self._order()["bytes_read"]

    @property
    def bytes_written(self) -> int:
        return self._order()["bytes_written"]

    @property
    def hung(self) -> int:
        """How many requests are waiting for `heal`."""
        return self._order()["hung"]
