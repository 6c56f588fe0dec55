"""Takes a run from its assignment to a claim: fetch, wait for a slot, compute, store."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace
from twisted.internet.defer import DeferredSemaphore

from bitdew.errors import printable, shorten
from bitdew.jobs import orders
from bitdew.jobs.orders import Order
from bitdew.jobs.spec import Checkpoint, JobSpec, TaskSpec
from bitdew.store.disk import Store
from bitdew.store.items import CorruptError
from bitdew.wire import transfers
from bitdew.wire.gathering import Gatherer
from bitdew.wire.messages import Excuse
from bitdew.wire.transfers import Unavailable
from certify.receipts import MAX_FAILURE, Outcome
from volunteer.processes import Crashed, ProcessPool

_ATTEMPTS = 3  # a process that dies once may have been the system's victim
_UNREPEATABLE = (
    "{task} gives different results when it is repeated on one trusted slot, so nobody's work on "
    "it can be checked. Seed random numbers from the record, and keep the time, the order of sets "
    "and state from earlier records out of the output; or use --certify trusted."
)


class CannotRun(Exception):
    def __init__(self, excuse: Excuse, reason: str) -> None:
        self.excuse = excuse
        self.reason = shorten(reason, 1000)


@dataclass
class Finished:
    outcome: Outcome
    seconds: float
    log: str
    resumed: bool = False  # whether the outcome rests on the checkpoint that the run was given


class Runner:
    def __init__(self, store: Store, gatherer: Gatherer, pool: ProcessPool, slots: int) -> None:
        self._store = store
        self._gatherer = gatherer
        self._pool = pool
        self._slots = DeferredSemaphore(max(slots, 1))

    async def run(
        self,
        job: JobSpec,
        task: TaskSpec,
        rivals: list[Outcome],
        resume: Checkpoint | None = None,
        saved: Callable[[Checkpoint], None] = lambda _: None,
    ) -> Finished:
        needs = job.chunks + task.needs
        try:
            await self._gatherer.obtain_all(needs)
            await self._slots.acquire()
            try:
                order = Order(task, {c.id: self._store.locate(c.id) for c in needs}, job)
                finished = await self._attempt(order)
                verdict = finished.outcome.verdict
                if verdict and any(rival.verdict != verdict for rival in rivals):
                    await self._make_sure(order, finished)
                return finished
            finally:
                self._slots.release()
        except (Unavailable, FileNotFoundError, CorruptError) as error:
            raise CannotRun(Excuse.NO_INPUT, f"it cannot get its input ({error})") from None
        except OSError as error:
            raise CannotRun(Excuse.UNFIT, f"{self._store.root}: {error.strerror}") from None

    async def _make_sure(self, order: Order, finished: Finished) -> None:
        """Somebody is about to lose a dispute, which is fair only if the task repeats itself.

        It runs in a new process, whose addresses differ, and then in that one again, where
        whatever it keeps between records has moved on.
        """
        for fresh in True, False:
            again = await self._attempt(order, fresh=fresh, keep=False)
            if again.outcome.verdict != finished.outcome.verdict:
                finished.outcome = Outcome(failure=_UNREPEATABLE.format(task=order.task.id))
                return

    async def _attempt(self, order: Order, *, fresh: bool = False, keep: bool = True) -> Finished:
        task = order.task
        for _ in range(_ATTEMPTS):
            process = self._pool.acquire(task.job, fresh=fresh)
            try:
                answer = await process.execute(replace(order, job=None) if process.job else order)
            except Crashed as crash:
                place = f"{task.id} ({task.split})" if task.split else task.id
                failure = shorten(printable(f"{place} failed: {crash}"), MAX_FAILURE)
                continue
            if answer.outcome is None:
                process.kill()
                raise CannotRun(Excuse.UNFIT, answer.declined)
            finished = Finished(answer.outcome, answer.seconds, process.take_log())
            output = self._store.temporary() if keep and not answer.outcome.failed else None
            try:
                if output:
                    (process.home / orders.OUTPUT_FILE).replace(output)
            finally:
                self._pool.release(process)
            if output:
                await transfers.admit(self._store, output, answer.outcome.output)
            return finished
        return Finished(Outcome(failure=failure), 0.0, "")
