"""Carries out the scheduler's instructions: the one place where decisions meet I/O."""

import sqlite3
import time
from collections.abc import Iterable
from hashlib import sha256
from random import SystemRandom, choice
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred
from twisted.internet.threads import deferToThread
from twisted.logger import Logger

from bitdew.data.names import DataChunk, part_of, whole
from bitdew.errors import BitdewError
from bitdew.store.disk import Store
from bitdew.wire.gathering import Gatherer
from bitdew.wire.messages import Evict, Fetch, Message
from bitdew.wire.transfers import Unavailable, after
from certify.keys import Identity
from master.audits import Audits
from master.burst.renting import Renting
from master.catalog.journal import Journal
from master.catalog.members import Members
from master.core.data.holdings import Kind
from master.core.hosts import MASTER
from master.core.instructions import (
    Audit,
    CopyChanged,
    Dropped,
    Finish,
    Introduce,
    Probe,
    RecordVote,
    Send,
    Settle,
    StrikeVotes,
)
from master.core.scheduler import Scheduler
from master.datasets import Datasets
from master.introductions import Introductions
from master.jobs import Jobs
from master.memos import Memos
from master.owners import Owners
from master.retention import Retention
from master.settings import Settings
from master.timeline.keeping import Timelines

if TYPE_CHECKING:
    from master.callers import Caller
    from master.session import Session

_COMMIT_SECONDS = 0.1
_WATCH_SECONDS = 0.05
_LATE_SECONDS = 1
_DISK_RETRY_SECONDS = 5

log = Logger()


class Hub:
    def __init__(
        self,
        reactor: Any,
        store: Store,
        journal: Journal,
        members: Members,
        identity: Identity,
        settings: Settings,
    ) -> None:
        self.reactor = reactor
        self.store = store
        self.journal = journal
        self.members = members
        # Nobody must be able to predict who will check a result.
        self.scheduler = Scheduler(
            SystemRandom(), sha256(b"seals" + identity.seed).digest(), settings.grace
        )
        self.placement = self.scheduler.placement
        self.reputations = self.scheduler.reputations
        self.owners = Owners(self)
        self.sessions: dict[str, Session] = {}
        self.callers: dict[str, Caller] = {}
        self.durable = settings.durable
        self.temporary = settings.temporary
        self.renting = Renting(self, settings.burst)
        self.timelines = Timelines(self)
        self.memos = Memos(self)
        self.jobs = Jobs(self, identity)
        self.datasets = Datasets(self)
        self.retention = Retention(self, settings.retain)
        self.audits = Audits(self)
        self.introductions = Introductions(self)
        self.gatherer = Gatherer(store, self._collect)
        self._turn: Any = None
        self._watch: Any = None
        self._commit: Any = None

    @staticmethod
    def now() -> float:
        return time.monotonic()

    def poke(self) -> None:
        """Something happened: act on it once this turn's other events are in."""
        if not self._turn:
            self._turn = self.reactor.callLater(0, self.act)

    def tick(self) -> None:
        self.placement.tick(self.now())
        self.scheduler.leftovers.tick(self.now())
        self.timelines.tick()
        self.poke()

    def act(self) -> None:
        if self._turn and self._turn.active():
            self._turn.cancel()
        self._turn = None
        for instruction in self.scheduler.instructions(self.now()):
            match instruction:
                case Send(to, message):
                    self._send(to, message)
                case Introduce(host, job):
                    self._send(host, self.jobs.signed(job))
                case Probe(host) if host in self.sessions:
                    self.sessions[host].probe()
                case Settle(job) if job in self.callers:
                    self.callers[job].settle(instruction)
                case RecordVote():
                    self.journal.add_vote(instruction)
                case StrikeVotes():
                    self.journal.strike_votes(instruction)
                case Finish():
                    if caller := self.callers.get(instruction.status.id):
                        caller.ended(instruction.status)
                    self.timelines.finish(instruction.status.id)
                    self.jobs.finish(instruction)
                case Audit(site, chunk):
                    self.audits.request(site, chunk)
                case CopyChanged():
                    self.datasets.copy_changed(instruction)
                case Dropped(key):
                    self.datasets.dropped(key)
        if self.placement.busy:
            self.poke()
        if self.scheduler.jobs and not (self._watch and self._watch.active()):
            self._watch = self.reactor.callLater(_WATCH_SECONDS, self.poke)
        if self.journal.dirty and not self._commit:
            self._commit = self.reactor.callLater(_COMMIT_SECONDS, self.commit)

    def commit(self) -> bool:
        if self._commit and self._commit.active():
            self._commit.cancel()
        self._commit = None
        self.jobs.note_progress()
        try:
            self.journal.commit()
        except sqlite3.OperationalError as error:
            log.error("cannot write the catalog: {error}", error=error)
            self._commit = self.reactor.callLater(_DISK_RETRY_SECONDS, self.commit)
        return self._commit is None

    async def sync(self, chunks: Iterable[DataChunk]) -> None:
        """Make those of the chunks that are here survive a power cut."""
        if self.durable:
            await deferToThread(self.store.sync, [chunk.id for chunk in chunks])

    def check_uploaded(self, chunks: Iterable[DataChunk], submitter: str) -> None:
        for chunk in chunks:
            collections = self.placement.released_to(submitter, chunk.id)
            if collections and self.store.has(chunk.id):
                if self.store.locate(chunk.id).length == chunk.size:
                    self.placement.stored(MASTER, chunk.id)
                    continue
            elif any(c.kind is Kind.NAMED and c.members[chunk.id] == chunk for c in collections):
                continue
            raise BitdewError(f"the chunk {chunk.id} was not uploaded")

    def _send(self, to: str, message: Message) -> None:
        if to != MASTER:
            if session := self.sessions.get(to):
                session.send(message)
        elif isinstance(message, Evict):
            # A restart must know who else has what goes now; failing that, it tidies up itself.
            for data_id in message.ids if self.commit() else ():
                self.store.remove(data_id)
        elif isinstance(message, Fetch):
            for chunk in message.chunks:
                Deferred.fromCoroutine(self._fetch(chunk))

    async def _fetch(self, chunk: DataChunk) -> None:
        try:
            await self.gatherer.obtain(chunk)
        except Unavailable:
            self.placement.failed(MASTER, chunk.id, self.now())
        except OSError as error:
            log.error("cannot write to {root}: {error}", root=self.store.root, error=error)
            self.reactor.callLater(_DISK_RETRY_SECONDS, self._send, MASTER, Fetch([chunk]))
        else:
            if part_of(chunk.id) is None:
                self.placement.stored(MASTER, chunk.id)
        self.poke()

    async def _collect(self, chunk: DataChunk) -> None:
        """Copy data from a volunteer, striking off each supposed holder that does not deliver."""
        source = whole(chunk.id)
        while holders := self.placement.holders(source):
            site = MASTER if MASTER in holders else choice(holders)
            try:
                if site not in self.sessions:
                    raise Unavailable
                with after(self.reactor, _LATE_SECONDS, self.sessions[site].probe):
                    await self.sessions[site].download(chunk)
            except Unavailable:
                self.scheduler.withheld(site, source, self.now())
                self.poke()
                continue
            self.took_in(chunk)
            return
        raise Unavailable

    def took_in(self, chunk: DataChunk) -> None:
        source = whole(chunk.id)
        if source in self.placement.holdings.data:
            self.scheduler.relayed(source, self.store.locate(chunk.id).length)
        if chunk.id == source or source not in self.placement.holdings.data:
            self.placement.stored(MASTER, source)  # evicts it if its job has ended meanwhile
        self.poke()
