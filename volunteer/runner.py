"""Takes a run from its assignment to a claim: fetch, wait for a slot, compute, store."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace
from twisted.internet.threads import deferToThread

from bitdew import limits
from bitdew.errors import BitdewError, printable, shorten
from bitdew.folders import Unruly
from bitdew.jobs.orders import Answer, Order
from bitdew.jobs.spec import MAP_STAGE, Checkpoint, JobSpec, TaskSpec
from bitdew.store.disk import Store
from bitdew.store.items import CorruptError
from bitdew.wire.gathering import Gatherer
from bitdew.wire.messages import Excuse
from bitdew.wire.transfers import Unavailable
from certify.receipts import MAX_FAILURE, Outcome
from volunteer import symptoms
from volunteer.arbitrating import Arbiter
from volunteer.deaths import Deaths, place
from volunteer.processes import ProcessPool
from volunteer.providing import Provider
from volunteer.sandbox.watching import Exceeded
from volunteer.task_process import Crashed, TaskProcess, TimedOut
from volunteer.trail import Trail

_TOO_LONG = "{place} was stopped after {seconds:g} s, the limit that --task-timeout sets"
_TAMPERED = "{place} tampered with its own output ({why})"
_UNREPEATABLE = (
    "{task} gives different results when it is repeated on one slot, so nobody's work on "
    "it can be checked. Seed random numbers from the record, and keep the time, the order of sets "
    "and state from earlier records out of the output; or use --certify trusted."
)


class CannotRun(Exception):
    def __init__(self, excuse: Excuse, reason: str) -> None:
        self.excuse = excuse
        self.reason = shorten(printable(reason), 1000)


@dataclass
class Finished:
    outcome: Outcome
    seconds: float
    log: str
    resumed: bool = False  # whether the outcome rests on the checkpoint that the run was given
    alike: tuple[Outcome, ...] = ()  # the rivals that differ only within tolerance
    unread: tuple[Outcome, ...] = ()  # and those that could not be compared
    computed: bool = True  # otherwise the outcome is the first rival's


class Runner:
    def __init__(self, store: Store, gatherer: Gatherer, pool: ProcessPool) -> None:
        self._store = store
        self._gatherer = gatherer
        self._pool = pool
        self._arbiter = Arbiter(store, gatherer, pool)
        self.provider = Provider(store, gatherer, pool)
        self._slots = pool.turns
        pool.disk.store_size = store.size

    async def run(
        self,
        job: JobSpec,
        task: TaskSpec,
        rivals: list[Outcome],
        resume: Checkpoint | None = None,
        saved: Callable[[Checkpoint], None] = lambda _: None,
        *,
        compare_first: bool = False,
    ) -> Finished:
        """`saved` is told of each new checkpoint, once the store has all its chunks."""
        trail = Trail(self._store, task, resume if task.id.stage == MAP_STAGE else None, saved)
        try:
            job = await self.provider.provide(job)
            if compare_first and await self._all_alike(job, task, rivals):
                return Finished(rivals[0], 0.0, "", alike=tuple(rivals[1:]), computed=False)
            located = self.provider.lately_located(job)
            await trail.fetch(self._gatherer, task.needs if located else job.chunks + task.needs)
            await self._slots.acquire()
            try:
                spans = {chunk.id: self._store.locate(chunk.id) for chunk in task.needs}
                order = Order(task, (located or self.provider.locate(job)) | spans, job)
                finished = await self._attempt(order, trail)
                if finished.resumed and _disputes(finished, rivals):
                    # Or a false checkpoint would make the job look unrepeatable.
                    finished = await self._attempt(order)
                if _disputes(finished, rivals):
                    await self._arbitrate(order, finished, rivals)
                return finished
            finally:
                self._slots.release()
        except (Unavailable, FileNotFoundError, CorruptError) as error:
            raise CannotRun(Excuse.NO_INPUT, f"it cannot get its input ({error})") from None
        except OSError as error:
            path = error.filename or self._store.root
            raise CannotRun(Excuse.UNFIT, f"{path}: {error.strerror}") from None
        except BitdewError as error:
            raise CannotRun(Excuse.UNFIT, str(error)) from None

    async def _all_alike(self, job: JobSpec, task: TaskSpec, rivals: list[Outcome]) -> bool:
        """Needs neither the task's input nor its time, but the job's code for its tolerance."""
        for chunk in job.chunks:
            await self._gatherer.obtain(chunk)
        order = Order(task, self.provider.locate(job), job)
        await self._slots.acquire()
        try:
            return await self._arbiter.are_alike(order, rivals)
        finally:
            self._slots.release()

    async def _arbitrate(self, order: Order, finished: Finished, rivals: list[Outcome]) -> None:
        ours = finished.outcome
        others = [rival for rival in rivals if rival.verdict != ours.verdict]
        found = {rival: await self._arbiter.is_alike(order, ours, rival) for rival in others}
        finished.alike = tuple(rival for rival in others if found[rival])
        finished.unread = tuple(rival for rival in others if found[rival] is None)
        if not all(found.values()):
            await self._make_sure(order, finished)

    async def _make_sure(self, order: Order, finished: Finished) -> None:
        """Somebody is about to lose a dispute, which is fair only if the task repeats itself.

        It runs in a new process, whose addresses differ, and then in that one again, where
        whatever it keeps between records has moved on.
        """
        for fresh in True, False:
            ours, again = finished.outcome, (await self._attempt(order, fresh=fresh)).outcome
            if again.verdict != ours.verdict and not await self._arbiter.is_alike(
                order, ours, again
            ):
                finished.outcome = Outcome(failure=_UNREPEATABLE.format(task=order.task.id))
                return

    async def _attempt(
        self, order: Order, trail: Trail | None = None, *, fresh: bool = False
    ) -> Finished:
        while True:
            finished = await self._outlast_deaths(order, trail, fresh=fresh)
            if not (trail and finished.resumed and finished.outcome.failed):
                return finished
            trail.forget()  # the fault may be the checkpoint's

    async def _outlast_deaths(self, order: Order, trail: Trail | None, *, fresh: bool) -> Finished:
        task, job = order.task, order.job
        assert job
        deaths = Deaths(task, skip_bad=job.skip_bad > 0, capped=bool(self._pool.memory))
        while not deaths.failure:
            process = self._pool.acquire(task.job, fresh=fresh)
            sent = _without_code(order) if process.job else order
            sent = replace(
                trail.extend(sent) if trail else sent,
                careful=deaths.careful,
                crashers=deaths.crashers,
            )
            saved = partial(trail.admit if trail else _pass_over, process)
            try:
                answer = await process.execute(sent, job.task_timeout, saved)
            except TimedOut:
                failure = _TOO_LONG.format(place=place(task), seconds=job.task_timeout)
                return _failed(failure, trail, job.task_timeout or 0.0, process.take_log())
            except Exceeded as breach:
                if breach.memory:
                    raise self._lack_of_memory(task, str(breach)) from None
                raise CannotRun(Excuse.UNFIT, f"{task.id} was stopped: {breach}") from None
            except Crashed as crash:
                deaths.add(crash)
                if deaths.out_of_memory:
                    raise self._lack_of_memory(task, str(crash)) from None
                if deaths.cannot_start:
                    raise CannotRun(Excuse.UNFIT, f"it cannot start a task: {crash}") from None
                continue
            try:
                outcome = self._outcome_of(task, answer)
            except CannotRun:
                process.kill()
                raise
            resumed = bool(trail and trail.borrowed and answer.resumed)
            finished = Finished(outcome, answer.seconds, process.take_log(), resumed)
            if not outcome.failed:
                try:
                    await self._keep(process, outcome, answer.output)
                except (Unruly, CorruptError) as error:
                    return _failed(_TAMPERED.format(place=place(task), why=error), trail)
            else:
                self._pool.release(process)
            return finished
        return _failed(deaths.failure, trail)

    def _outcome_of(self, task: TaskSpec, answer: Answer) -> Outcome:
        """Raises CannotRun if it says more of this host than of the job."""
        if (outcome := answer.outcome) is None:
            if answer.out_of_memory:
                raise self._lack_of_memory(task, answer.declined)
            raise CannotRun(Excuse.UNFIT, answer.declined)
        if self._pool.memory and (cause := symptoms.starvation(outcome)):
            raise self._lack_of_memory(task, cause)
        if not self._pool.confined:
            return outcome
        if record := symptoms.refused_record(outcome):
            raise CannotRun(Excuse.UNFIT, f"its sandbox refused what map did on {record}")
        return replace(outcome, failure=shorten(symptoms.with_hint(outcome.failure), MAX_FAILURE))

    async def _keep(self, process: TaskProcess, outcome: Outcome, small: bytes | None) -> None:
        """Admits the output to the store, and lets go of the process."""
        try:
            if small is None:
                await deferToThread(self._take, process, outcome)
            elif len(small) == outcome.size:
                self._store.put(small, outcome.output)
            else:
                raise Unruly("it is not of the size that was announced")
        except BaseException as error:
            if isinstance(error, Unruly) and not process.alive:
                raise CannotRun(Excuse.UNFIT, "the task's process ended with its output") from None
            process.kill()  # and its folder goes, with the output
            raise
        self._pool.release(process)

    def _take(self, process: TaskProcess, outcome: Outcome) -> None:
        path = self._store.temporary()
        try:
            process.cell.take_output(outcome.size, path, process.tree.members)
            self._store.admit(path, outcome.output)
        finally:
            path.unlink(missing_ok=True)

    def _lack_of_memory(self, task: TaskSpec, cause: str) -> CannotRun:
        cap = f" (the limit is {self._pool.memory // limits.MIB} MiB)" if self._pool.memory else ""
        reason = f"{task.id} ran out of memory{cap}: {cause.removesuffix(': ')}"
        return CannotRun(Excuse.MEMORY, reason)


def _without_code(order: Order) -> Order:
    """For a process that has loaded the job already."""
    return replace(order, job=None, spans={c.id: order.spans[c.id] for c in order.task.needs})


def _pass_over(process: TaskProcess, _: Checkpoint) -> None:
    process.go_on()


def _disputes(finished: Finished, rivals: list[Outcome]) -> bool:
    verdict = finished.outcome.verdict
    return bool(verdict) and any(rival.verdict != verdict for rival in rivals)


def _failed(failure: str, trail: Trail | None, seconds: float = 0.0, log: str = "") -> Finished:
    outcome = Outcome(failure=shorten(printable(failure), MAX_FAILURE))
    return Finished(outcome, seconds, log, bool(trail and trail.borrowed))
