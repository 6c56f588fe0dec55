"""Shares the hosts among the jobs. Tell it what happened, then ask it for instructions."""

from collections import Counter
from itertools import count
from random import Random

from bitdew.data.attributes import Attributes
from bitdew.data.names import DataCollection, whole
from bitdew.jobs.spec import Submission
from bitdew.wire.api import JobState, JobStatus
from bitdew.wire.messages import Assign, Cancel, CloseJob, Excuse
from certify.receipts import Claim
from certify.tally import Vote
from master.core.data.holdings import Kind
from master.core.data.placement import DEFAULT_GRACE, Placement
from master.core.flow import output_key
from master.core.hosts import MASTER, Host
from master.core.instructions import Finish, Instruction, Introduce, RecordVote, Send
from master.core.job import RunningJob
from master.core.tasks import Run


class FalseClaim(Exception):
    pass


class Scheduler:
    def __init__(self, rng: Random, grace: float = DEFAULT_GRACE) -> None:
        self._rng = rng
        self.placement = Placement(rng, grace)
        self.hosts: dict[str, Host] = {}
        self.enrolled: set[str] = set()
        """The hosts that may yet come online."""
        self.jobs: dict[str, RunningJob] = {}
        self._outbox: list[Instruction] = []
        self._run_ids = count(1)
        self._idle: dict[Host, None] = {}
        self._woken: dict[Host, None] = {}
        self._busy: Counter[str] = Counter()  # runs of each submitter
        self._last_served: dict[str, int] = {}

    def host_up(self, host: Host) -> None:
        self.hosts[host.name] = host
        self._idle[host] = None
        self.placement.host_up(host)
        for job in self.jobs.values():
            job.host_up(host)

    def host_down(self, host: Host, now: float) -> None:
        del self.hosts[host.name]
        for run in list(host.runs.values()):
            self._end(run)
        for job in self.jobs.values():
            job.host_down(host)
            self._close(host, job)
        self.placement.host_down(host, now)
        self._idle.pop(host, None)

    def submit(self, submission: Submission, record: JobStatus, now: float) -> RunningJob:
        job = RunningJob(
            submission, record, self.placement, self._rng, now, self._cancel, self._outbox
        )
        self.jobs[record.id] = job
        for host in self.hosts.values():
            job.host_up(host)
        return job

    def cancel(self, job: RunningJob, now: float) -> None:
        self._finish(job, JobState.CANCELLED, now)

    def keep_output(self, job: str, submitter: str, output: DataCollection, now: float) -> None:
        attributes = Attributes(master_copy=True)
        self.placement.declare(output_key(job), submitter, attributes, now, Kind.RELEASED)
        self.placement.add(output_key(job), output.chunks)

    def release(self, job: str) -> None:
        """Let go of the input and the intermediate data of a job that has finished."""
        self.placement.drop(job)

    def relayed(self, data_id: str, size: int) -> None:
        """The master took in this much of a volunteer's output."""
        for job in self.jobs.values():
            if job.ledger.is_intermediate(data_id):
                job.record.relayed_bytes += size

    def revoke(self, owner: str) -> None:
        for job in self.jobs.values():
            job.void(owner, even_trusted=True)

    def claim(self, host: Host, claim: Claim, holders: list[str], now: float) -> None:
        """A signed claim arrived, and these sites have its output."""
        run, outcome = host.runs.get(claim.run), claim.outcome
        if run:
            job, task = self.jobs[run.job], run.task
            if claim.task != task.digest or not job.fits(task, outcome):
                raise FalseClaim("a claim is not about the task that was assigned")
            self._end(run)
            vote = Vote(host.owner, host.trusted, run.drawn, outcome)
            job.count(task, vote)
            if MASTER in holders and not host.own and task.id.stage < job.tree.top:
                job.record.relayed_bytes += outcome.size
            job.ledger.progress.time(task.id.stage, min(claim.seconds, now - run.assigned))
            self._outbox.append(RecordVote(run.job, task.id, task.digest, vote))
        for site in holders:
            self.placement.stored(site, outcome.output)

    def abandon(self, host: Host, run_id: int, excuse: Excuse, reason: str) -> None:
        run = host.runs.get(run_id)
        if run is None:
            return
        job = self.jobs[run.job]
        self._end(run)
        if excuse is Excuse.UNFIT:
            job.excuse(host, reason)
            absent = self.enrolled - self.hosts.keys() - job.crew.unfit.keys()
            if host.trusted and not job.crew.hosts and not absent:
                job.failure = f"no host can run the job ({host.name}: {reason})"
        elif all(self.placement.holders(whole(chunk.id)) for chunk in run.needs):
            job.strike(host, reason)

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
                self.jobs[job_id].strike(host, "it does not deliver its results")

    def status(self, job: RunningJob, now: float) -> JobStatus:
        return job.status(now, [] if job.crew.hosts else list(self.hosts.values()))

    def instructions(self, now: float) -> list[Instruction]:
        self._settle(now)
        self._dispatch(now)
        instructions = self.placement.instructions(now) + self._outbox
        self._outbox.clear()
        return instructions

    def _settle(self, now: float) -> None:
        jobs = list(self.jobs.values())
        while True:
            holdings = self.placement.holdings
            changed, holdings.changed = holdings.changed, {}
            for job in jobs:
                for data_id in changed:
                    job.data_changed(data_id)
                job.settle()
            losers = [(job, owner) for job in jobs for owner in dict.fromkeys(job.losers)]
            for job, owner in losers:
                job.losers.clear()
                job.expel(owner)
                for other in jobs:
                    other.void(owner)
            if not losers:
                break
        for job in jobs:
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
            self.keep_output(status.id, status.submitter, output, now)
        for host in self.hosts.values():
            if status.id in host.jobs:
                for run in [run for run in host.runs.values() if run.job == status.id]:
                    self._end(run)
            self._close(host, job)
        del self.jobs[status.id]
        self._outbox.append(Finish(status, output))

    def _dispatch(self, now: float) -> None:
        """Free slots come first, then stealing, and only then are tasks queued behind others."""
        for job in self.jobs.values():
            self._woken.update(job.woken)
            job.woken.clear()
        woken = [host for host in self._woken if self.hosts.get(host.name) is host]
        self._woken.clear()
        self._fill([host for host in woken if host in self._idle], now, steal=False)
        self._fill([host for host in woken if host in self._idle], now, steal=True)
        if any(job.has_open_work for job in self.jobs.values()):
            woken += self._fill(list(self._idle), now, steal=True)
        while woken:
            woken = [host for host in woken if self._give(host, now, steal=False)]

    def _fill(self, hosts: list[Host], now: float, *, steal: bool) -> list[Host]:
        """Deal out tasks in turn, until the hosts' slots are full. Returns those that got any."""
        hosts = served = [host for host in hosts if self._give(host, now, steal=steal)]
        while hosts:
            hosts = [h for h in hosts if h in self._idle and self._give(h, now, steal=steal)]
        return served

    def _priority(self, job: RunningJob) -> tuple[int, int, int, int]:
        submitter = job.record.submitter
        last_served = self._last_served.get(submitter, 0)
        return self._busy[submitter], last_served, job.running, job.last_served

    def _give(self, host: Host, now: float, *, steal: bool) -> bool:
        jobs = sorted(self.jobs.values(), key=self._priority)
        eager = [job for job in jobs if job.has_open_work and host.name in job.crew.hosts]
        for job in jobs:
            contested = any(other is not job for other in eager)
            if taken := job.take(host, steal=steal, contested=contested):
                break
        else:
            return False
        task, drawn = taken
        spec = job.ledger.spec(task)
        run = Run(next(self._run_ids), spec.job, task, host, drawn, spec.needs, now)
        if spec.job not in host.jobs:
            host.jobs.add(spec.job)
            self.placement.lend(host.site, job.spec.chunks)
            self._outbox.append(Introduce(host.name, spec.job))
        host.runs[run.id] = run
        votes = task.tally.votes if host.trusted else []
        rivals = list({v.outcome: None for v in votes if not v.trusted and not v.outcome.failed})
        if len(host.runs) >= host.slots:
            self._idle.pop(host, None)
        self._busy[job.record.submitter] += 1
        job.last_served = self._last_served[job.record.submitter] = run.id
        self.placement.lend(host.site, run.needs)
        job.begin(run)
        self._outbox.append(Send(host.name, Assign(run.id, spec, rivals)))
        return True

    def _end(self, run: Run) -> None:
        host, job = run.host, self.jobs[run.job]
        del host.runs[run.id]
        self._woken[host] = None
        if len(host.runs) < host.slots:
            self._idle[host] = None
        self._busy[job.record.submitter] -= 1
        self.placement.take_back(host.site, run.needs)
        job.end(run)

    def _cancel(self, run: Run) -> None:
        self._end(run)
        self._outbox.append(Send(run.host.name, Cancel(run.id)))

    def _close(self, host: Host, job: RunningJob) -> None:
        if job.spec.id in host.jobs:
            host.jobs.remove(job.spec.id)
            self.placement.take_back(host.site, job.spec.chunks)
        elif not job.flow.ever_held_token(host):
            return
        self._outbox.append(Send(host.name, CloseJob(job.spec.id)))
