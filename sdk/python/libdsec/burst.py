"""Maps a function over many items, a bounded number at a time, on tasks or on threads."""

import asyncio
import queue
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from .progress import ProgressBar

T = TypeVar("T")

_Call = asyncio.Future[Any] | Future[Any]


class _Tally:
    """The calls in flight, the results in order, and the bar. Used from one thread."""

    def __init__(
        self, items: object, concurrency: int, return_exceptions: bool, progress: bool | str
    ) -> None:
        if concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, not {concurrency}")
        self.results: list[Any] = []
        self.running: dict[Any, int] = {}
        self.bar = ProgressBar(progress if isinstance(progress, str) else "", shown=bool(progress))
        self._concurrency = concurrency
        self._return_exceptions = return_exceptions
        self._total = len(items) if isinstance(items, Sized) else None
        self._failed = 0

    @property
    def full(self) -> bool:
        return len(self.running) >= self._concurrency

    def add(self, call: _Call) -> None:
        self.running[call] = len(self.results)
        self.results.append(None)
        self._show()

    def collect(self, call: _Call) -> None:
        index = self.running.pop(call)
        try:
            self.results[index] = call.result()
        except Exception as error:
            self._failed += 1
            if not self._return_exceptions:
                raise
            self.results[index] = error
        finally:
            self._show()

    def _show(self) -> None:
        done = len(self.results) - len(self.running)
        detail = f"{done} done" if self._total is None else f"{done}/{self._total}"
        if self.running:
            detail += f", {len(self.running)} running"
        if self._failed:
            detail += f", {self._failed} failed"
        self.bar.update(done / self._total if self._total else None, detail)


async def map_tasks(
    function: Callable[[T], Awaitable[Any]],
    items: Iterable[T] | AsyncIterable[T],
    concurrency: int,
    return_exceptions: bool,
    progress: bool | str,
) -> list[Any]:
    async def call(item: T) -> Any:
        return await function(item)

    tally = _Tally(items, concurrency, return_exceptions, progress)
    ended: asyncio.Queue[_Call] = asyncio.Queue()
    try:
        async for item in items if isinstance(items, AsyncIterable) else _as_async(items):
            task = asyncio.create_task(call(item))
            task.add_done_callback(ended.put_nowait)
            tally.add(task)
            while tally.full or not ended.empty():
                tally.collect(await ended.get())
        while tally.running:
            tally.collect(await ended.get())
        return tally.results
    finally:
        tally.bar.close()
        for task in tally.running:
            task.cancel()
        # They get to leave their `async with` blocks, and so to stop their sandboxes.
        await asyncio.gather(*tally.running, return_exceptions=True)


def map_threads(
    function: Callable[[T], Any],
    items: Iterable[T],
    concurrency: int,
    return_exceptions: bool,
    progress: bool | str,
) -> list[Any]:
    tally = _Tally(items, concurrency, return_exceptions, progress)
    ended: queue.SimpleQueue[_Call] = queue.SimpleQueue()
    # A thread can't be cancelled, so leaving this block waits for the calls that have started.
    with ThreadPoolExecutor(concurrency, "libdsec-map") as threads:
        try:
            for item in items:
                future = threads.submit(function, item)
                future.add_done_callback(ended.put)
                tally.add(future)
                while tally.full or not ended.empty():
                    tally.collect(ended.get())
            while tally.running:
                tally.collect(ended.get())
            return tally.results
        finally:
            tally.bar.close()


async def _as_async(items: Iterable[T]) -> AsyncIterator[T]:
    for item in items:
        yield item
