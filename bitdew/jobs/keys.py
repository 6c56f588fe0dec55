"""What a key may be, how keys are ordered, and which partition a key belongs to."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from itertools import chain, pairwise
from operator import ne
from typing import Any
from zlib import crc32

from bitdew.errors import BitdewError
from bitdew.jobs.codec import check_depth

Columns = tuple[list[Any], list[Any]]

_RANKS: dict[type, int] = {
    type(None): 0,
    **dict.fromkeys((bool, int, float, Decimal, Fraction), 1),
    str: 2,
    bytes: 3,
    tuple: 4,
}


def checked(keys: list[Any]) -> list[Any]:
    """The keys in their plain types. Raises if one of them cannot be a key."""
    return keys if _are_plain(keys, 0) else [_plain(key, 0) for key in keys]


def _are_plain(keys: list[Any], depth: int) -> bool:
    check_depth(depth)
    types = set(map(type, keys))
    if not types <= _RANKS.keys():
        return False
    if (float in types or Decimal in types) and any(map(ne, keys, keys)):
        return False
    if tuple not in types:
        return True
    tuples = keys if len(types) == 1 else (key for key in keys if type(key) is tuple)
    return _are_plain(list(chain.from_iterable(tuples)), depth + 1)


def _plain(key: Any, depth: int) -> Any:
    check_depth(depth)
    if isinstance(key, tuple):
        return tuple(_plain(member, depth + 1) for member in key)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(key, numpy.generic) and key.dtype.kind in "biufSU":
        key = key.item()
    if type(key) not in _RANKS:
        raise BitdewError(
            f"a key cannot be of type {type(key).__qualname__}: "
            "use strings, bytes, numbers, None or tuples of them"
        )
    if key != key:
        raise BitdewError("a key cannot be NaN, which equals nothing, not even itself")
    return key


def rank(key: Any) -> tuple[int, Any]:
    """A total order. Python's own agrees wherever it gives an answer, and is tried first."""
    cls = type(key)
    return _RANKS[cls], tuple(map(rank, key)) if cls is tuple else key


def in_order(keys: Iterable[Any]) -> list[Any]:
    """`keys` must be a collection: it may be read twice."""
    try:
        return sorted(keys)
    except TypeError:
        return sorted(keys, key=rank)


def sort_columns(keys: list[Any], values: list[Any]) -> Columns:
    """Sort by key, keeping the order of the values of each key."""
    if all_none(values):
        return in_order(keys), values
    try:
        order = sorted(range(len(keys)), key=keys.__getitem__)
    except TypeError:
        order = sorted(range(len(keys)), key=list(map(rank, keys)).__getitem__)
    return list(map(keys.__getitem__, order)), list(map(values.__getitem__, order))


def all_none(values: list[Any]) -> bool:
    return not values or (values[0] is None and set(map(type, values)) == {type(None)})


def position(keys: list[Any], key: Any, start: int, *, after: bool) -> int:
    search = bisect_right if after else bisect_left
    try:
        return search(keys, key, start)
    except TypeError:
        return search(keys, rank(key), start, key=rank)


def _hash(key: Any) -> int:
    cls = type(key)
    if cls is str:
        return crc32(key.encode(errors="surrogatepass"))
    if cls is bytes:
        return crc32(key)
    if cls is tuple:
        return crc32(b"".join([_hash(member).to_bytes(4) for member in key]))
    # Python hashes equal numbers alike, whatever their type, on every 64-bit platform.
    return 0 if key is None else crc32(hash(key).to_bytes(8, signed=True))


def _hashes(keys: list[Any]) -> list[int]:
    types = set(map(type, keys))
    try:
        if types == {str}:
            return list(map(crc32, map(str.encode, keys)))
    except UnicodeEncodeError:
        pass
    return list(map(crc32 if types == {bytes} else _hash, keys))


def by_hash(
    keys: list[Any], values: list[Any], partitions: int, deciding: Iterable[Any] | None = None
) -> list[Columns]:
    """If given, `deciding` holds what to hash in place of each key."""
    if partitions == 1:
        return [(keys, values)]
    parts: list[Columns] = [([], []) for _ in range(partitions)]
    codes = _hashes(keys if deciding is None else list(deciding))
    for code, key, value in zip(codes, keys, values, strict=True):
        # CRC is linear, so its low bits alone would send regular keys to few partitions.
        part_keys, part_values = parts[code % 1_000_003 % partitions]
        part_keys.append(key)
        part_values.append(value)
    return parts


def by_range(keys: list[Any], values: list[Any], bounds: list[Any]) -> list[Columns]:
    """Cut sorted columns so that each bound starts a partition."""
    cuts = [0, *(position(keys, bound, 0, after=False) for bound in bounds), len(keys)]
    return [(keys[a:b], values[a:b]) for a, b in pairwise(cuts)]
