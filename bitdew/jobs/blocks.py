"""Pairs on disk: a sequence of blocks, each a column of keys and a column of values.

block   header, keys, values (nothing if all are None), the bytes of the values' large arrays
header  the number of pairs: u16, then the lengths of the three parts: u32 each

Large arrays are written from their own memory, and read straight into it.
"""

import struct
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from bitdew import limits
from bitdew.errors import BitdewError
from bitdew.jobs import codec
from bitdew.jobs.keys import Columns, all_none
from bitdew.store.spans import Span, open_spans

_HEADER = struct.Struct(">HIII")
HEADER_BYTES = _HEADER.size
BLOCK_PAIRS = 4096
BLOCK_TARGET_BYTES = limits.MIB

Write = Callable[[Any], Any]  # takes bytes, or a view of them


class _Header(NamedTuple):
    pairs: int
    keys: int
    values: int
    arrays: int

    @property
    def size(self) -> int:
        return self.keys + self.values + self.arrays


def write_blocks(write: Write, keys: list[Any], values: list[Any]) -> None:
    """Each block's length is guessed from the one before, and cut down if it comes out large."""
    start, count = 0, BLOCK_PAIRS if len(keys) > BLOCK_PAIRS else 64
    while start < len(keys):
        count = min(count, len(keys) - start)
        some_values = values[start : start + count]
        arrays: list[Any] = []
        packed_keys = codec.encode(keys[start : start + count])
        packed_values = b"" if all_none(some_values) else codec.encode(some_values, 0, arrays)
        header = _Header(count, len(packed_keys), len(packed_values), sum(a.nbytes for a in arrays))
        if header.size <= 2 * BLOCK_TARGET_BYTES or count == 1:
            if header.size > limits.BLOCK_BYTES:
                raise BitdewError(f"a pair is larger than {limits.BLOCK_BYTES // limits.MIB} MiB")
            write(_HEADER.pack(*header))
            write(packed_keys)
            write(packed_values)
            for array in arrays:
                write(codec.bytes_of(array))
            start += count
        count = max(1, min(BLOCK_PAIRS, count * BLOCK_TARGET_BYTES // header.size))


def _read_header(stream: BinaryIO) -> _Header | None:
    if not (content := stream.read(_HEADER.size)):
        return None
    header = _Header(*_HEADER.unpack(content)) if len(content) == _HEADER.size else None
    if not header or not header.pairs or header.size > limits.BLOCK_BYTES:
        raise BitdewError("malformed data (a block has an impossible length)")
    return header


class Block:
    """Its keys are at hand. Its values have to be read once, before the next block is asked for."""

    def __init__(self, header: _Header, stream: Any) -> None:
        self._header = header
        self._stream = stream
        self._unread = header.arrays
        self.size = header.size
        self.keys = self._checked(codec.decode(stream.read(header.keys)))

    def read_values(self) -> list[Any]:
        values = [None] * len(self.keys)
        if self._header.values:
            values = codec.decode(self._stream.read(self._header.values), self._fetch)
        if self._unread:
            raise BitdewError("malformed data (a block has bytes that belong to no array)")
        return self._checked(values)

    def _checked(self, column: list[Any]) -> list[Any]:
        if len(column) != self._header.pairs:
            raise BitdewError("malformed data (a block's columns do not match)")
        return column

    def _fetch(self, size: int) -> Any:
        import numpy

        if not 0 < size <= self._unread:
            raise ValueError("an array is larger than its block")
        self._unread -= size
        content = numpy.empty(size, "u1")
        if self._stream.readinto(content) < size:
            raise ValueError("an array is cut off")
        return content


def scan_stream(stream: BinaryIO) -> Iterator[Block]:
    while header := _read_header(stream):
        yield Block(header, stream)


def scan_blocks(*spans: Span) -> Iterator[Block]:
    with open_spans(*spans) as stream:
        yield from scan_stream(stream)


def read_blocks(*spans: Span) -> Iterator[Columns]:
    for block in scan_blocks(*spans):
        yield block.keys, block.read_values()


def largest_held(span: Span) -> int:
    """The most that a merge keeps of this run. The value of a lone pair waits on disk."""
    if span.length <= BLOCK_TARGET_BYTES // 2:
        return span.length
    largest, offset = 1, span.start
    with open(span.path, "rb", buffering=0) as file:  # noqa: PTH123
        file.seek(offset)
        while offset < span.start + span.length and (header := _read_header(file)):
            largest = max(largest, header.size if header.pairs > 1 else header.keys)
            offset = file.seek(header.size, 1)
    return largest
