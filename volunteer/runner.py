"""Takes a run from its assignment to a claim: fetch, wait for a slot, compute, store."""

from dataclasses import dataclass

from twisted.internet.defer import DeferredSemaphore

from bitdew.data.names import DataChunk
from bitdew.errors import printable, shorten
from bitdew.jobs import orders
from bitdew.jobs.orders import Order
from bitdew.jobs.spec import JobSpec, TaskSpec
from bitdew.store.disk import Store
from bitdew.store.items import CorruptError
from bitdew.wire import transfers
from bitdew.wire.gathering import Gatherer
from bitdew.wire.messages import Excuse
from bitdew.wire.transfers import Unavailable
from certify.receipts import MAX_FAILURE, Outcome
from volunteer.processes import Crashed, ProcessPool

_ATTEMPTS = 3  # a process that dies once may have been the system's victim


class CannotRun(Exception):
    def __init__(self, excuse: Excuse, reason: str) -> None:
        self.excuse = excuse
        self.reason = shorten(reason, 1000)


@dataclass
class Finished:
    outcome: Outcome
    seconds: float
    log: str


class Runner:
    def __init__(self, store: Store, gatherer: Gatherer, pool: ProcessPool, slots: int) -> None:
        self._store = store
        self._gatherer = gatherer
        self._pool = pool
        self._slots = DeferredSemaphore(max(slots, 1))

    async def run(self, job: JobSpec, task: TaskSpec) -> Finished:
        needs = job.chunks + task.needs
        try:
            await self._gatherer.obtain_all(needs)
            await self._slots.acquire()
            try:
                return await self._attempt(job, task, needs)
            finally:
                self._slots.release()
        except (Unavailable, FileNotFoundError, CorruptError) as error:
            raise CannotRun(Excuse.NO_INPUT, f"it cannot get its input ({error})") from None
        except OSError as error:
            raise CannotRun(Excuse.UNFIT, f"{self._store.root}: {error.strerror}") from None

    async def _attempt(
        self, job: JobSpec, task: TaskSpec, needs: tuple[DataChunk, ...]
    ) -> Finished:
        spans = {chunk.id: self._store.locate(chunk.id) for chunk in needs}
        for _ in range(_ATTEMPTS):
            process = self._pool.acquire(job.id)
            try:
                answer = await process.execute(Order(task, spans, None if process.job else job))
            except Crashed as crash:
                failure = shorten(printable(f"{task.id} failed: {crash}"), MAX_FAILURE)
                continue
            if answer.outcome is None:
                process.kill()
                raise CannotRun(Excuse.UNFIT, answer.declined)
            finished = Finished(answer.outcome, answer.seconds, process.take_log())
            output = self._store.temporary()
            try:
                if not answer.outcome.failed:
                    (process.home / orders.OUTPUT_FILE).replace(output)
            finally:
                self._pool.release(process)
            if not answer.outcome.failed:
                await transfers.admit(self._store, output, answer.outcome.output)
            return finished
        return Finished(Outcome(failure=failure), 0.0, "")
