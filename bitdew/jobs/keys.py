"""What a key may be, how keys are ordered, and which partition a key belongs to."""

import struct
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import accumulate, chain, pairwise
from operator import itemgetter, ne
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
_NUMBERS = frozenset(cls for cls, rank in _RANKS.items() if rank == 1)
_pack_number = struct.Struct(">q").pack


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
    if len(keys) < 2 or all_none(values):
        return in_order(keys), values
    try:
        order = sorted(range(len(keys)), key=keys.__getitem__)
    except TypeError:
        order = sorted(range(len(keys)), key=list(map(rank, keys)).__getitem__)
    pick = itemgetter(*order)
    return list(pick(keys)), list(pick(values))


def all_none(values: list[Any]) -> bool:
    try:
        return not values or (values[0] is None and values == [None] * len(values))
    except ValueError:  # an array was compared with None
        return False


def members(column: Sequence[Any]) -> list[Sequence[Any]]:
    """A column of sequences as one column for each place; none unless they are equally long."""
    widths = set(map(len, column))
    # With few sequences, a pass for each place costs more than it saves.
    return list(zip(*column, strict=True)) if len(widths) == 1 and min(widths) < len(column) else []


def position(keys: list[Any], key: Any, start: int, *, after: bool) -> int:
    search = bisect_right if after else bisect_left
    try:
        return search(keys, key, start)
    except TypeError:
        return search(keys, rank(key), start, key=rank)


def _hashes(keys: Sequence[Any]) -> list[int]:
    """Each key's hash depends on it alone, and they are computed a type at a time."""
    types = set(map(type, keys))
    if types == {str}:
        try:
            return list(map(crc32, map(str.encode, keys)))
        except UnicodeEncodeError:
            return [crc32(key.encode(errors="surrogatepass")) for key in keys]
    if types == {bytes}:
        return list(map(crc32, keys))
    if types <= _NUMBERS:
        # Python hashes equal numbers alike, whatever their type, on every 64-bit platform.
        return list(map(crc32, map(_pack_number, map(hash, keys))))
    if types == {tuple}:
        return _tuple_hashes(keys)
    if types == {type(None)}:
        return [0] * len(keys)
    found = {cls: iter(_hashes([key for key in keys if type(key) is cls])) for cls in types}
    return [next(found[type(key)]) for key in keys]


def _tuple_hashes(keys: Sequence[Any]) -> list[int]:
    """The hash of a tuple is that of its members' hashes, end to end."""
    if places := members(keys):
        return list(map(crc32, map(struct.Struct(f">{len(places)}I").pack, *map(_hashes, places))))
    codes = _hashes(list(chain.from_iterable(keys)))
    packed = struct.pack(f">{len(codes)}I", *codes)
    return [crc32(packed[4 * a : 4 * b]) for a, b in pairwise([0, *accumulate(map(len, keys))])]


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
