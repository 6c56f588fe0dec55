"""In a dispute: which results differ only within tolerance."""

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
_LARGEST_UNSEEN = 64 << 20
_FETCH_SECONDS = 30
_SLOWEST_BYTES_PER_SECOND = 50_000


class Arbiter:
    def __init__(self, store: Store, gatherer: Gatherer, pool: ProcessPool) -> None:
        self._store = store
        self._gatherer = gatherer
        self._pool = pool

    async def are_alike(self, order: Order, rivals: list[Outcome]) -> bool:
        """With no result of our own to tell what size is reasonable, large ones are not tried."""
        first, *others = rivals
        if first.size > _LARGEST_UNSEEN:
            return False
        for other in others:
            if not await self.is_alike(order, first, other):
                return False
        return True

    async def is_alike(self, order: Order, ours: Outcome, rival: Outcome) -> bool | None:
        """None if the two cannot be fetched or compared."""
        same_but_output = replace(rival, output=ours.output, size=ours.size).verdict == ours.verdict
        small, large = sorted((ours.size, rival.size))
        if not same_but_output or large > _SIZE_SLACK * small + 64:
            return False
        seconds = _FETCH_SECONDS + rival.size / _SLOWEST_BYTES_PER_SECOND
        try:
            for outcome in ours, rival:
                fetching = self._gatherer.obtain(DataChunk(outcome.output, outcome.size))
                await fetching.addTimeout(seconds, self._pool.reactor)
            spans = self._spans(order, ours), self._spans(order, rival)
        except (Unavailable, FetchTimeout, FileNotFoundError, CorruptError):
            return None
        process = self._pool.acquire(order.task.job)
        comparison = replace(order, job=None if process.job else order.job, compare=spans)
        try:
            answer = await process.execute(comparison, seconds, lambda _: process.go_on())
        except (Crashed, TimedOut, Exceeded):
            return None
        if answer.declined:  # it may not have loaded the job
            process.kill()
            return None
        self._pool.release(process)
        return answer.alike

    def _spans(self, order: Order, outcome: Outcome) -> list[Span]:
        assert order.job
        chunk = DataChunk(outcome.output, outcome.size)
        if not is_item(chunk.id):
            return [self._store.locate(chunk.id)]
        return [self._store.locate(chunk.slice(p).id) for p in range(order.job.plan.partitions)]
