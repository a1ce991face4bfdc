"""An environment for mini-swe-agent, which takes the settings of its Docker one.

A platform fault is raised, so the agent ends with the exit status `PlatformError`.
"""

import os
from typing import Any

from minisweagent.exceptions import Submitted
from minisweagent.utils.serialize import recursive_merge
from pydantic import BaseModel, ConfigDict, Field

from .. import portal
from ..errors import RequestError
from ..sync import SyncSandbox
from .guarded import START_TIMEOUT_S, FaultLatch, GuardedSandbox
from .settings import OPEN_NETWORK, docker_flags, run_args

_SUBMISSION_MARK = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
# The template variables that describe the machine, with their flags.
_UNAME = {"system": "s", "node": "n", "release": "r", "version": "v", "machine": "m"}


class DSecEnvironmentConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    image: str
    cwd: str = "/"
    env: dict[str, str] = Field(default_factory=dict)
    forward_env: list[str] = Field(default_factory=list)
    timeout: float = 30
    interpreter: list[str] = Field(default_factory=lambda: ["bash", "-lc"])
    run_args: list[str] = Field(default_factory=list)
    pull_timeout: float = START_TIMEOUT_S
    # Fields of DSecContainerRunArgs. They may hold secrets, so trajectories leave them out.
    sandbox: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)


class DSecEnvironment:
    """Its sandbox stops at `cleanup`, when it is collected, or when the program exits."""

    def __init__(self, **settings: Any) -> None:
        if "image" not in settings:
            raise ValueError(
                "the dsec environment needs an image: set environment.image, or for SWE-bench run "
                "python -m libdsec.adapters.mini_swebench"
            )
        for name in ("executable", "container_timeout"):  # Docker's, with no meaning here.
            settings.pop(name, None)
        config = self.config = DSecEnvironmentConfig(**settings)
        defaults = {
            "workdir": config.cwd,
            "network_rules": OPEN_NETWORK,
            "labels": {"harness": "mini-swe-agent"},
        }
        args = run_args(config.image, defaults, *docker_flags(config.run_args), config.sandbox)
        self._guarded = portal.run(GuardedSandbox.create(args, FaultLatch(), config.pull_timeout))
        self._guarded.stop_with(self)
        script = "; ".join(f'echo "$(uname -{flag})"' for flag in _UNAME.values())
        uname = portal.run(self._guarded.run(script, timeout_s=60, max_output_bytes=4096))
        self._machine = dict.fromkeys([*_UNAME, "processor"], "")
        self._machine.update(zip(_UNAME, uname.stdout.splitlines(), strict=False))

    @property
    def sandbox(self) -> SyncSandbox:
        """For what only dsec has, such as `verify`, `fork` and `audit`."""
        return SyncSandbox(self._guarded.sandbox)

    def execute(
        self, action: dict[str, Any], cwd: str = "", *, timeout: float | None = None
    ) -> dict[str, Any]:
        config = self.config
        timeout = timeout or config.timeout
        forwarded = {name: os.environ[name] for name in config.forward_env if name in os.environ}
        running = self._guarded.run(
            [*config.interpreter, action.get("command", "")],
            timeout_s=timeout,
            cwd=cwd or config.cwd,
            env=forwarded | config.env,
            merge_stderr=True,
        )
        try:
            result = portal.run(running)
        except RequestError as error:
            if error.code != "sandbox_stopped":  # By the agent's doing, or it would be a fault.
                raise
            return _unfinished("", type(error).__name__, error.message)
        if result.outcome == "timed_out":
            reason = f"the command timed out after {timeout:g} seconds"
            return _unfinished(result.stdout, "TimeoutExpired", reason)
        first_line, _, submission = result.stdout.lstrip().partition("\n")
        if result.ok and first_line.strip() == _SUBMISSION_MARK:
            extra = {"exit_status": "Submitted", "submission": submission}
            raise Submitted({"role": "exit", "content": submission, "extra": extra})
        return {"output": result.stdout, "returncode": result.exit_code, "exception_info": ""}

    def get_template_vars(self, **more: Any) -> dict[str, Any]:
        merged: dict[str, Any] = recursive_merge(self.config.model_dump(), self._machine, more)
        return merged

    def serialize(self) -> dict[str, Any]:
        config = {
            "environment": self.config.model_dump(mode="json"),
            "environment_type": f"{type(self).__module__}.{type(self).__name__}",
        }
        return {"info": {"config": config, "dsec_sandbox": self.sandbox.id}}

    def cleanup(self) -> None:
        portal.run(self._guarded.stop())


def _unfinished(output: str, kind: str, reason: str) -> dict[str, Any]:
    return {
        "output": output,
        "returncode": -1,
        "exception_info": f"An error occurred while executing the command: {reason}",
        "extra": {"exception_type": kind, "exception": reason},
    }
