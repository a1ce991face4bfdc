"""What the trajectory log costs a command, and how fast a rerun reads it back."""

import asyncio
import time
from collections.abc import Iterator

from libdsec import DSecClient

from tests.harness import Server, host

from .api import ECHO
from .report import Row
from .rollout_api import MEMO_VALUE, RolloutApi
from .setting import CONCURRENCY, Scale, running_server
from .timing import PAUSE_S, Samples, share_out

TARGET_STEPS_PER_S = 2000
SDK_ROLLOUTS = 32


def logging(scale: Scale) -> list[Row]:
    """A memo that is stored is a whole logged step, with no work in the sandbox. One that only
    looks takes the same route and logs nothing. Against /healthz, parsing counts as logging too.
    """
    stored, looked, health, fresh, in_shell = (Samples() for _ in range(5))
    with running_server() as server, RolloutApi(server) as api:
        sandbox, with_shell = api.create(), api.create()
        api.echo(with_shell, shell="bench")
        for number in range(scale.of(2000)):
            api.echo(sandbox, timer=fresh.take)
            time.sleep(PAUSE_S / 10)
            api.memo(sandbox, f"stored-{number}", MEMO_VALUE, stored.take)
            time.sleep(PAUSE_S / 10)
            api.echo(with_shell, shell="bench", timer=in_shell.take)
            time.sleep(PAUSE_S / 10)
            api.memo(sandbox, f"looked-{number}", None, looked.take)
            time.sleep(PAUSE_S / 10)
            api.echo(sandbox)
            time.sleep(PAUSE_S / 10)
            api.check_health(health.take)
            time.sleep(PAUSE_S / 10)

    cost_ms, at_most_ms = stored.p50 - looked.p50, stored.p50 - health.p50

    def row(measure: str, command: Samples, has_target: bool) -> Row:
        return Row(
            measure=measure,
            dsec=f"{cost_ms:.3f} ms; at most {at_most_ms:.3f}",
            peer=f"round trip {command}",
            result=f"{cost_ms / command.p50:.1%}; at most {at_most_ms / command.p50:.1%}",
            target="under 10%" if has_target else "",
            met=cost_ms < command.p50 / 10 if has_target else None,
            figures={
                "stored": stored.figures(),
                "looked": looked.figures(),
                "health": health.figures(),
                "peer": command.figures(),
                "share": cost_ms / command.p50,
                "share_at_most": at_most_ms / command.p50,
            },
        )

    return [
        row("Logging a command", fresh, has_target=True),
        row("The same, in a persistent shell", in_shell, has_target=False),
    ]


def take_steps(server: Server, sandbox: str, numbers: Iterator[int], replayed: bool) -> None:
    with RolloutApi(server) as api:
        for number in numbers:
            if api.take_step(sandbox, number) != replayed:
                raise RuntimeError(f"step {number} should have had replayed={replayed}")


def run_and_rerun(steps: int) -> dict[str, float]:
    """The rerun meets a new server, whose peak size then owes nothing to the first run."""
    with running_server() as server:
        sandbox = server.create().id
        began = time.perf_counter()
        take_steps(server, sandbox, iter(range(steps)), replayed=False)
        live_per_s = steps / (time.perf_counter() - began)

        server.kill()
        began = time.perf_counter()
        server.start()
        take_steps(server, sandbox, iter(range(1)), replayed=True)
        first_step_s = time.perf_counter() - began

        began = time.perf_counter()
        take_steps(server, sandbox, iter(range(steps)), replayed=True)
        one_per_s = steps / (time.perf_counter() - began)
        peak_mib = int(host.status(server.pid)["VmHWM"].split()[0]) / 1024

        began = time.perf_counter()
        share_out(steps, lambda numbers: take_steps(server, sandbox, numbers, replayed=True))
        several_per_s = steps / (time.perf_counter() - began)
    return {
        "steps": steps,
        "live_per_s": live_per_s,
        "one_per_s": one_per_s,
        "several_per_s": several_per_s,
        "restart_and_first_step_s": first_step_s,
        "peak_mib": peak_mib,
    }


async def sdk_steps_per_s(server: Server, turns: int, replayed: bool) -> float:
    """Opening and stopping each rollout counts as time, and not as steps."""

    async def play(number: int) -> None:
        async with client.rollout(f"sample-{number}", "base") as rollout:
            for _ in range(turns):
                await rollout.memo("model", lambda: MEMO_VALUE)
                await rollout.run_shell(ECHO, shell="main")
            if rollout.steps_replayed != (2 * turns if replayed else 0):
                raise RuntimeError(f"{rollout.steps_replayed} of {2 * turns} steps were replayed")

    async with DSecClient(server.url, server.api_key) as client:
        began = time.perf_counter()
        await client.map(play, range(SDK_ROLLOUTS))
        return SDK_ROLLOUTS * 2 * turns / (time.perf_counter() - began)


def rate_row(measure: str, per_s: float, live_per_s: float, has_target: bool) -> Row:
    return Row(
        measure=measure,
        dsec=f"{per_s:,.0f} steps/s",
        peer=f"first run {live_per_s:,.0f}/s",
        result=f"{per_s / live_per_s:.1f}x the rate",
        target=f"{TARGET_STEPS_PER_S:,}/s" if has_target else "",
        met=per_s >= TARGET_STEPS_PER_S if has_target else None,
        figures={"per_s": per_s, "live_per_s": live_per_s, "ratio": per_s / live_per_s},
    )


def fast_forward(scale: Scale) -> list[Row]:
    short, long = run_and_rerun(scale.of(1000)), run_and_rerun(scale.of(100_000))
    with running_server() as server:
        sdk_live = asyncio.run(sdk_steps_per_s(server, scale.of(200), replayed=False))
        sdk = asyncio.run(sdk_steps_per_s(server, scale.of(200), replayed=True))

    steps, live = long["steps"], long["live_per_s"]
    growth = long["peak_mib"] / short["peak_mib"]
    return [
        rate_row(f"Fast-forward {steps:,} steps, one connection", long["one_per_s"], live, True),
        rate_row(f"The same, {CONCURRENCY} connections", long["several_per_s"], live, False),
        rate_row(f"Fast-forward {SDK_ROLLOUTS} rollouts in the SDK", sdk, sdk_live, False),
        Row(
            measure=f"Server's peak memory over {steps:,} steps",
            dsec=f"{long['peak_mib']:.1f} MiB",
            peer=f"{short['steps']:,} steps {short['peak_mib']:.1f} MiB",
            result=f"{growth:.2f}x",
            target="1.1x",
            met=growth <= 1.1,
            figures={"dsec": long, "peer": short, "ratio": growth},
        ),
    ]
