"""Derives what a task needs next, and from whom, from its votes, its runs and its inputs."""

from itertools import count
from typing import TYPE_CHECKING

from bitdew.jobs.spec import MAP_STAGE
from bitdew.wire.api import JobStatus
from certify.receipts import Outcome
from certify.tally import Standing, Tally
from master.core.judging import dismiss_dispute, judge
from master.core.tasks import For, Task

if TYPE_CHECKING:
    from master.core.job import RunningJob


def is_waived(tally: Tally, status: JobStatus) -> bool:
    """An adaptive job stops taking anyone's word when the first owner loses in it."""
    return bool(tally.votes) and tally.votes[0].waived and not status.expelled


def review(job: "RunningJob", task: Task) -> None:
    ledger = job.ledger
    job.lanes.remove(task)
    ready = ledger.inputs_certified(task)
    if ready and task.stale:
        _bind_to_inputs(job, task)
    quorum, votes = job.record.quorum, task.tally.votes
    if is_waived(task.tally, job.record):
        quorum = 1
    if votes and votes[0].outcome.failed and len(job.crew.voters) > 1:
        quorum = max(quorum, 2)  # even an unchecked job does not end on one broken host's word
    if not votes and task.runs:
        # With their candidate struck out, whoever ran it next would know the checkers.
        job.cancel([run for run in task.runs if run.drawn])
    standing = task.tally.standing(quorum, arbiter=_has_arbiter(job, task))
    unanimous = task.tally.unanimous
    if not unanimous and task.tally.disputed(job.record.quorum):
        job.record.disputes += not task.disputed
        task.disputed = True
    elif not unanimous:
        dismiss_dispute(job, task)
    if standing.winner and standing.winner.failed:
        ledger.set_winner(task, None)
        if ready:
            job.fail(task, standing.winner.failure)
        return
    newly = not task.winner
    ledger.set_winner(task, standing.winner)
    if standing.winner:
        job.lanes.stirred |= task.id.stage < MAP_STAGE  # the maps can start
        if not unanimous:
            judge(job, task, standing.winner)
        _check_totals(job, standing.winner)
        task.failed_on, final = None, task.tally.ruling
        job.certified(task, newly=newly)
        if not ledger.must_recompute(task):
            task.drawn.clear()
            # A check that has begun goes on: if it differs, it still opens a dispute.
            job.cancel(
                [r for r in task.runs if final or not (r.drawn or r.spot) or r.started is None]
            )
            return
    # Each loser sends inputs back to be confirmed, which must not keep the next from being caught.
    if not ready and (standing.winner or not task.tally.votes or not ledger.inputs_unchanged(task)):
        return
    if lost := ledger.lost_inputs(task):
        ledger.review(*(child for child in lost if not child.runs and not child.lanes))
    elif absent := ledger.absent_chunk(task):
        job.lanes.add(task, For.DATA, absent)
    elif task.tally.votes and not standing.winner:
        _queue_checks(job, task, standing)
    elif standing.winner and job.awaits_hosts:
        job.lanes.add(task, For.LATER)
    elif not task.runs:
        _queue_first_run(job, task)


def _bind_to_inputs(job: "RunningJob", task: Task) -> None:
    """Start over if the task's votes were cast on other inputs than it has now."""
    spec, task.stale = job.ledger.spec(task), False
    if (digest := spec.digest()) != task.digest:
        task.digest, task.tally, task.disputed = digest, Tally(), False
        task.drawn.clear()
        job.checkpoints.discard(task)
        job.cancel(list(task.runs))
        for vote in job.reuser.recall(task, spec) if job.reuser else ():
            job.teller.enter(task, vote)


def _has_arbiter(job: "RunningJob", task: Task) -> bool:
    return any(map(task.suits, job.crew.arbiters.values()))


def _check_totals(job: "RunningJob", winner: Outcome) -> None:
    progress, allowed = job.ledger.progress, job.spec.skip_bad
    for name, _ in winner.counters:
        if abs(progress.counters[name]) >= 1 << 63:
            job.failure = f"the total of the counter {name!r} does not fit in 64 bits"
    if progress.skipped > allowed:
        where, why = job.ledger.skipped()[allowed]
        job.failure = f"more than skip_bad={allowed} bad records; {where}: {why}"


def _queue_first_run(job: "RunningJob", task: Task) -> None:
    if task.failed_on or task.too_big_for:
        job.lanes.add(task, For.ABLE)
        return
    if task.id.stage > MAP_STAGE:
        job.place_tokens()
        if host := job.flow.tokens.get(task.id.part):
            job.lanes.add(task, For.HOST, host.name)
            job.lanes.add(task, For.THIEF)
            job.woken[host] = None
            return
    job.lanes.add(task, For.ANYONE)


def _queue_checks(job: "RunningJob", task: Task, standing: Standing) -> None:
    crew = job.crew
    if any(run.host.trusted for run in task.runs):
        return
    # A draw stands while its owner is online: nobody can cause another by waiting.
    barred, filled = job.barred_from_checking(task), task.tally.seats
    seats = {run.drawn for run in task.runs if run.drawn} - filled
    for owner, seat in list(task.drawn.items()):
        wanted = seat in seats or (seat not in filled and len(seats) < standing.checks_missing)
        if wanted and owner in crew.voters and owner not in barred and not standing.needs_arbiter:
            seats.add(seat)
        else:
            del task.drawn[owner]
    missing = max(0, standing.checks_missing - len(seats))
    more = None if standing.needs_arbiter else crew.draw(missing, barred | task.drawn.keys())
    if more is None:
        kind = For.ABLE if task.too_big_for or task.failed_on else For.TRUSTED
        job.lanes.add(task, kind if _has_arbiter(job, task) else For.NOBODY)
        job.woken.update(dict.fromkeys(crew.arbiters.values()))
        return
    task.drawn.update(zip(more, (s for s in count(1) if s not in seats | filled), strict=False))
    for owner in task.drawn:
        job.lanes.add(task, For.OWNER, owner)
        job.woken.update(dict.fromkeys(crew.voters[owner]))
