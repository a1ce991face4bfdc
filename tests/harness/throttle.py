"""A link of limited speed, shared by threads."""

import threading
import time


class Throttle:
    def __init__(self, bytes_per_s: float | None = None) -> None:
        self._bytes_per_s = bytes_per_s
        self._free_at = 0.0
        self._lock = threading.Lock()

    def carry(self, size: int) -> None:
        """Returns when `size` more bytes would have crossed."""
        if not self._bytes_per_s:
            return
        with self._lock:
            now = time.monotonic()
            # The slack makes up for sleeps that overshoot.
            self._free_at = max(self._free_at, now - 0.002) + size / self._bytes_per_s
            pause_s = self._free_at - now
        time.sleep(max(pause_s, 0))
