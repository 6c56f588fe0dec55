"""Which chunks each dataset needs, how much of each, and which are worth repacking."""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from bitdew import limits
from bitdew.blobs import tree
from bitdew.data.attributes import Attributes
from bitdew.data.names import DataChunk
from master.catalog.folders import GOVERNED, Row


class Secrecy(IntEnum):
    SPREAD = 0  # it is wanted on volunteers
    AT_HOME = 1  # it reaches them only if a job reads it
    PRIVATE = 2

    @classmethod
    def of(cls, wish: Attributes) -> "Secrecy":
        if wish.private:
            return cls.PRIVATE
        return cls.SPREAD if wish.replica or wish.pin or wish.affinity else cls.AT_HOME


class Member(NamedTuple):
    chunk: DataChunk
    live: int
    small: bool
    mixed: int  # the secrecy of its other bytes, if that is greater than the dataset's

    @property
    def sparse(self) -> bool:
        return 2 * self.live < self.chunk.size

    @property
    def loose(self) -> bool:
        return self.live > 0 and (self.small or self.mixed > 0 or self.sparse)


@dataclass(slots=True)
class _Change:
    size: int = 0
    files: int = 0
    live: int = 0
    small: bool = False


def _small(in_bytes: bool, pieces: int) -> bool:
    """A pack that is full of tiny pieces could not be merged with another."""
    return in_bytes and 2 * pieces < limits.PIECES_PER_SPLIT


class Memberships:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._changes: dict[tuple[int, str], _Change] = {}
        self.touched: dict[tuple[int, str], None] = {}
        """The datasets and chunks whose row may have changed. The reader empties it."""

    def change(
        self, dataset: int, chunk: str, files: int, live: int, size: int = 0, small: bool = False
    ) -> None:
        change = self._changes.setdefault((dataset, chunk), _Change())
        change.size = max(change.size, size)
        change.files += files
        change.live += live
        change.small |= small

    def settle(self) -> None:
        changes, self._changes = self._changes, {}
        self._db.executemany(
            "INSERT INTO members VALUES (?, ?, ?, ?, ?, ?, 0) ON CONFLICT (dataset, chunk) DO "
            "UPDATE SET files = files + excluded.files, live = live + excluded.live",
            [
                (*key, c.size, c.files, c.live, _small(c.small, c.files))
                for key, c in changes.items()
            ],
        )
        # Before the rows go that a chunk has just left: they may be what says that it is mixed.
        self._separate({chunk for (_, chunk), change in changes.items() if change.files > 0})
        self._db.executemany(
            "DELETE FROM members WHERE dataset = ? AND chunk = ? AND files <= 0",
            [key for key, change in changes.items() if change.files < 0],
        )
        self.touched.update(dict.fromkeys(changes))

    def abandon(self) -> None:
        self._changes.clear()

    def get(self, dataset: int, chunk: str) -> Member | None:
        return next(iter(self._select("WHERE dataset = ? AND chunk = ?", dataset, chunk)), None)

    def of(self, dataset: int) -> list[Member]:
        return self._select("WHERE dataset = ?", dataset)

    def loose(self, dataset: int) -> list[Member]:
        return self._select(
            "INDEXED BY loose_members "
            "WHERE dataset = ? AND live > 0 AND small + mixed + (2 * live < size) > 0",
            dataset,
        )

    def below(self, row: Row) -> list[str]:
        query = f"{GOVERNED} SELECT DISTINCT chunk FROM governed CROSS JOIN uses ON file = id"
        return [c for (c,) in self._db.execute(query, {"top": row.id, "dataset": row.dataset})]

    def hand_over(self, row: Row, dataset: int) -> None:
        """Let a row, with all below it that shares its dataset, belong to another."""
        self.settle()
        names = {"top": row.id, "dataset": row.dataset, "new": dataset}
        sums = self._db.execute(
            f"{GOVERNED} SELECT u.chunk, count(*), sum(u.live), m.size, m.small FROM governed "
            "CROSS JOIN uses AS u ON u.file = id CROSS JOIN members AS m "
            "ON m.dataset = :dataset AND m.chunk = u.chunk GROUP BY u.chunk",
            names,
        )
        for chunk, files, live, size, small in sums:
            self.change(row.dataset, chunk, -files, -live)
            self.change(dataset, chunk, files, live, size, bool(small))
        self._db.execute(f"{GOVERNED} UPDATE files SET dataset = :new WHERE id IN governed", names)

    def drop(self, dataset: int) -> None:
        self._db.execute("DELETE FROM members WHERE dataset = ?", [dataset])

    def review_secrecy(self, dataset: int, before: Secrecy, now: Secrecy) -> None:
        """For a dataset that is new, or whose secrecy has changed."""
        self.settle()
        members = self.of(dataset)
        for member in members if now < before else ():  # its packs may hold files that have left
            self._mark(dataset, member.chunk, before)
        self._separate([member.chunk.id for member in members])

    def repacked(self, dataset: int, chunk: str, pieces: int, *, small: bool) -> None:
        """The chunk was made of this dataset's bytes alone."""
        statement = "UPDATE members SET small = ?, mixed = 0 WHERE dataset = ? AND chunk = ?"
        self._db.execute(statement, [_small(small, pieces), dataset, chunk])

    def _separate(self, chunks: Iterable[str]) -> None:
        """A file must not follow its neighbours in a pack to hosts that it is not meant for."""
        for chunk in chunks:
            sharing = self._db.execute(
                "SELECT dataset, home, max(secrecy, mixed), size FROM members "
                "JOIN datasets ON id = dataset WHERE chunk = ? ORDER BY 3",
                [chunk],
            ).fetchall()
            greatest = {home: secrecy for _, home, secrecy, _ in sharing}
            for dataset, home, secrecy, size in sharing:
                if secrecy < greatest[home]:
                    self._mark(dataset, DataChunk(chunk, size), greatest[home])

    def _mark(self, dataset: int, chunk: DataChunk, secrecy: int) -> None:
        if not self._covers(dataset, chunk):
            statement = "UPDATE members SET mixed = max(mixed, ?) WHERE dataset = ? AND chunk = ?"
            self._db.execute(statement, [secrecy, dataset, chunk.id])
            self.touched[dataset, chunk.id] = None

    def _covers(self, dataset: int, chunk: DataChunk) -> bool:
        """Whether every byte of the chunk is plainly in one of the dataset's files."""
        users = self._db.execute(
            "SELECT whole, root FROM uses CROSS JOIN files ON id = file "
            "WHERE chunk = ? AND dataset = ? AND parent IS NOT NULL",
            [chunk.id, dataset],
        ).fetchall()
        if any(whole for whole, _ in users):
            return True
        parts = [e for _, root in users for e in tree.decode(root).entries if e.chunk == chunk]
        covered = 0
        for part in sorted(parts, key=lambda part: part.start):
            if part.start <= covered:
                covered = max(covered, part.start + part.length)
        return covered == chunk.size

    def _select(self, clause: str, *values: object) -> list[Member]:
        rows = self._db.execute(
            f"SELECT chunk, size, live, small, mixed FROM members {clause}", values
        )
        return [Member(DataChunk(chunk, size), *rest) for chunk, size, *rest in rows]
