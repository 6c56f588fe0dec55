"""The tree of folders and files. None of it is kept in memory."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bitdew.data import paths
from bitdew.data.errors import Invalid, Missing, NotAFolder

# The ids of a row and all below it, as far as they take their attributes from one dataset.
GOVERNED = """
    WITH RECURSIVE governed(id) AS (
        VALUES (:top) UNION ALL SELECT f.id FROM governed AS g JOIN files AS f
        ON f.parent = g.id WHERE f.dataset = :dataset
    )
"""


class Row(NamedTuple):
    id: int
    parent: int | None
    name: bytes
    home: int
    dataset: int
    size: int = 0
    files: int = 0
    modified: float = 0.0
    version: int = 0
    chunk_size: int = 0
    executable: bool = False
    text: bool = False
    root: bytes = b""

    @property
    def is_folder(self) -> bool:
        return not self.version


def missing(path: bytes) -> Missing:
    return Missing(f"there is no data named {paths.show(path)}: `bitdew ls` lists yours")


class Folders:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._growth: defaultdict[int, list[int]] = defaultdict(lambda: [0, 0])

    def get(self, number: int) -> Row | None:
        found = self._db.execute("SELECT * FROM files WHERE id = ?", [number]).fetchone()
        return Row(*found) if found else None

    def child(self, parent: int, name: bytes) -> Row | None:
        query = "SELECT * FROM files WHERE parent = ? AND name = ?"
        found = self._db.execute(query, [parent, name]).fetchone()
        return Row(*found) if found else None

    def children(self, parent: int, after: bytes = b"", limit: int = -1) -> list[Row]:
        query = "SELECT * FROM files WHERE parent = ? AND name > ? ORDER BY name LIMIT ?"
        return [Row(*found) for found in self._db.execute(query, [parent, after, limit])]

    def walk(self, folder: int) -> Iterator[tuple[bytes, Row]]:
        """All below a folder, depth first and by name, with relative paths."""
        stack = [(b"", iter(self.children(folder)))]
        while stack:
            prefix, rows = stack[-1]
            if (row := next(rows, None)) is None:
                stack.pop()
                continue
            yield prefix + row.name, row
            if row.is_folder:
                stack.append((prefix + row.name + b"/", iter(self.children(row.id))))

    def look_up(self, top: Row, names: list[bytes]) -> Row | None:
        row: Row | None = top
        for name in names:
            row = row and self.child(row.id, name)
        return row

    def find(self, top: Row, names: list[bytes]) -> Row:
        if row := self.look_up(top, names):
            return row
        raise missing(b"/".join(names))

    def check_free(self, folder: Row, name: bytes, path: bytes) -> None:
        """A new name must not hide a version."""
        versioned = paths.without_version(name)
        if versioned and (file := self.child(folder.id, versioned[0])) and not file.is_folder:
            raise Invalid(f"{paths.show(path)} names a version, which cannot be written")

    def make_folders(self, top: Row, names: list[bytes]) -> Row:
        for depth, name in enumerate(names, 1):
            if not (found := self.child(top.id, name)):
                self.check_free(top, name, b"/".join(names[:depth]))
            top = found or self.insert(Row(0, top.id, name, top.home, top.dataset))
            if not top.is_folder:
                raise NotAFolder(f"{paths.show(b'/'.join(names[:depth]))} is a file, not a folder")
        return top

    def insert(self, row: Row) -> Row:
        return self.insert_all([row])[0]

    def insert_all(self, rows: Iterable[Row]) -> list[Row]:
        """In a transaction. A `home` or `dataset` of 0 stands for the new row itself."""
        query = "SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence WHERE name = 'files'"
        (first,), now = self._db.execute(query).fetchone(), time.time()
        made = [
            Row(n, r.parent, r.name, r.home or n, r.dataset or n, r.size, r.files, now, *r[8:])
            for n, r in enumerate(rows, first)
        ]
        self._db.executemany(
            f"INSERT INTO files VALUES ({', '.join('?' * len(Row._fields))})", made
        )
        for row in made:
            self._grow(row.parent, row.size, row.files)
        return made

    def update(self, old: Row, new: Row) -> None:
        self._db.execute(
            "UPDATE files SET size = ?, files = ?, modified = ?, version = ?, chunk_size = ?, "
            "executable = ?, text = ?, root = ? WHERE id = ?",
            (*new[5:], new.id),
        )
        if new.version != old.version:
            self._grow(new.parent, new.size - old.size, 0)

    def link(self, number: int, parent: int | None, name: bytes = b"") -> None:
        """Give a row, and so all below it, another place or none."""
        self.settle()
        row = self.get(number)
        assert row
        statement = "UPDATE files SET parent = ?, name = ? WHERE id = ?"
        self._db.execute(statement, [parent, name or row.name, number])
        self._grow(row.parent, -row.size, -row.files)
        self._grow(parent, row.size, row.files)

    def orphans(self, limit: int) -> list[Row]:
        query = "SELECT * FROM files WHERE parent IS NULL LIMIT ?"
        return [Row(*found) for found in self._db.execute(query, [limit])]

    def erase(self, orphan: Row, limit: int) -> int:
        """Make orphans of some of its children, and delete it if they were the last."""
        freed = self._db.execute(
            "UPDATE files SET parent = NULL "
            "WHERE id IN (SELECT id FROM files WHERE parent = ? LIMIT ?)",
            [orphan.id, limit],
        ).rowcount
        if freed < limit:
            self._db.execute("DELETE FROM files WHERE id = ?", [orphan.id])
        return freed

    def settle(self) -> None:
        """Bring the sums of the folders above the changes up to date."""
        now = time.time()
        while self._growth:
            level = dict(self._growth)
            self._growth.clear()
            for number, (size, files) in level.items():
                self._db.execute(
                    "UPDATE files SET size = size + ?, files = files + ?, modified = ? "
                    "WHERE id = ?",
                    [size, files, now, number],
                )
                found = self._db.execute("SELECT parent FROM files WHERE id = ?", [number])
                self._grow(found.fetchone()[0], size, files)

    def abandon(self) -> None:
        self._growth.clear()

    def _grow(self, folder: int | None, size: int, files: int) -> None:
        if folder:
            growth = self._growth[folder]
            growth[0] += size
            growth[1] += files
