"""The accounts of a job that has ended: how it was checked, on whom it rests, who earned what."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import median
from typing import TYPE_CHECKING

from bitdew.jobs.spec import Certify, TaskId
from bitdew.wire.api import Checks, JobState
from certify.reputation import Reputations
from certify.tally import Vote

if TYPE_CHECKING:
    from master.core.job import RunningJob
    from master.core.reusing import Memo


@dataclass
class Reckoning:
    checks: Checks = field(default_factory=Checks)
    votes: list[tuple[TaskId, list[Vote]]] = field(default_factory=list)
    relied: Counter[str] = field(default_factory=Counter)
    """For each owner, the results that might not stand without them."""
    owners: set[str] = field(default_factory=set)
    """Those whose reputation has changed."""
    memos: "dict[bytes, Memo] | None" = None


def reckon(job: "RunningJob", state: JobState, reputations: Reputations) -> Reckoning:
    """Credit is given only now, when no backtracking can take a result away."""
    reckoning, record = Reckoning(), job.record
    earned: defaultdict[int, Counter[str]] = defaultdict(Counter)
    seconds: defaultdict[int, list[float]] = defaultdict(list)
    repeats = False
    reckoning.memos = job.reuser.memos() if job.reuser else None
    for task in job.ledger.tasks.values():
        if task.winner:
            tally, stage = task.tally, task.id.stage
            right = tally.votes if tally.unanimous else tally.supporters(task.winner, record.quorum)
            ruling = tally.ruling
            reckoning.checks.count(right, ruling)
            reckoning.votes.append((task.id, [*tally.votes, *tally.comparisons]))
            reckoning.relied.update([ruling.owner] if ruling else tally.owners)
            repeats = repeats or len({vote.owner for vote in right}) > 1
            checked = ruling or job.spec.certify is not Certify.OFF
            for vote in right if checked else ():
                if not vote.origin and (vote.owner, vote.outcome.output) not in job.unserved:
                    earned[stage][vote.owner] += 1
            seconds[stage].append(min(vote.seconds for vote in right))
    for stage, tasks in earned.items():
        each = median(seconds[stage])  # never an owner's own word, or stalling would pay
        for owner, count in tasks.items():
            reputations[owner].tasks += count
            reputations[owner].seconds += count * each
            reckoning.owners.add(owner)
    # A job that fails, or on which no two owners agree, proves nothing about those who lost.
    fair = repeats and state is not JobState.FAILED
    for owner in record.expelled:
        if fair and owner in record.refuted:
            reputations[owner].lost = sorted({*reputations[owner].lost, record.id})
        else:
            reputations[owner].excused += 1
        reckoning.owners.add(owner)
    return reckoning
