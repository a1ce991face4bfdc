"""Harbor's Terminus agent solves harbor_task/ in tmux. Start `sudo dsec serve` first.

The task's Dockerfile is built on first use, which needs buildah, and dsec on PATH.
"""

import asyncio
import json
import os
import tempfile
from pathlib import Path

# Both are read on import, and keep the run on this machine.
os.environ.update(HARBOR_TELEMETRY="0", LITELLM_LOCAL_MODEL_COST_MAP="True")

from harbor.models.trial.config import AgentConfig, EnvironmentConfig, TaskConfig, TrialConfig
from harbor.trial.trial import Trial

REPLY = {
    "analysis": "The numbers are in /app/numbers.",
    "plan": "Sort them.",
    "commands": [{"keystrokes": "sort -n numbers | tail -1 > answer\n", "duration": 2}],
    "task_complete": True,
}


async def main(trials: Path) -> None:
    scripted = {
        "llm_call_kwargs": {"mock_response": json.dumps(REPLY)},
        "record_terminal_session": False,  # It would install asciinema.
    }
    config = TrialConfig(
        task=TaskConfig(path=Path(__file__).with_name("harbor_task")),
        agent=AgentConfig(name="terminus-2", model_name="openai/gpt-4o", kwargs=scripted),
        environment=EnvironmentConfig(import_path="libdsec.adapters.harbor:DSecEnvironment"),
        trials_dir=trials,
    )
    result = await (await Trial.create(config)).run()
    if result.exception_info or not result.verifier_result:
        raise SystemExit(result.exception_info and result.exception_info.exception_traceback)
    print("rewards:", result.verifier_result.rewards)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
