"""What tests of the network ask of a sandbox."""

from .client import Sandbox

CURL = "curl --silent --show-error --max-time 30"
# curl's exit codes.
UNKNOWN_NAME = 6
REFUSED = 7
UNTRUSTED = 60


def fetch(sandbox: Sandbox, arguments: str) -> str | int:
    """What curl printed, or its exit code if it failed."""
    result = sandbox.run(f"{CURL} {arguments}")
    return int(result["exit_code"]) or str(result["stdout"])


def findings(sandbox: Sandbox, kind: str = "denied_connection") -> list[str]:
    found = sandbox.client.get(f"{sandbox.route}/audit").expect(200).json()["findings"]
    return [finding["detail"] for finding in found if finding["kind"] == kind]


def python(sandbox: Sandbox, code: str) -> str:
    return sandbox.output(argv=["python3", "-c", "import socket, sys, time\n" + code])
