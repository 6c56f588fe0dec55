"""Copies of values and estimates of their memory.

The estimates decide where blocks end and when a map spills, so they must come out the same on
every platform: they never ask the interpreter.
"""

from collections import Counter
from collections.abc import Callable, Collection
from itertools import chain
from typing import Any

from bitdew.jobs.codec import CONTAINERS, PLAIN_TYPES, Kind, check_depth, kind_of

OBJECT_WEIGHT = 56
WEIGHTLESS = frozenset({type(None), bool, int, float})
_SIZED = frozenset({str, bytes, bytearray})
_MAPPINGS: dict[Kind, Callable[[Any], Any]] = {Kind.DICT: dict, Kind.COUNTER: Counter}
_are_plain = PLAIN_TYPES.issuperset


def weigh(column: Collection[Any], depth: int = 0) -> int:
    check_depth(depth)
    types = set(map(type, column))
    weight = OBJECT_WEIGHT * len(column)
    if types <= WEIGHTLESS:
        return weight
    if types <= _SIZED:
        return weight + sum(map(len, column))
    for cls in types - WEIGHTLESS:
        group: Any = (
            column if len(types) == 1 else [value for value in column if type(value) is cls]
        )
        kind = kind_of(cls)
        if cls in _SIZED:
            weight += sum(map(len, group))
        elif kind is Kind.ARRAY:
            weight += sum(array.nbytes for array in group)
        elif kind in CONTAINERS or kind in _MAPPINGS:
            weight += weigh(list(chain.from_iterable(group)), depth + 1)
            if kind not in CONTAINERS:
                weight += weigh([v for value in group for v in value.values()], depth + 1)
    return weight


def snapshot(value: Any, copied: list[int] | None = None, depth: int = 0) -> Any:
    """The value as it is now, as it would come out of the encoding.

    The bytes of its arrays are added to `copied[0]`.
    """
    cls: type = type(value)
    if cls in PLAIN_TYPES or (cls is tuple and _are_plain(map(type, value))):
        return value
    check_depth(depth)
    kind = kind_of(cls)
    if build := CONTAINERS.get(kind):
        flat = _are_plain(map(type, value))
        return build(value if flat else [snapshot(v, copied, depth + 1) for v in value])
    if build := _MAPPINGS.get(kind):
        flat = _are_plain(map(type, value.values()))
        return build(
            value if flat else {k: snapshot(v, copied, depth + 1) for k, v in value.items()}
        )
    if copied and kind is Kind.ARRAY:
        copied[0] += value.nbytes
    return value.copy() if kind in (Kind.ARRAY, Kind.BYTEARRAY) else value
