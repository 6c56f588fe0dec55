"""The door to the decisions. Tell it what happened, then ask it for instructions."""

from collections import defaultdict
from collections.abc import Callable
from random import Random

from bitdew.data.attributes import Attributes
from bitdew.data.names import DataCollection, whole
from bitdew.jobs.spec import Checkpoint, JobSpec, Submission
from bitdew.wire.api import JobState, JobStatus
from bitdew.wire.messages import Cancel, CloseJob, Excuse, Resume
from bitdew.wire.timelines import Fate
from certify.receipts import Claim
from certify.reputation import Reputations
from master.core.churn import Churn
from master.core.data.holdings import Kind
from master.core.data.placement import DEFAULT_GRACE, Placement
from master.core.dispatch import Dispatcher
from master.core.executors import ExecutorJob
from master.core.flow import output_key
from master.core.hosts import MASTER, Host, Record, Tenancy
from master.core.instructions import Finish, Instruction, Probe, Send
from master.core.job import RunningJob, Surroundings
from master.core.leftovers import Leftovers
from master.core.reusing import Memory
from master.core.tasks import UNFIT, Run


class FalseClaim(Exception):
    pass


class Scheduler:
    def __init__(self, rng: Random, secret: bytes, grace: float = DEFAULT_GRACE) -> None:
        """`secret` is 32 bytes that stay the same across restarts."""
        self.placement = Placement(rng, grace)
        self.leftovers = Leftovers(self.placement)
        self.hosts: dict[str, Host] = {}
        self.enrolled: set[str] = set()
        """The hosts that may yet come online."""
        self.tenancies: dict[str, Tenancy] = {}
        """By owner: each rented node is its own."""
        self.on_result: Callable[[Run, float], None] | None = None
        self.jobs: dict[str, RunningJob] = {}
        self._records: defaultdict[str, Record] = defaultdict(Record)
        self._outbox: list[Instruction] = []
        self._churn = Churn()
        self.reputations = Reputations()
        self._dispatcher = Dispatcher(self.jobs, self.placement, self._outbox, rng, secret)
        self._around = Surroundings(
            self.placement,
            self._churn,
            self.reputations,
            rng,
            self._outbox,
            self._dispatcher.cancel,
        )

    def watch_runs(self, on_end: Callable[[Run], None]) -> None:
        self._dispatcher.on_end = on_end

    def host_up(self, host: Host) -> None:
        host.record, host.tenancy = self._records[host.name], self.tenancies.get(host.owner)
        self.hosts[host.name] = host
        self._dispatcher.add(host)
        self.placement.host_up(host)
        for job in self.jobs.values():
            job.host_up(host)

    def host_down(self, host: Host, now: float) -> None:
        del self.hosts[host.name]
        self._churn.departed()
        self._dispatcher.remove(host)
        for job in self.jobs.values():
            job.host_down(host)
            if job.spec.id in host.jobs:
                self.placement.take_back(host.site, job.spec.chunks)
        self.placement.host_down(host, now)

    def forget(self, name: str) -> None:
        """An offline host will not come back."""
        self.enrolled.discard(name)
        self._records.pop(name, None)
        self.placement.forget(name)

    def offer(
        self,
        host: Host,
        slots: int,
        memory: int,
        reason: str,
        now: float,
        *,
        finishing: bool = False,
    ) -> None:
        """What a host lends has changed. It goes on serving its data.

        With no slots its runs are forgotten, not cancelled: `resume` can take them up again.
        """
        self._dispatcher.now, host.reason = now, reason
        if (slots, memory, finishing) == (host.slots, host.memory, host.finishing):
            return
        for job in self.jobs.values():
            job.host_down(host)
        host.slots, host.memory, host.finishing = slots, memory, finishing
        self._dispatcher.refit(host)
        for job in self.jobs.values():
            job.host_up(host)

    def resume(self, host: Host, resume: Resume, now: float) -> None:
        """A host is back, with the jobs and runs that it had."""
        self._dispatcher.now, host.briefed = now, True
        self._dispatcher.add(host)
        self._settle(now)
        for job_id in resume.jobs:
            job = self.jobs.get(job_id)
            if job and host.name in job.crew.hosts:
                self._dispatcher.open(host, job)
            elif job and job_id in host.jobs:
                self._dispatcher.close(host, job)
            else:
                self._outbox.append(Send(host.name, CloseJob(job_id)))
        for carried in resume.runs:
            if not self._dispatcher.adopt(host, carried):
                self._outbox.append(Send(host.name, Cancel(carried.run)))

    def submit(
        self, submission: Submission, record: JobStatus, now: float, memory: Memory | None = None
    ) -> RunningJob:
        job = self.jobs[record.id] = (
            ExecutorJob(submission, record, self._around, now)
            if submission.spec.executor
            else RunningJob(submission, record, self._around, now, memory)
        )
        for host in self.hosts.values():
            job.host_up(host)
        return job

    def cancel(self, job: RunningJob, now: float) -> None:
        self._finish(job, JobState.CANCELLED, now)

    def close(self, job: RunningJob, now: float) -> None:
        """An executor's client has gone."""
        self._finish(job, JobState.DONE, now)

    def keep_output(self, spec: JobSpec, output: DataCollection, now: float) -> None:
        """With it stays the code, for the job's certificate."""
        key, attributes = output_key(spec.id), Attributes(master_copy=True)
        self.placement.declare(key, spec.submitter, attributes, now, Kind.RELEASED)
        self.placement.add(key, output.chunks + spec.code.modules.chunks)

    def release(self, job: str) -> None:
        """Let go of the input and the intermediate data of a job that has finished."""
        self.placement.drop(job)

    def relayed(self, data_id: str, size: int) -> None:
        """The master took in this much of a volunteer's output."""
        for job in self.jobs.values():
            if job.ledger.is_intermediate(data_id):
                job.record.relayed_bytes += size

    def void(self, owner: str, *, even_trusted: bool = False) -> None:
        for job in self.jobs.values():
            job.void(owner, even_trusted=even_trusted)

    def claim(self, host: Host, claim: Claim, holders: list[str], now: float) -> None:
        """A signed claim arrived, and these sites have its output."""
        run, outcome, self._dispatcher.now = host.runs.get(claim.run), claim.outcome, now
        if run:
            job, task = self.jobs[run.job], run.task
            if claim.task != task.digest or not job.fits(task, outcome):
                if not host.trusted:
                    job.losers.append(host.owner)
                    job.refute(host.owner)
                raise FalseClaim("a claim is not about the task that was assigned")
            run.fate = Fate.FAILED if outcome.failed else Fate.RETURNED
            self._dispatcher.end(run, done=True)
            job.teller.receive(run, claim, now)
            if self.on_result and not outcome.failed:
                self.on_result(run, now)
            if MASTER in holders and not host.own and task.id.stage < job.tree.top:
                job.record.relayed_bytes += outcome.size
        for site in holders:
            self.placement.stored(site, outcome.output)

    def saved(self, host: Host, run_id: int, checkpoint: Checkpoint, now: float) -> None:
        if run := host.runs.get(run_id):
            self.jobs[run.job].checkpoints.offer(run, checkpoint, now)
        for chunk in checkpoint.chunks:
            self.placement.stored(host.site, whole(chunk.id))

    def preparing(self, host: Host, job: str, now: float, *, done: bool) -> None:
        """Its runs can be backed up meanwhile, but are timed only from when it is done.

        That works once a job, or a host could keep a run from ever looking late.
        """
        if not done and job in host.jobs:
            host.preparing.setdefault(job, True)
        elif host.preparing.get(job):
            host.preparing[job] = False
            for run in host.runs.values():
                if run.job == job and run.started is not None:
                    run.started = now

    def abandon(self, host: Host, run_id: int, excuse: Excuse, reason: str) -> None:
        run = host.runs.get(run_id)
        if run is None:
            return
        job, task = self.jobs[run.job], run.task
        run.fate = Fate.ABANDONED
        self._dispatcher.end(run)
        if run.spot and excuse is not Excuse.UNFIT:
            return
        # What one call imports says nothing of the next.
        if excuse is Excuse.UNFIT and not job.spec.executor:
            job.excuse(host, reason)
        elif excuse is Excuse.UNFIT:
            task.too_big_for = {**(task.too_big_for or {}), host.name: UNFIT}
        elif excuse is not Excuse.NO_INPUT:
            task.too_big_for = {**(task.too_big_for or {}), host.name: host.memory}
            task.needs_over = max(task.needs_over, host.memory if host.trusted else -1)
        elif all(self.placement.holders(whole(chunk.id)) for chunk in run.needs):
            job.strike(host, reason)
        if excuse is not Excuse.NO_INPUT and not any(map(task.suits, job.crew.hosts.values())):
            tried = job.crew.unfit.keys() | (task.too_big_for or {}).keys()
            heard_trusted = any(self.hosts[n].trusted for n in tried if n in self.hosts)
            present = {name for name, other in self.hosts.items() if not other.reason}
            heard_all = len(tried) > 1 and tried >= job.crew.hosts.keys()
            if job.spec.executor and (heard_trusted or heard_all):
                job.fail(task, f"no host can run the call ({host.name}: {reason})")
            elif heard_trusted and not self.enrolled - present - tried:
                what = "the job" if excuse is Excuse.UNFIT else f"{task.id}, for lack of memory"
                job.failure = f"no host can run {what} ({host.name}: {reason})"

    def withheld(self, site: str, data_id: str, now: float) -> None:
        """A site could not produce data that it was thought to hold."""
        if site not in self.placement.holders(data_id):
            return
        self.placement.failed(site, data_id, now)
        for job in self.jobs.values() if not self.placement.holdings.data[data_id].copies else ():
            if data_id in job.uploaded:
                job.failure = "the last copy of a part of its input is damaged: submit it again"
        host = self.hosts.get(site)
        for job_id in host.jobs if host else ():
            if host and self.jobs[job_id].ledger.is_output(data_id):
                self.jobs[job_id].unserved.add((host.owner, data_id))
                self.jobs[job_id].strike(host, "it does not deliver its results")

    def status(self, job: RunningJob, now: float) -> JobStatus:
        return job.status(now, [] if job.crew.hosts else list(self.hosts.values()))

    def instructions(self, now: float) -> list[Instruction]:
        """Call this after events, and every twentieth of a second while there are jobs."""
        self._dispatcher.now = now
        self._churn.watch(len(self.hosts), now)
        self._settle(now)
        for job in self.jobs.values():
            self._outbox += [Probe(host.name) for host in dict.fromkeys(job.dealer.hurry(now))]
            job.settle(now)
        self._dispatcher.dispatch()
        instructions = self.placement.instructions(now) + self._outbox
        self._outbox.clear()
        return instructions

    def _settle(self, now: float) -> None:
        jobs, holdings = list(self.jobs.values()), self.placement.holdings
        while True:
            changed, holdings.changed = holdings.changed, {}
            for job in jobs:
                for data_id in changed:
                    job.data_changed(data_id)
                job.settle(now)
            losers = [(job, owner) for job in jobs for owner in dict.fromkeys(job.losers)]
            for job, owner in losers:
                job.losers.clear()
                job.expel(owner)
                for other in jobs:
                    # Or losing here would take back, for free, a lie that is about to be caught.
                    if owner not in other.crew.expelled and other.awaits_check_of(owner):
                        other.raise_quorum()
                self.void(owner)
            if not losers:
                break
        for job in jobs:
            job.conclude()
            if job.failure:
                self._finish(job, JobState.FAILED, now)
            elif job.ledger.complete:
                self._finish(job, JobState.DONE, now)

    def _finish(self, job: RunningJob, state: JobState, now: float) -> None:
        status = self.status(job, now)
        status.state, status.error = state, job.failure
        status.waiting = status.remaining_seconds = None
        output = job.output() if state is JobState.DONE else None
        if output:
            self.keep_output(job.spec, output, now)
        given = (chunk for chunk in job.given if chunk not in job.spec.code.modules.chunks)
        self.leftovers.keep_input(status.id, status.submitter, given, now)
        reckoning = job.accounts.close(state, self.reputations)
        status.checks = reckoning.checks
        for host in self.hosts.values():
            self._dispatcher.close(host, job)
        del self.jobs[status.id]
        self._outbox.append(Finish(status, output, reckoning, job.failed_task))
