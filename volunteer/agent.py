"""The agent: does what the master asks, and reports it under its signature."""

from pathlib import Path
from typing import Any

from msgspec import msgpack
from twisted.internet.defer import CancelledError, Deferred
from twisted.logger import Logger

from bitdew.jobs.spec import JobSpec
from bitdew.store.disk import Store
from bitdew.wire import messages as m
from bitdew.wire.credentials import Membership
from bitdew.wire.framing import ProtocolError
from bitdew.wire.transfers import Link
from certify.keys import ForgedError, Identity, Purpose, verify
from volunteer.fetching import Fetcher
from volunteer.keeping import Keeper
from volunteer.options import Options
from volunteer.processes import ProcessPool
from volunteer.reporting import Reporter
from volunteer.runner import CannotRun, Runner

log = Logger()


class Agent:
    def __init__(self, reactor: Any, membership: Membership, home: Path, options: Options) -> None:
        self.reactor = reactor
        self.membership = membership
        self.identity = Identity(membership.seed)
        self.options = options
        self.store = Store(Path(membership.store) if membership.store else home / "store")
        self.keeper = Keeper(self.store, options.disk, shared=membership.store is not None)
        self.pool = ProcessPool(reactor, home / "tasks", options)
        self._runner = Runner(self.store, self.keeper.gatherer, self.pool)
        self._slices = self.keeper.slices
        self._link: Link | None = None
        self._jobs: dict[str, JobSpec] = {}
        self._runs: dict[int, tuple[m.Assign, Deferred[None]]] = {}
        self._reporter = Reporter(reactor, self.identity, self.keeper)

    def connected(self, link: Link, fetcher: Fetcher | None) -> None:
        self._link = link
        assigned = [*self._reporter.recent(), *(assign for assign, _ in self._runs.values())]
        carried = [m.Carried(a.run, a.task.job, a.task.id, a.seal, a.partners) for a in assigned]
        # Claims go before the list of what it holds, or their outputs would be evicted as unknown.
        link.send(m.Resume(list({*self._jobs, *self._slices.jobs}), carried))
        self._reporter.reconnect(link)
        self.keeper.connected(link, fetcher)

    def disconnected(self) -> None:
        """Runs go on. The master is told of them when it is back, and keeps what it can use."""
        self._link = None
        self._reporter.link = None
        self.keeper.disconnected()

    def handle(self, message: Any) -> None:
        match message:
            case m.OpenJob():
                self._open(message)
            case m.CloseJob():
                self._close(message.job)
            case m.Assign() if message.task.job in self._jobs:
                run = Deferred.fromCoroutine(self._run(message))
                if not run.called:
                    self._runs[message.run] = message, run
                    run.addBoth(self._forget, message.run)
            case m.Cancel():
                if message.run in self._runs:
                    self._runs[message.run][1].cancel()
            case m.Fetch() | m.Evict() | m.Located() | m.Prove() if not self.keeper.shared:
                self.keeper.handle(message)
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
        if spec.id not in self._jobs:
            log.info("working on job {id} ({name})", id=spec.id, name=spec.name)
        self._jobs[spec.id] = spec

    def _close(self, job: str) -> None:
        self._jobs.pop(job, None)
        self._reporter.forget(job)
        for assign, run in reversed(list(self._runs.values())):
            if assign.task.job == job:
                run.cancel()
        self.pool.end_job(job)
        self._slices.release(job)

    def _forget(self, result: object, run: int) -> object:
        del self._runs[run]
        return result

    async def _run(self, assign: m.Assign) -> None:
        self._slices.hold(assign.task.job, assign.task.inputs)
        try:
            finished = await self._runner.run(
                self._jobs[assign.task.job],
                assign.task,
                assign.rivals,
                assign.resume,
                lambda checkpoint: self._send(m.Saved(assign.run, checkpoint)),
            )
        except CancelledError:
            return
        except CannotRun as error:
            log.warn("gave up {task}: {why}", task=str(assign.task.id), why=error.reason)
            self._send(m.Abandon(assign.run, error.excuse, error.reason))
            return
        self._reporter.add(assign, finished)
