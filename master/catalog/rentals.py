"""Rented nodes and allowances. Each write is on disk when its call returns."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import msgpack

from master.catalog.journal import Journal
from master.core.renting.nodes import Node


class Row(NamedTuple):
    node: Node
    token: bytes  # hashed
    skew: float  # the wall clock less the monotonic one, which the node's times are in


class RentalBook:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def save(self, rows: Iterable[Row]) -> None:
        with self._journal.at_once():
            for node, token, skew in rows:
                self._journal.write(
                    "INSERT INTO nodes VALUES (?, ?, ?, ?) "
                    "ON CONFLICT (name) DO UPDATE SET skew = excluded.skew, node = excluded.node",
                    *(node.name, token, skew, msgpack.encode(node)),
                )

    def rows(self) -> Iterator[Row]:
        query = "SELECT node, token, skew FROM nodes ORDER BY rowid"
        for content, token, skew in self._journal.read(query):
            yield Row(msgpack.decode(content, type=Node), token, skew)

    def allowances(self) -> dict[str, float]:
        return dict(self._journal.read("SELECT owner, amount FROM allowances"))

    def set_allowance(self, owner: str, amount: float) -> None:
        with self._journal.at_once():
            self._journal.write("INSERT OR REPLACE INTO allowances VALUES (?, ?)", owner, amount)
