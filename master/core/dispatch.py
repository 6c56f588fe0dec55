"""Shares the hosts' slots among the jobs, and keeps the books of their runs."""

import hmac
from collections import Counter
from collections.abc import Callable
from itertools import count, islice
from random import Random

from blake3 import blake3
from msgspec import msgpack

from bitdew.data.names import DataChunk
from bitdew.wire.messages import Assign, Cancel, Carried, CloseJob
from bitdew.wire.timelines import Fate
from certify.tally import MAX_QUORUM
from master.core.data.placement import Placement
from master.core.hosts import Host
from master.core.instructions import Instruction, Introduce, Send
from master.core.job import RunningJob
from master.core.review import review
from master.core.tasks import Run, Task


class Dispatcher:
    def __init__(
        self,
        jobs: dict[str, RunningJob],
        placement: Placement,
        outbox: list[Instruction],
        rng: Random,
        secret: bytes,
    ) -> None:
        self._jobs = jobs
        self._placement = placement
        self._outbox = outbox
        self._secret = secret
        # Agents bring runs back from before a restart, so the numbers must not start over.
        self._run_ids = count(rng.getrandbits(40) << 22)
        self._turns = count(1)
        self._idle: dict[Host, None] = {}
        self._woken: dict[Host, None] = {}
        self._busy: Counter[str] = Counter()  # runs of each submitter
        self._last_served: dict[str, int] = {}
        self.now = 0.0
        self.on_end: Callable[[Run], None] | None = None

    def add(self, host: Host) -> None:
        self._idle[host] = self._woken[host] = None

    def remove(self, host: Host) -> None:
        for run in list(host.runs.values()):
            run.fate = Fate.LOST
            self.end(run)
        self._idle.pop(host, None)
        self._woken.pop(host, None)

    def refit(self, host: Host) -> None:
        """Its number of slots has changed, or it is finishing."""
        if not host.slots:
            return self.remove(host)
        for run in [run for run in host.runs.values() if run.started is None and host.finishing]:
            self.cancel(run)
        self._start_waiting(host)
        self._woken[host] = None
        if len(host.runs) < host.slots:
            self._idle[host] = None
        else:
            self._idle.pop(host, None)
        return None

    def dispatch(self) -> None:
        """Free slots come first, then stealing, and only then are tasks queued behind others."""
        stirred = False
        for job in self._jobs.values():
            self._woken.update((host, None) for host in job.woken if host.name in job.crew.hosts)
            job.woken.clear()
            stirred, job.lanes.stirred = stirred or job.lanes.stirred, False
        woken, self._woken = list(self._woken), {}
        self._fill([host for host in woken if host in self._idle], steal=False)
        self._fill([host for host in woken if host in self._idle], steal=True)
        if stirred and self._open_work():
            fastest_first = sorted(self._idle, key=lambda host: host.record.slowness)
            woken += self._fill(fastest_first, steal=True, shared_only=True)
        while woken:
            woken = [host for host in woken if self._give(host, steal=False)]

    def adopt(self, host: Host, carried: Carried) -> bool:
        """Take up a run that a host went on with while it was away, if it is still of use."""
        job = self._jobs.get(carried.job)
        if job is None or host.name not in job.crew.hosts or carried.run in host.runs:
            return False
        task, partners = job.ledger.tasks.get(carried.task), tuple(carried.partners)
        if task is None and job.tree.has_map(carried.task) and not job.spec.executor:
            task = job.ledger.task(carried.task)
        if task is None or carried.run in task.counted:
            return False
        review(job, task)
        seats = range(len(task.tally.seats) + 2 * MAX_QUORUM)
        seals = (self._seal(host, carried.run, task, seat, partners) for seat in seats)
        seat = next((n for n, s in enumerate(seals) if hmac.compare_digest(carried.seal, s)), None)
        if seat is None or task.stale or not job.may_rest_on(partners):
            return False
        if task.winner and not job.ledger.must_recompute(task) and not seat:
            return False
        # Unless it was drawn, a stranger's run is of no use once there is a candidate.
        counts = host.trusted or seat or task.winner or not task.tally.votes
        recomputing = job.ledger.must_recompute(task) and not job.awaits_hosts
        voted = host.owner in task.tally.owners and not recomputing
        if (
            not counts
            or (voted and (task.winner or not host.trusted))
            or not job.ledger.inputs_certified(task)
        ):
            return False
        job.cancel([run for run in task.runs if run.started is None and run.drawn == seat])
        task.drawn = {owner: other for owner, other in task.drawn.items() if other != seat}
        run = Run(carried.run, job.spec.id, task, host, seat, job.ledger.spec(task).needs, self.now)
        run.partners, run.adopted = partners, True
        self._begin(job, run)
        return True

    def open(self, host: Host, job: RunningJob) -> None:
        if job.spec.id not in host.jobs:
            host.jobs.add(job.spec.id)
            self._placement.lend(host.site, job.spec.chunks)
            self._outbox.append(Introduce(host.name, job.spec.id))

    def close(self, host: Host, job: RunningJob) -> None:
        if job.spec.id in host.jobs:
            for run in [run for run in host.runs.values() if run.job == job.spec.id]:
                self.end(run)
            host.jobs.remove(job.spec.id)
            host.preparing.pop(job.spec.id, None)
            self._placement.take_back(host.site, job.spec.chunks)
        elif not job.flow.ever_held_token(host):
            return
        self._outbox.append(Send(host.name, CloseJob(job.spec.id)))

    def end(self, run: Run, *, done: bool = False) -> None:
        host, job = run.host, self._jobs[run.job]
        del host.runs[run.id]
        self._woken[host] = None
        if len(host.runs) < host.slots:
            self._idle[host] = None
        if run.started is not None:
            self._start_waiting(host)
        self._busy[job.record.submitter] -= 1
        self._placement.take_back(host.site, run.needs)
        job.end(run, done=done)
        if self.on_end:
            run.ended = self.now
            self.on_end(run)

    def cancel(self, run: Run) -> None:
        self.end(run)
        self._outbox.append(Send(run.host.name, Cancel(run.id)))

    def _start_waiting(self, host: Host) -> None:
        """Agents take their tasks in order, so the master knows when the next one begins."""
        for run in islice(host.runs.values(), host.slots):
            if run.started is None:
                run.started = self.now

    def _open_work(self) -> bool:
        return any(job.dealer.has_open_work for job in self._jobs.values())

    def _fill(self, hosts: list[Host], *, steal: bool, shared_only: bool = False) -> list[Host]:
        """Deal out tasks in turn, until the hosts' slots are full. Returns those that got any."""
        served = []
        for host in hosts:
            if self._give(host, steal=steal):
                served.append(host)
            elif shared_only and not self._open_work():
                break
        hosts = served
        while hosts:
            hosts = [host for host in hosts if host in self._idle and self._give(host, steal=steal)]
        return served

    def _priority(self, job: RunningJob) -> tuple[int, int, int, int]:
        submitter = job.record.submitter
        last_served = self._last_served.get(submitter, 0)
        return self._busy[submitter], last_served, job.running, job.last_served

    def _give(self, host: Host, *, steal: bool) -> bool:
        jobs, eager = list(self._jobs.values()), []
        if len(jobs) > 1:
            jobs.sort(key=self._priority)
            eager = [
                job for job in jobs if job.dealer.has_open_work and host.name in job.crew.hosts
            ]
        for job in jobs if host.may_hold_more else ():
            contested = any(other is not job for other in eager)
            if taken := job.dealer.take(host, steal=steal, contested=contested):
                self._assign(host, job, *taken)
                return True
        spare = steal and host.trusted and len(host.runs) < host.slots and host.may_hold_more
        for job in jobs if spare else ():
            if host.name in job.crew.hosts and (task := job.spot_checks.take(host)):
                self._assign(host, job, task, 0, spot=True)
                return True
        return False

    def _assign(
        self, host: Host, job: RunningJob, task: Task, drawn: int, *, spot: bool = False
    ) -> None:
        if host.trusted and len(host.runs) >= host.slots:
            for making_way in [run for run in host.runs.values() if run.spot][:1]:
                self.cancel(making_way)
        spec, tally, quorum = job.ledger.spec(task), task.tally, job.record.quorum
        run = Run(next(self._run_ids), spec.job, task, host, drawn, spec.needs, self.now)
        run.spot, resume = spot, None
        if task.runs:
            run.backup = any(other.drawn == drawn for other in task.runs)
        if save := job.checkpoint_for(task, host, drawn=drawn):
            resume = save.checkpoint
            run.needs += resume.chunks
            run.head_start, run.work_done = save.seconds, save.work
            run.partners = () if host.trusted else tuple(sorted({host.owner, *save.authors}))
        # Once owners have committed to different results, a further one has to compare them.
        shown = (host.trusted and not job.is_lost(task)) or (drawn and not tally.unanimous)
        votes = tally.votes if shown and job.spec.certify.votes else []
        rivals = list({v.outcome: None for v in votes if not v.trusted and not v.outcome.failed})
        run.rivals, run.compares = rivals, bool(rivals) and tally.worth_comparing(quorum)
        run.needs += tuple(DataChunk(rival.output, rival.size) for rival in rivals)
        seal = self._seal(host, run.id, task, drawn, run.partners)
        job.record.runs += 1
        job.last_served = self._last_served[job.record.submitter] = next(self._turns)
        self._begin(job, run)
        self._outbox.append(
            Send(host.name, Assign(run.id, spec, seal, rivals, resume, run.partners, run.compares))
        )

    def _begin(self, job: RunningJob, run: Run) -> None:
        host = run.host
        self.open(host, job)
        if len(host.runs) < host.slots:
            run.started = self.now
        host.runs[run.id] = run
        if len(host.runs) >= host.slots:
            self._idle.pop(host, None)
        self._busy[job.record.submitter] += 1
        self._placement.lend(host.site, run.needs)
        job.begin(run)

    def _seal(
        self, host: Host, run: int, task: Task, drawn: int, partners: tuple[str, ...]
    ) -> bytes:
        """Proof of an assignment that needs no memory. A check's holds for one candidate only."""
        candidate = task.tally.votes[:1] if drawn else None
        terms = msgpack.encode([host.name, run, task.digest, drawn, candidate, partners])
        return blake3(terms, key=self._secret).digest(16)
