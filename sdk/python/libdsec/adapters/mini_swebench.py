"""`mini-extra swebench` on dsec: `python -m libdsec.adapters.mini_swebench`, with the same flags.

That runner tells an instance's image only to environments that it knows by name. It also writes an
empty prediction after any error, which would be graded as the model's failure.
"""

from pathlib import Path
from typing import Any

from minisweagent.run.benchmarks import swebench

from ..errors import PlatformError, RequestError
from .mini_swe_agent import DSecEnvironment

_ENVIRONMENT = f"{DSecEnvironment.__module__}.{DSecEnvironment.__name__}"
# The environment turns every error that an agent can cause into an observation.
_NOT_THE_MODELS = (PlatformError.__name__, RequestError.__name__)

_process_instance = swebench.process_instance


class _Progress:
    """Stands before the runner's display, which alone is told how an instance ended."""

    def __init__(self, display: Any, predictions: Path) -> None:
        self._display = display
        self._predictions = predictions

    def __getattr__(self, name: str) -> Any:
        return getattr(self._display, name)

    def on_instance_end(self, instance_id: str, exit_status: str | None) -> None:
        if exit_status in _NOT_THE_MODELS:  # So the next run tries it again.
            swebench.remove_from_preds_file(self._predictions, instance_id)
        self._display.on_instance_end(instance_id, exit_status)


def process_instance(
    instance: dict[str, Any], output_dir: Path, config: dict[str, Any], progress_manager: Any
) -> None:
    environment = {
        **config.get("environment", {}),
        "environment_class": _ENVIRONMENT,
        "image": swebench.get_swebench_docker_image_name(instance),
    }
    progress: Any = _Progress(progress_manager, output_dir / "preds.json")
    _process_instance(instance, output_dir, {**config, "environment": environment}, progress)


if __name__ == "__main__":
    swebench.process_instance = process_instance
    swebench.app(prog_name="python -m libdsec.adapters.mini_swebench")
