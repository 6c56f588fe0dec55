"""Paces transfers and picks their sources, so that data spreads from host to host."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random

from bitdew import limits
from bitdew.data.attributes import Protocol
from master.core.data.depots import Depots
from master.core.data.holdings import Datum
from master.core.hosts import MASTER

_DOWNLOADS = 6  # for each host at a time
_UPLOADS = 6
_LOOK_AHEAD = 16
_SITES_PER_TURN = 64
_SOURCES = 3
_TRANSFER_SECONDS = 900


@dataclass(slots=True)
class _Inbox:
    from_peers: OrderedDict[Datum, None] = field(default_factory=OrderedDict)
    from_master: OrderedDict[Datum, None] = field(default_factory=OrderedDict)
    active: dict[Datum, tuple[str, float]] = field(default_factory=dict)  # source, start


def protocol_of(datum: Datum) -> Protocol:
    wishes = (collection.attributes.protocol for collection in datum.collections)
    return next((wish for wish in wishes if wish is not Protocol.PEERS), Protocol.PEERS)


class Swarm:
    def __init__(self, depots: Depots, rng: Random) -> None:
        self._depots = depots
        self._rng = rng
        self._inboxes: defaultdict[str, _Inbox] = defaultdict(_Inbox)
        self._waiting: OrderedDict[str, None] = OrderedDict()  # sites with room and a queue
        self._uploads: Counter[str] = Counter()
        self._seeding: Counter[Datum] = Counter()

    def want(self, site: str, datum: Datum, *, urgent: bool) -> None:
        """Queue a transfer, or move it to the right queue now that the holders have changed."""
        inbox = self._inboxes[site]
        if datum not in inbox.active:
            queue, other = inbox.from_master, inbox.from_peers
            if self._peers(datum):
                queue, other = other, queue
            other.pop(datum, None)
            queue[datum] = None
            if urgent:
                queue.move_to_end(datum, last=False)
            self._waiting[site] = None

    def forget(self, site: str, datum: Datum) -> None:
        """The transfer is over, one way or another."""
        inbox = self._inboxes[site]
        inbox.from_master.pop(datum, None)
        inbox.from_peers.pop(datum, None)
        if active := inbox.active.pop(datum, None):
            self._uploads[active[0]] -= 1
            if active[0] == MASTER:
                self._seeding[datum] -= 1
                if not self._seeding[datum]:
                    del self._seeding[datum]
            self._waiting[site] = None

    def forget_site(self, site: str) -> None:
        """Once it has no transfers left."""
        self._inboxes.pop(site, None)
        self._waiting.pop(site, None)
        if not self._uploads[site]:
            del self._uploads[site]

    def queued(self, site: str) -> list[Datum]:
        return [*self._inboxes[site].from_master, *self._inboxes[site].from_peers]

    def is_active(self, site: str, datum: Datum) -> bool:
        return datum in self._inboxes[site].active

    def overdue(self, now: float) -> list[tuple[str, Datum]]:
        return [
            (site, datum)
            for site, inbox in self._inboxes.items()
            for datum, (_, start) in inbox.active.items()
            if now - start > _TRANSFER_SECONDS
        ]

    def sources(self, site: str, datum: Datum) -> list[str]:
        """The volunteers that a site should try, in order, before it turns to the master."""
        peers = [peer for peer in self._peers(datum) if peer != site]
        peers = self._rng.sample(peers, min(len(peers), 4 * _SOURCES))
        chosen = self._inboxes[site].active.get(datum, (None,))[0]
        if chosen and chosen not in peers and chosen in self._peers(datum):
            peers.append(chosen)
        return sorted(peers, key=lambda peer: (peer != chosen, self._uploads[peer]))[:_SOURCES]

    def start(self, now: float) -> Iterator[tuple[str, Datum]]:
        for _ in range(min(len(self._waiting), _SITES_PER_TURN)):
            site, _ = self._waiting.popitem(last=False)
            inbox = self._inboxes[site]
            if not self._depots.resting(site, now):
                for queue in inbox.from_master, inbox.from_peers:
                    yield from self._start_some(site, inbox, queue, now)
            if len(inbox.active) < _DOWNLOADS and (inbox.from_master or inbox.from_peers):
                self._waiting[site] = None

    def _start_some(
        self, site: str, inbox: _Inbox, queue: OrderedDict[Datum, None], now: float
    ) -> Iterator[tuple[str, Datum]]:
        for _ in range(min(len(queue), _LOOK_AHEAD)):
            if len(inbox.active) >= _DOWNLOADS:
                return
            datum = next(iter(queue))
            source = self._source(site, inbox, datum)
            if source is None:
                queue.move_to_end(datum)
                continue
            del queue[datum]
            inbox.active[datum] = source, now
            self._uploads[source] += 1
            if source == MASTER:
                self._seeding[datum] += 1
            yield site, datum

    def _source(self, site: str, inbox: _Inbox, datum: Datum) -> str | None:
        if peers := self._peers(datum):
            peer = min(peers, key=self._uploads.__getitem__)
            return peer if site == MASTER or self._uploads[peer] < _UPLOADS else None
        if MASTER not in datum.holders:
            return None
        if len(datum.copies) <= 2 or protocol_of(datum) is not Protocol.PEERS:
            return MASTER
        # Others want it too. The master's uplink sends each chunk once, and a host takes one
        # at a time from it, to have room for what its peers got meanwhile.
        busy = datum in self._seeding or any(s == MASTER for s, _ in inbox.active.values())
        return None if busy else MASTER

    def _peers(self, datum: Datum) -> list[str]:
        holders = datum.holders
        if MASTER in holders and protocol_of(datum) is not Protocol.PEERS:
            return []
        if MASTER in holders and datum.chunk.size <= limits.INLINE_BYTES and not datum.named:
            return []  # not worth a connection
        return [site for site in holders if site != MASTER]
