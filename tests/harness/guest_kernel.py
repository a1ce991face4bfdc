"""The microVMs' kernel, fetched once by the product's recipe and kept for later runs."""

import subprocess
from pathlib import Path

from .cache import cached
from .server import REPOSITORY

RECIPE = REPOSITORY / "src/backend/vm/kernel_recipe.sh"


def cached_guest_kernel() -> Path:
    """A folder that holds boot/vmlinuz-* and lib/modules/*."""
    return cached("guest-kernel-1", _build)


def _build(scratch: Path) -> Path:
    subprocess.run(["sh", RECIPE], cwd=scratch, stdin=subprocess.DEVNULL, timeout=900, check=True)
    return scratch / "files"
