"""Finds out whether a holder really has a chunk, mostly without moving it."""

import secrets
from collections import OrderedDict, defaultdict
from random import randrange
from typing import TYPE_CHECKING

from twisted.internet.defer import Deferred
from twisted.internet.threads import deferToThread
from twisted.logger import Logger

from bitdew.data.names import DataChunk, whole
from bitdew.wire.transfers import Unavailable
from master.core.data.holdings import Copy
from master.core.hosts import MASTER

if TYPE_CHECKING:
    from master.hub import Hub

_AT_ONCE = 4  # for each site
_RETRY_SECONDS = 10

log = Logger()


class Audits:
    def __init__(self, hub: "Hub") -> None:
        self._hub = hub
        self._queues: defaultdict[str, OrderedDict[DataChunk, None]] = defaultdict(OrderedDict)
        self._running: defaultdict[str, int] = defaultdict(int)
        self._rounds: dict[str, list[DataChunk]] = {}

    def request(self, site: str, chunk: DataChunk) -> None:
        self._queues[site][chunk] = None
        if self._running[site] < _AT_ONCE:
            self._running[site] += 1
            Deferred.fromCoroutine(self._work(site))

    def spot_check(self) -> None:
        """One chunk on each site. Every chunk gets its turn, in an order that nobody can guess."""
        holdings = self._hub.placement.holdings
        sites = [MASTER, *self._hub.placement.depots.ready]
        self._rounds = {site: self._rounds.get(site, []) for site in sites}
        for site in sites:
            if not self._rounds[site]:
                self._rounds[site] = [datum.chunk for datum in holdings.at[site] if datum.named]
            if chunks := self._rounds[site]:
                pick = randrange(len(chunks))
                chunks[pick], chunks[-1] = chunks[-1], chunks[pick]
                self.request(site, chunks.pop())

    async def confirm(self, site: str, chunk: DataChunk) -> bool:
        """Audit one copy now, and act on the outcome."""
        hub = self._hub
        try:
            held = await self._holds(site, chunk)
        except OSError as error:
            log.error("cannot audit {site}: {error}", site=site, error=error)
            hub.reactor.callLater(_RETRY_SECONDS, self.request, site, chunk)
            return False
        if held:
            hub.placement.verified(site, chunk.id)
        elif site in hub.placement.holders(whole(chunk.id)):
            log.warn("{site} has lost or damaged {id}", site=site, id=chunk.id)
            hub.scheduler.withheld(site, whole(chunk.id), hub.now())
        hub.poke()
        return held

    async def _work(self, site: str) -> None:
        hub, queue = self._hub, self._queues[site]
        try:
            while queue:
                chunk = queue.popitem(last=False)[0]
                if site in hub.placement.holders(whole(chunk.id)):
                    await self.confirm(site, chunk)
        finally:
            self._running[site] -= 1
            if not (self._running[site] or queue):
                del self._running[site], self._queues[site]

    async def _holds(self, site: str, chunk: DataChunk) -> bool:
        hub = self._hub
        if site == MASTER:
            await hub.sync([chunk])  # others may be about to let go of theirs
            return await deferToThread(lambda: hub.store.has_intact(chunk.id, recheck=True))
        session = hub.sessions.get(site)
        if session is None:
            return False
        if len(chunk.id) == 64:
            nonce = secrets.token_bytes(32)
            answer = await session.challenge(chunk.id, nonce)
            if not answer:
                return False
            if (session.host and session.host.trusted) or answer == await self._right_answer(
                site, chunk, nonce
            ):
                return True
        try:
            await session.download(chunk, resume=False)
        except Unavailable:
            return False
        hub.took_in(chunk)
        return True

    async def _right_answer(self, site: str, chunk: DataChunk, nonce: bytes) -> bytes:
        """From the master's copy, or else from a verified one of another owner."""
        hub, hosts = self._hub, self._hub.placement.depots.online
        datum = hub.placement.holdings.data.get(chunk.id)
        if datum is None or site not in hosts:
            return b""
        if MASTER in datum.holders:
            try:
                return await deferToThread(hub.store.prove, chunk.id, nonce)
            except FileNotFoundError:  # trimmed meanwhile
                return b""
        for other, copy in datum.copies.items():
            if copy is Copy.VERIFIED and hosts[other].owner != hosts[site].owner:
                return await hub.sessions[other].challenge(chunk.id, nonce)
        return b""
