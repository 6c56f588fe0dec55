"""Turns uploaded chunks into versions. A write is answered only when all of it is on disk."""

import sqlite3
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from bitdew import limits
from bitdew.blobs.tree import Extent
from bitdew.data import paths
from bitdew.data.errors import Exists, Invalid, IsAFolder, UploadLost
from bitdew.data.manifests import Entry, Manifest
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError
from bitdew.wire.files import DEFAULT_CHUNK_BYTES, PAGE, Mode, Write, Written
from master.catalog.folders import Row, missing
from master.catalog.versions import Splice
from master.storage import chunks
from master.storage.repacking import is_small

if TYPE_CHECKING:
    from master.hub import Hub


def new_file(folder: Row, name: bytes, entry: Entry, chunk_size: int | None) -> Row:
    return Row(
        0,
        folder.id,
        name,
        folder.home,
        folder.dataset,
        chunk_size=chunk_size or DEFAULT_CHUNK_BYTES,
        executable=entry.executable,
        text=entry.text,
    )


def check_uploaded(hub: "Hub", manifest: Manifest, owner: str) -> None:
    try:
        hub.check_uploaded(manifest.chunks, owner)
    except BitdewError as error:
        raise UploadLost(f"{error}, or the master restarted since: nothing was written") from None


def _splice(mode: Mode, size: int, offset: int, extents: Sequence[Extent]) -> Splice:
    if mode is Mode.REPLACE:
        return Splice(0, size, extents)
    if mode is Mode.APPEND:
        return Splice(size, size, extents)
    if offset > size and (extents or mode is Mode.TRUNCATE):
        return Splice(size, size, [Extent(None, 0, offset - size), *extents])
    end = size if mode is Mode.TRUNCATE else offset + sum(extent.length for extent in extents)
    return Splice(min(offset, size), min(end, size), extents)


class Writes:
    def __init__(self, hub: "Hub") -> None:
        self._hub = hub
        self._datasets = hub.datasets
        self._catalog = hub.datasets.catalog
        self._waiting: list[tuple[Callable[[], Written], Deferred[Written]]] = []

    async def write(self, owner: str, write: Write) -> Written:
        hub, manifest = self._hub, write.manifest
        manifest.check()
        if len(manifest.entries) + len(manifest.folders or ()) > PAGE:
            raise Invalid(f"one write has up to {PAGE:,} files and folders")
        if sum(map(len, write.contents)) > limits.INLINE_BYTES:
            raise Invalid("large chunks are uploaded before the write")
        if answer := self._catalog.answered(owner, write.attempt):
            return answer
        home, upload = self._datasets.home(owner), chunks.upload_key(owner, write.upload)
        if write.contents:
            await chunks.store(hub, upload, owner, {DataChunk.of(c): [c] for c in write.contents})
        try:
            if manifest.chunks:
                check_uploaded(hub, manifest, owner)
                await hub.sync(manifest.chunks)
            return await self._together(
                lambda: self._catalog.once(
                    owner, write.attempt, lambda: self._apply(owner, home, write)
                )
            )
        finally:
            hub.placement.drop(upload)
            hub.poke()

    def _together(self, change: Callable[[], Written]) -> Deferred[Written]:
        """The writes that are ready in one turn share a commit, and so one wait for the disk."""
        if not self._waiting:
            self._hub.reactor.callLater(0, self._commit)
        self._waiting.append((change, Deferred()))
        return self._waiting[-1][1]

    def _commit(self) -> None:
        waiting, self._waiting = self._waiting, []
        outcomes: list[Written | Failure] = []
        try:
            with self._datasets.changing():
                for change, _ in waiting:
                    try:
                        with self._catalog.atomic():
                            outcome: Written | Failure = change()
                    except sqlite3.OperationalError:
                        raise  # the disk's fault, which ends the whole transaction
                    except Exception:
                        outcome = Failure()
                    outcomes.append(outcome)
        except Exception:
            outcomes = [Failure()] * len(waiting)
        for (_, waiter), outcome in zip(waiting, outcomes, strict=True):
            waiter.callback(outcome)

    def _apply(self, owner: str, home: Row, write: Write) -> Written:
        folders, manifest, written = self._catalog.folders, write.manifest, Written()
        check_uploaded(self._hub, manifest, owner)  # its hold may have ended while it was synced
        for path in manifest.folders or ():
            names = paths.split(path)
            found = folders.look_up(home, names)
            if found and (write.mode is Mode.CREATE or not found.is_folder):
                raise Exists(f"there is already data named {paths.show(path)}")
            folders.make_folders(home, names)
        parents: dict[bytes, Row] = {}
        for entry in manifest.entries:
            *above, name = paths.split(entry.path)
            if (path := b"/".join(above)) not in parents:
                parents[path] = folders.make_folders(home, above)
            written = self._write_file(parents[path], name, entry, write)
        return written

    def _write_file(self, folder: Row, name: bytes, entry: Entry, write: Write) -> Written:
        catalog, mode, extents = self._catalog, write.mode, write.manifest.extents(entry)
        old = catalog.folders.child(folder.id, name)
        if old and mode is Mode.CREATE:
            raise Exists(f"there is already data named {paths.show(entry.path)}")
        if old and old.is_folder:
            raise IsAFolder(f"{paths.show(entry.path)} is a folder")
        if old and mode is Mode.ENSURE:
            return Written(old.version, old.size, old.size)
        chunk_size = write.manifest.chunk_size or (old and old.chunk_size) or DEFAULT_CHUNK_BYTES
        whole = mode in (Mode.CREATE, Mode.ENSURE, Mode.REPLACE)
        # The tail of a large file stays as it is, so that maps can take its chunks as they are.
        scraps = () if whole and len(extents) > 1 else extents
        small = {e.chunk.id for e in scraps if e.chunk and is_small(e.chunk.size, chunk_size)}
        if old is None:
            catalog.folders.check_free(folder, name, entry.path)
            if mode in (Mode.OVERWRITE, Mode.TRUNCATE):
                raise missing(entry.path)
            row = catalog.versions.create(new_file(folder, name, entry, chunk_size), extents, small)
            return Written(row.version, 0, row.size)
        row = catalog.versions.write(
            old,
            old._replace(chunk_size=chunk_size, text=whole and entry.text),
            _splice(mode, old.size, write.offset, extents),
            self._datasets.governing(old).attributes.retention,
            small,
        )
        return Written(row.version, old.size if mode is Mode.APPEND else write.offset, row.size)
