"""Things that are slow to make, kept in build/test-cache for later runs."""

import fcntl
import shutil
from collections.abc import Callable
from pathlib import Path

from .base_image import CACHE


def cached(name: str, build: Callable[[Path], Path]) -> Path:
    """Unless `name` exists, calls `build` with an empty folder and keeps the path it returns."""
    kept = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kept.exists():
            scratch = CACHE / f"{name}.partial"
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                build(scratch).rename(kept)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return kept
