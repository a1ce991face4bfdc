"""A rollout whose reward shows any step that was lost, repeated or sampled anew."""

import random
from collections.abc import Awaitable, Callable

from libdsec import DSecContainerRunArgs, Rollout

SANDBOX = DSecContainerRunArgs("base", memory_limit_mb=128)
TURNS = 9


async def keep_ledger(rollout: Rollout, before_command: Callable[[int], Awaitable[None]]) -> float:
    """Appends a random number to a file each turn. The reward is 1 if it holds exactly those."""
    numbers = []
    for turn in range(TURNS):
        # It stands for a model, whose second sample would differ.
        number = await rollout.memo("policy", lambda: random.randrange(10**9))
        numbers.append(str(number))
        await before_command(turn)
        await rollout.run_shell(f"echo {number} >> /ledger; sleep 0.2")
    ledger = await rollout.run_shell("cat /ledger")
    return float(ledger.stdout.split() == numbers)
