"""What must hold of the scheduler, whatever happens."""

from bitdew.jobs.spec import MAP_STAGE
from bitdew.wire.messages import Assign
from master.core.hosts import Host
from master.core.job import RunningJob
from master.core.review import is_waived
from master.core.scheduler import Scheduler
from master.core.tasks import For, Task


class Violation(AssertionError):
    pass


def require(condition: object, rule: str) -> None:
    if not condition:
        raise Violation(rule)


def check_assignment(scheduler: Scheduler, host: Host, assign: Assign) -> None:
    run = host.runs.get(assign.run)
    if run is None:
        return  # taken back in the same turn
    task, grant = run.task, scheduler.placement.grant
    require(all(grant(host.site, chunk.id) for chunk in run.needs), "a run may read its inputs")
    require(assign.task.digest() == task.digest, "a run has its task's present inputs")
    told = assign.rivals and not host.trusted
    require(not told or (run.drawn and not task.tally.unanimous), "only a dispute is shown")
    if run.drawn:
        require(task.tally.votes, "a check comes after the first receipt")
        voters = {v.owner for v in task.tally.votes if not (v.drawn and assign.compare_first)}
        require(host.owner not in voters, "a checker is another owner")
    if run.drawn or host.trusted:
        require({*run.partners} <= {host.owner}, "a check never rests on a stranger's checkpoint")


def check_host(host: Host) -> None:
    started = sum(run.started is not None for run in host.runs.values())
    require(started == min(host.slots, len(host.runs)), "a host's slots are full while work waits")
    require(
        len({run.task for run in host.runs.values()}) == len(host.runs), "no host has a task twice"
    )


def check_task(job: RunningJob, task: Task) -> None:
    ledger = job.ledger
    if not task.winner and ledger.inputs_certified(task) and not ledger.lost_inputs(task):
        waits = any(kind is not For.BACKUP for kind, _ in task.lanes)
        require(task.runs or waits or job.failure, "an open task is running or queued")
    for owner in (name for kind, name in task.lanes if kind is For.OWNER):
        require(
            any(map(task.may_be_checked_by, job.crew.voters.get(owner, ()))),
            "a drawn owner can check",
        )
    if task.winner and task.id.stage > MAP_STAGE and ledger.inputs_certified(task):
        require(ledger.spec(task).digest() == task.digest, "a result rests on certified inputs")
    if task.winner and not task.tally.ruling and not is_waived(task.tally, job.record):
        agreed = {vote.owner for vote in task.tally.votes if vote.outcome == task.winner}
        require(len(agreed) >= job.record.quorum, "a result has its quorum")
