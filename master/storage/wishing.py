"""Gives files and folders attributes, and refuses those that contradict each other."""

import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import structs

from bitdew.data import paths
from bitdew.data.attributes import Attributes, Protocol
from bitdew.data.errors import Forbidden
from bitdew.data.manifests import dataset_name
from bitdew.errors import BitdewError
from bitdew.jobs.spec import Certify
from master.catalog.folders import Row
from master.core.data import checking
from master.datasets import Dataset

if TYPE_CHECKING:
    from master.hub import Hub

Hosts = Callable[[], Mapping[str, bool]]  # who may be pinned to, and whether they are trusted


def amended(dataset: Dataset, changes: dict[str, Any]) -> Dataset:
    try:
        wish = msgspec.convert(structs.asdict(dataset.attributes) | changes, Attributes)
    except msgspec.ValidationError as error:
        raise BitdewError(f"bad attribute: {error}") from None
    expires = dataset.expires
    if "lifetime" in changes:
        expires = time.time() + wish.lifetime if isinstance(wish.lifetime, float | int) else None
    return structs.replace(dataset, attributes=wish, expires=expires)


def inherited(governor: Dataset, number: int, name: str) -> Dataset:
    """It needs no lifetime, since it goes with its folder."""
    wish = governor.attributes
    protocol = Protocol.PEERS if wish.protocol.from_source else wish.protocol
    wish = structs.replace(wish, lifetime=None, protocol=protocol)
    return Dataset(number, governor.owner, name, wish)


class Wishing:
    """Changes to one user's datasets within one transaction."""

    def __init__(self, hub: "Hub", home: Row, owner: str, hosts: Hosts) -> None:
        self._hub = hub
        self._datasets = hub.datasets
        self._catalog = hub.datasets.catalog
        self._home, self._owner, self._hosts = home, owner, hosts
        self.named = dict(hub.datasets.of(owner))

    def own_attributes(self, name: str) -> Dataset:
        """Make a path a dataset, if it is none yet."""
        if name not in self.named:
            row = self._catalog.folders.find(self._home, paths.split(paths.encode(name)))
            self._catalog.memberships.hand_over(row, row.id)
            self.save(inherited(self._datasets.governing(row), row.id, name))
        return self.named[name]

    def save(self, dataset: Dataset) -> None:
        self._datasets.save(dataset)
        self.named[dataset.name] = dataset

    def change(self, name: str, changes: dict[str, Any]) -> None:
        old = self.own_attributes(name)
        new = amended(old, changes)
        row = self._datasets.row(old)
        self._catalog.memberships.settle()
        self.check(new, len(self._catalog.memberships.of(old.id)), old)
        self.save(new)
        if new.attributes.retention != old.attributes.retention:
            self._catalog.versions.retime(row, new.attributes.retention)
        if new.attributes.private and not old.attributes.private:
            self.make_private(name, row)

    def make_private(self, name: str, row: Row) -> None:
        """All that is in a private folder is private."""
        inner = [
            dataset
            for dataset in self.named.values()
            if paths.within(dataset.name, name) and not dataset.attributes.private
        ]
        for dataset in inner:
            self.save(amended(dataset, {"private": True}))
        for dataset in inner:
            chunks = len(self._catalog.memberships.of(dataset.id))
            self.check(self.named[dataset.name], chunks, dataset)
            self.check_unexposed(dataset.name, self._datasets.row(dataset))
        self.check_unexposed(name, row)

    def check_unexposed(self, name: str, row: Row) -> None:
        chunks = self._catalog.memberships.below(row) if self._hub.scheduler.jobs else []
        for job in self._hub.scheduler.jobs.values():
            reads = job.record.submitter == self._owner and any(
                paths.overlap(given, name) for given in job.names
            )
            if job.spec.certify is not Certify.TRUSTED and (
                reads or not job.uploaded.isdisjoint(chunks)
            ):
                raise BitdewError(
                    f"job {job.spec.id} is sending this data to volunteers: cancel it first"
                )

    def check(self, dataset: Dataset, chunks: int, old: Dataset | None = None) -> None:
        wish, hosts = dataset.attributes, self._hosts()
        if not dataset.name and (wish.lifetime or wish.affinity):
            raise BitdewError("the root can have neither a lifetime nor an affinity")
        for other in self.named.values() if not wish.private else ():
            above = other.name != dataset.name and paths.within(dataset.name, other.name)
            if above and other.attributes.private:
                raise Forbidden(f"{other.name or '/'} is private, and so is all that is in it")
        for other_name in wish.affinity, wish.lifetime:
            if isinstance(other_name, str) and self._catalog.folders.look_up(
                self._home, paths.split(paths.encode(other_name))
            ):
                self.own_attributes(other_name)
        named = {name: other.attributes for name, other in self.named.items()}
        named[dataset.name] = wish
        # What it follows may have expired, or its host been banned: that forbids no other change.
        if old and wish.affinity and wish.affinity == old.attributes.affinity:
            named.setdefault(wish.affinity, Attributes(replica=1, private=True))
        if old and wish.pin and wish.pin == old.attributes.pin:
            hosts = {wish.pin: True, **hosts}
        if fault := checking.contradiction(dataset.name, chunks, named, hosts):
            raise BitdewError(fault)
        if wish.protocol.from_source and not dataset.origin:
            raise BitdewError(
                f"protocol={wish.protocol} needs data that was put from such a URL, "
                "with that protocol"
            )

    def rename(self, source: str, target: str) -> None:
        """The datasets under a path, and what refers to them, go along with it."""

        def moved(name: Any) -> Any:
            inside = isinstance(name, str) and paths.within(name, source)
            return dataset_name(target + name[len(source) :]) if inside else name

        before, self.named = self.named, {}
        for old in before.values():
            wish = old.attributes
            wish = structs.replace(
                wish, affinity=moved(wish.affinity), lifetime=moved(wish.lifetime)
            )
            filename = b"" if old.name == source else old.filename
            new = structs.replace(old, name=moved(old.name), attributes=wish, filename=filename)
            self.named[new.name] = new
            if new != old:
                self.save(new)

    def check_ends_alone(self, name: str) -> None:
        for other in self.named.values():
            if other.attributes.lifetime == name:
                raise BitdewError(f"{other.name} lives only as long as {name}: change that first")

    def remove(self, name: str, row: Row) -> None:
        ending = self._datasets.ending_with(self._owner, name)
        for dataset in ending:
            del self.named[dataset.name]
        gone = {dataset.name for dataset in ending}
        for other in self.named.values():
            if (leader := other.attributes.affinity) in gone:
                raise BitdewError(f"{other.name} follows {leader}: change or remove it first")
        self._datasets.end(ending)
        self._catalog.folders.link(row.id, None)
