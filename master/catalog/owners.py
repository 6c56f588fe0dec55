"""Owners' reputations, and which finished jobs rest on their word."""

import json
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

    def banned_since(self, jobs: list[str]) -> dict[str, dict[str, int]]:
        """By job, the owners now banned or revoked on whom it relied, and for how many results."""
        rows = self._journal.read(
            "SELECT job, owner, tasks FROM reliance WHERE job IN (SELECT value FROM json_each(?)) "
            "AND (EXISTS (SELECT 1 FROM owners WHERE owner = reliance.owner AND banned) OR "
            "EXISTS (SELECT 1 FROM hosts WHERE owner = reliance.owner AND revoked)) ORDER BY owner",
            json.dumps(jobs),
        )
        found: dict[str, dict[str, int]] = {}
        for job, owner, tasks in rows:
            found.setdefault(job, {})[owner] = tasks
        return found
