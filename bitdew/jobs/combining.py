"""Tables that apply a job's `combine` to the values of each key, in input order."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import length_hint
from typing import Any, Protocol

from bitdew.jobs import emitting, keys
from bitdew.jobs.keys import Columns
from bitdew.jobs.values import OBJECT_WEIGHT, WEIGHTLESS, snapshot, weigh

Combine = Callable[[list[Any]], Any]

_ACCUMULATOR_WEIGHT = 4 * OBJECT_WEIGHT
_LONG_GROUP = 16


class CombineError(Exception):
    """The user's combiner raised the cause of this error."""

    def __init__(self, key: Any) -> None:
        self.key = key


class Accumulator(Protocol):
    def add(self, value: Any) -> int:
        """Takes in a value, which it must not change or keep. Returns the weight that it gained."""

    def result(self) -> Any:
        """Ends it."""


class Combiner(ABC):
    """A `combine` that can take values one by one as they are yielded, so that none is copied."""

    @abstractmethod
    def start(self) -> Accumulator: ...

    def __call__(self, values: Iterable[Any]) -> Any:
        accumulator = self.start()
        if not [accumulator.add(value) for value in values]:
            raise ValueError("there are no values to combine")
        return accumulator.result()


class Table(ABC):
    @abstractmethod
    def add(self, pairs: Iterable[tuple[Any, Any]]) -> object: ...

    @abstractmethod
    def columns(self) -> Columns: ...

    def add_columns(self, some_keys: list[Any], values: list[Any]) -> None:
        self.add(zip(some_keys, values, strict=True))

    def shrink(self) -> None:  # noqa: B027 - most tables combine as they go
        """Keep only one value a key."""


class Sums(Table):
    """`combine=sum`, added strictly left to right: the built-in rounds otherwise since 3.12."""

    def __init__(self) -> None:
        self.table: dict[Any, Any] = {}

    def add(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        table, get = self.table, self.table.get
        for key, value in pairs:
            table[key] = get(key, 0) + value

    def add_columns(self, some_keys: list[Any], values: list[Any]) -> None:
        pending = iter(some_keys)
        try:
            self.add(zip(pending, values, strict=True))
        except (TypeError, ValueError, ArithmeticError) as error:
            raise CombineError(some_keys[-1 - length_hint(pending)]) from error

    def columns(self) -> Columns:
        return keys.checked(list(self.table)), list(self.table.values())


class Groups(Table):
    def __init__(self, combine: Combine, *, combined: bool) -> None:
        self._combine = combine
        self._combined = combined  # a lone value needs no call if it came from `combine`
        self.table: defaultdict[Any, list[Any]] = defaultdict(list)

    def add(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        table = self.table
        for key, value in pairs:
            table[key].append(value)

    def take(self, pairs: Iterator[Any], count: int) -> int:
        """Checks, copies and adds up to `count` pairs from `map`. Returns their weight."""
        table, known, copied = self.table, len(self.table), [0]
        weighty: list[Any] = []
        for pair in islice(pairs, count):
            match pair:
                case (key, value):
                    pass
                case _:
                    raise emitting.not_a_pair(pair, "map")
            try:
                values = table[key]
            except TypeError:
                keys.checked([key])  # this says what is wrong with it
                raise
            if type(value) in WEIGHTLESS:
                values.append(value)
                continue
            values.append(value := snapshot(value, copied))
            weighty.append(value)
            if copied[0] >= emitting.STEP_WEIGHT:  # small values may have made the step long
                count = len(weighty)
                break
        new = keys.checked(list(islice(reversed(table), len(table) - known)))
        return weigh(new) + weigh(weighty) + OBJECT_WEIGHT * (2 * len(new) + count - len(weighty))

    def shorten(self) -> int:
        """Combines the long groups, where a call frees most. Returns the weight that it freed."""
        long = [(key, values) for key, values in self.table.items() if len(values) >= _LONG_GROUP]
        before = sum(weigh(values) for _, values in long)
        results = self._results(long)
        for (key, _), result in zip(long, results, strict=True):
            self.table[key] = [result]
        return before - weigh(results)

    def shrink(self) -> None:
        columns = self.columns()
        self.table.clear()
        self.add_columns(*columns)

    def columns(self) -> Columns:
        return keys.checked(list(self.table)), self._results(self.table.items())

    def _results(self, groups: Iterable[tuple[Any, list[Any]]]) -> list[Any]:
        combine, skip_lone = self._combine, self._combined
        results = []
        for key, values in groups:
            if skip_lone and len(values) == 1:
                results.append(values[0])
                continue
            try:
                result = combine(values)
            except Exception as error:
                raise CombineError(key) from error
            results.append(result if type(result) in WEIGHTLESS else snapshot(result))
        return results


class Accumulators(Table):
    def __init__(self, combiner: Combiner) -> None:
        self._start = combiner.start
        self._table: dict[Any, Accumulator] = {}

    def add(self, pairs: Iterable[Any], room: float = float("inf")) -> None:
        """Stops early once the table has gained the weight `room`."""
        get = self._table.get
        for pair in pairs:
            match pair:
                case (key, value):
                    pass
                case _:
                    raise emitting.not_a_pair(pair, "map")
            try:
                accumulator = get(key)
            except TypeError:  # the check below says what is wrong with this key
                accumulator = None
            if accumulator is None:
                checked = keys.checked([key])
                accumulator = self._table[checked[0]] = self._start()
                room -= _ACCUMULATOR_WEIGHT + weigh(checked)
            try:
                room -= accumulator.add(value)
            except Exception as error:
                raise CombineError(key) from error
            if room <= 0:
                return

    def columns(self) -> Columns:
        results = []
        for key, accumulator in self._table.items():
            try:
                results.append(accumulator.result())
            except Exception as error:
                raise CombineError(key) from error
        return list(self._table), results


def table_for(combine: Combine) -> Table:
    """For values that have been combined before."""
    if isinstance(combine, Combiner):
        return Accumulators(combine)
    return Sums() if combine is sum else Groups(combine, combined=True)
