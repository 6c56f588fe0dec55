"""Forgets what has long been out of use, so that the catalog and the store stop growing."""

import math
import sqlite3
import time
from hashlib import sha256
from typing import TYPE_CHECKING

from msgspec import msgpack
from twisted.internet.task import deferLater
from twisted.logger import Logger

from bitdew.errors import BitdewError
from bitdew.wire.api import JobState, JobStatus
from bitdew.wire.operating import Retained, Term
from master.catalog.aging import Aging, Idler
from master.core.renting.nodes import Node
from master.settings import Retain

if TYPE_CHECKING:
    from master.hub import Hub

_LONGEST_PAUSE = 60.0
_PAGES_AT_ONCE = 2000
_LOG_SLACK_BYTES = 4 << 20  # what SQLite's log shrinks to after a large write

log = Logger()


class Retention:
    def __init__(self, hub: "Hub", retain: Retain) -> None:
        self._hub = hub
        self._retain = retain
        self._seconds = {
            Term.FETCHED: retain.jobs,
            Term.NO_OUTPUT: retain.jobs,
            Term.UNFETCHED: retain.unfetched,
            Term.KEPT: math.inf,
        }
        self._logins: set[str] = set()  # used since the last sweep
        self.aging = Aging(hub.journal, hub.now)
        for payer, amount in hub.journal.read("SELECT payer, amount FROM spending"):
            hub.renting.books.carry(payer, amount)

    def annotate(self, statuses: list[JobStatus]) -> None:
        """Say of each of these ended jobs when it will go."""
        if not self._hub.durable:
            return
        terms, now = self.aging.terms([status.id for status in statuses]), self.aging.now
        for status in statuses:
            term, since = terms.get(status.id) or (_first_term(status), now)
            left = max(0.0, since + self._seconds[term] - now)
            status.retained = Retained(term, None if left == math.inf else time.time() + left)

    def fetched(self, job: str) -> None:
        """Its submitter has read the whole output. Each time begins its term afresh."""
        term, _ = self.aging.terms([job]).get(job, (None, 0))
        if term is not Term.KEPT:
            self._set_term(job, Term.FETCHED)

    def keep(self, job: str) -> None:
        self._set_term(job, Term.KEPT)

    def note_login(self, token: bytes) -> None:
        self._logins.add(sha256(token).hexdigest().upper())

    async def run(self) -> None:
        retain = self._retain
        pause = min(_LONGEST_PAUSE, retain.jobs / 4, retain.unfetched / 4, retain.members / 4)
        self._hub.journal.peek(f"PRAGMA journal_size_limit = {_LOG_SLACK_BYTES}")
        while True:
            await deferLater(self._hub.reactor, pause)
            try:
                await self._sweep()
            except (BitdewError, sqlite3.OperationalError) as error:
                log.error("cannot apply the retention rule: {error}", error=error)
            except Exception:
                log.failure("the retention rule failed")

    def _set_term(self, job: str, term: Term) -> None:
        with self._hub.journal.at_once():
            self.aging.set_term(job, term)

    async def _sweep(self) -> None:
        """A step at a time, so that hosts and clients are served meanwhile."""
        hub, aging, retain = self._hub, self.aging, self._retain
        hub.journal.commit()  # while that fails, nothing is to pile up behind it
        aging.note_ended_jobs()
        for term, seconds in self._seconds.items():
            while job := aging.overdue_job(term, seconds):
                hub.jobs.forget(job)
                log.info("job {job} ({term}) is forgotten", job=job, term=term)
                await deferLater(hub.reactor, 0)
        for host in aging.overdue(Idler.HOST, hub.sessions, retain.members):
            self._forget_host(host)
            await deferLater(hub.reactor, 0)
        used, self._logins = self._logins, set()
        for token in aging.overdue(Idler.LOGIN, used, retain.members):
            hub.journal.write("DELETE FROM tokens WHERE token = ?", bytes.fromhex(token))
        for secret in aging.overdue(Idler.INVITE, time.time(), retain.jobs):
            hub.journal.write("DELETE FROM invites WHERE secret = ?", bytes.fromhex(secret))
        fleet = hub.renting.fleet
        unsettled = [*fleet.nodes, *(node.name for node in fleet.changed)]
        for name in aging.overdue(Idler.NODE, unsettled, retain.jobs):
            self._forget_node(name)
            await deferLater(hub.reactor, 0)
        while hub.journal.shrink(_PAGES_AT_ONCE):
            await deferLater(hub.reactor, 0)

    def _forget_host(self, name: str) -> None:
        """Not while it may yet bring back data that nobody else has."""
        hub, holdings = self._hub, self._hub.placement.holdings
        if name in hub.sessions or any(not datum.holders for datum in holdings.at.get(name, ())):
            return
        if any(collection.attributes.pin == name for collection in holdings.named):
            return
        self.aging.clear(Idler.HOST, name)  # the next host may be given the same name
        hub.members.remove(name)
        hub.scheduler.forget(name)
        hub.poke()
        log.info("{host} is forgotten after its long absence", host=name)

    def _forget_node(self, name: str) -> None:
        """Its cost counts against the budget for good, so that joins its payer's total."""
        hub, journal = self._hub, self._hub.journal
        ((content,),) = journal.read("SELECT node FROM nodes WHERE name = ?", name)
        node = msgpack.decode(content, type=Node)
        jobs = [node.job, *node.earlier]
        if any(journal.read("SELECT 1 FROM jobs WHERE id = ?", job) for job in jobs):
            return  # it is on that job's bill
        with journal.at_once():
            journal.write(
                "INSERT INTO spending VALUES (?, ?) "
                "ON CONFLICT (payer) DO UPDATE SET amount = amount + excluded.amount",
                *(node.payer, node.spent(node.born)),
            )
            journal.write("DELETE FROM nodes WHERE name = ?", name)
            journal.write("DELETE FROM owners WHERE owner = ?", name)
        hub.reputations.pop(name, None)
        for job in jobs:
            hub.renting.books.forget_job(job)


def _first_term(status: JobStatus) -> Term:
    return Term.UNFETCHED if status.state is JobState.DONE else Term.NO_OUTPUT
