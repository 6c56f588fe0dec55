"""Ready values for `Job(combine=...)`. docs/combiners.md describes them."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

from bitdew.errors import BitdewError
from bitdew.jobs.combining import Accumulator, Combiner
from bitdew.jobs.elementwise import Extreme, Total
from bitdew.jobs.job import check_whole
from bitdew.jobs.records import brief
from bitdew.jobs.values import snapshot, weigh

__all__ = ["array_max", "array_min", "array_sum", "fields", "top_k"]

_MAX_K = 10_000_000
_SPARE_ITEMS = 32


class _Ready(Combiner):
    def __init__(self, name: str, accumulator: Callable[..., Accumulator], *settings: Any) -> None:
        self.__name__ = name
        self._accumulator = accumulator
        self._settings = settings

    def __repr__(self) -> str:
        return f"<combiner {self.__name__}>"

    def start(self) -> Accumulator:
        return self._accumulator(*self._settings)


array_sum: Combiner = _Ready("array_sum", Total, "array_sum")
array_max: Combiner = _Ready("array_max", Extreme, "array_max", "maximum")
array_min: Combiner = _Ready("array_min", Extreme, "array_min", "minimum")


def top_k(k: int, key: Callable[[Any], Any] | None = None, *, smallest: bool = False) -> Combiner:
    """Each value is a list of items, and the result a list of the best `k`, best first.

    An item's score is `key(item)`, or else its first field, or the item itself if it has none.
    Ties keep their input order, and NaN comes last.
    """
    if not (k := check_whole("top_k's k", k, 1, _MAX_K)):
        raise BitdewError("top_k needs the number of items to keep, as in top_k(10)")
    if key is not None and not callable(key):
        raise BitdewError(f"top_k's key must be a function of an item, not {key!r}")
    return _Ready("top_k", _Best, k, key or _first_field, smallest)


def fields(*combiners: Combiner) -> Combiner:
    """Each value is a tuple, and each of its fields has a combiner of its own."""
    if not combiners or not all(isinstance(combiner, Combiner) for combiner in combiners):
        raise BitdewError("fields takes ready combiners, as in fields(array_sum, top_k(10))")
    return _Ready("fields", _Fields, combiners)


def _first_field(item: Any) -> Any:
    return item[0] if isinstance(item, tuple | list) else item


def _is_nan(score: Any) -> bool:
    return any(map(_is_nan, score)) if isinstance(score, tuple | list) else bool(score != score)


class _Best:
    def __init__(self, k: int, key: Callable[[Any], Any], smallest: bool) -> None:
        self._k, self._key, self._smallest = k, key, smallest
        self._ranked: list[tuple[Any, Any]] = []
        self._unranked: list[Any] = []
        self._bar: Any = None  # the score to beat, once there are k
        self._longest = 0

    def add(self, value: Any) -> int:
        if type(value) is not list:
            raise TypeError(f"top_k needs lists of items, as in [(score, name)]: {brief(value)}")
        gained = 0
        for item in value:
            score, bar = self._key(item), self._bar
            if bar is None or (score < bar if self._smallest else score > bar):
                gained += self._keep(snapshot(item))
        return gained

    def _keep(self, item: Any) -> int:
        ranked, score = self._ranked, self._key(item)  # the first score may be part of the original
        if _is_nan(score):
            if len(self._unranked) == self._k:
                return 0
            self._unranked.append(item)
            return weigh([item])
        ranked.append((score, item))
        gained = weigh([item]) if len(ranked) > self._longest else 0
        self._longest = max(self._longest, len(ranked))
        if len(ranked) >= 2 * self._k + _SPARE_ITEMS:
            self._prune()
            self._bar = ranked[-1][0]
        return gained

    def _prune(self) -> None:
        self._ranked.sort(key=itemgetter(0), reverse=not self._smallest)  # stable either way
        del self._ranked[self._k :]

    def result(self) -> list[Any]:
        self._prune()
        return [*map(itemgetter(1), self._ranked), *self._unranked][: self._k]


class _Fields:
    def __init__(self, combiners: tuple[Combiner, ...]) -> None:
        self._parts = [combiner.start() for combiner in combiners]

    def add(self, value: Any) -> int:
        if not isinstance(value, tuple) or len(value) != len(self._parts):
            raise TypeError(f"fields needs tuples of {len(self._parts)}: {brief(value)}")
        return sum([part.add(field) for part, field in zip(self._parts, value, strict=True)])

    def result(self) -> tuple[Any, ...]:
        return tuple(part.result() for part in self._parts)
