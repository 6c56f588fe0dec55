"""Carries out the scheduler's instructions: the one place where decisions meet I/O."""

import time
from random import SystemRandom
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred
from twisted.logger import Logger

from bitdew.data.names import DataChunk, part_of, whole
from bitdew.store.disk import Store
from bitdew.wire.gathering import Gatherer
from bitdew.wire.messages import Evict, Fetch, Message
from bitdew.wire.transfers import Unavailable
from certify.keys import Identity
from master.catalog.journal import Journal
from master.core.hosts import MASTER
from master.core.instructions import Finish, Introduce, RecordVote, Send, StrikeVotes
from master.core.scheduler import Scheduler
from master.jobs import Jobs

if TYPE_CHECKING:
    from master.session import Session

_COMMIT_SECONDS = 0.1
_DISK_RETRY_SECONDS = 5

log = Logger()


class Hub:
    def __init__(
        self, reactor: Any, store: Store, journal: Journal, identity: Identity, *, durable: bool
    ) -> None:
        self.reactor = reactor
        self.store = store
        self.journal = journal
        # Nobody must be able to predict who will check a result.
        self.scheduler = Scheduler(SystemRandom())
        self.placement = self.scheduler.placement
        self.sessions: dict[str, Session] = {}
        self.jobs = Jobs(self, identity, durable=durable)
        self.gatherer = Gatherer(store, self._collect)
        self._turn: Any = None
        self._commit: Any = None

    @staticmethod
    def now() -> float:
        return time.monotonic()

    def poke(self) -> None:
        """Something happened: act on it once this turn's other events are in."""
        if not self._turn:
            self._turn = self.reactor.callLater(0, self.act)

    def tick(self) -> None:
        self.placement.expire(self.now())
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
                case RecordVote():
                    self.journal.add_vote(instruction)
                case StrikeVotes():
                    self.journal.strike_votes(instruction)
                case Finish():
                    self.jobs.finish(instruction)
        if self.journal.dirty and not self._commit:
            self._commit = self.reactor.callLater(_COMMIT_SECONDS, self.commit)

    def commit(self) -> None:
        if self._commit and self._commit.active():
            self._commit.cancel()
        self._commit = None
        self.jobs.note_progress()
        self.journal.commit()

    def _send(self, to: str, message: Message) -> None:
        if to != MASTER:
            if session := self.sessions.get(to):
                session.send(message)
        elif isinstance(message, Evict):
            for data_id in message.ids:
                self.store.remove(data_id)
        elif isinstance(message, Fetch):
            for chunk in message.chunks:
                Deferred.fromCoroutine(self._fetch(chunk))

    async def _fetch(self, chunk: DataChunk) -> None:
        try:
            await self.gatherer.obtain(chunk)
        except Unavailable:
            self.placement.lost(MASTER, chunk.id)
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
        while site := next(iter(self.placement.holders(source)), None):
            try:
                if site not in self.sessions:
                    raise Unavailable
                await self.sessions[site].download(chunk)
            except Unavailable:
                self.scheduler.withheld(site, source)
                self.poke()
                continue
            if not self.placement.owners(source):
                self.store.remove(source)  # its job ended meanwhile
                break
            self.scheduler.relayed(source, self.store.locate(chunk.id).length)
            if chunk.id == source:
                self.placement.stored(MASTER, source)
                self.poke()
            return
        raise Unavailable
