"""Turns a job's claims into votes."""

from random import Random
from typing import TYPE_CHECKING

from bitdew.data.names import DataChunk
from bitdew.jobs.spec import Certify, TaskId
from certify.receipts import Claim, Outcome
from certify.reputation import Reputations
from certify.tally import Tally, Vote
from master.core.instructions import RecordVote, StrikeVotes
from master.core.tasks import Run, Task

if TYPE_CHECKING:
    from master.core.job import RunningJob


class Teller:
    def __init__(self, job: "RunningJob", reputations: Reputations, rng: Random) -> None:
        self._job = job
        self._reputations = reputations
        self._rng = rng
        self.reused: set[Task] = set()
        """Tasks that stand on earlier jobs' votes alone."""

    def receive(self, run: Run, claim: Claim, now: float) -> None:
        """A run has ended with a receipt."""
        job, task, host, outcome = self._job, run.task, run.host, claim.outcome
        task.counted += (run.id,)
        if not claim.computed:
            self._receive_comparison(run, claim)
            return
        if outcome.failed and run.spot:  # a busy trusted slot may time out where others did not
            return
        unconfirmed = task.failed_on in (None, host.name) and len(job.crew.arbiters) > 1
        if outcome.failed and host.trusted and unconfirmed:
            task.failed_on = host.name  # it may be that host that is broken
            job.strike(host, "it fails its tasks")
            return
        if not outcome.failed:
            host.record.finished += 1
            task.seconds = min(claim.seconds, now - run.assigned) + run.head_start
            job.ledger.progress.time(task.id.stage, task.seconds)
            job.laggers.pace.observe(run, now, finished=True)
        vote = self._vote(run, claim, task.seconds)
        if not outcome.failed:
            self._note_agreement(task, vote)
            self._replace_lost_result(task, vote)
        job.record.spot_checks += run.spot
        self.enter(task, vote)
        job.checkpoints.discard(task)
        # The first receipt is the candidate, and other first runs would count for nothing.
        if not run.drawn:
            job.cancel([other for other in task.runs if not (other.drawn or other.host.trusted)])

    def restore(self, task_id: TaskId, digest: bytes, vote: Vote) -> None:
        job, task = self._job, self._job.ledger.task(task_id)
        if task.digest != digest:
            task.digest, task.tally = digest, Tally()
        if job.may_rest_on(vote.partners):
            self._count(task, vote)
            task.disputed, job.awaits_hosts = task.tally.disputed(job.record.quorum), True

    def _receive_comparison(self, run: Run, claim: Claim) -> None:
        vote = self._vote(run, claim, 0.0)
        if run.compares and claim.outcome in run.rivals and not vote.unlike:
            self._job.record.runs -= 1
            self.enter(run.task, vote)
        elif not run.adopted:
            self._job.strike(run.host, "it compares results when it is to compute")

    def _vote(self, run: Run, claim: Claim, seconds: float) -> Vote:
        host, outcome = run.host, claim.outcome
        others = [rival for rival in run.rivals if rival.verdict != outcome.verdict]
        return Vote(
            host.owner,
            host.trusted,
            run.drawn,
            outcome,
            run.partners,
            alike=tuple(rival for rival in others if rival in claim.alike),
            unlike=tuple(rival for rival in others if rival not in claim.alike),
            unread=tuple(rival for rival in others if rival in claim.unread),
            computed=claim.computed,
            waived=self._job.spec.certify is Certify.ADAPTIVE and self._passes_over(run, outcome),
            platform=host.rounding,
            seconds=seconds,
        )

    def _passes_over(self, run: Run, outcome: Outcome) -> bool:
        """Drawn after the receipt, so that the owner cannot know which results go unchecked."""
        plain = not (outcome.failed or outcome.skipped or run.partners or run.task.tally.votes)
        return plain and self._rng.random() >= self._reputations[run.host.owner].check_share

    def _note_agreement(self, task: Task, vote: Vote) -> None:
        if (vote.drawn or vote.trusted) and len(task.tally.votes) == 1:
            (first,) = task.tally.votes
            if first.owner != vote.owner and first.outcome.verdict in vote.accepted:
                self._reputations[first.owner].clean += 1
                self._reputations[vote.owner].clean += 1

    def _replace_lost_result(self, task: Task, vote: Vote) -> None:
        """Nobody can compare a recomputation with what was lost, so the vote starts over."""
        job, lost = self._job, task.winner
        if lost and not vote.drawn and lost.verdict != vote.outcome.verdict and job.is_lost(task):
            for owner in sorted(task.tally.owners):
                job.outbox.append(StrikeVotes(job.spec.id, owner, task.id, even_trusted=True))
            task.tally = Tally()
            task.drawn.clear()
            job.cancel(list(task.runs))

    def enter(self, task: Task, vote: Vote) -> None:
        self._count(task, vote)
        if not self._job.spec.executor:
            self._job.outbox.append(RecordVote(self._job.spec.id, task.id, task.digest, vote))

    def _count(self, task: Task, vote: Vote) -> None:
        job = self._job
        unchecked = job.spec.certify is Certify.OFF and not vote.origin
        if unchecked and (task.winner or not vote.outcome.failed):
            for failed in [earlier for earlier in task.tally.votes if earlier.outcome.failed]:
                job.strike_owner(failed.owner)
            task.tally = Tally()
        task.tally.add(vote)
        (self.reused.add if vote.origin else self.reused.discard)(task)
        if not vote.outcome.failed:
            job.claimed(task, DataChunk(vote.outcome.output, vote.outcome.size))
        job.ledger.review(task)
