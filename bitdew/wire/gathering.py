"""Lets any number of callers wait for one download of the same data."""

from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from twisted.internet.defer import Deferred, succeed
from twisted.python.failure import Failure

from bitdew.data.names import DataChunk
from bitdew.store.disk import Store


class Gatherer:
    def __init__(
        self, store: Store, fetch: Callable[[DataChunk], Coroutine[Any, Any, None]]
    ) -> None:
        self._store = store
        self._fetch = fetch
        self._waiting: dict[str, list[Deferred[None]]] = {}

    def obtain(self, chunk: DataChunk) -> Deferred[None]:
        """Fires once the store has the data. Cancelling it leaves the download running."""
        if self._store.has_intact(chunk.id):
            return succeed(None)
        waiter: Deferred[None] = Deferred()
        waiters = self._waiting.setdefault(chunk.id, [])
        waiters.append(waiter)
        if len(waiters) == 1:
            Deferred.fromCoroutine(self._fetch(chunk)).addBoth(self._wake, chunk.id)
        return waiter

    async def obtain_all(self, chunks: Iterable[DataChunk]) -> None:
        waiters = [self.obtain(chunk) for chunk in chunks]
        try:
            for waiter in waiters:
                await waiter
        finally:
            for waiter in waiters:
                waiter.addErrback(lambda _: None)  # the first failure speaks for all

    def _wake(self, result: Failure | None, data_id: str) -> None:
        for waiter in self._waiting.pop(data_id):
            if waiter.called:
                continue
            if result is None:
                waiter.callback(None)
            else:
                waiter.errback(result)
