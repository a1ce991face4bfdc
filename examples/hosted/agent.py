"""The agent's loop. dsec runs it in a worker, beside the sandbox that takes the model's commands.

The expected output stays in the worker, where no command can read it. A failed call is not caught:
the program then leaves no result, and so no reward.
"""

import re
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from libdsec import worker as dsec
else:
    import dsec_worker as dsec  # The same file, as `submit` ships it.

_TURNS = 3
_INSTRUCTIONS = "Reply with one bash command that prints the answer and nothing else."
_CODE_BLOCK = re.compile(r"```\w*\n(.*?)```", re.DOTALL)


def solve(question: str, expected: str) -> bool:
    messages = [
        {"role": "system", "content": _INSTRUCTIONS},
        {"role": "user", "content": question},
    ]
    for _ in range(_TURNS):
        reply = dsec.chat(messages, max_tokens=128).text
        block = _CODE_BLOCK.search(reply)
        command = block.group(1) if block else reply
        # Wall time depends on the neighbours and CPU time doesn't, so the latter ends a runaway.
        result = dsec.run_shell(
            f"ulimit -t 5\n{command}", merge_stderr=True, timeout_s=60, max_output_bytes=2000
        )
        if result.stdout.strip() == expected:
            return True
        messages.append({"role": "assistant", "content": reply})
        messages.append({"role": "user", "content": f"Wrong. It printed:\n{result.stdout}"})
    return False


if __name__ == "__main__":
    dsec.finish({"reward": float(solve(question=sys.argv[1], expected=sys.argv[2]))})
