"""Works through the data whose place may be wrong, and orders transfers and evictions."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable

from bitdew.data.names import DataChunk
from bitdew.wire.messages import Evict, Fetch, pages
from master.core.data.depots import Depots
from master.core.data.holdings import Collection, Copy, Datum, Holdings
from master.core.data.swarm import Swarm
from master.core.data.wishes import Wishes
from master.core.hosts import MASTER
from master.core.instructions import Audit, Instruction, Send

_DECISIONS_PER_TURN = 2000
_RARITIES = 3


class Settler:
    def __init__(
        self,
        holdings: Holdings,
        depots: Depots,
        wishes: Wishes,
        swarm: Swarm,
        outbox: list[Instruction],
    ) -> None:
        self._holdings = holdings
        self._depots = depots
        self._wishes = wishes
        self._swarm = swarm
        self._outbox = outbox
        self._data = holdings.data
        self._collections = holdings.collections
        # By how many copies it has, so that the rarest goes first.
        self._unsettled: list[OrderedDict[Datum, None]] = [OrderedDict() for _ in range(_RARITIES)]
        self._fetches: defaultdict[tuple[str, str], list[DataChunk]] = defaultdict(list)
        self.evictions: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self.loans: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """What each site's runs need, and so must stay there."""
        self.short: dict[Datum, None] = {}
        """Data that wants more copies than there are hosts for."""

    @property
    def busy(self) -> bool:
        return any(self._unsettled)

    def is_queued(self, datum: Datum) -> bool:
        return any(datum in queue for queue in self._unsettled)

    def instructions(self, now: float) -> list[Instruction]:
        self._decide(now)
        for site, datum in self._swarm.start(now):
            self._fetches[site, ""].append(datum.chunk)
        sends = list(self._outbox)
        for site, doomed in self.evictions.items():
            sends += [Send(site, Evict(page)) for page in pages(list(doomed))]
        for (site, job), chunks in self._fetches.items():
            sends += [Send(site, Fetch(page, job)) for page in pages(chunks)]
        for used in self._outbox, self.evictions, self._fetches:
            used.clear()
        return sends

    def set_copy(self, datum: Datum, site: str, copy: Copy | None) -> None:
        if datum.copies.get(site) is Copy.COMING:
            self._swarm.forget(site, datum)
        self._holdings.set_copy(datum, site, copy)
        self.reconsider(datum)

    def reconsider(self, datum: Datum) -> None:
        self._unsettled[min(len(datum.holders), _RARITIES - 1)][datum] = None

    def reconsider_all(self, collection: Collection) -> None:
        for data_id in collection.members:
            self.reconsider(self._data[data_id])

    def reconsider_short(self) -> None:
        short, self.short = self.short, {}
        for datum in short:
            self.reconsider(datum)

    def _decide(self, now: float) -> None:
        holdings = self._holdings
        for _ in range(_DECISIONS_PER_TURN):
            while holdings.moved:
                for follower in holdings.followers.get(holdings.moved.popitem()[0].key, ()):
                    self.reconsider_all(follower)
                    if source := follower.attributes.slices:
                        self.send_slices(follower, self._collections[source[0]].members.values())
            queue = next(filter(None, self._unsettled), None)
            if queue is None:
                return
            datum = queue.popitem(last=False)[0]
            if self._data.get(datum.id) is datum:
                self._settle(datum, now)

    def _settle(self, datum: Datum, now: float) -> None:
        self.short.pop(datum, None)
        if not datum.collections:
            for site in dict.fromkeys([MASTER, *datum.copies]):
                self._evict(datum, site)
            del self._data[datum.id]
            return
        verdict = self._wishes.weigh(datum, now)
        if verdict.short:
            self.short[datum] = None
        spare = [site for site in verdict.evict_from if datum.id not in self.loans[site]]
        for site in spare if self._vouched_for(datum, verdict.relies_on if spare else []) else ():
            self._evict(datum, site)
        holders = datum.holders
        for site in verdict.send_to if holders else ():
            self._holdings.set_copy(datum, site, Copy.COMING)
            if site != MASTER:
                self._depots.online[site].room -= datum.chunk.size
        for site in [site for site, copy in datum.copies.items() if copy is Copy.COMING]:
            if holders:
                self._swarm.want(site, datum, urgent=len(holders) == 1 and MASTER not in holders)
            else:
                self.set_copy(datum, site, None)

    def _vouched_for(self, datum: Datum, sites: list[str]) -> bool:
        """No copy of named data goes on the strength of an old check."""
        if sites and datum.named:
            if list(datum.vouching or ()) != sites:
                datum.vouching = dict.fromkeys(sites, False)
                self._outbox += [Audit(site, datum.chunk) for site in sites]
            if not all((datum.vouching or {}).values()):
                return False
        datum.vouching = None
        return True

    def _evict(self, datum: Datum, site: str) -> None:
        self._swarm.forget(site, datum)
        self._holdings.set_copy(datum, site, None)
        self.evictions[site][datum.id] = None

    def send_slices(self, view: Collection, items: Iterable[DataChunk]) -> None:
        assert view.attributes.slices
        part, job = view.attributes.slices[1], str(view.attributes.lifetime)
        for site in self._wishes.sites(view):
            absent = (item for item in items if site not in self._data[item.id].holders)
            self._fetches[site, job] += [item.slice(part) for item in absent]
