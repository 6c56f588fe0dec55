"""Pairs on disk: a sequence of blocks, each a column of keys and a column of values.

block   length of the keys: u32, length of the values: u32 (0 if all are None), keys, values
"""

import struct
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from bitdew import limits
from bitdew.errors import BitdewError
from bitdew.jobs import codec
from bitdew.jobs.keys import Columns, all_none
from bitdew.store.spans import Span, open_spans

_HEADER = struct.Struct(">II")
BLOCK_PAIRS = 4096
BLOCK_TARGET_BYTES = limits.MIB

Write = Callable[[bytes], Any]


def write_blocks(write: Write, keys: list[Any], values: list[Any]) -> None:
    """Each block's length is guessed from the one before, and cut down if it comes out large."""
    start, count = 0, BLOCK_PAIRS if len(keys) > BLOCK_PAIRS else 64
    while start < len(keys):
        count = min(count, len(keys) - start)
        some_values = values[start : start + count]
        packed_keys = codec.encode(keys[start : start + count])
        packed_values = b"" if all_none(some_values) else codec.encode(some_values)
        size = len(packed_keys) + len(packed_values)
        if size <= 2 * BLOCK_TARGET_BYTES or count == 1:
            if size > limits.BLOCK_BYTES:
                raise BitdewError(f"a pair is larger than {limits.BLOCK_BYTES // limits.MIB} MiB")
            write(_HEADER.pack(len(packed_keys), len(packed_values)))
            write(packed_keys)
            write(packed_values)
            start += count
        count = max(1, min(BLOCK_PAIRS, count * BLOCK_TARGET_BYTES // size))


def _lengths(stream: BinaryIO) -> tuple[int, int] | None:
    header = stream.read(_HEADER.size)
    if not header:
        return None
    if len(header) < _HEADER.size or sum(_HEADER.unpack(header)) > limits.BLOCK_BYTES:
        raise BitdewError("malformed data (a block has an impossible length)")
    return _HEADER.unpack(header)


def read_blocks(*spans: Span) -> Iterator[Columns]:
    with open_spans(*spans) as stream:
        while lengths := _lengths(stream):
            keys = codec.decode(stream.read(lengths[0]))
            values = codec.decode(stream.read(lengths[1])) if lengths[1] else [None] * len(keys)
            if not keys or len(keys) != len(values):
                raise BitdewError("malformed data (a block's columns do not match)")
            yield keys, values


def largest_block(span: Span) -> int:
    if span.length <= BLOCK_TARGET_BYTES:
        return span.length
    largest, offset = 0, span.start
    with open(span.path, "rb", buffering=0) as file:  # noqa: PTH123
        while offset < span.start + span.length:
            file.seek(offset)
            size = sum(_lengths(file) or (span.length,))
            largest, offset = max(largest, size), offset + _HEADER.size + size
    return largest
