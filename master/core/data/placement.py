"""Takes note of what happens to collections, hosts and copies, and says who may read what."""

from collections import defaultdict
from collections.abc import Iterable
from random import Random

from msgspec import structs

from bitdew.data import names
from bitdew.data.attributes import EVERY_HOST, Attributes
from bitdew.data.names import DataChunk
from master.core.data.depots import Depots
from master.core.data.holdings import Collection, Copy, Datum, Holdings, Kind
from master.core.data.settling import Settler
from master.core.data.swarm import Swarm
from master.core.data.wishes import Wishes
from master.core.hosts import MASTER, Host
from master.core.instructions import Audit, Dropped, Instruction

DEFAULT_GRACE = 5400.0
_RETURN_SECONDS = 40.0


class Placement:
    def __init__(self, rng: Random, grace: float = DEFAULT_GRACE) -> None:
        self._grace = grace
        self._outbox: list[Instruction] = []
        self.holdings = Holdings(self._outbox)
        self.depots = Depots(rng)
        self.wishes = Wishes(self.holdings, self.depots)
        self.swarm = Swarm(self.depots, rng)
        self._data = self.holdings.data
        self._collections = self.holdings.collections
        self._expiring: dict[str, float] = {}
        self._doubted: dict[Datum, str] = {}
        self._lent: defaultdict[str, dict[str, DataChunk]] = defaultdict(dict)
        self._settler = Settler(self.holdings, self.depots, self.wishes, self.swarm, self._outbox)
        self._set, self._reconsider = self._settler.set_copy, self._settler.reconsider

    @property
    def busy(self) -> bool:
        """Whether `instructions` left decisions for its next call."""
        return self._settler.busy

    @property
    def short(self) -> int:
        """How many data want more copies than there are hosts for."""
        return len(self._settler.short)

    def declare(
        self, key: str, owner: str, attributes: Attributes, now: float, kind: Kind = Kind.WORKING
    ) -> None:
        """Create a collection, or change its attributes. A lifetime in seconds starts now."""
        collection = self._collections.get(key)
        if collection is None:
            collection = self._collections[key] = Collection(key, owner, attributes, kind)
            self.holdings.link(collection, linked=True)
            if attributes.slices:
                self._collections[attributes.slices[0]].views[attributes.slices[1]] = collection
        elif attributes != collection.attributes:
            self.holdings.link(collection, linked=False)
            collection.attributes = attributes
            self.holdings.link(collection, linked=True)
            self._settler.reconsider_all(collection)
            self.holdings.moved[collection] = None
        self._expiring.pop(key, None)
        if isinstance(attributes.lifetime, float | int):
            self._expiring[key] = now + attributes.lifetime

    def add(self, key: str, chunks: Iterable[DataChunk]) -> None:
        collection = self._collections[key]
        for chunk in chunks:
            datum = self.holdings.enrol(collection, chunk)
            self._settler.evictions[MASTER].pop(chunk.id, None)
            self._reconsider(datum)
            for site, copy in datum.copies.items() if collection.kind is Kind.NAMED else ():
                if copy is Copy.CLAIMED:
                    self._outbox.append(Audit(site, chunk))
            for view in collection.views.values():
                self._settler.send_slices(view, [chunk])

    def remove(self, key: str, chunks: Iterable[DataChunk]) -> None:
        collection = self._collections[key]
        for chunk in chunks:
            if chunk.id in collection.members:
                self._reconsider(self.holdings.withdraw(collection, chunk.id))

    def pin(self, key: str, site: str) -> None:
        """Move a token, and with it all that follows it."""
        token = self._collections[key]
        if token.attributes.pin != site:
            token.attributes = structs.replace(token.attributes, pin=site)
            self.holdings.moved[token] = None

    def drop(self, key: str) -> None:
        """End a collection's life, and that of all which live as long as it does."""
        ending = [self._collections[key]] if key in self._collections else []
        for collection in ending:
            ending += self.holdings.dependants.get(collection.key, ())
        for collection in ending:
            del self._collections[collection.key]
            self.holdings.link(collection, linked=False)
            self.holdings.moved[collection] = None
            self._expiring.pop(collection.key, None)
            if collection.kind is Kind.NAMED:
                self._outbox.append(Dropped(collection.key))
            for data_id in collection.members:
                self._data[data_id].collections.remove(collection)
            self._settler.reconsider_all(collection)

    def tick(self, now: float) -> None:
        for key in [key for key, end in self._expiring.items() if end <= now]:
            self.drop(key)
        for site in [site for site, end in self.wishes.in_grace.items() if end <= now]:
            self.write_off(site)
        for site in [site for site, end in self.wishes.expected.items() if end <= now]:
            del self.wishes.expected[site]
            for datum in self.holdings.at[site]:
                self._reconsider(datum)
        for datum, site in list(self._doubted.items()):
            if not self.depots.resting(site, now):
                del self._doubted[datum]
                if site in self.depots.ready and datum.copies.get(site) is Copy.AWAY:
                    self.stored(site, datum.id)
        for site, datum in self.swarm.overdue(now):
            self.failed(site, datum.id, now)

    def lend(self, site: str, chunks: Iterable[DataChunk]) -> None:
        """Let a site read data, and keep it there, for as long as a run needs it."""
        loans, lent = self._settler.loans[site], self._lent[site]
        for chunk in chunks:
            loans[chunk.id] += 1
            lent[chunk.id] = chunk

    def take_back(self, site: str, chunks: Iterable[DataChunk]) -> None:
        loans = self._settler.loans[site]
        for chunk in chunks:
            loans[chunk.id] -= 1
            if not loans[chunk.id]:
                del loans[chunk.id], self._lent[site][chunk.id]
                if (datum := self._data.get(chunk.id)) and datum.named:
                    self._reconsider(datum)

    def host_up(self, host: Host) -> None:
        if not host.own:
            self.depots.online[host.name] = host

    def room_reported(self, host: Host, room: int) -> None:
        """The first report also says that the host has listed all that it holds."""
        grown, host.room = room > 2 * host.room, room
        if host.own:
            return
        if host.name not in self.depots.ready:
            self.depots.add(host)
            self.wishes.in_grace.pop(host.name, None)
            self.wishes.expected.pop(host.name, None)
            for datum in list(self.holdings.at[host.name]):
                if datum.copies[host.name] is Copy.AWAY:
                    self.lost(host.name, datum.id)
                self._reconsider(datum)
            for collection in self.holdings.named:
                if collection.attributes.replica == EVERY_HOST:
                    self._settler.reconsider_all(collection)
                elif collection.attributes.pin == host.name or host.name in collection.verified:
                    self._settler.reconsider_all(collection)
                    self.holdings.moved[collection] = None
        elif not grown:
            return
        self._settler.reconsider_short()

    def host_down(self, host: Host, now: float) -> None:
        if host.own:
            return
        self.depots.remove(host)
        self.wishes.in_grace[host.name] = now + self._grace
        for datum in list(self.holdings.at[host.name]):
            remembered = datum.named and datum.copies[host.name] in (Copy.VERIFIED, Copy.AWAY)
            self._set(datum, host.name, Copy.AWAY if remembered else None)

    def remember(self, site: str, data_id: str, now: float) -> None:
        """Before a restart, the site had a verified copy."""
        if datum := self._data.get(data_id):
            self.wishes.in_grace[site] = now + self._grace
            self.wishes.expected[site] = now + min(self._grace, _RETURN_SECONDS)
            self._set(datum, site, Copy.AWAY)

    def write_off(self, site: str) -> None:
        """Stop counting on an offline host's return."""
        if self.wishes.in_grace.pop(site, None) is not None:
            for datum in self.holdings.at[site]:
                self._reconsider(datum)

    def set_leaving(self, site: str, leaving: bool) -> None:
        """What exists only on a leaving host is copied elsewhere."""
        if leaving != (site in self.depots.leaving):
            (self.depots.leaving.add if leaving else self.depots.leaving.remove)(site)
            for datum in [*self.holdings.at[site], *self._settler.short]:
                self._reconsider(datum)

    def keep_within(self, site: str, quota: int | None) -> None:
        """Copies beyond an owner's limit are dropped, each once it is safe elsewhere."""
        for datum in self.wishes.shed(site, quota):
            self._reconsider(datum)

    def stranded(self, site: str) -> list[Datum]:
        """What a leaving host still has to hand over."""
        held = (d for d in self.holdings.at[site] if d.copies[site] is not Copy.COMING)
        return [datum for datum in held if datum.holders and self.wishes.is_stranded(datum)]

    def forget(self, site: str) -> None:
        """An offline host will not come back."""
        self.wishes.in_grace.pop(site, None)
        for datum in list(self.holdings.at[site]):
            self._set(datum, site, None)
        for by_site in self.holdings.at, self._lent, self._settler.loans:
            if not by_site.get(site):
                by_site.pop(site, None)
        self.depots.succeeded(site)
        self.swarm.forget_site(site)

    def stored(self, site: str, data_id: str) -> None:
        datum = self._data.get(data_id)
        if datum is None:
            self._settler.evictions[site][data_id] = None
            return
        old = datum.copies.get(site)
        # Even a trusted host's word may have crossed an order to evict.
        believed = site == MASTER or (self.depots.online[site].trusted and not datum.named)
        if old is Copy.COMING and (believed or not datum.named):
            self.depots.succeeded(site)
        if believed or (old is Copy.AWAY and site not in self.depots.ready):
            self._set(datum, site, Copy.VERIFIED)
        elif old in (None, Copy.COMING, Copy.AWAY):
            self._set(datum, site, Copy.CLAIMED)
            if datum.named:
                self._outbox.append(Audit(site, datum.chunk))

    def verified(self, site: str, data_id: str) -> None:
        datum = self._data.get(data_id)
        if datum and datum.copies.get(site) is Copy.CLAIMED:
            self.depots.succeeded(site)
            self._set(datum, site, Copy.VERIFIED)
        elif datum and datum.vouching and site in datum.vouching:
            datum.vouching[site] = True
            self._reconsider(datum)

    def lost(self, site: str, data_id: str) -> None:
        datum = self._data.get(data_id)
        if datum and site in datum.copies:
            counted = datum.copies[site] in (Copy.VERIFIED, Copy.AWAY) and site != MASTER
            final = counted and any(not c.attributes.fault_tolerant for c in datum.collections)
            last = datum.named and datum.holders == [site] != [MASTER]
            if last:  # the trouble may pass, and there is nothing else
                self._doubted[datum] = site
            self._set(datum, site, Copy.AWAY if final or last else None)

    def failed(self, site: str, data_id: str, now: float) -> None:
        """The site could not get the data, or does not have it after all."""
        if self.depots.failed(site, now):
            for datum in self.swarm.queued(site):  # others may be able to take these sooner
                self._set(datum, site, None)
        self.lost(site, data_id)

    def in_motion(self, datum: Datum) -> bool:
        """Whether a decision, a transfer or an audit is still to come."""
        undecided = bool(datum.vouching) or self._settler.is_queued(datum)
        return undecided or any(
            copy in (Copy.COMING, Copy.CLAIMED) for copy in datum.copies.values()
        )

    def holders(self, data_id: str) -> list[str]:
        datum = self._data.get(data_id)
        return datum.holders if datum else []

    def released_to(self, submitter: str | None, data_id: str) -> list[Collection]:
        """Through which collections a submitter (None: any) may read the data."""
        datum = self._data.get(data_id)
        return [
            collection
            for collection in (datum.collections if datum else ())
            if collection.kind is not Kind.WORKING and submitter in (None, collection.owner)
        ]

    def grant(self, site: str, data_id: str) -> DataChunk | None:
        """The data, if the site has been given a reason to hold it."""
        if chunk := self._lent[site].get(data_id):
            return chunk
        datum, part = self._data.get(names.whole(data_id)), names.part_of(data_id)
        if datum and part is None:
            return datum.chunk if self.swarm.is_active(site, datum) else None
        for collection in datum.collections if datum else ():
            if part in collection.views and site in self.wishes.sites(collection.views[part]):
                return collection.members[names.whole(data_id)].slice(part)
        return None

    def instructions(self, now: float) -> list[Instruction]:
        return self._settler.instructions(now)
