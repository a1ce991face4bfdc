"""The `base` image, built once through the product and kept for later runs."""

import fcntl
import os
import shutil
from pathlib import Path

from .server import REPOSITORY, Server, link_or_copy

CACHE = REPOSITORY / "build/test-cache"


def cached_images() -> Path:
    """A state directory's `images/` folder that holds `base` alone.

    The first call takes minutes, unless $DSEC_TEST_BASE names another source for it. Remove
    build/test-cache after a change to the recipe of `base` or to the store's format.
    """
    images = CACHE / "store-1"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not images.exists():
            _build(images)
    return images


def _build(images: Path) -> None:
    partial = images.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    server = Server()
    try:
        server.start()
        server.import_image(os.environ.get("DSEC_TEST_BASE", "builtin:base"), "base")
        server.kill()
        shutil.copytree(server.state_dir / "images", partial, copy_function=link_or_copy)
        partial.rename(images)
    finally:
        server.close()
