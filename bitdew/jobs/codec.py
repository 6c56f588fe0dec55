"""The canonical encoding of values: it keeps their types, and decoding it runs no code.

Values are encoded a column at a time, so the work on each one happens in C. A column becomes a
MessagePack array that starts with its kind. A column of containers holds their lengths and one
column of all their members. An array is its dtype, its shape and its bytes; or, if the caller
carries large arrays beside the message to spare their copies, the number of its bytes.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from enum import IntEnum
from fractions import Fraction
from functools import cache
from itertools import chain, islice
from typing import Any, Literal

from msgspec import ValidationError, msgpack

from bitdew import limits
from bitdew.errors import BitdewError


class Kind(IntEnum):
    PLAIN = 0
    MIXED = 1
    LIST = 2
    TUPLE = 3
    SET = 4
    FROZENSET = 5
    DICT = 6
    COUNTER = 7
    BIG_INT = 8
    RAW_STR = 9
    BYTEARRAY = 10
    COMPLEX = 11
    DECIMAL = 12
    FRACTION = 13
    ARRAY = 14
    NUMPY_SCALAR = 15


PLAIN_TYPES = frozenset({type(None), bool, int, float, str, bytes})
CONTAINERS: dict[Kind, Callable[[Any], Any]] = {
    Kind.LIST: list,
    Kind.TUPLE: tuple,
    Kind.SET: set,
    Kind.FROZENSET: frozenset,
}
_EXACT_KINDS: dict[type, Kind] = {
    **dict.fromkeys(PLAIN_TYPES, Kind.PLAIN),
    list: Kind.LIST,
    set: Kind.SET,
    frozenset: Kind.FROZENSET,
    Counter: Kind.COUNTER,
    bytearray: Kind.BYTEARRAY,
    complex: Kind.COMPLEX,
    Decimal: Kind.DECIMAL,
    Fraction: Kind.FRACTION,
}
_NUMPY_KINDS = "biufcmMSU"
_ATTACHED_BYTES = 4 * limits.KIB
# These check the types of a plain column as they read it. No one union may hold str and bytes.
_PLAIN_DECODERS = (
    msgpack.Decoder(tuple[Literal[0], list[str | int | float | bool | None]]),
    msgpack.Decoder(tuple[Literal[0], list[bytes]]),
)

Fetch = Callable[[int], Any]  # the next so many attached bytes, in a buffer of their own


@cache
def kind_of(cls: type) -> Kind:
    if cls in _EXACT_KINDS:
        return _EXACT_KINDS[cls]
    if issubclass(cls, tuple):
        return Kind.TUPLE
    if issubclass(cls, dict):
        return Kind.DICT
    if numpy := sys.modules.get("numpy"):
        if cls in (numpy.ndarray, numpy.memmap):
            return Kind.ARRAY
        if issubclass(cls, numpy.generic):
            return Kind.NUMPY_SCALAR
    raise BitdewError(
        f"cannot encode a value of type {cls.__qualname__}: use None, numbers, strings, bytes, "
        "tuples, lists, dicts, sets or NumPy arrays"
    )


def check_depth(depth: int) -> None:
    if depth > limits.NESTING:
        raise BitdewError(f"cannot encode a value nested more than {limits.NESTING} deep")


def encode(column: Sequence[Any], depth: int = 0, attached: list[Any] | None = None) -> bytes:
    """Given an empty list, large arrays are put there instead, in the order `decode` wants them."""
    try:
        return msgpack.encode(_Packer(attached, careful=False).pack(column, depth))
    except (OverflowError, UnicodeEncodeError):
        if attached:
            attached.clear()
        return msgpack.encode(_Packer(attached, careful=True).pack(column, depth))


def decode(content: bytes, fetch: Fetch | None = None) -> list[Any]:
    try:
        for decoder in _PLAIN_DECODERS:
            with suppress(ValidationError):
                return decoder.decode(content)[1]
        return _unpack(msgpack.decode(content), 0, fetch)
    except (ImportError, MemoryError, OSError):
        raise
    except Exception as error:
        raise BitdewError(f"malformed data ({type(error).__name__}: {error})") from None


class _Packer:
    def __init__(self, attached: list[Any] | None, *, careful: bool) -> None:
        self._attached = attached
        # Looking for huge integers and lone surrogates costs a Python call for each value.
        self._careful = careful

    def pack(self, column: Sequence[Any], depth: int) -> list[Any]:
        check_depth(depth)
        kinds = set(map(kind_of, set(map(type, column)))) or {Kind.PLAIN}
        if len(kinds) == 1 and not self._careful:
            return self._pack_as(kinds.pop(), column, depth)
        order = bytes(map(_careful_kind, column) if self._careful else _kinds(column))
        groups: dict[int, list[Any]] = {kind: [] for kind in sorted(set(order))}
        for kind, value in zip(order, column, strict=True):
            groups[kind].append(value)
        return [Kind.MIXED, order, *(self._pack_as(Kind(k), g, depth) for k, g in groups.items())]

    def _pack_as(self, kind: Kind, column: Sequence[Any], depth: int) -> list[Any]:
        if kind is Kind.PLAIN:
            return [kind, column]
        if kind is Kind.ARRAY:
            return [kind, [_pack_array(array, self._attached) for array in column]]
        if kind in _LEAVES:
            return [kind, list(map(_LEAVES[kind][0], column))]
        if kind in (Kind.SET, Kind.FROZENSET):
            column = [in_canonical_order(members, depth + 1) for members in column]
        members = [chain.from_iterable(column)]
        if kind in (Kind.DICT, Kind.COUNTER):
            members.append(chain.from_iterable(value.values() for value in column))
        return [kind, list(map(len, column)), *(self.pack(list(m), depth + 1) for m in members)]


def _kinds(column: Sequence[Any]) -> Iterator[Kind]:
    return map(kind_of, map(type, column))


def _careful_kind(value: Any) -> Kind:
    cls: type = type(value)
    if cls is int and not -(1 << 63) <= value < 1 << 64:
        return Kind.BIG_INT
    if cls is str and not value.isascii():
        return Kind.RAW_STR
    return kind_of(cls)


def in_canonical_order(members: set[Any] | frozenset[Any], depth: int = 0) -> list[Any]:
    if len(members) < 2:
        return list(members)
    if set(map(type, members)) in ({str}, {int}, {bytes}):
        return sorted(members)
    return sorted(members, key=lambda member: encode([member], depth))


def _unpack(packed: list[Any], depth: int, fetch: Fetch | None) -> list[Any]:
    check_depth(depth)
    kind, first, *rest = packed
    kind = Kind(kind)
    if kind is Kind.MIXED:
        if any(group[0] == Kind.MIXED for group in rest):
            raise ValueError("mixed columns do not nest")
        groups = {group[0]: iter(_unpack(group, depth, fetch)) for group in rest}
        return [next(groups[each]) for each in first]
    if type(first) is not list:
        raise ValueError("a column is not an array")
    if kind is Kind.PLAIN:
        if not PLAIN_TYPES.issuperset(map(type, first)):
            raise ValueError("a plain column holds a container")
        return first
    if kind is Kind.ARRAY:
        return [_unpack_array(array, fetch) for array in first]
    if kind in _LEAVES:
        return list(map(_LEAVES[kind][1], first))
    columns = [_unpack(column, depth + 1, fetch) for column in rest]
    if any(len(column) != sum(first) for column in columns):
        raise ValueError("lengths do not add up")
    if kind in CONTAINERS:
        members, build = iter(columns[0]), CONTAINERS[kind]
        if kind is Kind.TUPLE and len(set(first)) == 1 and 0 < first[0] <= 16:
            return list(zip(*[members] * first[0], strict=True))
        return [build(islice(members, length)) for length in first]
    entries = zip(columns[0], columns[1], strict=True)
    dicts = [dict(islice(entries, length)) for length in first]
    return list(map(Counter, dicts)) if kind is Kind.COUNTER else dicts


def _pack_int(value: int) -> bytes:
    return value.to_bytes(value.bit_length() // 8 + 1, signed=True)


def _unpack_int(content: bytes) -> int:
    return int.from_bytes(content, signed=True)


def bytes_of(array: Any) -> memoryview:
    """In C order, which is the array's own memory unless it is laid out otherwise."""
    return memoryview(array.ravel().view("u1"))


def _pack_array(array: Any, attached: list[Any] | None = None) -> list[Any]:
    # Long doubles differ between CPUs, and their padding even between runs.
    if array.dtype.kind not in _NUMPY_KINDS or array.dtype.char in "gG":
        raise BitdewError(f"cannot encode a NumPy array of dtype {array.dtype}")
    if array.nbytes < _ATTACHED_BYTES:
        return [array.dtype.str, array.shape, array.tobytes()]
    if attached is None:
        return [array.dtype.str, array.shape, bytes_of(array)]
    attached.append(array)
    return [array.dtype.str, array.shape, array.nbytes]


def _unpack_array(packed: list[Any], fetch: Fetch | None = None) -> Any:
    import numpy

    dtype, shape, content = numpy.dtype(str(packed[0])), packed[1], packed[2]
    if dtype.kind not in _NUMPY_KINDS:
        raise ValueError(f"arrays of {dtype} are not allowed")
    if fetch and type(content) is int:
        return numpy.frombuffer(fetch(content), dtype).reshape(shape)
    return numpy.frombuffer(content, dtype).reshape(shape).copy()


_LEAVES: dict[Kind, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    Kind.BIG_INT: (_pack_int, _unpack_int),
    Kind.RAW_STR: (
        lambda text: text.encode(errors="surrogatepass"),
        lambda content: content.decode(errors="surrogatepass"),
    ),
    Kind.BYTEARRAY: (bytes, lambda content: bytearray(memoryview(content))),
    Kind.COMPLEX: (lambda number: [number.real, number.imag], lambda parts: complex(*parts)),
    Kind.DECIMAL: (str, lambda text: Decimal(str(text))),
    Kind.FRACTION: (
        lambda number: list(map(_pack_int, number.as_integer_ratio())),
        lambda parts: Fraction(_unpack_int(parts[0]), _unpack_int(parts[1])),
    ),
    Kind.NUMPY_SCALAR: (
        lambda scalar: _pack_array(sys.modules["numpy"].asarray(scalar)),
        lambda packed: _unpack_array(packed)[()],
    ),
}
