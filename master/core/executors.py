"""An executor's job: its tasks come one by one, and each is forgotten once it has its answer."""

from collections import Counter, deque
from collections.abc import Iterable

from bitdew import limits
from bitdew.data.attributes import Attributes
from bitdew.data.names import DataChunk, DataCollection
from bitdew.jobs.spec import MAP_STAGE, Split, Submission, TaskId, TaskSpec
from bitdew.wire.api import JobStatus
from certify.receipts import Outcome
from master.core.data.holdings import Kind
from master.core.hosts import MASTER, Host
from master.core.instructions import Settle
from master.core.job import RunningJob, Surroundings
from master.core.ledger import Ledger
from master.core.pace import Pace
from master.core.tasks import Run, Task

_KEEP_SECONDS = 2.0  # the next call may well have the same large function
_BRIEF_SECONDS = 0.5
_SAMPLES = 63
_LATE_SECONDS = 1.0  # after this, a batch may be holding up quick calls behind a slow one
_LOOK_SECONDS = 0.25


class _CallLedger(Ledger):
    splits: dict[int, Split]

    @property
    def complete(self) -> bool:
        return False

    @property
    def maps_may_start(self) -> bool:
        return False  # that is, the one in its plan

    def spec(self, task: Task) -> TaskSpec:
        return TaskSpec(self._submission.spec.id, task.id, self.splits[task.id.number], ())

    def absent_chunk(self, task: Task) -> str | None:
        return None  # the master holds all that it was sent

    def remove(self, task: Task) -> None:
        del self.tasks[task.id], self.splits[task.id.number]
        self.to_review.pop(task, None)
        self._undelivered.discard(task)
        self._lost.discard(task)
        self._certified_children.pop(self._tree.group_fed_by(task.id), None)
        if task.winner:
            del self._producers[task.output.id][task]

    def forget_output(self, data_id: str) -> None:
        self._producers.pop(data_id, None)


class _CallPace(Pace):
    """Calls differ so much that their times say nothing of hosts. Only the longest is usual."""

    def __init__(self) -> None:
        super().__init__()
        self._recent = deque([_BRIEF_SECONDS], _SAMPLES)

    def observe(self, run: Run, now: float, *, finished: bool) -> None:
        if finished and run.started is not None:
            self._recent.append(max(_BRIEF_SECONDS, now - run.started))
            self.usual[MAP_STAGE] = max(self._recent)


class ExecutorJob(RunningJob):
    ledger: _CallLedger
    ledger_kind = _CallLedger

    def __init__(
        self, submission: Submission, record: JobStatus, around: Surroundings, now: float
    ) -> None:
        super().__init__(submission, record, around, now)
        self.ledger.splits = {}
        self.laggers.pace = _CallPace()
        self._next_number = 0
        self._next_look = now
        self._divisible: set[Task] = set()
        self._proven_liars: set[str] = set()
        self._decided: dict[Task, Outcome | None] = {}  # with its failure, if it has no output
        self._data: dict[int, list[DataChunk]] = {}
        self._uses = Counter(chunk.id for chunk in self.given)
        self._spent: deque[tuple[float, list[DataChunk]]] = deque()
        self._readable = f"{self.spec.id}/readable"
        attributes = Attributes(master_copy=True, lifetime=self.spec.id)
        around.placement.declare(self._readable, record.submitter, attributes, now, Kind.RELEASED)

    @property
    def open_tasks(self) -> int:
        return len(self._data)

    def add(self, number: int, split: Split, *, divisible: bool) -> None:
        if number < self._next_number:
            raise ValueError("a task's number must be higher than the last")
        self._next_number, self._data[number], self.ledger.splits[number] = number + 1, [], split
        self.record.tasks += 1
        if split.chunks:
            self._use(number, split.chunks)
            for key in self.spec.id, self._readable:
                self._around.placement.add(key, split.chunks)
        self.ledger.review(task := self.ledger.task(TaskId(MAP_STAGE, 0, number)))
        if divisible:
            self._divisible.add(task)
        if self.running >= self.crew.slots:  # a backup of a long call must not hold up new ones
            self.cancel(
                [run for run in self.laggers.runs if run.backup and run.task.runs[0] is not run][:1]
            )

    def withdraw(self, number: int) -> None:
        if task := self.ledger.tasks.get(TaskId(MAP_STAGE, 0, number)):
            self.record.tasks -= 1
            self.ledger.set_winner(task, None)
            self._remove(task)
        self._spent.append((self._now, self._data.pop(number, [])))

    def claimed(self, task: Task, output: DataChunk) -> None:
        self._use(task.id.number, [output])
        super().claimed(task, output)

    def certified(self, task: Task, *, newly: bool) -> None:
        self._decided[task] = None
        if task.overruled:
            self._spare_the_unproven(task)

    def _spare_the_unproven(self, task: Task) -> None:
        """A call may ask about its host. That hosts agree on others says nothing of this one."""
        assert task.winner
        if len({v.owner for v in task.tally.supporters(task.winner, self.record.quorum)}) > 1:
            self._proven_liars.update(task.overruled)
        spared = set(task.overruled) - self._proven_liars
        self.record.refuted = [owner for owner in self.record.refuted if owner not in spared]

    def fail(self, task: Task, why: str) -> None:
        self._decided[task] = Outcome(failure=why)
        if task.failed_on:  # it was the call, and not that host
            self._strikes[task.failed_on] -= 1

    def conclude(self) -> None:
        """A result is final from here on, so those who have just lost must be out by now."""
        placement = self._around.placement
        if self._now >= self._next_look:
            self._next_look = self._now + _LOOK_SECONDS
            self._give_back_the_slow()
        for task, failure in list(self._decided.items()):
            outcome = failure or task.winner
            if outcome is None:
                del self._decided[task]
            elif failure or MASTER in placement.holders(outcome.output):
                self._answer(task, outcome)
        if self._spent and self._spent[0][0] + 2 * _KEEP_SECONDS < self._now:
            self._let_go(self._now - _KEEP_SECONDS)

    def output(self) -> DataCollection:
        return DataCollection()

    def status(self, now: float, pool: list[Host]) -> JobStatus:
        status = super().status(now, pool)
        status.tasks, status.remaining_seconds = self.record.tasks, None
        status.waiting = status.waiting if self.ledger.tasks else None
        return status

    def _give_back_the_slow(self) -> None:
        """Never once there is a result, or a lie that meets an honest checker would go free."""
        for run in self.laggers.runs:
            task, age = run.task, 0.0 if run.started is None else self._now - run.started
            late = age > _LATE_SECONDS and task in self._divisible
            if late and all(vote.outcome.failed for vote in task.tally.votes):
                task.seconds, self._decided[task] = age, Outcome(failure="it is slow")

    def _answer(self, task: Task, outcome: Outcome) -> None:
        number, inline = task.id.number, outcome.failed or outcome.size <= limits.INLINE_BYTES
        self.outbox.append(Settle(self.spec.id, number, outcome, task.seconds, inline))
        if not outcome.failed:
            self.accounts.enter(task, keep_votes=False)
            for name in task.too_big_for or ():
                if host := self.crew.hosts.get(name):
                    self.strike(host, "it cannot run calls that others can")
        self._remove(task)
        if inline:
            self._spent.append((self._now, self._data.pop(number)))
        else:
            self._around.placement.add(self._readable, [task.output])

    def _remove(self, task: Task) -> None:
        self.cancel(list(task.runs))
        self.checkpoints.discard(task)
        self.lanes.remove(task)
        self.ledger.remove(task)
        self._decided.pop(task, None)
        self._divisible.discard(task)

    def _use(self, number: int, chunks: Iterable[DataChunk]) -> None:
        for chunk in chunks:
            self._data[number].append(chunk)
            self._uses[chunk.id] += 1

    def _let_go(self, before: float) -> None:
        unused = []
        while self._spent and self._spent[0][0] <= before:
            for chunk in self._spent.popleft()[1]:
                self._uses[chunk.id] -= 1
                if not self._uses[chunk.id]:
                    del self._uses[chunk.id]
                    self.ledger.forget_output(chunk.id)
                    unused.append(chunk)
        self.flow.let_go(unused)
        self._around.placement.remove(self._readable, unused)
