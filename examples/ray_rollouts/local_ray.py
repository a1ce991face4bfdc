"""A Ray of this process's own, which listens on loopback and asks nothing of the outside."""

import contextlib
import os
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def local_ray(cpus: int) -> Iterator[Any]:
    """Gives the `ray` module, started. Nothing may have imported it before."""
    with tempfile.TemporaryDirectory(prefix="ray-") as folder:
        # With no cluster's config in its home, Ray asks the clouds' metadata services where it is,
        # even when usage statistics are off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}\n")
        os.environ.update(
            HOME=folder,
            PYTHONUSERBASE=site.getuserbase(),
            RAY_TMPDIR=folder,
            RAY_USAGE_STATS_ENABLED="0",
            # On any system, this makes it take loopback, and not look for an outside address.
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        )
        import ray

        try:
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=0,
                include_dashboard=False,
                log_to_driver=False,
                object_store_memory=100 << 20,
            )
            yield ray
        finally:
            ray.shutdown()
