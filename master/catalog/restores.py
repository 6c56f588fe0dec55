"""The times that the grid was restored from a backup, and what it had spent off the books."""

from typing import NamedTuple

from master.catalog.journal import Journal


class Restore(NamedTuple):
    id: str
    restored: float
    unbooked: float | None  # None until the operator has said


class RestoreBook:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def restores(self) -> list[Restore]:
        rows = self._journal.read("SELECT id, restored, unbooked FROM restores ORDER BY rowid")
        return [Restore(*row) for row in rows]

    def add(self, name: str, now: float) -> None:
        with self._journal.at_once():
            self._journal.write("INSERT INTO restores VALUES (?, ?, NULL)", name, now)

    def confirm(self, unbooked: float) -> None:
        """Nobody knows who spent it, so every allowance is lowered by all of it."""
        write = self._journal.write
        with self._journal.at_once():
            write("UPDATE restores SET unbooked = 0 WHERE unbooked IS NULL")
            write(
                "UPDATE restores SET unbooked = unbooked + ? "
                "WHERE rowid = (SELECT max(rowid) FROM restores)",
                unbooked,
            )
            write("UPDATE allowances SET amount = max(0, amount - ?)", unbooked)
