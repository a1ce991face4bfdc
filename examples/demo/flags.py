"""The demo's command line. It needs no libdsec, so that --help and mistakes cost no download."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

_ABOUT = "Runs rollouts that fix bugs in a real project, and kills their trainer half-way."


def parse_flags(
    name: str, binary: Path, home: Path, words: Sequence[str] | None = None
) -> argparse.Namespace:
    """`home` is where the demo keeps what a later run can use."""
    parser = argparse.ArgumentParser(prog=name, description=_ABOUT)
    flag = parser.add_argument
    flag("--rollouts", type=int, default=64, help="how many run at once (default 64)")
    flag("--seed", type=int, default=0, help="of the script's guesses")
    flag("--no-kill", action="store_true", help="leave the trainer alone")
    flag("--model-url", help="an OpenAI-compatible endpoint; its key is $OPENAI_API_KEY")
    flag("--model", default=os.environ.get("OPENAI_MODEL"), help="default: $OPENAI_MODEL")
    flag("--running-server", action="store_true", help="use the server that `dsec env` names")
    flag("--dsec", type=Path, default=binary, help="the server's binary")
    flag("--state-dir", type=Path, default=home / "demo-state", help="default: %(default)s")
    flag("--cache-dir", type=Path, default=home / "demo-cache", help="default: %(default)s")
    flag("--base-source", default="builtin:base", help="what to import if `base` is missing")
    flags = parser.parse_args(words)
    if flags.rollouts < 1:
        parser.error("--rollouts must be at least 1")
    if flags.model_url and not flags.model_url.startswith(("http://", "https://")):
        parser.error("--model-url must be a URL such as http://127.0.0.1:8000/v1")
    if flags.model_url and not flags.model:
        parser.error("--model-url needs --model, or $OPENAI_MODEL")
    return flags
