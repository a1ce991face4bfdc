"""Bursts are bounded, ordered and lazy, on tasks and on threads."""

import asyncio
import itertools
import threading

import pytest


@pytest.fixture(params=["tasks", "threads"])
def run_map(request, client):
    def on_tasks(function, items, **options):
        async def call(item):
            return await asyncio.to_thread(function, item)

        return asyncio.run(client.aio.map(call, items, **options))

    return on_tasks if request.param == "tasks" else client.map


def test_results_keep_their_order_when_calls_end_in_reverse(run_map):
    ended = [threading.Event() for _ in range(4)]
    ended[3].set()

    def call(n):
        assert ended[n + 1].wait(10)
        ended[n].set()
        return n

    assert run_map(call, range(3), concurrency=3) == [0, 1, 2]


def test_an_item_is_taken_only_when_there_is_room(run_map):
    together = threading.Barrier(3, timeout=10)
    done = []

    def items():
        for n in range(30):
            assert n - len(done) < 3
            yield n

    run_map(lambda n: done.append(together.wait()), items(), concurrency=3)
    assert len(done) == 30


def test_the_first_exception_ends_an_endless_burst(run_map):
    with pytest.raises(ZeroDivisionError):
        run_map(lambda n: 1 / (n - 20), itertools.count(), concurrency=2)


def test_exceptions_can_take_their_place_among_the_results(run_map, capsys):
    results = run_map(lambda n: 2 // n, [1, 0, 2], return_exceptions=True, progress="Burst")
    assert results[::2] == [2, 1]
    assert isinstance(results[1], ZeroDivisionError)
    shown = capsys.readouterr().err
    assert shown.startswith("Burst") and "3/3, 1 failed" in shown and "\r" not in shown


def test_no_items_give_no_results_and_no_room_is_refused(run_map):
    assert run_map(str, [], progress=True) == []
    with pytest.raises(ValueError, match="concurrency"):
        run_map(str, [1], concurrency=0)


def test_cancelled_calls_clean_up_before_the_exception_is_raised(client):
    cleaned = []

    async def items():
        for n in range(3):
            yield n

    async def call(n):
        if n == 2:
            raise KeyError(n)
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned.append(n)

    async def main():
        with pytest.raises(KeyError):
            await client.aio.map(call, items())
        assert sorted(cleaned) == [0, 1]

    asyncio.run(main())
