"""The contents of files: their versions, the nodes of their trees, and the chunks that they use."""

import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import msgpack

from bitdew.blobs import tree
from bitdew.blobs.tree import Edit, Extent, Node, Placed
from bitdew.data import paths
from bitdew.data.errors import Invalid, Missing
from bitdew.data.names import DataChunk
from bitdew.wire.files import FILE_BYTES, VersionInfo
from master.catalog.folders import GOVERNED, Folders, Row
from master.catalog.memberships import Memberships

Retention = tuple[int, float]  # versions, seconds

_REPRIEVED = 1e300
_NEW_USE = (
    "INSERT OR IGNORE INTO uses (live, low, high, whole, file, chunk, died) "
    "VALUES (?, ?, ?, ?, ?, ?, 0)"
)


class Splice(NamedTuple):
    start: int
    end: int
    extents: Sequence[Extent]


class Versions:
    def __init__(
        self,
        db: sqlite3.Connection,
        folders: Folders,
        memberships: Memberships,
        clock: Callable[[], float],
    ) -> None:
        self._db = db
        self._folders = folders
        self._memberships = memberships
        self._clock = clock

    def create(self, row: Row, extents: Sequence[Extent], small: Collection[str] = ()) -> Row:
        return self.create_all([(row, extents)], small)[0]

    def create_all(
        self, files: Sequence[tuple[Row, Sequence[Extent]]], small: Collection[str] = ()
    ) -> list[Row]:
        """Insert files, as their first versions."""
        trees = [tree.build(extents) for _, extents in files]
        rows = self._folders.insert_all(
            Row(*row[:5], _checked_size(root), 1, 0, 1, *row[9:12], msgpack.encode(root))
            for (row, _), (root, _) in zip(files, trees, strict=True)
        )
        uses = []
        for row, (_, extents), (_, edit) in zip(rows, files, trees, strict=True):
            if edit:
                self._count_nodes(row, edit)
            for chunk, use in _uses(tree.placed(extents)).items():
                uses.append((*use, row.id, chunk.id))
                self._memberships.change(
                    row.dataset, chunk.id, 1, use[0], chunk.size, chunk.id in small
                )
        self._db.executemany(_NEW_USE, uses)
        return rows

    def write(
        self, old: Row, new: Row, splice: Splice, retention: Retention, small: Collection[str] = ()
    ) -> Row:
        """Make the next version. `new` is `old` with whatever else is to change."""
        now, (count, seconds) = self._clock(), retention
        self._db.execute(
            "INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            [old.id, old.version, old.size, old.modified, old.text, old.root, now, now + seconds],
        )
        new = new._replace(version=old.version + 1, modified=time.time())
        statement = "UPDATE versions SET expires = 0 WHERE file = ? AND version = ?"
        self._db.execute(statement, [old.id, new.version - count])
        return self.rewrite(old, new, [splice], small)

    def rewrite(
        self, old: Row, new: Row, splices: Iterable[Splice], small: Collection[str] = ()
    ) -> Row:
        """Change the latest version's tree."""
        edit = Edit(tree.decode(old.root), partial(self.nodes, old.id))
        removed: list[Placed] = []
        added: list[Placed] = []
        for start, end, extents in splices:
            removed += tree.extents(edit.root, start, end, edit.load)
            added += tree.placed(extents, start)
            edit.splice(start, end, extents)
        new = new._replace(size=_checked_size(edit.root), root=msgpack.encode(edit.root))
        self._folders.update(old, new)
        self._count_nodes(new, edit)
        self._count_uses(new, removed, added, small)
        return new

    def at(self, row: Row, version: int) -> Row:
        """The file as it was."""
        if version == row.version:
            return row
        found = self._db.execute(
            "SELECT size, modified, text, root FROM versions WHERE file = ? AND version = ?",
            [row.id, min(max(0, version), row.version)],
        ).fetchone()
        if not found:
            query = "SELECT min(version) FROM versions WHERE file = ?"
            oldest = self._db.execute(query, [row.id]).fetchone()[0]
            kept = f"versions {oldest} to {row.version}" if oldest else f"version {row.version}"
            raise Missing(f"{paths.show(row.name)} has no version {version}, only {kept}")
        size, modified, text, root = found
        return row._replace(version=version, size=size, modified=modified, text=text, root=root)

    def history(self, row: Row) -> list[VersionInfo]:
        query = "SELECT version, size, modified FROM versions WHERE file = ? ORDER BY version"
        rows = [*self._db.execute(query, [row.id]), (row.version, row.size, row.modified)]
        return [VersionInfo(*each) for each in rows]

    def body(self, file: int, name: str) -> bytes:
        query = "SELECT body FROM branches WHERE file = ? AND id = ?"
        if found := self._db.execute(query, [file, name]).fetchone():
            return bytes(found[0])
        raise Missing("that version of the file has been removed")

    def nodes(self, file: int, names: list[str]) -> list[Node]:
        return [tree.decode(self.body(file, name)) for name in names]

    def extents(self, row: Row, start: int = 0, end: int = FILE_BYTES) -> Iterator[Placed]:
        return tree.extents(tree.decode(row.root), start, end, partial(self.nodes, row.id))

    def chunks(self, row: Row) -> list[DataChunk]:
        """Those of all the file's versions."""
        found = self._db.execute(
            "SELECT u.chunk, size FROM uses AS u CROSS JOIN members AS m "
            "ON m.dataset = ? AND m.chunk = u.chunk WHERE file = ?",
            [row.dataset, row.id],
        )
        return [DataChunk(*each) for each in found]

    def users(self, dataset: int, chunk: str) -> list[tuple[int, int, int]]:
        """The files whose latest version uses a chunk, and between which offsets."""
        return self._db.execute(
            "SELECT file, low, high FROM uses CROSS JOIN files ON id = file "
            "WHERE chunk = ? AND dataset = ? AND live > 0",
            [chunk, dataset],
        ).fetchall()

    def retime(self, row: Row, retention: Retention) -> None:
        """Apply another retention to a row, and all below it in its dataset."""
        self._db.execute(
            f"{GOVERNED} UPDATE versions SET expires = CASE WHEN version + :count <= "
            "(SELECT version FROM files WHERE id = file) THEN 0 ELSE superseded + :seconds END "
            "WHERE file IN governed",
            {"top": row.id, "dataset": row.dataset, "count": retention[0], "seconds": retention[1]},
        )

    def expired(self, limit: int) -> list[tuple[int, int, int]]:
        """Files, each with the first and last of some of its versions whose time is up."""
        return self._db.execute(
            "SELECT file, min(version), max(version) FROM (SELECT file, version FROM versions "
            "WHERE expires <= ? ORDER BY expires LIMIT ?) GROUP BY file",
            [self._clock(), limit],
        ).fetchall()

    def reprieve(self, file: int, first: int, last: int) -> None:
        """Set expired versions aside while they are read."""
        statement = "UPDATE versions SET expires = ? WHERE file = ? AND version BETWEEN ? AND ?"
        self._db.execute(statement, [_REPRIEVED, file, first, last])

    def end_reprieves(self, file: int | None = None) -> None:
        statement = "UPDATE versions SET expires = 0 WHERE expires = ? AND file = coalesce(?, file)"
        self._db.execute(statement, [_REPRIEVED, file])

    def prune(self, row: Row, last: int) -> None:
        """Drop the versions up to `last`, and all that only they need."""
        self._db.execute("DELETE FROM versions WHERE file = ? AND version <= ?", [row.id, last])
        dead, values = "WHERE file = ? AND live = 0 AND died <= ?", [row.id, last + 1]
        self._db.execute(f"DELETE FROM branches INDEXED BY dead_branches {dead}", values)
        self._release(row, f"INDEXED BY dead_uses {dead}", values)

    def prune_unused(self, row: Row) -> None:
        """Drop what a `rewrite` left that no older version can need."""
        query = "SELECT min(version) FROM versions WHERE file = ?"
        oldest = self._db.execute(query, [row.id]).fetchone()[0] or row.version
        self.prune(row, oldest - 1)

    def erase(self, row: Row) -> None:
        self._db.execute("DELETE FROM versions WHERE file = ?", [row.id])
        self._db.execute("DELETE FROM branches WHERE file = ?", [row.id])
        self._release(row, "WHERE file = ?", [row.id])

    def _release(self, row: Row, clause: str, values: list[int]) -> None:
        for chunk, live in self._db.execute(f"SELECT chunk, live FROM uses {clause}", values):
            self._memberships.change(row.dataset, chunk, -1, -live)
        self._db.execute(f"DELETE FROM uses {clause}", values)

    def _count_nodes(self, row: Row, edit: Edit) -> None:
        for name, count in edit.counts.items():
            if count:
                self._db.execute(
                    "INSERT INTO branches VALUES (?, ?, ?, ?, ?) ON CONFLICT (file, id) DO UPDATE "
                    "SET live = live + excluded.live, died = excluded.died",
                    [row.id, name, count, row.version, edit.bodies.get(name, b"")],
                )

    def _count_uses(
        self, row: Row, removed: Iterable[Placed], added: Iterable[Placed], small: Collection[str]
    ) -> None:
        execute, change = self._db.execute, self._memberships.change
        for chunk, (live, *_) in _uses(removed).items():
            execute(
                "UPDATE uses SET live = live - ?, died = ? WHERE file = ? AND chunk = ?",
                [live, row.version, row.id, chunk.id],
            )
            change(row.dataset, chunk.id, 0, -live)
        for chunk, use in _uses(added).items():
            values = [*use, row.id, chunk.id]
            if not (new := execute(_NEW_USE, values).rowcount):
                execute(
                    "UPDATE uses SET live = live + ?1, low = iif(live, min(low, ?2), ?2), "
                    "high = iif(live, max(high, ?3), ?3), whole = whole OR ?4 "
                    "WHERE file = ?5 AND chunk = ?6",
                    values,
                )
            change(row.dataset, chunk.id, new, use[0], chunk.size, chunk.id in small)


def _uses(extents: Iterable[Placed]) -> dict[DataChunk, tuple[int, int, int, int]]:
    """Each chunk's `live`, `low`, `high` and `whole`."""
    uses: dict[DataChunk, tuple[int, int, int, int]] = {}
    for at, extent in extents:
        if chunk := extent.chunk:
            live, low, high, whole = uses.get(chunk) or (0, at, 0, 0)
            end = at + extent.length
            uses[chunk] = live + extent.length, min(low, at), max(high, end), whole | extent.whole
    return uses


def _checked_size(root: Node) -> int:
    if (size := root.size) > FILE_BYTES:
        raise Invalid(f"a file cannot be larger than {FILE_BYTES >> 50} PiB")
    return size
