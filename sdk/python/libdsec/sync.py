"""Synchronous twins of the client, sandbox and process. Each method is the async one, blocking."""

import functools
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Sequence
from typing import Any, Concatenate, Generic, Literal, ParamSpec, TypeVar, overload

from . import portal
from .answers import ProcessInfo, SandboxInfo
from .burst import map_threads
from .client import DSecClient
from .process import Process
from .sandbox import Sandbox

P = ParamSpec("P")
A = TypeVar("A", covariant=True)
T = TypeVar("T")
R = TypeVar("R")
Self = TypeVar("Self", bound="_Twin[Any]")


class _Twin(Generic[A]):
    def __init__(self, aio: A) -> None:
        self.aio: A = aio

    def __repr__(self) -> str:
        return f"Sync{self.aio!r}"

    def __enter__(self: Self) -> Self:
        portal.run(self.aio.__aenter__())
        return self

    def __exit__(self: Self, kind: object, error: BaseException | None, trace: object) -> None:
        portal.run(self.aio.__aexit__(kind, error, trace))


def _converting(
    method: Callable[Concatenate[A, P], Coroutine[Any, Any, T]], convert: Callable[[T], R]
) -> Callable[Concatenate[_Twin[A], P], R]:
    def call(self: _Twin[A], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return convert(portal.run(method(self.aio, *args, **kwargs)))

    functools.update_wrapper(call, method)
    return call


def _blocking(
    method: Callable[Concatenate[A, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Twin[A], P], T]:
    return _converting(method, lambda result: result)


def _iterating(
    method: Callable[Concatenate[A, P], AsyncIterator[T]],
) -> Callable[Concatenate[_Twin[A], P], Iterator[T]]:
    def call(self: _Twin[A], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return portal.iterate(method(self.aio, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


def _each(convert: Callable[[T], R]) -> Callable[[list[T]], list[R]]:
    return lambda values: [convert(value) for value in values]


class SyncProcess(_Twin[Process]):
    """See `Process`."""

    @property
    def id(self) -> int:
        return self.aio.id

    @property
    def info(self) -> ProcessInfo:
        return self.aio.info

    refresh = _blocking(Process.refresh)
    output = _iterating(Process.output)
    wait = _blocking(Process.wait)
    write = _blocking(Process.write)
    close_stdin = _blocking(Process.close_stdin)
    signal = _blocking(Process.signal)
    resize = _blocking(Process.resize)
    kill = _blocking(Process.kill)


class SyncSandbox(_Twin[Sandbox]):
    """See `Sandbox`."""

    @property
    def id(self) -> str:
        return self.aio.id

    @property
    def info(self) -> SandboxInfo:
        return self.aio.info

    refresh = _blocking(Sandbox.refresh)
    stop = _blocking(Sandbox.stop)
    snapshot = _blocking(Sandbox.snapshot)
    run_shell = _blocking(Sandbox.run_shell)
    run = _blocking(Sandbox.run)
    start = _converting(Sandbox.start, SyncProcess)
    get_process = _converting(Sandbox.get_process, SyncProcess)
    list_processes = _converting(Sandbox.list_processes, _each(SyncProcess))
    write_file = _blocking(Sandbox.write_file)
    upload_file = _blocking(Sandbox.upload_file)
    upload_folder = _blocking(Sandbox.upload_folder)
    read_file = _blocking(Sandbox.read_file)
    read_text = _blocking(Sandbox.read_text)
    stream_file = _iterating(Sandbox.stream_file)
    download_file = _blocking(Sandbox.download_file)
    download_folder = _blocking(Sandbox.download_folder)


class SyncDSecClient(_Twin[DSecClient]):
    """See `DSecClient`. One client serves any number of threads."""

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        api_key: str | None = None,
        *,
        state_dir: str | os.PathLike[str] | None = None,
        retry_s: float = 60,
    ) -> None:
        super().__init__(DSecClient(url, api_key, state_dir=state_dir, retry_s=retry_s))

    open = _blocking(DSecClient.open)
    close = _blocking(DSecClient.close)
    run_container = _converting(DSecClient.run_container, SyncSandbox)
    get_sandbox = _converting(DSecClient.get_sandbox, SyncSandbox)
    list_sandboxes = _converting(DSecClient.list_sandboxes, _each(SyncSandbox))
    delete_job = _blocking(DSecClient.delete_job)
    list_images = _blocking(DSecClient.list_images)
    import_image = _blocking(DSecClient.import_image)
    import_layer = _blocking(DSecClient.import_layer)
    inspect_image = _blocking(DSecClient.inspect_image)
    delete_image = _blocking(DSecClient.delete_image)
    export_image = _blocking(DSecClient.export_image)
    verify_image = _blocking(DSecClient.verify_image)
    warm_image = _blocking(DSecClient.warm_image)
    gc = _blocking(DSecClient.gc)
    store_status = _blocking(DSecClient.store_status)

    @overload
    def map(
        self,
        function: Callable[[T], R],
        items: Iterable[T],
        *,
        concurrency: int = ...,
        return_exceptions: Literal[False] = ...,
        progress: bool | str = ...,
    ) -> list[R]: ...

    @overload
    def map(
        self,
        function: Callable[[T], R],
        items: Iterable[T],
        *,
        concurrency: int = ...,
        return_exceptions: bool,
        progress: bool | str = ...,
    ) -> list[R | Exception]: ...

    def map(
        self,
        function: Callable[[T], R],
        items: Iterable[T],
        *,
        concurrency: int = 64,
        return_exceptions: bool = False,
        progress: bool | str = False,
    ) -> list[R] | list[R | Exception]:
        """As `DSecClient.map`, on threads. After an exception, calls that have started finish."""
        return map_threads(function, items, concurrency, return_exceptions, progress)
