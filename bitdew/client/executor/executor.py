"""The face of an executor: the interface of `concurrent.futures`."""

import sys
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
from bitdew.jobs.spec import Code, Split, Submission
from bitdew.wire.api import JobStatus, PoolStatus

if TYPE_CHECKING:
    from bitdew.client.grid import Grid

P = ParamSpec("P")
T = TypeVar("T")

_pumps = weakref.WeakSet[Pump]()


def _finish_calls() -> None:
    """A program does not end before its futures are done, unless it ends by an error."""
    failed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    for pump in list(_pumps):
        pump.close(broken="the program has failed" if failed else None)
        pump.thread.join()


# Unlike `atexit`, this runs while thread pools still take work. The standard executors use it too.
threading._register_atexit(_finish_calls)  # type: ignore[attr-defined]


class Executor(futures.Executor):
    """Runs calls on a grid. docs/executor.md says how it differs from a pool of processes."""

    def __init__(self, grid: "Grid", **options: Any) -> None:
        first: Code | None = None

        def open_job(continues: str) -> str:
            nonlocal first
            pool = grid.api.call("GET", "/pool", PoolStatus)
            with grid.transport.uploading() as upload:
                _, spec = drafting.describe(grid, pool, upload.keep, Calls(), **options)
            if spec.code != (first := first or spec.code):
                raise BitdewError(
                    "its connection broke, and its side files or libraries have changed since"
                )
            submission = Submission(
                structs.replace(spec, name="executor", executor=True),
                (Split(),),
                continues=continues,
            )
            return grid.api.call("POST", "/jobs", JobStatus, submission).id

        self._grid = grid
        self._freezer = Freezer()
        self._pump = Pump(grid, open_job, self._freezer)
        _pumps.add(self._pump)
        weakref.finalize(self, self._pump.close).atexit = False

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self.abort("it was interrupted")
        self.shutdown()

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
            try:
                self._pump.thread.join()
            except KeyboardInterrupt:
                self._pump.close(broken="it was interrupted")
                raise

    def status(self) -> JobStatus:
        """That of its present job. A task is a batch of calls."""
        return self._grid.job(self._pump.job).status()

    def abort(self, reason: str) -> None:
        """Fail all that is not done, without waiting for it."""
        self._pump.close(broken=reason)
        self.shutdown()
