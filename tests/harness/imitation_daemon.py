"""The process behind an Imitation3fs. It takes a line of JSON at a time, and answers with counts.

It unmounts and ends when its input does, so it cannot outlive its test.
"""

import errno
import json
import os
import resource
import sys
import threading
import time
from typing import Any

from . import fuse_wire
from .imitation_defects import DEFECTS
from .imitation_folder import ImitationFolder
from .throttle import Throttle

THREADS = 64
# These never reach a server, so no outage touches them.
LOCAL = {"init", "forget", "batch_forget", "release", "releasedir"}


class Daemon:
    def __init__(self, folder: ImitationFolder) -> None:
        self._folder = folder
        self._fault: dict[str, Any] = {}
        self._throttle = Throttle()
        self._changed = threading.Condition()
        self._counts = {"reads": 0, "bytes_read": 0, "bytes_written": 0, "hung": 0}

    def obey(self, order: dict[str, Any]) -> str:
        with self._changed:
            if "fault" in order:
                self._fault = order["fault"]
                self._throttle = Throttle(self._fault.get("bytes_per_s"))
                self._changed.notify_all()
            if order.get("reset"):
                self._counts.update(reads=0, bytes_read=0, bytes_written=0)
            return json.dumps(self._counts)

    def _suffer(self, operation: str) -> None:
        def applies(kind: str) -> Any:
            spared = self._fault.get("only_reads") and operation != "read"
            return None if spared else self._fault.get(kind)

        with self._changed:
            self._counts["hung"] += 1
            self._changed.wait_for(lambda: not applies("hang"))
            self._counts["hung"] -= 1
        if applies("fail"):
            raise fuse_wire.refusal(errno.EIO)
        if delay_s := applies("delay_s"):
            time.sleep(delay_s)

    def handle(self, operation: str, node: int, body: bytes) -> bytes | None:
        if operation not in LOCAL:
            self._suffer(operation)
        answer: bytes | None = getattr(self._folder, f"on_{operation}")(node, body)
        if operation == "read":
            size = len(answer or b"")
            self._throttle.carry(size)
            with self._changed:
                self._counts["reads"] += 1
                self._counts["bytes_read"] += size
        elif operation == "write":
            with self._changed:
                self._counts["bytes_written"] += len(body) - 40
        return answer


def main() -> None:
    setup = json.loads(sys.argv[1])
    os.umask(0)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    kind = DEFECTS[setup["defect"]] if setup["defect"] else ImitationFolder
    daemon = Daemon(kind(setup["backing"], setup["keeps_deleted"]))
    device = fuse_wire.mount(setup["path"])
    try:
        for _ in range(THREADS):
            arguments = (device, daemon.handle)
            threading.Thread(target=fuse_wire.serve, args=arguments, daemon=True).start()
        for line in sys.stdin:
            print(daemon.obey(json.loads(line)), flush=True)
    finally:
        fuse_wire.unmount(setup["path"])
    os._exit(0)


if __name__ == "__main__":
    main()
