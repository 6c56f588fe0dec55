"""The data scheduler: turns attributes into transfers, permissions and clean-up."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from random import Random

from bitdew.data import names
from bitdew.data.attributes import Attributes
from bitdew.data.names import DataChunk
from bitdew.wire.messages import Evict, Fetch, pages
from master.core.hosts import MASTER, Host
from master.core.instructions import Instruction, Send

_REPLICAS_UNDER_WAY = 4  # for each host


@dataclass(eq=False, slots=True)
class Collection:
    key: str
    owner: str
    attributes: Attributes
    expires: float | None = None
    members: dict[str, DataChunk] = field(default_factory=dict)
    followers: list["Collection"] = field(default_factory=list)
    dependants: list["Collection"] = field(default_factory=list)
    views: dict[int, "Collection"] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Datum:
    collections: list[Collection] = field(default_factory=list)
    holders: dict[str, None] = field(default_factory=dict)
    coming: dict[str, None] = field(default_factory=dict)


class Placement:
    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._collections: dict[str, Collection] = {}
        self._expiring: dict[str, Collection] = {}
        self._data: dict[str, Datum] = {}
        self._hosts: dict[str, Host] = {}
        self._held: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._coming: defaultdict[str, dict[str, DataChunk]] = defaultdict(dict)
        self._loans: defaultdict[str, Counter[DataChunk]] = defaultdict(Counter)
        self._lent: defaultdict[str, dict[str, DataChunk]] = defaultdict(dict)
        self._short_of_copies: dict[str, None] = {}
        self._fetches: defaultdict[tuple[str, str], list[DataChunk]] = defaultdict(list)
        self._evictions: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self.changed: dict[str, None] = {}
        """Data that gained or lost a holder. The reader empties it."""

    def declare(self, key: str, owner: str, attributes: Attributes, now: float) -> None:
        """Create a collection; for one that exists, start its lifetime again."""
        collection = self._collections.get(key)
        if collection is None:
            collection = self._collections[key] = Collection(key, owner, attributes)
            if attributes.affinity:
                self._collections[attributes.affinity].followers.append(collection)
            if attributes.slices:
                self._collections[attributes.slices[0]].views[attributes.slices[1]] = collection
            if isinstance(attributes.lifetime, str):
                self._collections[attributes.lifetime].dependants.append(collection)
        if isinstance(attributes.lifetime, float | int):
            collection.expires = now + attributes.lifetime
            self._expiring[key] = collection

    def add(self, key: str, chunks: Iterable[DataChunk]) -> None:
        collection = self._collections[key]
        for chunk in chunks:
            if chunk.id not in collection.members:
                self._data.setdefault(chunk.id, Datum()).collections.append(collection)
                self._evictions[MASTER].pop(chunk.id, None)
            collection.members[chunk.id] = chunk
            self._send_member(collection, chunk)
            for part, view in collection.views.items():
                self._send_slice(view, chunk, part)

    def pin(self, key: str, site: str) -> None:
        """Move a token, and with it all that follows it."""
        token = self._collections[key]
        if token.attributes.pin != site:
            token.attributes = Attributes(pin=site, lifetime=token.attributes.lifetime)
            for collection in token.followers:
                for chunk in collection.members.values():
                    self._send_member(collection, chunk)
                if source := collection.attributes.slices:
                    for item in self._collections[source[0]].members.values():
                        self._send_slice(collection, item, source[1])

    def drop(self, key: str) -> None:
        """End a collection's life, and that of all which live as long as it does."""
        ending = [self._collections[key]] if key in self._collections else []
        for collection in ending:
            ending += [c for c in collection.dependants if c.key in self._collections]
        for collection in ending:
            for data_id in collection.members:
                self._data[data_id].collections.remove(collection)
        for collection in ending:
            del self._collections[collection.key]
            self._expiring.pop(collection.key, None)
        for data_id in dict.fromkeys(i for collection in ending for i in collection.members):
            self._trim(data_id)

    def expire(self, now: float) -> None:
        for collection in list(self._expiring.values()):
            if collection.expires is not None and collection.expires <= now:
                self.drop(collection.key)

    def lend(self, site: str, chunks: Iterable[DataChunk]) -> None:
        """Let a site read data, and keep it there, for as long as a run needs it."""
        loans, lent = self._loans[site], self._lent[site]
        for chunk in chunks:
            loans[chunk] += 1
            lent[chunk.id] = chunk

    def take_back(self, site: str, chunks: Iterable[DataChunk]) -> None:
        loans = self._loans[site]
        for chunk in chunks:
            loans[chunk] -= 1
            if not loans[chunk]:
                del loans[chunk]
                self._lent[site].pop(chunk.id, None)

    def host_up(self, host: Host) -> None:
        if not host.own:
            self._hosts[host.name] = host

    def host_down(self, host: Host) -> None:
        if self._hosts.pop(host.name, None):
            for data_id in [*self._held[host.name], *self._coming[host.name]]:
                self.lost(host.name, data_id)
            for table in self._held, self._coming, self._loans, self._lent:
                table.pop(host.name, None)

    def stored(self, site: str, data_id: str) -> None:
        datum = self._data.get(data_id)
        if datum is None:
            self._evictions[site][data_id] = None
        elif site not in datum.holders:
            was_lost = not datum.holders
            datum.holders[site] = self._held[site][data_id] = self.changed[data_id] = None
            self._arrived(datum, site, data_id)
            for collection in datum.collections if was_lost else ():
                self._send_member(collection, collection.members[data_id])

    def lost(self, site: str, data_id: str) -> None:
        if datum := self._data.get(data_id):
            self._arrived(datum, site, data_id)
            if site in datum.holders:
                del datum.holders[site], self._held[site][data_id]
                self.changed[data_id] = None
            if any(collection.attributes.replica for collection in datum.collections):
                self._short_of_copies[data_id] = None

    def holders(self, data_id: str) -> Iterable[str]:
        datum = self._data.get(data_id)
        return datum.holders.keys() if datum else ()

    def owners(self, data_id: str) -> set[str]:
        """The submitters in whose collections the data is."""
        datum = self._data.get(data_id)
        return {collection.owner for collection in datum.collections} if datum else set()

    def released_to(self, submitter: str | None, data_id: str) -> bool:
        """Whether a submitter (None: any) may have the data: a running job's is not yet theirs."""
        datum = self._data.get(data_id)
        return datum is not None and any(
            collection.attributes.pin == MASTER and submitter in (None, collection.owner)
            for collection in datum.collections
        )

    def grant(self, site: str, data_id: str) -> DataChunk | None:
        """The data, if the site has been given a reason to hold it."""
        if chunk := self._lent[site].get(data_id) or self._coming[site].get(data_id):
            return chunk
        item, part = names.whole(data_id), names.part_of(data_id)
        if part is not None and (datum := self._data.get(item)):
            for collection in datum.collections:
                if part in collection.views and self._site_of(collection.views[part]) == site:
                    return collection.members[item].slice(part)
        return None

    def instructions(self) -> list[Instruction]:
        self._replicate()
        sends: list[Instruction] = []
        for site, doomed in self._evictions.items():
            sends += [Send(site, Evict(page)) for page in pages(list(doomed))]
        for (site, job), chunks in self._fetches.items():
            sends += [Send(site, Fetch(page, job)) for page in pages(chunks)]
        self._evictions.clear()
        self._fetches.clear()
        return sends

    def _site_of(self, collection: Collection) -> str | None:
        if leader := collection.attributes.affinity:
            return self._site_of(self._collections[leader])
        site = collection.attributes.pin
        return site if site == MASTER or site in self._hosts else None

    def _send_member(self, collection: Collection, chunk: DataChunk) -> None:
        datum = self._data[chunk.id]
        if collection.attributes.replica:
            self._short_of_copies[chunk.id] = None
        if datum.holders and (site := self._site_of(collection)):
            self._send(datum, chunk, site)

    def _send(self, datum: Datum, chunk: DataChunk, site: str) -> None:
        if site not in datum.holders and site not in datum.coming:
            datum.coming[site] = None
            self._coming[site][chunk.id] = chunk
            self._fetches[site, ""].append(chunk)

    def _send_slice(self, view: Collection, item: DataChunk, part: int) -> None:
        site = self._site_of(view)
        if site and site not in self._data[item.id].holders:
            self._fetches[site, str(view.attributes.lifetime)].append(item.slice(part))

    def _arrived(self, datum: Datum, site: str, data_id: str) -> None:
        datum.coming.pop(site, None)
        self._coming[site].pop(data_id, None)

    def _replicate(self) -> None:
        if not self._short_of_copies:
            return
        free = [h for h in self._hosts.values() if len(self._coming[h.name]) < _REPLICAS_UNDER_WAY]
        for data_id in list(self._short_of_copies):
            if not free:
                break
            if self._copy(data_id, free):
                del self._short_of_copies[data_id]

    def _copy(self, data_id: str, free: list[Host]) -> bool:
        """Send out the copies that can go now; says whether that makes enough."""
        datum = self._data.get(data_id)
        if datum is None:
            return True
        wish = max(datum.collections, key=lambda collection: collection.attributes.replica)
        sites = {site for site in (*datum.holders, *datum.coming) if site != MASTER}
        private = wish.attributes.private
        while len(sites) < wish.attributes.replica:
            owners = {self._hosts[site].owner for site in sites}
            able = [h for h in free if h.name not in sites and h.trusted >= private]
            if any(h.owner not in owners and h.trusted >= private for h in self._hosts.values()):
                able = [host for host in able if host.owner not in owners]
            if not able or not datum.holders:
                return False
            host = self._rng.choice(able)
            self._send(datum, wish.members[data_id], host.name)
            sites.add(host.name)
            if len(self._coming[host.name]) >= _REPLICAS_UNDER_WAY:
                free.remove(host)
        return True

    def _trim(self, data_id: str) -> None:
        """Evict what no collection wants any more, and the spare copies of the master's data."""
        datum = self._data[data_id]
        if any(self._site_of(collection) != MASTER for collection in datum.collections):
            return
        spare = [*datum.holders, *datum.coming] if datum.collections else [MASTER, *datum.holders]
        for site in spare:
            if not datum.collections or (site != MASTER and MASTER in datum.holders):
                self._evictions[site][data_id] = None
                self.lost(site, data_id)
        if not datum.collections:
            for site in list(datum.coming):
                self._arrived(datum, site, data_id)
            del self._data[data_id]
