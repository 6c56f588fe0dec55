"""What collections there are, and which site has what."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import Enum, IntEnum

from bitdew.data.attributes import Attributes
from bitdew.data.names import DataChunk
from master.core.hosts import MASTER
from master.core.instructions import CopyChanged, Instruction


class Kind(Enum):
    WORKING = 0  # a running job's: its copies stay where they are, and no client reads it
    RELEASED = 1  # an upload or an output
    NAMED = 2  # put by a user: its copies are audited, remembered and reported


class Copy(IntEnum):
    COMING = 0
    AWAY = 1  # verified, on a host that is offline
    CLAIMED = 2
    VERIFIED = 3


@dataclass(eq=False, slots=True)
class Collection:
    key: str
    owner: str
    attributes: Attributes
    kind: Kind
    members: dict[str, DataChunk] = field(default_factory=dict)
    views: dict[int, "Collection"] = field(default_factory=dict)
    placed: Counter[str] = field(default_factory=Counter)  # copies on a site, in any state
    verified: Counter[str] = field(default_factory=Counter)


@dataclass(eq=False, slots=True)
class Datum:
    id: str
    collections: list[Collection] = field(default_factory=list)
    copies: dict[str, Copy] = field(default_factory=dict)
    vouching: dict[str, bool] | None = None  # the copies that stay, audited before others go

    @property
    def holders(self) -> list[str]:
        return [site for site, copy in self.copies.items() if copy >= Copy.CLAIMED]

    @property
    def named(self) -> bool:
        return any(collection.kind is Kind.NAMED for collection in self.collections)

    @property
    def needed(self) -> bool:
        """A job's root collection only keeps data in place, for the rare case of backtracking."""
        return any(c.kind is not Kind.WORKING or c.attributes.lifetime for c in self.collections)

    @property
    def chunk(self) -> DataChunk:
        """A size in a job's collections may be one volunteer's word: it is only an upper bound."""
        known = [c for c in self.collections if c.kind is not Kind.WORKING] or self.collections
        return max((c.members[self.id] for c in known), key=lambda chunk: chunk.size)


class Holdings:
    def __init__(self, outbox: list[Instruction]) -> None:
        self._outbox = outbox
        self.collections: dict[str, Collection] = {}
        self.named: list[Collection] = []
        self.dependants: defaultdict[str, dict[Collection, None]] = defaultdict(dict)
        self.followers: defaultdict[str, dict[Collection, None]] = defaultdict(dict)
        self.data: dict[str, Datum] = {}
        self.at: defaultdict[str, dict[Datum, None]] = defaultdict(dict)
        self.changed: dict[str, None] = {}
        """Data that gained or lost a holder. The reader empties it."""
        self.moved: dict[Collection, None] = {}
        """Collections that reached or left a site. The reader empties it."""

    def link(self, collection: Collection, *, linked: bool) -> None:
        attributes = collection.attributes
        if collection.kind is Kind.NAMED:
            (self.named.append if linked else self.named.remove)(collection)
        for table, key in (
            (self.followers, attributes.affinity),
            (self.dependants, attributes.lifetime),
        ):
            if isinstance(key, str) and linked:
                table[key][collection] = None
            elif isinstance(key, str):
                del table[key][collection]
                if not table[key]:
                    del table[key]

    def enrol(self, collection: Collection, chunk: DataChunk) -> Datum:
        datum = self.data.get(chunk.id) or self.data.setdefault(chunk.id, Datum(chunk.id))
        if chunk.id not in collection.members:
            datum.collections.append(collection)
            for site, copy in datum.copies.items():
                self._count(collection, datum, site, None, copy)
        collection.members[chunk.id] = chunk
        return datum

    def withdraw(self, collection: Collection, data_id: str) -> Datum:
        datum = self.data[data_id]
        del collection.members[data_id]
        datum.collections.remove(collection)
        for site, copy in datum.copies.items():
            self._count(collection, datum, site, copy, None)
        return datum

    def set_copy(self, datum: Datum, site: str, new: Copy | None) -> None:
        old = datum.copies.get(site)
        if new is old:
            return
        if datum.vouching and site in datum.vouching:
            datum.vouching = None
        if new is None:
            del datum.copies[site], self.at[site][datum]
        else:
            datum.copies[site], self.at[site][datum] = new, None
        if (old in _HELD) != (new in _HELD):
            self.changed[datum.id] = None
        for collection in datum.collections:
            self._count(collection, datum, site, old, new)

    def _count(
        self, collection: Collection, datum: Datum, site: str, old: Copy | None, new: Copy | None
    ) -> None:
        collection.placed[site] += (new is not None) - (old is not None)
        gained = (new is Copy.VERIFIED) - (old is Copy.VERIFIED)
        if gained:
            collection.verified[site] += gained
            if collection.verified[site] == (gained > 0):
                self.moved[collection] = None
            if not collection.verified[site]:
                del collection.verified[site]
        forgotten = old is Copy.AWAY and new is not Copy.VERIFIED
        if collection.kind is Kind.NAMED and site != MASTER and (gained or forgotten):
            remembered = new in (Copy.AWAY, Copy.VERIFIED)
            self._outbox.append(CopyChanged(collection.key, datum.id, site, gained, remembered))


_HELD = (Copy.CLAIMED, Copy.VERIFIED)
