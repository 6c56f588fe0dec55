"""The face of an executor: the interface of `concurrent.futures`."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from msgspec import structs

from bitdew.client import drafting
from bitdew.client.executor.batching import Call
from bitdew.client.executor.freezing import Freezer, Function
from bitdew.client.executor.pump import Pump
from bitdew.errors import BitdewError
from bitdew.jobs.calls import Calls
from bitdew.jobs.spec import Split, Submission
from bitdew.wire.api import JobStatus, PoolStatus

if TYPE_CHECKING:
    from bitdew.client.grid import Grid

P = ParamSpec("P")
T = TypeVar("T")


class Executor(futures.Executor):
    """Runs calls on a grid. docs/executor.md says how it differs from a pool of processes."""

    def __init__(self, grid: "Grid", **options: Any) -> None:
        def open_job() -> str:
            pool = grid.api.call("GET", "/pool", PoolStatus)
            with grid.transport.uploading() as upload:
                _, spec = drafting.describe(grid, pool, upload.keep, Calls(), **options)
            submission = Submission(
                structs.replace(spec, name="executor", executor=True), (Split(),)
            )
            return grid.api.call("POST", "/jobs", JobStatus, submission).id

        self._grid = grid
        self._freezer = Freezer()
        self._pump = Pump(grid, open_job, self._freezer)
        weakref.finalize(self, self._pump.close).atexit = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> futures.Future[T]:
        future: futures.Future[T] = futures.Future()
        pump, call = self._pump, None
        try:
            function = fn if isinstance(fn, Function) else self._freezer.function(fn)
            call = Call(future, function, self._freezer.arguments(args, kwargs))
        except BitdewError as error:
            future.set_exception(error)
        with pump.lock:
            if pump.broken:
                raise futures.BrokenExecutor(pump.broken)
            if pump.closing:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if call:
                pump.arrivals.append(call)
        pump.wake()
        return future

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **options: Any) -> Iterator[T]:
        """The function is pickled once, as it is now."""
        frozen: Any = self._freezer.function(fn)
        return super().map(frozen, *iterables, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pump.close(cancel=cancel_futures)
        if wait and threading.current_thread() is not self._pump.thread:
            self._pump.thread.join()

    def status(self) -> JobStatus:
        """That of its present job. A task is a batch of calls."""
        return self._grid.job(self._pump.job).status()

    def abort(self, reason: str) -> None:
        """Fail all that is not done, without waiting for it."""
        self._pump.close(broken=reason)
        self.shutdown()
