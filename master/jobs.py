"""Jobs from admission to their stored output, and back again after a restart."""

import secrets
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import msgpack, structs
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThread
from twisted.logger import Logger

from bitdew import limits
from bitdew.data.names import DataCollection
from bitdew.errors import BitdewError
from bitdew.jobs.spec import Certify, Plan, Submission
from bitdew.store import items
from bitdew.wire.api import Certificate, JobState, JobStatus
from bitdew.wire.messages import OpenJob
from certify.keys import Identity, Purpose
from master.certificates.issuing import issue
from master.core.flow import output_key
from master.core.hosts import MASTER
from master.core.instructions import Finish
from master.failed_tasks import FailedTasks

if TYPE_CHECKING:
    from master.hub import Hub

_TIDY_SECONDS = 0.2
_ATTACH_SECONDS = 60
_STUCK_TICKS = 5
_DISK_RETRY_SECONDS = 1

log = Logger()


class Jobs:
    def __init__(self, hub: "Hub", identity: Identity) -> None:
        self._hub = hub
        self._identity = identity
        self.on_end: list[Callable[[JobStatus], None]] = []
        self.failed_tasks = FailedTasks(hub)
        self._stuck = Counter[str]()
        self._signed: dict[str, OpenJob] = {}
        self._finishing: dict[str, JobStatus] = {}
        self._waiting: defaultdict[str, list[Deferred[None]]] = defaultdict(list)

    async def submit(self, submission: Submission, submitter: str) -> JobStatus:
        hub = self._hub
        spec = structs.replace(submission.spec, id=secrets.token_hex(5), submitter=submitter)
        submission = structs.replace(submission, spec=spec)
        _check_shape(submission)
        chunks = set(submission.chunks)
        hub.check_uploaded(chunks, submitter)
        await hub.sync(chunks)
        if submission.reuse:
            await hub.memos.check(submission)
        hub.check_uploaded(chunks, submitter)
        private = hub.datasets.any_private(submitter, submission.names)
        for job in submission.after:
            if not (earlier := self.status(job)) or earlier.submitter != submitter:
                raise BitdewError(f"job {job} is not yours, so its output cannot be your input")
            private = private or earlier.certify == Certify.TRUSTED
        if private or any(hub.datasets.is_private(c, submitter) for c in submission.input_chunks):
            spec = structs.replace(spec, certify=Certify.TRUSTED)
            submission = structs.replace(submission, spec=spec)
        record = JobStatus.of(spec, submitter, time.time())
        before = self.status(submission.continues) if submission.continues else None
        if before and before.submitter == submitter:
            record.expelled = list(before.expelled)
            record.quorum = max(record.quorum, before.quorum) if spec.certify.votes else 1
        record.goal = hub.renting.renter.goal_for(submission.goal, submitter)
        with hub.journal.at_once():
            hub.journal.add_job(record, submission)
        self._start(submission, record, fresh=True)
        if spec.executor:
            hub.reactor.callLater(_ATTACH_SECONDS, self.close_executor, spec.id)
        if record.goal:
            hub.act()
            hub.renting.turn()  # so that the answer says what is known of the goal
        hub.poke()
        log.info("job {id} ({name}) from {who}", id=spec.id, name=spec.name, who=submitter)
        return self.status(spec.id) or record

    def restore(self) -> None:
        hub, unsynced = self._hub, set()
        hub.memos.restore()
        for status in hub.journal.statuses():
            if status.state is JobState.DONE:
                output = hub.journal.output(status.id)
                hub.scheduler.keep_output(hub.journal.spec(status.id), output, hub.now())
            elif status.state is JobState.RUNNING:
                self._start(hub.journal.submission(status.id), status)
                if status.executor:
                    self.close_executor(status.id)
                for task, digest, vote in hub.journal.votes(status.id):
                    hub.scheduler.jobs[status.id].teller.restore(task, digest, vote)
                    unsynced.add(vote.outcome.output)
        self.failed_tasks.restore()
        hub.store.sweep()
        for data_id in list(hub.store.inventory()):
            try:
                if data_id in unsynced:  # a power cut may have left the name without the bytes
                    items.verify(hub.store.path(data_id), data_id)
                hub.placement.stored(MASTER, data_id)
            except items.CorruptError:
                hub.store.remove(data_id)
        hub.act()

    def clear_away(self) -> None:
        """Of an earlier private grid's jobs, only what they leave for reuse is wanted."""
        remembered = self._hub.memos.jobs()
        for status in self._hub.journal.statuses():
            if status.state is JobState.RUNNING:
                self.cancel(status.id)
            elif status.id not in remembered:
                self.forget(status.id)

    def signed(self, job: str) -> OpenJob:
        return self._signed[job]

    def status(self, job: str) -> JobStatus | None:
        if live := self._live(job):
            return self._hub.renting.annotate(live)
        stored = self._hub.journal.status(job)
        return stored and self._annotated([stored])[0]

    def statuses(self, submitter: str | None) -> list[JobStatus]:
        stored = self._hub.journal.statuses(submitter)
        return self._annotated([self._live(status.id) or status for status in stored])

    def _live(self, job: str) -> JobStatus | None:
        scheduler = self._hub.scheduler
        running = scheduler.jobs.get(job)
        return scheduler.status(running, self._hub.now()) if running else self._finishing.get(job)

    def _annotated(self, statuses: list[JobStatus]) -> list[JobStatus]:
        """With what has happened since they ended, in two queries for all."""
        hub = self._hub
        ended = [status for status in statuses if status.state is not JobState.RUNNING]
        banned = hub.owners.book.banned_since([s.id for s in ended if s.state is JobState.DONE])
        for status in ended:
            status.banned_since = banned.get(status.id, {})
        hub.retention.annotate(ended)
        return list(map(hub.renting.annotate, statuses))

    async def certificate(self, status: JobStatus, output: DataCollection) -> Certificate:
        journal, job = self._hub.journal, status.id
        if status.executor:
            raise BitdewError("an executor's calls leave no receipts, and so no certificate")
        evidence = journal.submission(job), journal.final_votes(job), journal.receipts(job)
        issued: Certificate = await deferToThread(issue, self._identity, status, *evidence, output)
        return issued

    async def wait(self, job: str, seconds: float) -> None:
        """Returns when the job has ended, or the time is up."""
        if job in self._signed:
            waiter: Deferred[None] = Deferred()
            self._waiting[job].append(waiter)
            timer = self._hub.reactor.callLater(seconds, waiter.cancel)
            try:
                await waiter
                timer.cancel()
            except CancelledError:
                self._waiting[job].remove(waiter)

    def cancel(self, job: str) -> None:
        if running := self._hub.scheduler.jobs.get(job):
            self._hub.scheduler.cancel(running, self._hub.now())
            self._hub.act()

    def close_executor(self, job: str) -> None:
        """Unless its client is connected."""
        hub = self._hub
        if (running := hub.scheduler.jobs.get(job)) and job not in hub.callers:
            hub.scheduler.close(running, hub.now())
            hub.retention.fetched(job)
            hub.poke()

    def forget(self, job: str) -> None:
        if job in self._signed:
            raise BitdewError(f"job {job} is still running: cancel it first")
        with self._hub.journal.at_once():
            self._hub.journal.forget_job(job)
        self._hub.placement.drop(output_key(job))
        self._hub.memos.let_go(job)
        self._hub.poke()

    def note_progress(self) -> None:
        for job in self._hub.scheduler.jobs.values():
            self._hub.journal.update_job(job.snapshot(self._hub.now()))

    def finish(self, finish: Finish) -> None:
        for observer in self.on_end:
            observer(finish.status)
        self._finishing[finish.status.id] = structs.replace(finish.status, state=JobState.RUNNING)
        Deferred.fromCoroutine(self._release(finish))

    def fail_the_stuck(self) -> None:
        """For a private grid, which no other host will ever join."""
        stuck = Counter[str]()
        for job in self._hub.scheduler.jobs.values():
            if not job.running and (waiting := self._hub.scheduler.status(job, 0).waiting):
                stuck[job.spec.id] = self._stuck[job.spec.id] + 1
                if stuck[job.spec.id] > _STUCK_TICKS:
                    job.failure = f"it cannot go on with the hosts of this local grid: {waiting}"
        self._stuck = stuck

    async def _release(self, finish: Finish) -> None:
        hub, status = self._hub, finish.status
        if finish.failed_task:
            await self.failed_tasks.keep(status, finish.failed_task)
        while True:
            try:
                await hub.sync(finish.output.chunks if finish.output else ())
                await hub.memos.close(status.id, finish.reckoning.memos)
                hub.journal.update_job(status, finish.output)
                hub.journal.close_votes(status.id, finish.reckoning.votes if finish.output else [])
                hub.owners.enter(status.id, finish.reckoning)
                hub.journal.commit()
                break
            except (OSError, sqlite3.OperationalError) as error:
                self._finishing[status.id].waiting = f"waiting for the master's disk: {error}"
                await deferLater(self._hub.reactor, _DISK_RETRY_SECONDS)
        del self._finishing[status.id], self._signed[status.id]
        # Only now may the job's input go: a restart before this point would have needed it.
        # Removing many files takes a while, so the waiting client is answered first.
        self._hub.reactor.callLater(_TIDY_SECONDS, self._hub.scheduler.release, status.id)
        log.info("job {id} is {state}", id=status.id, state=status.state)
        hub.reactor.callLater(0, hub.owners.enforce_bans, status.id, status.refuted)
        for waiter in self._waiting.pop(status.id, []):
            waiter.callback(None)

    def _start(self, submission: Submission, record: JobStatus, *, fresh: bool = False) -> None:
        spec = msgpack.encode(submission.spec)
        self._signed[record.id] = OpenJob(spec, self._identity.sign(Purpose.JOB, spec))
        memory = self._hub.memos.open(submission, fresh=fresh) if submission.reuse else None
        job = self._hub.scheduler.submit(submission, record, self._hub.now(), memory)
        if not submission.spec.executor:
            self._hub.timelines.begin(job)
        self._hub.renting.aim(job)


def _check_shape(submission: Submission) -> None:
    spec = submission.spec
    if spec.plan.maps != len(submission.splits) or (submission.sample and not spec.plan.partitions):
        raise BitdewError("the job's plan does not fit its input")
    levels = zip(spec.plan.groups, spec.plan.widths(), strict=False)
    if any(sum(level) != below for level, below in levels) or (
        spec.plan.groups and not spec.plan.partitions
    ):
        raise BitdewError("the job's folds do not fit its maps")
    if spec.executor and (spec.plan != Plan(1) or submission.goal or submission.reuse):
        raise BitdewError("an executor's job has no plan, no goal and nothing to reuse")
    if not spec.name.isprintable():
        raise BitdewError("a job's name must be printable")
    for part in spec, submission.sample, *submission.splits:
        if len(msgpack.encode(part)) > limits.SPEC_BYTES:
            raise BitdewError(
                f"the job's parameters and file names take more than "
                f"{limits.SPEC_BYTES // limits.MIB} MiB: pass large values as side files"
            )
