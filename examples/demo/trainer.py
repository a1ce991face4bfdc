"""The trainer: a process that runs all rollouts from the top, and keeps nothing on disk.

It reads a pickled plan from standard input, and writes its records as lines of JSON.
"""

import asyncio
import functools
import json
import pickle
import sys
from dataclasses import dataclass

from libdsec import DSecError

from .rollout import Environment, Policy, Record

# Short, so that the demo need not wait long to show the pause.
LEASE_TTL_S = 2.0
_REPORT_S = 0.05


@dataclass(frozen=True)
class Plan:
    environment: Environment
    policy: Policy
    rollouts: int

    def new_records(self) -> list[Record]:
        tasks = len(self.environment.tasks)
        return [Record(number % tasks, number // tasks) for number in range(self.rollouts)]


async def train(plan: Plan) -> None:
    client = plan.environment.client
    records = plan.new_records()
    roll_out = functools.partial(plan.environment.roll_out, plan.policy)
    async with client.lease(plan.environment.job, LEASE_TTL_S, remove_after_s=600):
        work = asyncio.create_task(client.map(roll_out, records, concurrency=len(records)))
        while not work.done():
            await asyncio.wait([work], timeout=_REPORT_S)
            print(json.dumps([vars(record) for record in records]), flush=True)
        work.result()


if __name__ == "__main__":
    try:
        asyncio.run(train(pickle.load(sys.stdin.buffer)))
    except DSecError as error:
        sys.exit(f"trainer: {error}")
