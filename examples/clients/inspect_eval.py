"""An Inspect eval whose only word of dsec is `sandbox="dsec"`. Start `sudo dsec serve` first."""

import tempfile

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import CORRECT, INCORRECT, Score, Scorer, Target, accuracy, scorer
from inspect_ai.solver import TaskState, generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import sandbox

SCRIPT = [
    ModelOutput.for_tool_call("mockllm", "bash", {"command": "sort -n numbers | tail -1 > answer"}),
    ModelOutput.from_content("mockllm", "Done."),
]


@scorer(metrics=[accuracy()])
def answer_file() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        answer = (await sandbox().exec(["cat", "answer"])).stdout.strip()
        return Score(value=CORRECT if answer == target.text else INCORRECT, answer=answer)

    return score


def main() -> None:
    sample = Sample(
        "Write the largest line of the file `numbers` to the file `answer`.",
        target="42",
        files={"numbers": "7\n42\n9\n"},
    )
    task = Task(
        dataset=[sample],
        solver=[use_tools(bash(timeout=60)), generate()],
        scorer=answer_file(),
        sandbox="dsec",
    )
    for output in SCRIPT:
        output.usage = ModelUsage()  # Or Inspect would download a tokenizer to count with.
    model = get_model("mockllm/model", custom_outputs=SCRIPT)
    with tempfile.TemporaryDirectory() as logs:
        [log] = eval(task, model=model, log_dir=logs, display="none")
    if log.results is None:
        raise SystemExit(f"the eval failed: {log.error and log.error.message}")
    print("accuracy:", log.results.scores[0].metrics["accuracy"].value)


if __name__ == "__main__":
    main()
