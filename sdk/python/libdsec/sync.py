"""Synchronous twins of the client and its handles. Each method is the async one, blocking."""

import functools
import inspect
import os
import socket
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Sequence,
)
from typing import Any, Concatenate, Generic, Literal, ParamSpec, TypeVar, overload

from . import portal
from .answers import ProcessInfo, Recovery, SandboxInfo
from .burst import map_threads
from .client import DSecClient
from .errors import DSecError
from .lease import Lease
from .ports import Forward, HttpEndpoint, as_socket
from .process import Process
from .rollout import Rollout, RolloutBlock
from .sandbox import Forks, Sandbox

P = ParamSpec("P")
A = TypeVar("A", covariant=True)
T = TypeVar("T")
R = TypeVar("R")
Self = TypeVar("Self", bound="_Twin[Any]")
Box = TypeVar("Box", bound="SyncSandbox")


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
        # By name, since `aio` may be of a subclass.
        return convert(portal.run(getattr(self.aio, method.__name__)(*args, **kwargs)))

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
        return portal.iterate(getattr(self.aio, method.__name__)(*args, **kwargs))

    functools.update_wrapper(call, method)
    return call


def _wrapping(
    method: Callable[Concatenate[A, P], T], twin: Callable[[T], R]
) -> Callable[Concatenate[_Twin[A], P], R]:
    """For a method that sends nothing, and gives an object for a `with` block."""

    def call(self: _Twin[A], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return twin(method(self.aio, *args, **kwargs))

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


class SyncForward(_Twin[Forward]):
    """See `Forward`."""

    @property
    def port(self) -> int:
        return self.aio.port

    @property
    def url(self) -> str:
        return self.aio.url

    @property
    def error(self) -> DSecError | None:
        return self.aio.error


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
    pause = _blocking(Sandbox.pause)
    resume = _blocking(Sandbox.resume)
    checkpoint = _blocking(Sandbox.checkpoint)
    list_checkpoints = _blocking(Sandbox.list_checkpoints)
    delete_checkpoint = _blocking(Sandbox.delete_checkpoint)
    rollback = _blocking(Sandbox.rollback)
    trajectory = _iterating(Sandbox.trajectory)
    begin_audit = _blocking(Sandbox.begin_audit)
    audit = _blocking(Sandbox.audit)
    usage = _blocking(Sandbox.usage)
    read_logged = _blocking(Sandbox.read_logged)
    snapshot = _blocking(Sandbox.snapshot)
    run_shell = _blocking(Sandbox.run_shell)
    run = _blocking(Sandbox.run)
    verify = _blocking(Sandbox.verify)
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
    read_console = _blocking(Sandbox.read_console)
    wait_for_console = _blocking(Sandbox.wait_for_console)
    write_console = _blocking(Sandbox.write_console)
    screenshot = _blocking(Sandbox.screenshot)
    type_text = _blocking(Sandbox.type_text)
    press_keys = _blocking(Sandbox.press_keys)
    mouse = _blocking(Sandbox.mouse)
    set_network_rules = _blocking(Sandbox.set_network_rules)
    wait_for_port = _blocking(Sandbox.wait_for_port)
    forward = _wrapping(Sandbox.forward, SyncForward)

    def http_endpoint(self, port: int) -> HttpEndpoint:
        return self.aio.http_endpoint(port)

    def connect(self, port: int, *, wait_s: float = 0) -> socket.socket:
        """As `Sandbox.connect`, but gives a blocking socket."""
        return portal.run(as_socket(portal.run(self.aio.connect(port, wait_s=wait_s))))

    def fork(
        self: Box,
        count: int = 1,
        *,
        checkpoint: str | None = None,
        wait_s: float | None = None,
        step: str | None = None,
    ) -> Forks[Box]:
        forks = portal.run(self.aio.fork(count, checkpoint=checkpoint, wait_s=wait_s, step=step))
        return Forks(map(type(self), forks), forks.carried, forks.replayed)


class SyncRollout(SyncSandbox):
    """See `Rollout`."""

    aio: Rollout

    @property
    def recovery(self) -> Recovery | None:
        return self.aio.recovery

    @property
    def epoch(self) -> int:
        return self.aio.epoch

    @property
    def steps_replayed(self) -> int:
        return self.aio.steps_replayed

    @property
    def steps_run(self) -> int:
        return self.aio.steps_run

    @overload
    def memo(
        self, name: str, fn: Callable[[], object], *, input: object = ..., decode: None = ...
    ) -> Any: ...

    @overload
    def memo(
        self,
        name: str,
        fn: Callable[[], object],
        *,
        input: object = ...,
        decode: Callable[[Any], T],
    ) -> T: ...

    def memo(
        self,
        name: str,
        fn: Callable[[], object],
        *,
        input: object = None,
        decode: Callable[[Any], T] | None = None,
    ) -> Any:
        """As `Rollout.memo`. `fn` is called in the caller's own thread."""
        memo = self.aio._new_memo(name, fn, input)
        if not portal.run(memo.look()):
            with memo.computing():
                value = fn()
                if inspect.isawaitable(value):
                    value = portal.run(_awaited(value))
            portal.run(memo.log(value))
        return decode(memo.value) if decode else memo.value


async def _awaited(value: Awaitable[T]) -> T:
    return await value


class SyncRolloutBlock:
    """See `RolloutBlock`."""

    def __init__(self, aio: RolloutBlock) -> None:
        self.aio = aio

    def open(self) -> SyncRollout:
        return SyncRollout(portal.run(self.aio.open()))

    def __enter__(self) -> SyncRollout:
        return SyncRollout(portal.run(self.aio.__aenter__()))

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        portal.run(self.aio.__aexit__(kind, error, trace))


class SyncLease(_Twin[Lease]):
    """See `Lease`."""

    @property
    def error(self) -> DSecError | None:
        return self.aio.error


class SyncDSecClient(_Twin[DSecClient]):
    """See `DSecClient`. One client serves any number of threads."""

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        api_key: str | None = None,
        *,
        state_dir: str | os.PathLike[str] | None = None,
        retry_s: float = 60,
        project: str | None = None,
        direct: bool = False,
    ) -> None:
        super().__init__(
            DSecClient(
                url, api_key, state_dir=state_dir, retry_s=retry_s, project=project, direct=direct
            )
        )

    open = _blocking(DSecClient.open)
    close = _blocking(DSecClient.close)
    run_container = _converting(DSecClient.run_container, SyncSandbox)
    run_microvm = _converting(DSecClient.run_microvm, SyncSandbox)
    run_fullvm = _converting(DSecClient.run_fullvm, SyncSandbox)
    run_sandbox = _converting(DSecClient.run_sandbox, SyncSandbox)
    get_sandbox = _converting(DSecClient.get_sandbox, SyncSandbox)
    list_sandboxes = _converting(DSecClient.list_sandboxes, _each(SyncSandbox))
    rollout = _wrapping(DSecClient.rollout, SyncRolloutBlock)
    run_fncall = _blocking(DSecClient.run_fncall)
    run_fncall_batch = _blocking(DSecClient.run_fncall_batch)
    get_job = _blocking(DSecClient.get_job)
    usage = _blocking(DSecClient.usage)
    audit_job = _blocking(DSecClient.audit_job)
    delete_job = _blocking(DSecClient.delete_job)
    pause_job = _blocking(DSecClient.pause_job)
    resume_job = _blocking(DSecClient.resume_job)
    lease = _wrapping(DSecClient.lease, SyncLease)
    trajectory = _iterating(DSecClient.trajectory)
    submit = _blocking(DSecClient.submit)
    get_rollout = _blocking(DSecClient.get_rollout)
    collect = _iterating(DSecClient.collect)
    set_model = _blocking(DSecClient.set_model)
    clear_model = _blocking(DSecClient.clear_model)
    list_images = _blocking(DSecClient.list_images)
    import_image = _blocking(DSecClient.import_image)
    import_layer = _blocking(DSecClient.import_layer)
    inspect_image = _blocking(DSecClient.inspect_image)
    delete_image = _blocking(DSecClient.delete_image)
    export_image = _blocking(DSecClient.export_image)
    verify_image = _blocking(DSecClient.verify_image)
    warm_image = _blocking(DSecClient.warm_image)
    list_recordings = _blocking(DSecClient.list_recordings)
    delete_recording = _blocking(DSecClient.delete_recording)
    gc = _blocking(DSecClient.gc)
    store_status = _blocking(DSecClient.store_status)
    list_nodes = _blocking(DSecClient.list_nodes)
    cordon_node = _blocking(DSecClient.cordon_node)
    uncordon_node = _blocking(DSecClient.uncordon_node)
    drain_node = _blocking(DSecClient.drain_node)
    remove_node = _blocking(DSecClient.remove_node)
    create_project = _blocking(DSecClient.create_project)
    list_projects = _blocking(DSecClient.list_projects)
    get_project = _blocking(DSecClient.get_project)
    set_quota = _blocking(DSecClient.set_quota)
    delete_project = _blocking(DSecClient.delete_project)
    project_usage = _blocking(DSecClient.project_usage)
    create_key = _blocking(DSecClient.create_key)
    list_keys = _blocking(DSecClient.list_keys)
    revoke_key = _blocking(DSecClient.revoke_key)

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
