"""The trainer's side. `submit` leaves at once, and `collect` needs only the job's name."""

import argparse
import os
import sys
from collections import defaultdict
from pathlib import Path

from libdsec import DSecContainerRunArgs, DSecError, HostedRollout, ModelEntry, SyncDSecClient

_SANDBOX = DSecContainerRunArgs("base", memory_limit_mb=256, cpu_cores_limit=1)
_TASKS = {
    "sum": ("What is the sum of the integers from 1 to 100?", "5050"),
    "reverse": ("What is the word sandbox, backwards?", "xobdnas"),
}


def submit(client: SyncDSecClient, options: argparse.Namespace) -> int:
    extra_body = {"model": options.model, "logprobs": True}
    if options.token_ids:
        extra_body["return_token_ids"] = True
    client.set_model(
        options.job,
        options.model_url,
        api_key=os.environ.get("OPENAI_API_KEY"),
        policy_version=options.policy_version,
        extra_body=extra_body,
    )
    source = Path(__file__).with_name("agent.py").read_text()
    # No lease is taken, since these rollouts are to go on without this process.
    for name, (question, expected) in _TASKS.items():
        for sample in range(options.samples):
            rollout = client.submit(
                options.job,
                f"{name}/{sample}",
                sandbox=_SANDBOX,
                worker=_SANDBOX,
                files={"/agent.py": source},
                argv=["python3", "/agent.py", question, expected],
            )
            print(f"{rollout.key}: {rollout.state}")
    return 0


def collect(client: SyncDSecClient, options: argparse.Namespace) -> int:
    rollouts = list(client.collect(options.job))
    if not rollouts:
        sys.exit(f'the job "{options.job}" has no rollouts; run "submit" first')
    calls: dict[str | None, list[ModelEntry]] = defaultdict(list)
    for entry in client.trajectory(options.job):
        if isinstance(entry, ModelEntry) and entry.status == 200:
            calls[entry.sandbox].append(entry)

    for rollout in sorted(rollouts, key=lambda rollout: rollout.key):
        if fault := _fault_of(rollout):
            print(f"{rollout.key}: no reward ({fault})")
            continue
        print(f"{rollout.key}: reward {rollout.result['reward']:g}")
        for call in calls[rollout.sandbox]:
            print(f"  {_describe(call)}")
    return 1 if any(map(_fault_of, rollouts)) else 0


def _fault_of(rollout: HostedRollout) -> str | None:
    """Why it must be left out of training: dsec, the endpoint or the program itself failed."""
    if rollout.program is None:
        return str(rollout.error)
    if rollout.program.ok:
        return None
    last_line = rollout.program.stderr.strip().rpartition("\n")[2]
    return last_line or f"the program ended with {rollout.program.exit_code}"


def _describe(call: ModelEntry) -> str:
    parts = [f"policy {call.policy_version}"]
    if call.token_ids:
        parts.append(f"{len(call.token_ids)} token ids")
    if call.logprobs:
        total = sum(logprob for logprob in call.logprobs if logprob is not None)
        parts.append(f"log-probability {total:.3f}")
    return f"{', '.join(parts)}: {call.text!r}"


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m examples.hosted", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    submitting = commands.add_parser("submit", help="set the job's model and submit its rollouts")
    submitting.set_defaults(run=submit)
    submitting.add_argument("job")
    submitting.add_argument("model_url", help="an OpenAI-compatible base URL, as dsec reaches it")
    submitting.add_argument("model", help="the model's name there")
    submitting.add_argument("--policy-version", default="0", help="logged with each model call")
    submitting.add_argument("--samples", type=int, default=2, help="rollouts for each task")
    submitting.add_argument("--token-ids", action="store_true", help="ask for them, as vLLM allows")

    collecting = commands.add_parser("collect", help="wait for the rewards and model calls")
    collecting.set_defaults(run=collect)
    collecting.add_argument("job")
    return parser.parse_args()


def main() -> None:
    options = _parse_options()
    try:
        with SyncDSecClient() as client:
            sys.exit(options.run(client, options))
    except DSecError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
