"""The agent: does what the master asks, and reports it under its signature."""

from collections.abc import Callable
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
from bitdew.wire.pacing import Bandwidth
from bitdew.wire.transfers import Link
from certify.keys import ForgedError, Identity, Purpose, verify
from volunteer.fetching import Fetcher
from volunteer.keeping import Keeper
from volunteer.options import Options, physical_memory
from volunteer.processes import ProcessPool
from volunteer.reporting import Reporter
from volunteer.runner import CannotRun, Runner

_PARTING_RETRY_SECONDS = 1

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
        if not options.slots:
            self.pool.suspend()
        self._runner = Runner(self.store, self.keeper.gatherer, self.pool)
        self._slices, self.keeper.cache = self.keeper.slices, self.pool.cache
        self._link: Link | None = None
        self._reporter = Reporter(reactor, self.identity, self.keeper)
        self._next_dial: Any = None
        self.bandwidth = Bandwidth()
        self._runner.provider.pace, self._runner.provider.send = self.bandwidth.down, self.send
        self.offer = m.Offer(options.slots, options.memory or physical_memory(), "", options.relay)
        self.jobs: dict[str, JobSpec] = {}
        self.runs: dict[int, tuple[m.Assign, Deferred[None]]] = {}
        self.tasks_done = 0
        self.alone_since: float | None = reactor.seconds()
        self.trouble: str | None = None  # why there is no connection
        self.stirred: Callable[[], None] = lambda: None
        """Called when there is news for the owner's side."""
        # The master's last word on this host:
        self.name: str | None = None
        self.member = True
        self.credit: m.Credit | None = None
        self.handing: m.Handing | None = None

    def connected(self, link: Link, fetcher: Fetcher | None, name: str) -> None:
        self._link, self.name, self.alone_since, self.trouble = link, name, None, None
        # Claims go before the list of what it holds, or their outputs would be evicted as unknown.
        self._resume()
        self.keeper.connected(link, fetcher)
        self.stirred()

    def disconnected(self) -> None:
        """Runs go on. The master is told of them when it is back, and keeps what it can use."""
        if self._link:
            self.alone_since = self.reactor.seconds()
        self._link = self.handing = None
        self._reporter.disconnected()
        self.keeper.disconnected()

    def wait_to_dial(self, seconds: float) -> Deferred[None]:
        over: Deferred[None] = Deferred()
        pause = min(seconds, _PARTING_RETRY_SECONDS) if self.offer.parting else seconds
        self._next_dial = self.reactor.callLater(pause, over.callback, None)
        return over

    def apply(self, options: Options) -> None:
        if options != self.options:
            self.options = options
            self.pool.apply(options)

    def make_offer(self, offer: m.Offer) -> None:
        """Without slots, tasks stand still and the master gives them to others."""
        earlier, self.offer = self.offer, offer
        if offer == earlier:
            return
        if offer.parting != earlier.parting:
            self.handing = None
            if self._next_dial and self._next_dial.active():
                self._next_dial.reset(0)
        if offer.slots and not earlier.slots:
            self._resume()
            self.pool.resume()
            return
        if earlier.slots and not offer.slots:
            self.pool.suspend()
            self._reporter.flush(paced=False)
            self._reporter.link = None  # the master would not know these runs until `_resume`
            # It can no longer fetch the rivals' results, and must not take that for a difference.
            self._cancel(lambda assign: bool(assign.rivals))
        self.send(m.Offering(offer))

    def drop_runs(self) -> None:
        self._cancel(lambda _: True)
        self.pool.rest()

    def _resume(self) -> None:
        if self._link:
            assigned = [*self._reporter.unsent(), *(assign for assign, _ in self.runs.values())]
            runs = [m.Carried(a.run, a.task.job, a.task.id, a.seal, a.partners) for a in assigned]
            resume = m.Resume(list({*self.jobs, *self._slices.jobs}), runs)
            self._link.send(m.Offering(self.offer, resume))
            self._reporter.link = self._link
            self._reporter.flush(paced=False)

    def _cancel(self, doomed: Callable[[m.Assign], bool]) -> None:
        for assign, run in reversed(list(self.runs.values())):
            if doomed(assign):
                run.cancel()

    def handle(self, message: Any) -> None:
        match message:
            case m.OpenJob():
                self._open(message)
            case m.CloseJob():
                self._close(message.job)
            case m.Assign() if message.task.job in self.jobs:
                run = Deferred.fromCoroutine(self._run(message))
                if not run.called:
                    self.runs[message.run] = message, run
                    run.addBoth(self._forget, message.run)
            case m.Cancel():
                if message.run in self.runs:
                    self.runs[message.run][1].cancel()
            case m.Credit():
                self.credit = message
            case m.Handing():
                self.handing = message if self.offer.parting else None
                self.stirred()
            case m.Fetch() | m.Evict() | m.Located() | m.Prove() if not self.keeper.shared:
                self.keeper.handle(message)
            case _:
                raise ProtocolError(f"{type(message).__name__} is out of place")

    def send(self, message: m.Message) -> None:
        if self._link:
            self._link.send(message)

    def _open(self, signed: m.OpenJob) -> None:
        try:
            verify(self.membership.master_key, Purpose.JOB, signed.spec, signed.signature)
        except ForgedError as error:
            raise ProtocolError(f"refused a job that the master has not signed: {error}") from None
        spec = msgpack.decode(signed.spec, type=JobSpec)
        if spec.id not in self.jobs:
            log.info("working on job {id} ({name})", id=spec.id, name=spec.name)
        self.jobs[spec.id] = spec
        self.stirred()

    def _close(self, job: str) -> None:
        self.jobs.pop(job, None)
        self._reporter.forget(job)
        self._cancel(lambda assign: assign.task.job == job)
        self.pool.end_job(job)
        self._slices.release(job)

    def _forget(self, result: object, run: int) -> object:
        del self.runs[run]
        return result

    async def _run(self, assign: m.Assign) -> None:
        self._slices.hold(assign.task.job, assign.task.inputs)
        try:
            finished = await self._runner.run(
                self.jobs[assign.task.job],
                assign.task,
                assign.rivals,
                assign.resume,
                lambda checkpoint: self.send(m.Saved(assign.run, checkpoint)),
                compare_first=assign.compare_first,
            )
        except CancelledError:
            return
        except CannotRun as error:
            log.warn("gave up {task}: {why}", task=str(assign.task.id), why=error.reason)
            self.send(m.Abandon(assign.run, error.excuse, error.reason))
            return
        self.tasks_done += 1
        self._reporter.add(assign, finished)
