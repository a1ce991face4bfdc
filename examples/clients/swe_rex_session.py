"""A scripted agent in a SWE-ReX session, which keeps its state. Start `sudo dsec serve` first."""

import asyncio

from libdsec.adapters.swe_rex import DSecDeployment
from swerex.runtime.abstract import BashAction, CreateBashSessionRequest

SCRIPT = [
    BashAction(command="cd /tmp && export FACTOR=6"),
    BashAction(command="echo $FACTOR in $PWD"),
    BashAction(command="python3 -q", is_interactive_command=True, expect=[">>> "]),
    BashAction(
        command="import os; int(os.environ['FACTOR']) * 7",
        is_interactive_command=True,
        expect=[">>> "],
    ),
    BashAction(command="exit()", is_interactive_quit=True),
]


async def main() -> None:
    deployment = DSecDeployment(image="base")  # In place of DockerDeployment.
    await deployment.start()
    try:
        await deployment.runtime.create_session(CreateBashSessionRequest())
        for action in SCRIPT:
            if output := (await deployment.runtime.run_in_session(action)).output.strip():
                print(output)
    finally:
        await deployment.stop()


if __name__ == "__main__":
    asyncio.run(main())
