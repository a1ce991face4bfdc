"""Progress bars on standard error: redrawn on a terminal, an occasional line in a log."""

import shutil
import sys
import time

from .answers import ImportProgress

_BAR_CELLS = 24
_REDRAW_S = 0.1
_LOG_LINE_S = 5.0


class ProgressBar:
    def __init__(self, label: str, *, shown: bool) -> None:
        self._label = label
        self._shown = shown and sys.stderr is not None
        self._live = self._shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._started = time.monotonic()
        self._next_draw = self._started + (0 if self._live else _LOG_LINE_S)
        self._fraction: float | None = None
        self._detail = ""
        self._drawn_width = 0

    def update(self, fraction: float | None, detail: str) -> None:
        self._fraction = fraction
        self._detail = detail
        if self._shown and time.monotonic() >= self._next_draw:
            self._draw("\r" if self._live else "\n")

    def close(self) -> None:
        if self._shown:
            self._draw("\n")
            self._shown = False

    def _draw(self, end: str) -> None:
        now = time.monotonic()
        self._next_draw = now + (_REDRAW_S if self._live else _LOG_LINE_S)
        fields = [self._label, self._bar(), self._detail, f"{now - self._started:.1f} s"]
        line = "  ".join(filter(None, fields))
        if self._live:
            # A line that wraps can't be drawn over.
            line = line.ljust(self._drawn_width)[: shutil.get_terminal_size().columns - 1]
            self._drawn_width = len(line.rstrip())
        try:
            print(line, end=end, file=sys.stderr, flush=True)
        except (OSError, ValueError):  # A closed log is no reason to lose a burst.
            self._shown = False

    def _bar(self) -> str:
        if self._fraction is None:
            return ""
        filled = int(min(self._fraction, 1) * _BAR_CELLS)
        unicode = (sys.stderr.encoding or "").lower().startswith("utf")
        full, empty = "█░" if unicode else "#."
        return full * filled + empty * (_BAR_CELLS - filled)


class ImportBar(ProgressBar):
    """For an import, or any work that reports as one does. `verb` is shown when it succeeds."""

    def __init__(self, label: str, verb: str, *, shown: bool) -> None:
        super().__init__(label, shown=shown)
        self._verb = verb

    def __enter__(self) -> "ImportBar":
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self._fraction, self._detail = (1.0, self._verb) if kind is None else (None, "failed")
        self.close()

    def report(self, event: ImportProgress) -> None:
        fraction = event.done_bytes / event.total_bytes if event.total_bytes else None
        size = f", {event.done_bytes / 2**20:.0f} MiB" if event.done_bytes else ""
        self.update(fraction, event.stage + size)
