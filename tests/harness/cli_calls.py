"""What the tests of the rollout commands share."""

import json

from . import Sandbox

DIFFERS, BAD_USAGE, CLI_FAILED = 1, 2, 125
MIB = 1 << 20


def output(server, *arguments, **options):
    done = server.cli(*arguments, **{"input": ""} | options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_lines(entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def replay(server, source, status, *flags):
    """Replays a sandbox or a list of entries, and checks that nothing is left."""
    before = {sandbox["id"] for sandbox in server.sandboxes()}
    if isinstance(source, Sandbox):
        done = server.cli("replay", source.id, *flags)
    else:
        done = server.cli("replay", "-", *flags, input=as_lines(source))
    assert done.returncode == status, done.stdout + done.stderr
    assert {sandbox["id"] for sandbox in server.sandboxes()} == before
    if status == CLI_FAILED:
        assert done.stdout == "" and done.stderr.startswith("dsec: ")
    return done


def replicas(server, sandbox, **query):
    found = server.sandboxes(label=f"replay_of={sandbox.id}", **query)
    return [Sandbox(server, created) for created in found]
