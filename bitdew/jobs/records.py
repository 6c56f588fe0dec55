"""Turns a split into the records that `map` gets, and knows which one it is on."""

import json
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from operator import length_hint
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import msgspec

from bitdew import limits
from bitdew.errors import BitdewError
from bitdew.jobs import blocks, bundles, tables
from bitdew.jobs.context import task
from bitdew.jobs.cutting import Cutter, count_lines
from bitdew.jobs.failures import BadRecord
from bitdew.jobs.spec import Piece, Split

_BATCH_BYTES = 256 * limits.KIB
_decode_json = msgspec.json.Decoder().decode


class _Brief(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to print a very long integer.
        return super().repr_int(x, level) if x.bit_length() < 2000 else "<a huge integer>"


_brief = _Brief()
_brief.maxstring = _brief.maxother = 200
_brief.maxdict = _brief.maxlist = _brief.maxtuple = 20
brief = _brief.repr

Batch = tuple[Sequence[Any], Sequence[int] | None]  # records, and the line of each


def decode(content: bytes, source: str, line: int) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line += count_lines(content[: error.start])
        raise not_encoded(f"{source}, line {line}", "utf-8", error) from None


def not_encoded(where: str, encoding: str, error: UnicodeError) -> BitdewError:
    bad = error.object[error.start : error.end] if isinstance(error, UnicodeDecodeError) else b""
    return BitdewError(
        f"{where}: not {encoding} text ({f'byte 0x{bad[0]:02x}' if bad else error}); "
        'name the right one with Job(encoding=...), or use read="byte_lines"'
    )


class Records:
    def __init__(
        self, split: Split, stream: BinaryIO, read: str, scratch: Path, *, lenient: bool = False
    ) -> None:
        """If `lenient`, a row or a JSON line that does not parse is handed out as a BadRecord."""
        self._lenient = lenient
        self._split = split
        self._stream = stream
        self._read = read
        self._scratch = scratch
        self._batch: Batch = ((), None)
        self._unread: Iterator[Any] = iter(())
        self._reached = 0  # records up to the end of the batch
        self._start = 0
        self.exhausted = False

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._iterators())

    def skip(self, count: int) -> None:
        """Leave out the first records. Call it before iterating."""
        self._start = count

    @property
    def position(self) -> int:
        """How many records have been handed out or left out."""
        return max(self._start, self._reached - length_hint(self._unread))

    def where(self) -> str:
        """The place of the record handed out last."""
        records, lines = self._batch
        if task.source is None:
            return f"record {records[self._index()]}"
        if self._split.share:
            return f"the key {brief(records[self._index()][0])} of {task.source}"
        return f"{task.source}, line {lines[self._index()]}" if lines else task.source

    def describe(self) -> str:
        """That place, with the record itself unless the place says it all."""
        records, lines = self._batch
        if self.exhausted or not records:
            return ""
        return f"{self.where()}: {brief(records[self._index()])}" if lines else self.where()

    def _index(self) -> int:
        return max(0, len(self._batch[0]) - length_hint(self._unread) - 1)

    def _iterators(self) -> Iterator[Iterator[Any]]:
        for records, lines in self._batches():
            behind = self._start - self._reached
            self._reached += len(records)
            if behind > 0:
                records, lines = records[behind:], lines and lines[behind:]
            self._batch, self._unread = (records, lines), iter(records)
            yield self._unread
            self._batch = ((), None)
        if self._reached < self._start:
            raise BitdewError("the checkpoint lies beyond the last record")
        self.exhausted = True
        task.source = None

    def _batches(self) -> Iterator[Batch]:
        if self._split.numbers:
            yield range(*self._split.numbers), None
        if self._split.share:
            yield from self._pair_batches(*self._split.share)
            return
        for piece in self._split.pieces:
            task.source = piece.source
            if self._read == "files":
                name = PurePosixPath(piece.source).name
                path = bundles.extract(self._stream, piece, self._scratch / "record", name)
                yield [path], None
                path.unlink(missing_ok=True)
            elif self._read == "text":
                yield [_text(self._stream.read(piece.length), piece, piece.line)], [piece.line]
            else:
                yield from self._line_batches(piece)

    def _pair_batches(self, share: int, shares: int) -> Iterator[Batch]:
        """Each pair lies at a place in its part, and each share is a stretch of places."""
        found = blocks.scan_stream(self._stream)
        for piece in self._split.pieces:
            task.source, place = piece.source, 0
            start, stop = (piece.length * n // shares for n in (share, share + 1))
            while place < stop:
                block = next(found)
                count, size = len(block.keys), block.size + blocks.HEADER_BYTES
                first, end = (max(0, -((place - at) * count // size)) for at in (start, stop))
                pairs = list(zip(block.keys, block.read_values(), strict=True))
                yield pairs[first : end : self._split.stride], None
                place += size

    def _line_batches(self, piece: Piece) -> Iterator[Batch]:
        cutter, line = Cutter(self._stream, piece.source, piece.length), piece.line
        layout = self._split.layouts[piece.layout] if self._read == "csv" else None
        if layout:
            cutter.respect_quotes(layout.delimiter)
        while content := cutter.take(_BATCH_BYTES):
            if layout:
                text = decode(content, piece.source, line)
                yield tables.read_rows(text, layout, piece.source, line, lenient=self._lenient)
                line += count_lines(content)
                continue
            lines: Any
            if self._read == "byte_lines":
                lines = content.splitlines()
            else:
                lines = _text(content, piece, line).removesuffix("\n").split("\n")
            numbers = range(line, line + len(lines))
            if self._read == "jsonl":
                yield _parse_json(lines, numbers, piece, lenient=self._lenient)
            else:
                yield lines, numbers
            line = numbers.stop


def _text(content: bytes, piece: Piece, line: int) -> str:
    text = decode(content, piece.source, line)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _parse_json(lines: list[str], numbers: range, piece: Piece, *, lenient: bool) -> Batch:
    # msgspec is several times as fast, and refuses more: NaN, lone surrogates, blank lines.
    with suppress(msgspec.DecodeError, RecursionError):
        return list(map(_decode_json, lines)), numbers
    records, kept = [], []
    for number, line in zip(numbers, lines, strict=True):
        if line and not line.isspace():
            try:
                records.append(json.loads(line))
            except (ValueError, RecursionError) as error:
                cause = f"not one JSON value ({getattr(error, 'msg', error)}): {brief(line)}"
                if not lenient:
                    raise BitdewError(f"{piece.source}, line {number}: {cause}") from None
                records.append(BadRecord(cause))
            kept.append(number)
    return records, kept
