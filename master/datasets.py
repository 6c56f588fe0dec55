"""Data that users put under a name: its attributes, its place in the catalog, its events."""

import secrets
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate, islice
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import msgpack, structs

from bitdew.data.attributes import Attributes
from bitdew.data.manifests import Manifest, dataset_name
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError
from bitdew.jobs.spec import Certify
from bitdew.wire.api import DataEvent, DatasetStatus, Events, Naming
from master.core.data import checking
from master.core.data.holdings import Datum, Kind
from master.core.hosts import MASTER
from master.core.instructions import CopyChanged

if TYPE_CHECKING:
    from master.hub import Hub

_EVENTS_KEPT = 100_000
_EVENTS_PER_ANSWER = 10_000


class Dataset(msgspec.Struct):
    owner: str
    name: str
    attributes: Attributes  # as the user gave them: with names, where placement has keys
    expires: float | None
    size: int
    files: int
    origin: str | None


@dataclass
class _Feed:
    events: deque[DataEvent] = field(default_factory=lambda: deque(maxlen=_EVENTS_KEPT))
    count: int = 0


def _key(owner: str, name: str) -> str:
    return f"data\n{owner}\n{name}"


class Datasets:
    def __init__(self, hub: "Hub") -> None:
        self._hub = hub
        self._placement = hub.placement
        self._by_key: dict[str, Dataset] = {}
        self._by_owner: defaultdict[str, dict[str, Dataset]] = defaultdict(dict)
        self._offsets: dict[str, dict[str, int]] = {}
        self._feeds: defaultdict[str, _Feed] = defaultdict(_Feed)
        self._epoch = secrets.randbits(62)

    def restore(self) -> None:
        journal = self._hub.journal
        for settings, manifest in journal.read("SELECT settings, manifest FROM datasets"):
            self._place(
                msgpack.decode(settings, type=Dataset), msgpack.decode(manifest, type=Manifest)
            )
        for data_id, host in journal.read("SELECT id, host FROM copies"):
            self._placement.remember(host, data_id, self._hub.now())

    def vet(self, owner: str, naming: Naming, hosts: Mapping[str, bool]) -> Dataset:
        name, wish, manifest = dataset_name(naming.name), naming.attributes, naming.manifest
        manifest.check()
        if name in self._by_owner[owner]:
            raise BitdewError(f"there is already data named {name}: `bitdew rm` it first")
        files = len(manifest.entries)
        dataset = Dataset(owner, name, wish, _expiry(wish), manifest.size, files, manifest.origin)
        self._check(dataset, len(set(manifest.chunks)), hosts)
        self._hub.check_uploaded(manifest.chunks, owner)
        return dataset

    async def create(self, owner: str, naming: Naming, hosts: Mapping[str, bool]) -> None:
        manifest = naming.manifest
        self.vet(owner, naming, hosts)
        await self._hub.sync(manifest.chunks)
        dataset = self.vet(owner, naming, hosts)  # much may have happened meanwhile
        key = _key(owner, dataset.name)
        with self._hub.journal.at_once():
            self._hub.journal.write(
                "INSERT INTO datasets VALUES (?, ?, ?)",
                key,
                msgpack.encode(dataset),
                msgpack.encode(manifest),
            )
        self._announce(owner, DataEvent("created", dataset.name))
        self._place(dataset, manifest)
        self._hub.poke()

    def change(self, old: Dataset, changes: dict[str, Any], hosts: Mapping[str, bool]) -> None:
        try:
            wish = msgspec.convert(structs.asdict(old.attributes) | changes, Attributes)
        except msgspec.ValidationError as error:
            raise BitdewError(f"bad attribute: {error}") from None
        expires = _expiry(wish) if "lifetime" in changes else old.expires
        new, key = structs.replace(old, attributes=wish, expires=expires), _key(old.owner, old.name)
        members = self._placement.holdings.collections[key].members
        self._check(new, len(members), hosts, old)
        for job in self._hub.scheduler.jobs.values() if wish.private else ():
            if job.spec.certify is not Certify.TRUSTED and (
                not job.uploaded.isdisjoint(members)
                or (job.record.submitter == old.owner and old.name in job.names)
            ):
                raise BitdewError(
                    f"job {job.spec.id} is sending this data to volunteers: cancel it first"
                )
        with self._hub.journal.at_once():
            self._hub.journal.write(
                "UPDATE datasets SET settings = ? WHERE key = ?", msgpack.encode(new), key
            )
        self._place(new, None)
        self._hub.act()

    def remove(self, dataset: Dataset) -> None:
        named, ending = self._by_owner[dataset.owner], [dataset.name]
        for name in ending:
            ending += [other.name for other in named.values() if other.attributes.lifetime == name]
        for other in named.values():
            if (leader := other.attributes.affinity) in ending and other.name not in ending:
                raise BitdewError(f"{other.name} follows {leader}: change or remove it first")
        self._placement.drop(_key(dataset.owner, dataset.name))
        self._hub.act()
        self._hub.journal.commit()

    def of(self, owner: str) -> dict[str, Dataset]:
        return self._by_owner[owner]

    def manifest(self, dataset: Dataset) -> msgspec.Raw:
        key = _key(dataset.owner, dataset.name)
        return msgspec.Raw(
            self._hub.journal.read("SELECT manifest FROM datasets WHERE key = ?", key)[0][0]
        )

    def status(self, dataset: Dataset) -> DatasetStatus:
        collection = self._placement.holdings.collections[_key(dataset.owner, dataset.name)]
        replicas = checking.live_replicas(self._placement, collection)
        return DatasetStatus(
            dataset.name,
            dataset.size,
            dataset.files,
            len(collection.members),
            replicas,
            {site: count for site, count in sorted(collection.verified.items()) if site != MASTER},
            collection.verified[MASTER],
            dataset.attributes,
            dataset.expires,
            checking.unmet(self._placement, collection, replicas),
        )

    def is_private(self, chunk: DataChunk, owner: str) -> bool:
        named = [c for c in self._placement.released_to(owner, chunk.id) if c.kind is Kind.NAMED]
        return bool(named) and all(collection.attributes.private for collection in named)

    def origin(self, datum: Datum, *, trusted: bool) -> tuple[str, int] | None:
        """A URL opens the whole of its data, so one shared chunk must not give it away."""
        named = [self._by_key[c.key] for c in datum.collections if c.key in self._by_key]
        for dataset in named if len({c.owner for c in datum.collections}) == 1 else ():
            wish = dataset.attributes
            if dataset.origin and wish.protocol.from_source and trusted >= wish.private:
                return dataset.origin, self._offsets[_key(dataset.owner, dataset.name)][datum.id]
        return None

    def events(self, owner: str, cursor: tuple[int, int] | None) -> Events:
        feed = self._feeds[owner]
        epoch, seen = cursor or (self._epoch, feed.count)
        behind = feed.count - seen
        if epoch != self._epoch or not 0 <= behind <= len(feed.events):
            raise BitdewError(
                "events were missed: the master restarted, or they were read too slowly"
            )
        events = list(islice(reversed(feed.events), behind))[::-1][:_EVENTS_PER_ANSWER]
        return Events(events, (epoch, seen + len(events)))

    def copy_changed(self, change: CopyChanged) -> None:
        if dataset := self._by_key.get(change.collection):
            statement = "DELETE FROM copies WHERE dataset = ? AND id = ? AND host = ?"
            if change.remembered:
                statement = "INSERT OR IGNORE INTO copies VALUES (?, ?, ?)"
            self._hub.journal.write(statement, change.collection, change.data_id, change.site)
            if change.gained:
                kind = "arrived" if change.gained > 0 else "left"
                self._announce(
                    dataset.owner, DataEvent(kind, dataset.name, change.site, change.data_id)
                )

    def dropped(self, key: str) -> None:
        dataset = self._by_key.pop(key)
        del self._by_owner[dataset.owner][dataset.name]
        self._offsets.pop(key, None)
        self._hub.journal.write("DELETE FROM datasets WHERE key = ?", key)
        self._hub.journal.write("DELETE FROM copies WHERE dataset = ?", key)
        self._announce(dataset.owner, DataEvent("removed", dataset.name))

    def _announce(self, owner: str, event: DataEvent) -> None:
        self._feeds[owner].events.append(event)
        self._feeds[owner].count += 1

    def _check(
        self, dataset: Dataset, chunks: int, hosts: Mapping[str, bool], old: Dataset | None = None
    ) -> None:
        named = {name: other.attributes for name, other in self._by_owner[dataset.owner].items()}
        named[dataset.name] = wish = dataset.attributes
        # What it follows may have expired, or its host been banned: that forbids no other change.
        if old and wish.affinity and wish.affinity == old.attributes.affinity:
            named.setdefault(wish.affinity, Attributes(replica=1, private=True))
        if old and wish.pin and wish.pin == old.attributes.pin:
            hosts = {wish.pin: True, **hosts}
        if fault := checking.contradiction(dataset.name, chunks, named, hosts):
            raise BitdewError(fault)
        if dataset.attributes.protocol.from_source and not dataset.origin:
            raise BitdewError(
                f"protocol={dataset.attributes.protocol} needs data that was put from such a URL, "
                "with that protocol"
            )

    def _place(self, dataset: Dataset, manifest: Manifest | None) -> None:
        owner, wish, key = dataset.owner, dataset.attributes, _key(dataset.owner, dataset.name)
        self._by_key[key] = self._by_owner[owner][dataset.name] = dataset
        lifetime: str | float | None = None
        if isinstance(wish.lifetime, str):
            lifetime = _key(owner, wish.lifetime)
        elif dataset.expires is not None:
            lifetime = dataset.expires - time.time()
        affinity = wish.affinity and _key(owner, wish.affinity)
        placed = structs.replace(wish, affinity=affinity, lifetime=lifetime)
        self._placement.declare(key, owner, placed, self._hub.now(), Kind.NAMED)
        if manifest:
            self._placement.add(key, manifest.chunks)
        if manifest and manifest.origin:
            starts = accumulate((chunk.size for chunk in manifest.chunks), initial=0)
            self._offsets[key] = {
                c.id: start for c, start in zip(manifest.chunks, starts, strict=False)
            }


def _expiry(wish: Attributes) -> float | None:
    return time.time() + wish.lifetime if isinstance(wish.lifetime, float | int) else None
