"""The agent: does what the master asks, and reports it under its signature."""

from pathlib import Path
from typing import Any

from msgspec import msgpack
from twisted.internet.defer import CancelledError, Deferred
from twisted.logger import Logger

from bitdew import limits
from bitdew.data.names import DataChunk, part_of
from bitdew.jobs.spec import JobSpec
from bitdew.store.disk import Store
from bitdew.wire import messages as m
from bitdew.wire.credentials import Membership
from bitdew.wire.framing import ProtocolError
from bitdew.wire.gathering import Gatherer
from bitdew.wire.transfers import Link, Unavailable
from certify.keys import ForgedError, Identity, Purpose, verify
from certify.receipts import Claim, Receipt
from volunteer.processes import ProcessPool
from volunteer.runner import CannotRun, Finished, Runner
from volunteer.slices import Slices

_CLAIMS_PER_REPORT = 16

log = Logger()


class Agent:
    def __init__(
        self, reactor: Any, membership: Membership, home: Path, slots: int, env: dict[str, str]
    ) -> None:
        self.reactor = reactor
        self.membership = membership
        self.identity = Identity(membership.seed)
        self.slots = slots
        self._shares_store = membership.store is not None
        self.store = Store(Path(membership.store) if membership.store else home / "store")
        if not self._shares_store:
            self.store.sweep()
        self.pool = ProcessPool(reactor, home / "tasks", slots, env)
        self._gatherer = Gatherer(self.store, self._download)
        self._runner = Runner(self.store, self._gatherer, self.pool, slots)
        self._slices = Slices(None if self._shares_store else self.store)
        self._link: Link | None = None
        self._jobs: dict[str, JobSpec] = {}
        self._runs: dict[int, tuple[str, Deferred[None]]] = {}
        self._unreported: list[tuple[Claim, Finished]] = []

    def connected(self, link: Link) -> None:
        self._link = link
        for page in m.pages([] if self._shares_store else list(self.store.inventory())):
            link.send(m.Have(page))

    def disconnected(self) -> None:
        self._link = None
        self._unreported.clear()
        for job in {*self._jobs, *self._slices.jobs}:
            self._close(job)

    def handle(self, message: Any) -> None:
        match message:
            case m.OpenJob():
                self._open(message)
            case m.CloseJob():
                self._close(message.job)
            case m.Assign() if message.task.job in self._jobs:
                run = Deferred.fromCoroutine(self._run(message))
                if not run.called:
                    self._runs[message.run] = message.task.job, run
                    run.addBoth(self._forget, message.run)
            case m.Cancel():
                if message.run in self._runs:
                    self._runs[message.run][1].cancel()
            case m.Fetch():
                self._slices.hold(message.job, message.chunks)
                for chunk in message.chunks:
                    Deferred.fromCoroutine(self._fetch(chunk))
            case m.Evict() if not self._shares_store:
                for data_id in message.ids:
                    self.store.remove(data_id)
            case _:
                raise ProtocolError(f"{type(message).__name__} is out of place")

    def _send(self, message: m.Message) -> None:
        if self._link:
            self._link.send(message)

    def _open(self, signed: m.OpenJob) -> None:
        try:
            verify(self.membership.master_key, Purpose.JOB, signed.spec, signed.signature)
        except ForgedError as error:
            raise ProtocolError(str(error)) from None
        spec = msgpack.decode(signed.spec, type=JobSpec)
        self._jobs[spec.id] = spec
        log.info("working on job {id} ({name})", id=spec.id, name=spec.name)

    def _close(self, job: str) -> None:
        self._jobs.pop(job, None)
        for owner, run in reversed(list(self._runs.values())):
            if owner == job:
                run.cancel()
        self.pool.end_job(job)
        self._slices.release(job)

    def _forget(self, result: object, run: int) -> object:
        del self._runs[run]
        return result

    async def _run(self, assign: m.Assign) -> None:
        self._slices.hold(assign.task.job, assign.task.inputs)
        try:
            finished = await self._runner.run(self._jobs[assign.task.job], assign.task)
        except CancelledError:
            return
        except CannotRun as error:
            log.warn("gave up {task}: {why}", task=str(assign.task.id), why=error.reason)
            self._send(m.Abandon(assign.run, error.excuse, error.reason))
            return
        if not self._unreported:
            self.reactor.callLater(0, self._report)
        claim = Claim(assign.run, assign.task.digest(), finished.outcome, finished.seconds)
        self._unreported.append((claim, finished))

    def _report(self) -> None:
        while batch := self._unreported[:_CLAIMS_PER_REPORT]:
            del self._unreported[:_CLAIMS_PER_REPORT]
            receipt = Receipt.sign(self.identity, [claim for claim, _ in batch])
            inline = {
                claim.outcome.output: self.store.path(claim.outcome.output).read_bytes()
                for claim, _ in batch
                if not self._shares_store
                and not claim.outcome.failed
                and claim.outcome.size <= limits.INLINE_BYTES
                and self.store.has(claim.outcome.output)
            }
            logs = {claim.run: finished.log for claim, finished in batch if finished.log}
            self._send(m.Report(receipt, inline, logs))

    async def _fetch(self, chunk: DataChunk) -> None:
        answer: type[m.Have | m.Lack] = m.Have
        try:
            await self._gatherer.obtain(chunk)
        except (Unavailable, OSError):
            answer = m.Lack
        if part_of(chunk.id) is None:
            self._send(answer([chunk.id]))

    async def _download(self, chunk: DataChunk) -> None:
        if self._link is None:
            raise Unavailable("not connected")
        await self._link.download(chunk, shared_store=self._shares_store)
        if part_of(chunk.id) is None:
            self._send(m.Have([chunk.id]))
        else:
            self._slices.remove_if_unused(chunk.id)
