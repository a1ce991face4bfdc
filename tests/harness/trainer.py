"""An ordinary trainer's loop, for preemption.py to kill. It has no code for recovery.

It appends a line to `progress` for each turn that it finishes, and prints what it saw as JSON.
The commands of the `held` turns sleep until someone ends their sleep.
"""

import argparse
import asyncio
import functools
import json
import random
import uuid
from typing import Any, TextIO

from libdsec import DSecClient


def sample(seed: str, observation: str) -> dict[str, Any]:
    """The move follows from what the model has seen. Its words are never the same twice."""
    return {
        "move": random.Random(f"{seed} {observation}").randrange(100),
        "words": uuid.uuid4().hex,
    }


async def play(
    client: DSecClient, options: argparse.Namespace, progress: TextIO, number: int
) -> dict[str, Any]:
    """Each command leaves a line in /tmp/runs and folds its move into /tmp/state."""
    key = f"sample-{number}"
    async with client.rollout(key, "base", job=options.job) as rollout:
        await rollout.write_file("/tmp/state", str(number))
        observation = ""
        for turn in range(options.turns):
            model = functools.partial(sample, f"{key} {turn}", observation)
            action = await rollout.memo("model", model, input=observation)
            is_held = number * options.turns + turn in options.held
            sleep_s = 3600 if is_held else 0.02 + action["move"] / 2000
            command = f"""
                echo {turn} {action["words"]} >> /tmp/runs
                sleep {sleep_s:g}
                echo $((($(< /tmp/state) * 101 + {action["move"]}) % 1000003)) > /tmp/state
                cat /tmp/state"""
            result = await rollout.run_shell(command, shell="main" if turn % 2 else None)
            observation = result.stdout
            print(key, turn, file=progress, flush=True)
        runs = await rollout.read_text("/tmp/runs")
        reward = int(await rollout.read_text("/tmp/state"))
    return {"key": key, "runs": runs.splitlines(), "reward": reward}


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job")
    parser.add_argument("progress")
    for name in ("rollouts", "turns", "concurrency"):
        parser.add_argument(name, type=int)
    parser.add_argument("held", type=int, nargs="*")
    options = parser.parse_args()

    client = DSecClient()
    with open(options.progress, "a") as progress:
        one = functools.partial(play, client, options, progress)
        results = await client.map(one, range(options.rollouts), concurrency=options.concurrency)
    await client.close()
    print(json.dumps(results))


if __name__ == "__main__":
    asyncio.run(main())
