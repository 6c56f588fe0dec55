"""What follows for those who disagreed with a task's certified result."""

from typing import TYPE_CHECKING

from certify.receipts import Outcome
from certify.tally import Tally, Vote
from master.core.instructions import StrikeVotes
from master.core.tasks import Task

if TYPE_CHECKING:
    from master.core.job import RunningJob


def judge(job: "RunningJob", task: Task, winner: Outcome) -> None:
    tally = task.tally
    for vote in tally.dissenters(winner, job.record.quorum):
        if vote.outcome.failed:  # it forges nothing
            _strike(job, task, vote.owner)
            if not vote.partners:
                job.strike_owner(vote.owner)
        elif not tally.refutes(vote, winner):  # nobody compared it, so it may be as good
            dismiss_dispute(job, task)
            _strike(job, task, vote.owner)
        elif vote.partners:
            _strike(job, task, vote.owner)
            _distrust_checkpoints(job)
        else:
            job.losers.append(vote.owner)
            task.overruled += (vote.owner,)
            if not _may_be_honest(tally, vote):
                job.refute(vote.owner)


def dismiss_dispute(job: "RunningJob", task: Task) -> None:
    """It does not count, unless somebody found a real difference."""
    if task.disputed and not any(vote.unlike for vote in task.tally.votes):
        task.disputed, job.record.disputes = False, job.record.disputes - 1


def _may_be_honest(tally: Tally, vote: Vote) -> bool:
    """Strangers can outvote the truth, rounding can flip a ranking, and a comparison can fail."""
    ruling = tally.ruling
    if ruling is None or vote.outcome in ruling.unread:
        return True
    right = [other for other in tally.votes if other.outcome.verdict in ruling.accepted]
    return all(other.platform != vote.platform for other in right)


def _distrust_checkpoints(job: "RunningJob") -> None:
    """Nobody can be blamed for a resumed result, so all of them go, with their confirmations.

    Otherwise a coalition could try one false checkpoint after another for free.
    """
    job.record.resumes_strangers = False
    job.raise_quorum()
    job.cancel([run for run in job.laggers.runs if run.partners])
    for task in job.ledger.tasks.values():
        if any(vote.partners for vote in task.tally.votes) and not task.tally.ruling:
            for owner in sorted(task.tally.owners):
                _strike(job, task, owner)


def _strike(job: "RunningJob", task: Task, owner: str) -> None:
    if task.tally.void(owner):
        job.outbox.append(StrikeVotes(job.spec.id, owner, task.id))
