"""Teaches a small model shell commands with GRPO, on the CPU. Start `sudo dsec serve` first."""

import argparse
import sys
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from datasets import Dataset
from libdsec import DSecError, SyncDSecClient
from transformers import AutoModelForCausalLM, AutoTokenizer, PrinterCallback
from trl import GRPOConfig, GRPOTrainer

from .rewards import Scorer
from .tasks import HELD_OUT, TRAINING, Task

_GROUP_SIZE = 8
_GROUPS_PER_STEP = 3
# Not a chat, which would take three times the tokens, and so the time.
_PROMPT = "# List the files\n$ ls\n# {}\n$"
_MARKS = {1.0: "+", 0.0: ".", None: "!"}


def make_dataset(tasks: Sequence[Task]) -> Dataset:
    """TRL passes each column but `prompt` to the reward function."""
    rows = [{"prompt": _PROMPT.format(task.request), "task": asdict(task)} for task in tasks]
    return Dataset.from_list(rows)


def make_trainer(scorer: Scorer, options: argparse.Namespace, scratch: str) -> GRPOTrainer:
    def sandbox_reward(
        completions: list[str], task: list[dict[str, str]], **_: Any
    ) -> list[float | None]:
        """TRL leaves None out of its group's mean, and gives it an advantage of zero."""
        commands = [completion.partition("\n")[0].strip() for completion in completions]
        rewards: list[float | None] = []
        for start in range(0, len(commands), _GROUP_SIZE):  # A prompt's samples are adjacent.
            chore = Task(**task[start])
            group = scorer.score(chore, commands[start : start + _GROUP_SIZE])
            print(" ", *(_MARKS[reward] for reward in group), "", chore.request, flush=True)
            rewards += group
        if all(reward is None for reward in rewards):
            sys.exit("every sample of a batch met a platform fault")
        return rewards

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype="float32")
    # A command ends with its line, and what followed would be credited with its reward.
    model.generation_config.eos_token_id = tokenizer.encode("\n", add_special_tokens=False)[-1]
    config = GRPOConfig(
        output_dir=scratch,
        seed=options.seed,
        max_steps=options.steps,
        learning_rate=2e-5,
        lr_scheduler_type="constant",
        num_generations=_GROUP_SIZE,
        per_device_train_batch_size=_GROUP_SIZE * _GROUPS_PER_STEP,
        per_device_eval_batch_size=_GROUP_SIZE * _GROUPS_PER_STEP,
        max_completion_length=10,
        temperature=0.7,
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = GRPOTrainer(
        model=model,
        processing_class=tokenizer,
        args=config,
        reward_funcs=sandbox_reward,
        train_dataset=make_dataset(TRAINING),
        eval_dataset=make_dataset(HELD_OUT),
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def train(trainer: GRPOTrainer) -> None:
    print("Held out, before")
    before = _held_out_reward(trainer)
    print("Training")
    trainer.train()
    steps = [logged for logged in trainer.state.log_history if "grad_norm" in logged]
    print("Held out, after")
    after = _held_out_reward(trainer)

    print("\nStep  Reward  Gradient norm")
    for logged in steps:
        print(f"{logged['step']:4}  {logged['reward']:6.2f}  {logged['grad_norm']:13.2f}")
    print(f"\nHeld-out reward: {before:.2f} before, {after:.2f} after")


def _held_out_reward(trainer: GRPOTrainer) -> float:
    trainer.evaluate()
    return float(trainer.state.log_history[-1]["eval_reward"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.train", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    job = f"train-{uuid.uuid4().hex[:8]}"
    print(f"Job {job}")
    try:
        with SyncDSecClient() as client, tempfile.TemporaryDirectory() as scratch:
            # If this process dies, its sandboxes are paused, and ten minutes later removed.
            with client.lease(job, ttl_s=60, remove_after_s=600):
                train(make_trainer(Scorer(client, job), options, scratch))
            client.delete_job(job)
    except DSecError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
