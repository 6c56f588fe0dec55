"""The accounts of a job that has ended: how it was checked, on whom it rests, who earned what."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import TYPE_CHECKING

from bitdew.jobs.spec import Certify, TaskId
from bitdew.wire.api import Checks, JobState
from certify.reputation import Reputations
from certify.tally import Vote
from master.core.tasks import Task

if TYPE_CHECKING:
    from master.core.job import RunningJob
    from master.core.reusing import Memo

_SAMPLES = 10_000


@dataclass
class Reckoning:
    checks: Checks = field(default_factory=Checks)
    votes: list[tuple[TaskId, list[Vote]]] = field(default_factory=list)
    relied: Counter[str] = field(default_factory=Counter)
    """For each owner, the results that might not stand without them."""
    owners: set[str] = field(default_factory=set)
    """Those whose reputation has changed."""
    memos: "dict[bytes, Memo] | None" = None


class Accounts:
    def __init__(self, job: "RunningJob") -> None:
        self._job = job
        self._reckoning = Reckoning()
        self._earned: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._seconds: defaultdict[int, deque[float]] = defaultdict(partial(deque, maxlen=_SAMPLES))
        self._repeats = False

    def enter(self, task: Task, *, keep_votes: bool) -> None:
        """A result that no backtracking can take away any more."""
        assert task.winner
        job, reckoning, tally, stage = self._job, self._reckoning, task.tally, task.id.stage
        right = tally.votes if tally.unanimous else tally.supporters(task.winner, job.record.quorum)
        ruling = tally.ruling
        reckoning.checks.count(right, ruling)
        if keep_votes:
            reckoning.votes.append((task.id, [*tally.votes, *tally.comparisons]))
        for owner in [ruling.owner] if ruling else tally.owners:
            reckoning.relied[owner] += 1
        self._repeats = self._repeats or len({vote.owner for vote in right}) > 1
        checked = ruling or job.spec.certify is not Certify.OFF
        for vote in right if checked else ():
            if not vote.origin and (vote.owner, vote.outcome.output) not in job.unserved:
                self._earned[stage][vote.owner] += 1
        self._seconds[stage].append(min(vote.seconds for vote in right))

    def close(self, state: JobState, reputations: Reputations) -> Reckoning:
        job, reckoning, record = self._job, self._reckoning, self._job.record
        reckoning.memos = job.reuser.memos() if job.reuser else None
        for task in job.ledger.tasks.values():
            if task.winner:
                self.enter(task, keep_votes=True)
        for stage, tasks in self._earned.items():
            each = median(self._seconds[stage])  # never an owner's own word, or stalling would pay
            for owner, count in tasks.items():
                reputations[owner].tasks += count
                reputations[owner].seconds += count * each
                reckoning.owners.add(owner)
        # A job that fails, or on which no two owners agree, proves nothing about those who lost.
        fair = self._repeats and state is not JobState.FAILED
        for owner in record.expelled:
            if fair and owner in record.refuted:
                reputations[owner].lost = sorted({*reputations[owner].lost, record.id})
            else:
                reputations[owner].excused += 1
            reckoning.owners.add(owner)
        return reckoning
