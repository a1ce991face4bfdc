"""mini-swe-agent fixes a bug, with its stock prompts. Start `sudo dsec serve` first."""

from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments import get_environment
from minisweagent.models.test_models import DeterministicModel, make_output

SCRIPT = [
    "cat add.py",
    "sed -i 's/a - b/a + b/' add.py",
    "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && cat add.py",
]


def main() -> None:
    config = get_config_from_spec("default.yaml")
    settings = {
        "environment_class": "libdsec.adapters.mini_swe_agent.DSecEnvironment",
        "image": "base",
        "cwd": "/work",
    }
    environment = get_environment(config["environment"] | settings)
    environment.execute({"command": "echo 'def add(a, b): return a - b' > add.py"})

    outputs = [make_output("", [{"command": command}], cost=0) for command in SCRIPT]
    agent = DefaultAgent(DeterministicModel(outputs=outputs), environment, **config["agent"])
    result = agent.run("add() in add.py subtracts. Fix it.")
    print(f"{result['exit_status']}: {result['submission']}", end="")


if __name__ == "__main__":
    main()
