"""On a trusted slot: which of the strangers' results differ from ours only within tolerance."""

from msgspec.structs import replace
from twisted.internet.defer import TimeoutError as FetchTimeout

from bitdew.data.names import DataChunk, is_item
from bitdew.jobs.orders import Order
from bitdew.store.disk import Store
from bitdew.store.items import CorruptError
from bitdew.store.spans import Span
from bitdew.wire.gathering import Gatherer
from bitdew.wire.transfers import Unavailable
from certify.receipts import Outcome
from volunteer.processes import ProcessPool
from volunteer.sandbox.watching import Exceeded
from volunteer.task_process import Crashed, TimedOut

# A stranger must not be able to tie the slot up with a huge result or a trickle.
_SIZE_SLACK = 1.1
_FETCH_SECONDS = 30
_SLOWEST_BYTES_PER_SECOND = 50_000


class Arbiter:
    def __init__(self, store: Store, gatherer: Gatherer, pool: ProcessPool) -> None:
        self._store = store
        self._gatherer = gatherer
        self._pool = pool

    async def is_alike(self, order: Order, ours: Outcome, rival: Outcome) -> bool:
        """A result that cannot be had, or cannot be read, is not alike."""
        same_but_output = replace(rival, output=ours.output, size=ours.size).verdict == ours.verdict
        if not same_but_output or rival.size > _SIZE_SLACK * ours.size + 64:
            return False
        seconds = _FETCH_SECONDS + rival.size / _SLOWEST_BYTES_PER_SECOND
        try:
            fetching = self._gatherer.obtain(DataChunk(rival.output, rival.size))
            await fetching.addTimeout(seconds, self._pool.reactor)
            spans = self._spans(order, ours), self._spans(order, rival)
        except (Unavailable, FetchTimeout, FileNotFoundError, CorruptError):
            return False
        process = self._pool.acquire(order.task.job)
        comparison = replace(order, job=None if process.job else order.job, compare=spans)
        try:
            answer = await process.execute(comparison, seconds, lambda _: process.go_on())
        except (Crashed, TimedOut, Exceeded):
            return False
        self._pool.release(process)
        return answer.alike

    def _spans(self, order: Order, outcome: Outcome) -> list[Span]:
        assert order.job
        chunk = DataChunk(outcome.output, outcome.size)
        if not is_item(chunk.id):
            return [self._store.locate(chunk.id)]
        return [self._store.locate(chunk.slice(p).id) for p in range(order.job.plan.partitions)]
