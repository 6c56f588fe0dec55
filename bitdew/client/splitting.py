"""Cuts a job's input into the splits that maps read, and takes a sample for a sort."""

import codecs
import math
import re
from itertools import islice
from typing import NamedTuple

from bitdew import limits
from bitdew.client import planning
from bitdew.client.inputs import Source, open_records
from bitdew.client.packing import Keep, Packer
from bitdew.errors import BitdewError
from bitdew.jobs import tables
from bitdew.jobs.cutting import Cutter, count_lines
from bitdew.jobs.job import Job
from bitdew.jobs.records import decode
from bitdew.jobs.spec import CsvLayout, Grain, Split

_TAKE_BYTES = 512 * limits.KIB
_SAMPLE_SHARE = 50  # the sample is mapped twice, and before any other map can start
_SAMPLE_BYTES = 2 * limits.MIB
_SAMPLE_PIECE_BYTES = 4 * limits.KIB
_SAMPLE_RECORDS = 10_000
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|$)")


class Chunking(NamedTuple):
    size: int | None
    records: int | None
    slots: int


class Cut(NamedTuple):
    splits: list[Split]
    sample: Split | None
    size: int
    grain: Grain | None = None


def _check_count(count: int) -> None:
    if count > limits.MAPS:
        raise BitdewError(f"the input makes more than {limits.MAPS:,} chunks: use larger ones")


def range_grain(numbers: range, chunking: Chunking) -> Grain:
    if max(abs(numbers.start), abs(numbers.stop), abs(numbers.step)) >= 1 << 56:
        raise BitdewError("a range must stay within 56 bits")
    count = len(numbers)
    maps = planning.wanted_maps(0, max(chunking.slots, min(count >> 22, 256)))
    return Grain(1, chunking.records or max(1, math.ceil(count / maps)))


def split_range(numbers: range, job: Job, chunking: Chunking) -> Cut:
    count, grain = len(numbers), range_grain(numbers, chunking)
    starts = range(0, count, grain.records)
    _check_count(len(starts))

    def split(part: range) -> Split:
        return Split(numbers=(part.start, part.stop, part.step))

    stride = max(_SAMPLE_SHARE + 3, count // _SAMPLE_RECORDS | 1)  # odd, to dodge regular patterns
    sample = split(numbers[::stride]) if job.sort else None
    splits = [split(numbers[start : start + starts.step]) for start in starts]
    return Cut(splits or [Split()], sample, 16 * count, grain)


class _Sample:
    """Small pieces at even steps through an input whose size is only a guess."""

    def __init__(self, expected: int) -> None:
        self.pieces: list[tuple[bytes, str, int, CsvLayout | None]] = []
        self._gap = max(_SAMPLE_SHARE, expected // _SAMPLE_BYTES)
        self._piece = max(1, min(_SAMPLE_PIECE_BYTES, expected // self._gap // 64))
        self._size = 0
        self._due = 0

    def next_take(self, offset: int) -> int:
        return self._due - offset if offset < self._due else self._piece

    def offer(
        self, offset: int, content: bytes, source: Source, line: int, layout: CsvLayout | None
    ) -> None:
        if offset < self._due:
            return
        self.pieces.append((content, source.name, line, layout))
        self._size += len(content)
        self._due += len(content) * self._gap
        count = len(self.pieces)
        if count >= limits.PIECES_PER_SPLIT or (count > 64 and self._size > 2 * _SAMPLE_BYTES):
            # Thin out what there is, or the rest of the input would go unsampled.
            self.pieces, self._gap = self.pieces[::2], 2 * self._gap
            self._size = sum(len(piece[0]) for piece in self.pieces)


class Splitter:
    def __init__(self, job: Job, sources: list[Source], chunking: Chunking, keep: Keep) -> None:
        self._job = job
        self._sources = sources
        self._chunking = chunking
        self._packer = Packer(keep)
        self._sampler = Packer(keep)
        self._splits: list[Split] = []
        self._records = 0
        self._size = 0
        whole_files = job.read == "files"
        expected = sum(s.size if whole_files else s.unpacked_size for s in sources)
        # A file is a record, and usually a slow one, however large it is.
        self._maps = max(
            planning.wanted_maps(expected, chunking.slots),
            planning.wanted_maps(0, chunking.slots) if whole_files else 0,
        )
        self._total = sum(source.size for source in sources)
        self._target = chunking.size or max(1, math.ceil(expected / self._maps))
        self.grain = Grain(self._target, max(1, math.ceil(len(sources) / self._maps)))
        self._sample = _Sample(expected) if job.sort else None

    def run(self) -> Cut:
        self._cut_all()
        if self._packer.pieces or not self._splits:
            self._end_split()
        if not self._sample:
            return Cut(self._splits, None, self._size, self.grain)
        for content, name, line, layout in self._sample.pieces:
            self._sampler.write(content)
            self._sampler.end_piece(name, line, layout)
        return Cut(self._splits, self._sampler.finish(), self._size, self.grain)

    def _cut_all(self) -> None:
        for number, source in enumerate(self._sources):
            self._add(number, source)

    def _add(self, number: int, source: Source) -> None:
        if self._job.read == "files":
            self._add_file(number, source)
        else:
            self._add_records(source)

    def _full(self) -> bool:
        size, records, _ = self._chunking
        most = records or (self.grain.records if self._job.read == "files" and not size else 0)
        if most and self._records >= most:
            return True
        if len(self._packer.pieces) >= limits.PIECES_PER_SPLIT:
            return True
        return self._packer.size >= self._target and bool(size or not records)

    def _end_split(self) -> None:
        self._splits.append(self._packer.finish())
        self._records = 0
        _check_count(len(self._splits))
        # A pipe or a well-compressed file can turn out far larger than expected.
        outgrown = len(self._splits) >= 2 * self._maps and len(self._splits) % 8 == 0
        if outgrown and not self._chunking.size:
            self._target = max(self._target, min(limits.CHUNK_BYTES, 2 * self._target))

    def _add_file(self, number: int, source: Source) -> None:
        self._packer.add_file(source, source.name)
        self._records += 1
        self._size += source.size
        stride = max(_SAMPLE_SHARE, len(self._sources) // 200)
        if self._sample and number % stride == 0:
            self._sampler.add_file(source, source.name)
        if self._full():
            self._end_split()

    def _add_records(self, source: Source) -> None:
        encoding = "utf-8" if self._job.read == "byte_lines" else self._job.encoding
        with open_records(source, encoding) as stream:
            cutter = Cutter(stream, source.name)
            if cutter.peek(3) == codecs.BOM_UTF8:
                cutter.skip(3)
            layout, line = self._read_header(cutter, source)
            asked, packed = self._chunking.size or self._chunking.records, bool(source.decompressor)
            if asked or not self._job.keeps_whole(source.size, self._total, compressed=packed):
                self._add_lines(cutter, source, line, layout)
            elif cutter.peek(1):
                self._add_whole(cutter, source, line, layout)

    def _add_whole(
        self, cutter: Cutter, source: Source, line: int, layout: CsvLayout | None
    ) -> None:
        first_line = line
        while content := cutter.take(_TAKE_BYTES):
            line = self._write(content, source, line, layout)
        self._packer.end_piece(source.name, first_line, layout)
        if self._full():
            self._end_split()

    def _add_lines(
        self, cutter: Cutter, source: Source, line: int, layout: CsvLayout | None
    ) -> None:
        first_line, open_piece = line, False
        while content := cutter.take(self._next_take()):
            line, open_piece = self._write(content, source, line, layout), True
            if self._full():
                self._packer.end_piece(source.name, first_line, layout)
                self._end_split()
                first_line, open_piece = line, False
        if open_piece:
            self._packer.end_piece(source.name, first_line, layout)
            if self._full():
                self._end_split()

    def _write(self, content: bytes, source: Source, line: int, layout: CsvLayout | None) -> int:
        """Returns the number of the next line."""
        if self._sample:
            self._sample.offer(self._size, content, source, line, layout)
        self._packer.write(content)
        self._size += len(content)
        self._records += 1
        return line + count_lines(content)

    def _next_take(self) -> int:
        if self._chunking.records:
            return 1
        return self._step(self._target - self._packer.size)

    def _step(self, room: int) -> int:
        room = min(_TAKE_BYTES, room)
        return min(room, self._sample.next_take(self._size)) if self._sample else room

    def _read_header(self, cutter: Cutter, source: Source) -> tuple[CsvLayout | None, int]:
        """Consume a table's header. Returns its layout, and the number of the next line."""
        if self._job.read != "csv":
            return None, 1
        head = cutter.peek(tables.HEAD_BYTES)
        size = tables.HEAD_BYTES
        while len(head) == size and count_lines(head) < 2 and size < limits.RECORD_BYTES:
            head = cutter.peek(size := 4 * size)
        if len(head) == size:
            head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
        layout, lines = tables.find_layout(
            decode(head, source.name, 1), source.name, self._job.delimiter, self._job.header_line
        )
        cutter.skip(sum(len(found[0]) for found in islice(_LINE.finditer(head), lines)))
        cutter.respect_quotes(layout.delimiter)
        return layout, lines + 1
