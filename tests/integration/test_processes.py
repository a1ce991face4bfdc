"""Background processes over time: slow readers, silence, and how many are remembered."""

from harness import wait_until

MIB = 1 << 20


def test_a_process_waits_for_a_reader_rather_than_lose_output(server, sandbox):
    process = sandbox.start("echo; read; head -c 64M /dev/zero")
    events = sandbox.events(process)
    received = len(next(events)["data"])
    server.post(f"{process}/stdin", b"\n").expect(204)
    for event in events:
        if event["event"] == "output":
            assert event["offset"] == received
            received += len(event["data"])
    assert received == 1 + 64 * MIB


def test_two_readers_each_get_all_the_output(server, sandbox):
    process = sandbox.start("echo first; cat")
    readers = [sandbox.events(process) for _ in range(2)]
    assert [next(reader)["data"] for reader in readers] == [b"first\n"] * 2
    server.post(f"{process}/stdin", b"second\n", close="true").expect(204)
    for reader in readers:
        assert b"".join(event["data"] for event in reader) == b"second\n"


def test_a_silent_process_sends_heartbeats(sandbox):
    events = sandbox.events(sandbox.start("sleep 600"), beats=True)
    assert next(events)["event"] == "heartbeat"


def test_the_32_processes_that_ended_last_are_remembered(server, sandbox):
    running = sandbox.start("sleep 600")
    ended = []
    for _ in range(34):
        ended.append(sandbox.start("true"))
        wait_until(lambda: not server.get(ended[-1]).json()["running"], "the process to end")
    statuses = [server.get(process).status for process in [running, *ended]]
    assert statuses == [200] + [404] * 2 + [200] * 32


def test_more_than_1_mib_of_input_at_once_is_refused(server, sandbox):
    server.post(f"{sandbox.start('cat')}/stdin", bytes(MIB + 1)).error(413, "too_large")
