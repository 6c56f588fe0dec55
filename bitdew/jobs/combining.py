"""Tables that apply a job's `combine` to the values of each key, in input order."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from bitdew.jobs import keys
from bitdew.jobs.keys import Columns
from bitdew.jobs.values import snapshot

Combine = Callable[[list[Any]], Any]


class CombineError(Exception):
    """The user's combiner raised the cause of this error."""

    def __init__(self, key: Any) -> None:
        self.key = key


class Sums:
    """`combine=sum`, added strictly left to right: the built-in rounds otherwise since 3.12."""

    def __init__(self) -> None:
        self.table: dict[Any, Any] = {}

    def add(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        table, get = self.table, self.table.get
        for key, value in pairs:
            table[key] = get(key, 0) + value

    def columns(self) -> Columns:
        return keys.checked(list(self.table)), list(self.table.values())


class Groups:
    def __init__(self, combine: Combine, *, combined: bool) -> None:
        self._combine = combine
        self._combined = combined  # a lone value needs no call if it came from `combine`
        self.table: defaultdict[Any, list[Any]] = defaultdict(list)

    def add(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        table = self.table
        for key, value in pairs:
            table[key].append(value)

    def columns(self) -> Columns:
        combine, skip_lone = self._combine, self._combined
        results = []
        for key, values in self.table.items():
            try:
                result = values[0] if skip_lone and len(values) == 1 else combine(values)
            except Exception as error:
                raise CombineError(key) from error
            results.append(snapshot(result))
        return keys.checked(list(self.table)), results


def table_for(combine: Combine, *, combined: bool) -> Sums | Groups:
    return Sums() if combine is sum else Groups(combine, combined=combined)
