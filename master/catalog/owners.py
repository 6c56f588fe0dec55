"""Owners' reputations, and which finished jobs rest on their word."""

from collections.abc import Iterable, Mapping

from msgspec import msgpack

from certify.reputation import Reputation, Reputations
from master.catalog.journal import Journal


class OwnerBook:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def load(self) -> Reputations:
        rows = self._journal.read("SELECT owner, reputation FROM owners")
        return Reputations((owner, msgpack.decode(row, type=Reputation)) for owner, row in rows)

    def save(self, reputations: Reputations, owners: Iterable[str]) -> None:
        for owner in owners:
            self._journal.write(
                "INSERT OR REPLACE INTO owners VALUES (?, ?, ?)",
                owner,
                reputations[owner].banned,
                msgpack.encode(reputations[owner]),
            )

    def add_reliance(self, job: str, relied: Mapping[str, int]) -> None:
        for owner, tasks in relied.items():
            self._journal.write(
                "INSERT OR REPLACE INTO reliance VALUES (?, ?, ?)", job, owner, tasks
            )

    def banned_since(self, job: str) -> dict[str, int]:
        """The owners, now banned or revoked, on whom the job relied, and for how many results."""
        return dict(
            self._journal.read(
                "SELECT owner, tasks FROM reliance AS r WHERE job = ? AND ("
                "EXISTS (SELECT 1 FROM owners WHERE owner = r.owner AND banned) OR "
                "EXISTS (SELECT 1 FROM hosts WHERE owner = r.owner AND revoked)) ORDER BY owner",
                job,
            )
        )
