"""Keeps placement in step with the catalog's stored data.

A dataset is a file or folder that has attributes of its own, as each user's root has. It is one
collection, with the chunks of every version of all below it that is not in another dataset.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec
from msgspec import msgpack, structs
from twisted.logger import Logger

from bitdew.data import paths
from bitdew.data.attributes import Attributes
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError
from bitdew.wire.api import DataEvent, DatasetStatus
from master.catalog.folders import Row
from master.catalog.memberships import Member, Secrecy
from master.core.data import checking
from master.core.data.holdings import Collection, Copy, Datum, Kind
from master.core.hosts import MASTER
from master.core.instructions import CopyChanged
from master.storage.catalog import FileCatalog
from master.storage.feeds import Feeds
from master.storage.leases import Leases
from master.storage.upkeep import Upkeep

if TYPE_CHECKING:
    from master.hub import Hub

_DISK_RETRY_SECONDS = 5

log = Logger()


class Dataset(msgspec.Struct):
    id: int  # of its row in `files`
    owner: str
    name: str  # its path; empty for the root
    attributes: Attributes  # as the user gave them: with names, where placement has keys
    expires: float | None = None
    filename: bytes = b""  # what a single file was called when it was put
    origin: str | None = None
    offsets: dict[str, int] = {}  # where the origin has each chunk

    @property
    def key(self) -> str:
        return f"data/{self.id}"


class Datasets:
    def __init__(self, hub: "Hub") -> None:
        self._hub = hub
        self._placement = hub.placement
        self._by_key: dict[str, Dataset] = {}
        self._by_owner: defaultdict[str, dict[str, Dataset]] = defaultdict(dict)
        self._changed: dict[int, Dataset | None] = {}
        self._leased: list[tuple[int, str, list[DataChunk]]] = []
        self.catalog = FileCatalog(
            hub.journal.read("PRAGMA database_list")[0][2], durable=hub.durable
        )
        self.feeds = Feeds()
        self.leases = Leases(hub)
        self.upkeep = Upkeep(hub, self)

    def restore(self) -> None:
        db = self.catalog.db
        for (settings,) in db.execute("SELECT settings FROM datasets"):
            dataset = msgpack.decode(settings, type=Dataset)
            self._changed[dataset.id] = dataset
        self._apply()
        for data_id, host in db.execute("SELECT id, host FROM copies").fetchall():
            self._placement.remember(host, data_id, self._hub.now())
        self.upkeep.start()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """A transaction. Placement learns of it only once it is on disk."""
        try:
            with self.catalog.atomic():
                yield
        except BaseException:
            self._changed.clear()
            self._leased.clear()
            raise
        self._apply()

    def of(self, owner: str) -> dict[str, Dataset]:
        return self._by_owner[owner]

    def get(self, number: int) -> Dataset | None:
        return self._by_key.get(f"data/{number}")

    def governing(self, row: Row) -> Dataset:
        dataset = self._changed.get(row.dataset) or self.get(row.dataset)
        assert dataset
        return dataset

    def home(self, owner: str) -> Row:
        """The user's root, which is made on first use. Not for use in a transaction."""
        if "" not in self._by_owner[owner]:
            with self.changing():
                row = self.catalog.folders.insert(Row(0, 0, owner.encode(), 0, 0))
                self.save(Dataset(row.id, owner, "", Attributes(master_copy=True)))
        return self.row(self._by_owner[owner][""])

    def row(self, dataset: Dataset) -> Row:
        row = self.catalog.folders.get(dataset.id)
        assert row
        return row

    def save(self, dataset: Dataset) -> None:
        """In a transaction."""
        old, secrecy = (
            self._changed.get(dataset.id) or self.get(dataset.id),
            Secrecy.of(dataset.attributes),
        )
        before = Secrecy.of((old or dataset).attributes)
        self.catalog.db.execute(
            "INSERT OR REPLACE INTO datasets VALUES (?, ?, ?, ?)",
            [dataset.id, self.row(dataset).home, secrecy, msgpack.encode(dataset)],
        )
        if old is None or before != secrecy:
            self.catalog.memberships.review_secrecy(dataset.id, before, secrecy)
        self._changed[dataset.id] = dataset

    def ending_with(self, owner: str, name: str) -> list[Dataset]:
        """The datasets that go if a path does: those in it, and those that live as long as they."""
        named = self._by_owner[owner].values()
        ending = {d.name: d for d in named if paths.within(d.name, name)}
        while more := [
            d.name for d in named if d.attributes.lifetime in ending and d.name not in ending
        ]:
            ending |= {d.name: d for d in named if any(paths.within(d.name, m) for m in more)}
        return list(ending.values())

    def end(self, ending: list[Dataset]) -> None:
        """In a transaction. Their files are left for the upkeep to delete."""
        catalog, owners = self.catalog, {dataset.id: dataset.owner for dataset in ending}
        catalog.memberships.settle()
        for row in filter(None, map(catalog.folders.get, self.leases.on if ending else ())):
            if row.dataset in owners:
                self._leased.append((row.id, owners[row.dataset], catalog.versions.chunks(row)))
        for dataset in ending:
            catalog.folders.link(dataset.id, None)
            catalog.memberships.drop(dataset.id)
            catalog.db.execute("DELETE FROM datasets WHERE id = ?", [dataset.id])
            self._changed[dataset.id] = None

    def dropped(self, key: str) -> None:
        """Placement has ended a collection, perhaps because its time was up."""
        if dataset := self._by_key.get(key):
            try:
                with self.changing():
                    self.end(self.ending_with(dataset.owner, dataset.name))
            except BitdewError as error:
                log.error("cannot remove {name}: {error}", name=dataset.name, error=error)
                self._hub.reactor.callLater(_DISK_RETRY_SECONDS, self.dropped, key)

    def status(self, dataset: Dataset) -> DatasetStatus:
        return self.status_of(dataset.name or "/", self.row(dataset), None)

    def status_of(self, name: str, row: Row, chunks: list[str] | None) -> DatasetStatus:
        """Of some of a dataset's chunks, or of all."""
        dataset = self.governing(row)
        collection = self._placement.holdings.collections[dataset.key]
        if chunks is not None:
            collection = self._narrowed(collection, chunks)
        replicas = checking.live_replicas(self._placement, collection)
        unmet = checking.unmet(self._placement, collection, replicas)
        if not unmet and _mixed_key(dataset) in self._placement.holdings.collections:
            mixed = any(member.mixed for member in self.catalog.memberships.loose(dataset.id))
            unmet = "small files are being packed apart from their neighbours" if mixed else None
        return DatasetStatus(
            name,
            row.size,
            row.files,
            len(collection.members),
            replicas,
            {site: count for site, count in sorted(collection.verified.items()) if site != MASTER},
            collection.verified[MASTER],
            dataset.attributes,
            dataset.expires,
            unmet,
        )

    def is_private(self, chunk: DataChunk, owner: str) -> bool:
        named = [c for c in self._placement.released_to(owner, chunk.id) if c.kind is Kind.NAMED]
        return bool(named) and all(collection.attributes.private for collection in named)

    def any_private(self, owner: str, names: Iterable[str]) -> bool:
        """Whether one of the paths is private, or has private data in it."""
        private = [d.name for d in self._by_owner[owner].values() if d.attributes.private]
        return any(paths.overlap(name, other) for name in names for other in private)

    def origin(self, datum: Datum, *, trusted: bool) -> tuple[str, int] | None:
        """A URL opens the whole of its data, so one shared chunk must not give it away."""
        named = [self._by_key[c.key] for c in datum.collections if c.key in self._by_key]
        for dataset in named if len({c.owner for c in datum.collections}) == 1 else ():
            wish, offset = dataset.attributes, dataset.offsets.get(datum.id)
            shown = wish.protocol.from_source and trusted >= wish.private
            if dataset.origin and shown and offset is not None:
                return dataset.origin, offset
        return None

    def copy_changed(self, change: CopyChanged) -> None:
        if dataset := self._by_key.get(change.collection):
            statement = "DELETE FROM copies WHERE dataset = ? AND id = ? AND host = ?"
            if change.remembered:
                statement = "INSERT OR IGNORE INTO copies VALUES (?, ?, ?)"
            self._hub.journal.write(statement, change.collection, change.data_id, change.site)
            if change.gained:
                kind = "arrived" if change.gained > 0 else "left"
                event = DataEvent(kind, dataset.name or "/", change.site, change.data_id)
                self.feeds.announce(dataset.owner, event)

    def _apply(self) -> None:
        changed, self._changed = self._changed, {}
        memberships, before = self.catalog.memberships, {n: self.get(n) for n in changed}
        for old in filter(None, before.values()):
            del self._by_key[old.key], self._by_owner[old.owner][old.name]
        for kept in filter(None, changed.values()):
            self._by_key[kept.key] = self._by_owner[kept.owner][kept.name] = kept
        while self._leased:
            self.leases.outlive_dataset(*self._leased.pop())
        for number, new in changed.items():
            was = before[number]
            self._announce(was, new)
            if new:
                self._declare(new)
                if was is None or Secrecy.of(was.attributes) != Secrecy.of(new.attributes):
                    for member in memberships.of(number):
                        self._enrol(new, member.chunk.id, member)
            elif was:
                self._placement.drop(was.key)
                self._hub.journal.write("DELETE FROM copies WHERE dataset = ?", was.key)
        touched, memberships.touched = memberships.touched, {}
        for number, chunk in touched:
            if dataset := self.get(number):
                self._enrol(dataset, chunk, memberships.get(number, chunk))
        self._hub.poke()

    def _announce(self, old: Dataset | None, new: Dataset | None) -> None:
        if (old and old.name) != (new and new.name):
            for kind, dataset in ("removed", old), ("created", new):
                if dataset and dataset.name:
                    self.feeds.announce(dataset.owner, DataEvent(kind, dataset.name))

    def _declare(self, dataset: Dataset) -> None:
        wish, named = dataset.attributes, self._by_owner[dataset.owner]

        def key(name: str) -> str:
            return named[name].key if name in named else "data/expired"

        lifetime: str | float | None = None
        if isinstance(wish.lifetime, str):
            lifetime = key(wish.lifetime)
        elif dataset.expires is not None:
            lifetime = dataset.expires - time.time()
        placed = structs.replace(
            wish, affinity=wish.affinity and key(wish.affinity), lifetime=lifetime
        )
        self._placement.declare(dataset.key, dataset.owner, placed, self._hub.now(), Kind.NAMED)

    def _enrol(self, dataset: Dataset, chunk: str, member: Member | None) -> None:
        """A chunk with bytes more secret than the dataset's own stays at the master."""
        placement, collections = self._placement, self._placement.holdings.collections
        if dataset.key not in collections:  # its time is up
            return
        wanted = member and dataset.key
        if member and member.mixed > Secrecy.of(dataset.attributes):
            wanted = _mixed_key(dataset)
            apart = Attributes(private=True, master_copy=True, lifetime=dataset.key)
            placement.declare(wanted, dataset.owner, apart, self._hub.now(), Kind.RELEASED)
        for key in dataset.key, _mixed_key(dataset):
            held = collections[key].members.get(chunk) if key in collections else None
            if member and key == wanted and not held:
                placement.add(key, [member.chunk])
            elif key != wanted and held:
                placement.remove(key, [held])
        if member and member.loose:
            self.upkeep.untidy[dataset.id] = None

    def _narrowed(self, whole: Collection, chunks: list[str]) -> Collection:
        members = {chunk: whole.members[chunk] for chunk in chunks if chunk in whole.members}
        data = self._placement.holdings.data
        copies = [each for chunk in members for each in data[chunk].copies.items()]
        return Collection(
            whole.key,
            whole.owner,
            whole.attributes,
            whole.kind,
            members,
            placed=Counter(site for site, _ in copies),
            verified=Counter(site for site, copy in copies if copy is Copy.VERIFIED),
        )


def _mixed_key(dataset: Dataset) -> str:
    return f"{dataset.key}/mixed"
