"""Plays the cluster's scheduler: starts the trainer, and may kill it half-way."""

import asyncio
import contextlib
import json
import pickle
import sys
import time
from pathlib import Path

from libdsec import DSecClient
from libdsec.progress import ProgressBar

from .failure import DemoError
from .rollout import Record
from .trainer import Plan

_REPOSITORY = Path(__file__).resolve().parents[2]
_LINE_LIMIT_BYTES = 1 << 28
_PAUSE_WAIT_S = 60


async def run_trainer(plan: Plan, label: str, *, kill_at: float | None = None) -> list[Record]:
    """The trainer's last records. It gets `kill -9` once the fraction `kill_at` is done."""
    trainer = await asyncio.create_subprocess_exec(
        sys.executable,
        "-m",
        f"{__package__}.trainer",
        cwd=_REPOSITORY,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        limit=_LINE_LIMIT_BYTES,
        start_new_session=True,  # Ctrl-C is for this process to handle.
    )
    assert trainer.stdin and trainer.stdout
    records = plan.new_records()
    bar = ProgressBar(label, shown=True)
    try:
        trainer.stdin.write(pickle.dumps(plan))
        trainer.stdin.close()
        async for line in trainer.stdout:
            records = [Record(**fields) for fields in json.loads(line)]
            # Rollouts that share a few cores all end together, so their commands count too.
            fraction = sum(record.fraction_done for record in records) / len(records)
            commands = sum(record.commands for record in records)
            ended = sum(record.ended for record in records)
            bar.update(fraction, f"{commands} commands, {ended}/{len(records)} scored")
            if kill_at is not None and fraction >= kill_at:
                return records
        if status := await trainer.wait():
            raise DemoError(f"the trainer ended with status {status}")
        return records
    finally:
        bar.close()
        with contextlib.suppress(ProcessLookupError):
            trainer.kill()
        await trainer.communicate()


async def wait_for_pause(client: DSecClient, job: str) -> int:
    """How many sandboxes are paused, once the dead trainer's lease has lapsed."""
    deadline = time.monotonic() + _PAUSE_WAIT_S
    while time.monotonic() < deadline:
        found = await client.get_job(job)
        # A trainer that finished just before the kill has released its lease.
        if found.lease is None or (found.lease.lapsed and not found.running):
            return found.paused
        await asyncio.sleep(0.05)
    raise DemoError(f"the job was not paused {_PAUSE_WAIT_S} s after the trainer's death")
