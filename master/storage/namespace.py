"""Names, moves, copies and removes files and folders. Each change is one transaction."""

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, islice
from typing import TYPE_CHECKING

from msgspec import structs
from twisted.internet.task import deferLater

from bitdew.blobs.tree import placed
from bitdew.data import paths
from bitdew.data.errors import Exists, Forbidden, Invalid, IsAFolder, NotEmpty
from bitdew.data.manifests import Entry, Manifest, dataset_name
from bitdew.wire.files import PAGE, Attempt, Change, Lease, Move, Naming, Removal, Touch, Written
from master.catalog.folders import Row
from master.catalog.versions import Splice
from master.datasets import Dataset
from master.storage import views
from master.storage.wishing import Hosts, Wishing, amended, inherited
from master.storage.writing import check_uploaded, new_file

if TYPE_CHECKING:
    from master.hub import Hub


class _Rehearsed(Exception):
    """Undoes a transaction that was only a check."""


def _names(name: str) -> list[bytes]:
    return paths.split(paths.encode(name))


class Namespace:
    def __init__(self, hub: "Hub", hosts: Hosts) -> None:
        self._hub = hub
        self._hosts = hosts
        self._datasets = hub.datasets
        self._catalog = hub.datasets.catalog
        self._folders = hub.datasets.catalog.folders

    def vet(self, owner: str, naming: Naming) -> None:
        naming.manifest.check()
        home = self._datasets.home(owner)
        with suppress(_Rehearsed), self._datasets.changing():
            self._propose(Wishing(self._hub, home, owner, self._hosts), home, naming, 0)
            raise _Rehearsed
        check_uploaded(self._hub, naming.manifest, owner)

    async def create(self, owner: str, naming: Naming) -> None:
        """The files are entered a page at a time, and get their name together at the end."""
        hub, manifest = self._hub, naming.manifest
        self.vet(owner, naming)
        await hub.sync(manifest.chunks)
        home = self._datasets.home(owner)
        with self._datasets.changing():
            top = self._folders.insert(Row(0, None, b"", home.id, 0))
        self._datasets.leases.take(lease := Lease("draft", top.id, 0))
        try:
            made = {b"": top}
            pending = chain[Entry | bytes](manifest.folders or (), manifest.entries)
            while page := list(islice(pending, PAGE)):
                with self._datasets.changing():
                    self._enter(made, manifest, page)
                self._datasets.leases.take(lease)
                await deferLater(hub.reactor, 0)
            with self._datasets.changing():
                check_uploaded(hub, manifest, owner)  # much may have happened meanwhile
                self._name(Wishing(hub, home, owner, self._hosts), home, naming, top)
        finally:
            self._datasets.leases.give_back(lease)

    def change(self, owner: str, change: Change) -> None:
        home, name = self._datasets.home(owner), paths.plain(change.path)
        with self._datasets.changing():
            wishing = Wishing(self._hub, home, owner, self._hosts)
            wishing.change(name and dataset_name(name), change.attributes)
        self._hub.act()

    def remove(self, owner: str, removal: Removal) -> Written:
        def remove(wishing: Wishing, home: Row) -> None:
            if not (names := paths.split(removal.path)):
                raise Invalid("the root cannot be removed")
            row = self._folders.find(home, names)
            if not removal.recursive and self._folders.children(row.id, limit=1):
                raise NotEmpty(f"{paths.show(removal.path)} is not empty")
            wishing.remove(paths.plain(removal.path), row)

        return self._once(owner, removal.attempt, remove)

    def move(self, owner: str, move: Move) -> Written:
        return self._once(
            owner, move.attempt, lambda wishing, home: self._move(wishing, home, move)
        )

    def copy(self, owner: str, copy: Move) -> Written:
        """Of one file. The copy shares its chunks."""

        def duplicate(_: Wishing, home: Row) -> Written:
            source = views.resolve(self._catalog, home, copy.source)
            if source.is_folder:
                raise IsAFolder(f"{paths.show(copy.source)} is a folder")
            folder, name, old = self._destination(home, copy)
            self._check_privacy(source, old or folder, copy)
            row = self._fill(source, folder, name, old)
            return Written(row.version, 0, row.size)

        return self._once(owner, copy.attempt, duplicate)

    def touch(self, owner: str, touch: Touch) -> None:
        row = self._folders.find(self._datasets.home(owner), paths.split(touch.path))
        with self._datasets.changing():
            self._folders.update(row, row._replace(modified=touch.modified))

    def _once(
        self, owner: str, attempt: Attempt, change: Callable[[Wishing, Row], Written | None]
    ) -> Written:
        home = self._datasets.home(owner)
        with self._datasets.changing():
            wishing = Wishing(self._hub, home, owner, self._hosts)
            return self._catalog.once(owner, attempt, lambda: change(wishing, home))

    def _propose(
        self, wishing: Wishing, home: Row, naming: Naming, number: int
    ) -> tuple[Row, Dataset]:
        """The folder that the new data goes in, and its attributes."""
        name, manifest = dataset_name(naming.name), naming.manifest
        *above, last = _names(name)
        folder = self._folders.make_folders(home, above)
        if self._folders.child(folder.id, last):
            raise Exists(f"there is already data named {name}: `bitdew rm` it first")
        self._folders.check_free(folder, last, paths.encode(name))
        dataset = inherited(self._datasets.governing(folder), number, name)
        dataset = amended(dataset, naming.attributes)
        if manifest.folders is None:
            dataset.filename = manifest.entries[0].path
        if manifest.origin:
            extents = [e for entry in manifest.entries for e in manifest.extents(entry)]
            dataset.origin = manifest.origin
            dataset.offsets = {e.chunk.id: at for at, e in placed(extents) if e.chunk}
        wishing.check(dataset, len(set(manifest.chunks)))
        return folder, dataset

    def _enter(self, made: dict[bytes, Row], manifest: Manifest, page: list[Entry | bytes]) -> None:
        def folder(path: bytes) -> Row:
            if path not in made:
                made[path] = self._folders.make_folders(made[b""], paths.split(path))
            return made[path]

        files = []
        for each in page:
            if isinstance(each, bytes):
                folder(each)
                continue
            above, _, name = each.path.rpartition(b"/")
            paths.check_length(each.path, [name])
            row = new_file(folder(above), name, each, manifest.chunk_size)
            files.append((row, manifest.extents(each)))
        try:
            self._catalog.versions.create_all(files)
        except sqlite3.IntegrityError:
            raise Invalid("the manifest has a path twice") from None

    def _name(self, wishing: Wishing, home: Row, naming: Naming, top: Row) -> None:
        if naming.manifest.folders is None:  # the draft's folder is left to be deleted
            (top,) = self._folders.children(top.id)
            self._catalog.memberships.hand_over(top, top.id)
        folder, dataset = self._propose(wishing, home, naming, top.id)
        self._folders.link(top.id, folder.id, _names(dataset.name)[-1])
        wishing.save(dataset)
        for other in list(wishing.named.values()):
            if other.attributes.affinity == dataset.name:  # it outlived a leader of this name
                wishing.save(structs.replace(other))

    def _destination(self, home: Row, move: Move) -> tuple[Row, bytes, Row | None]:
        if not (names := paths.split(move.target)):
            raise Exists("the root cannot be replaced")
        folder = self._folders.make_folders(home, names[:-1])
        old = self._folders.child(folder.id, names[-1])
        if old is None:
            self._folders.check_free(folder, names[-1], move.target)
        elif not move.replace:
            raise Exists(f"there is already data named {paths.show(move.target)}")
        elif old.is_folder:
            raise IsAFolder(f"{paths.show(move.target)} is a folder")
        return folder, names[-1], old

    def _is_private(self, row: Row) -> bool:
        return self._datasets.governing(row).attributes.private

    def _check_privacy(self, source: Row, target: Row, move: Move) -> None:
        if self._is_private(source) and not self._is_private(target):
            raise Forbidden(
                f"{paths.show(move.source)} is private, and {paths.show(move.target)} would not "
                "be: make its folder private first"
            )

    def _fill(self, source: Row, folder: Row, name: bytes, old: Row | None) -> Row:
        versions = self._catalog.versions
        extents = [extent for _, extent in versions.extents(source)]
        if old is None:
            place = {"parent": folder.id, "name": name, "dataset": folder.dataset}
            return versions.create(source._replace(**place), extents)  # type: ignore[arg-type]
        new = old._replace(text=source.text, executable=source.executable)
        retention = self._datasets.governing(old).attributes.retention
        return versions.write(old, new, Splice(0, old.size, extents), retention)

    def _move(self, wishing: Wishing, home: Row, move: Move) -> None:
        names = paths.split(move.source)
        row = self._folders.find(home, names)
        source, target = paths.plain(move.source), paths.plain(move.target)
        if source == target:
            return
        if not names or paths.within(target, source):
            raise Invalid(f"{paths.show(move.source)} cannot be moved into itself")
        folder, name, old = self._destination(home, move)
        exposed = not self._is_private(row)
        if old and row.is_folder:
            raise Exists(f"there is already a file named {paths.show(move.target)}")
        if old:  # it becomes the next version, so that the history and the attributes stay
            self._check_privacy(row, old, move)
            wishing.check_ends_alone(source)
            if exposed and self._is_private(old):
                wishing.check_unexposed(source, row)
            self._fill(row, folder, name, old)
            wishing.remove(source, row)
            return
        if row.dataset != row.id:
            self._check_privacy(row, folder, move)
        if exposed and self._is_private(folder):
            wishing.make_private(source, row)
        if row.dataset not in (row.id, folder.dataset):
            retention = self._datasets.governing(folder).attributes.retention
            self._catalog.versions.retime(row, retention)
            self._catalog.memberships.hand_over(row, folder.dataset)
        self._folders.link(row.id, folder.id, name)
        wishing.rename(source, target)
