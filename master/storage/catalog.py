"""Transactions on the catalog's tables about stored data."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TypeVar

from msgspec import msgpack
from twisted.internet.threads import deferToThread

from bitdew.data.errors import DiskFault, Full, Invalid
from bitdew.wire.files import Attempt, Written
from master.catalog.folders import Folders
from master.catalog.memberships import Memberships
from master.catalog.versions import Versions

_WRITER_SECONDS = 7 * 86400

T = TypeVar("T")


class FileCatalog:
    def __init__(self, path: str, *, durable: bool = True) -> None:
        self._path = path
        self._epoch = time.time() - time.monotonic()
        self.db = sqlite3.connect(path, isolation_level=None)
        self.db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")
        self.folders = Folders(self.db)
        self.memberships = Memberships(self.db)
        self.versions = Versions(self.db, self.folders, self.memberships, self.clock)

    def clock(self) -> float:
        """The date, but for jumps of the system's clock, which must not expire anything."""
        return self._epoch + time.monotonic()

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """All of the block's changes, or none. The outermost block's are on disk when it ends."""
        nested = self.db.in_transaction
        try:
            self.db.execute("SAVEPOINT step" if nested else "BEGIN IMMEDIATE")
            yield
            self.folders.settle()
            self.memberships.settle()
            self.db.execute("RELEASE step" if nested else "COMMIT")
        except BaseException as error:
            self.folders.abandon()
            self.memberships.abandon()
            if self.db.in_transaction:  # some errors end it by themselves
                for statement in ["ROLLBACK TO step", "RELEASE step"] if nested else ["ROLLBACK"]:
                    self.db.execute(statement)
            if isinstance(error, sqlite3.OperationalError) and not nested:
                kind = Full if error.sqlite_errorcode == sqlite3.SQLITE_FULL else DiskFault
                raise kind(f"the master cannot write its catalog: {error}") from None
            raise

    async def survey(self, read: Callable[["FileCatalog"], T]) -> T:
        """Read much, as of one moment, while the master goes on."""

        def run() -> T:
            reader = FileCatalog(self._path)
            with closing(reader.db):
                reader.db.execute("BEGIN")
                return read(reader)

        found: T = await deferToThread(run)
        return found

    def answered(self, owner: str, attempt: Attempt) -> Written | None:
        query = "SELECT number, answer FROM writers WHERE owner = ? AND writer = ?"
        number, answer = self.db.execute(query, [owner, attempt.writer]).fetchone() or (-1, b"")
        if number > attempt.number:
            raise Invalid("this change was overtaken by its writer's next")
        return msgpack.decode(answer, type=Written) if number == attempt.number else None

    def once(self, owner: str, attempt: Attempt, change: Callable[[], Written | None]) -> Written:
        """In a transaction: make the change, unless this attempt has made it before."""
        if answer := self.answered(owner, attempt):
            return answer
        answer = change() or Written()
        self.db.execute(
            "INSERT OR REPLACE INTO writers VALUES (?, ?, ?, ?, ?)",
            [owner, attempt.writer, attempt.number, msgpack.encode(answer), self.clock()],
        )
        return answer

    def forget_writers(self) -> None:
        self.db.execute("DELETE FROM writers WHERE at < ?", [self.clock() - _WRITER_SECONDS])
