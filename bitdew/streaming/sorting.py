"""Lines as the pairs of a shuffle, and back again.

A pair's key holds a whole line, so the lines of one key come in the order that `sort` gives them,
however the input was cut. Its value is how often the line occurs, or None for once.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, repeat
from operator import itemgetter
from pathlib import Path
from typing import Any

from bitdew import limits
from bitdew.jobs import keys
from bitdew.jobs.keys import Columns
from bitdew.jobs.runs import Runs
from bitdew.jobs.values import OBJECT_WEIGHT
from bitdew.streaming.fields import Division
from bitdew.streaming.settings import Settings

LOAD_WEIGHT = 64 * limits.MIB
_FEED_BYTES = limits.MIB
_FEED_LINES = 4096
_WORTH_COUNTING = 1.5  # lines for each distinct one
# With the tab as the lowest byte, whole lines sort by their keys first.
_TAB_FIRST = bytes.maketrans(bytes(range(10)), bytes([*range(1, 10), 0]))
_TAB_BACK = bytes.maketrans(bytes([*range(1, 10), 0]), bytes(range(10)))


class Sorter:
    """For lines whose key ends at the first tab. A line is its own sort key."""

    _copies = 1  # of a line, in its sort key

    def sort(self, texts: Iterable[bytes], partitions: int, scratch: Path) -> Runs:
        """Each text is whole lines."""
        runs, seen, weight = Runs(partitions, None, scratch), Counter[bytes](), 0
        for text in texts:
            before = len(seen)
            seen.update(self._lines(text))
            new = len(seen) - before
            size = sum(map(len, islice(reversed(seen), new)))
            weight += self._copies * (2 * OBJECT_WEIGHT * new + size)
            if weight >= LOAD_WEIGHT:
                runs.add(self._parts(seen, partitions), last=False)
                seen, weight = Counter(), 0
        runs.add(self._parts(seen, partitions), last=True)
        return runs

    def texts(self, merged: Iterable[Columns]) -> Iterator[bytes]:
        """The sorted lines, a bounded amount at a time."""
        for some_keys, counts in merged:
            for start in range(0, len(some_keys), _FEED_LINES):
                some = slice(start, start + _FEED_LINES)
                yield from self._texts(some_keys[some], counts[some])

    def _texts(self, some_keys: list[Any], counts: list[int | None]) -> Iterator[bytes]:
        return (text.translate(_TAB_BACK) for text in _repeated(some_keys, counts))

    def _lines(self, text: bytes) -> list[bytes]:
        return text.translate(_TAB_FIRST).splitlines()

    def _parts(self, seen: Counter[bytes], partitions: int) -> list[Columns]:
        counts: list[Any]
        if seen.total() < _WORTH_COUNTING * len(seen):
            lines = sorted(seen.elements())
            counts = [None] * len(lines)
        else:
            lines = sorted(seen)
            counts = list(map(seen.__getitem__, lines))
        deciding = map(itemgetter(0), map(bytes.partition, lines, repeat(b"\0")))
        return keys.by_hash(lines, counts, partitions, deciding)


class FieldSorter(Sorter):
    """For any other settings. A sort key is the ranks of its parts, the key, and the line."""

    _copies = 3

    def __init__(self, division: Division, settings: Settings) -> None:
        self._division = division
        self._sort_by = settings.sort_by
        self._partition_by = settings.partition_by
        self._separator = settings.key_separator

    def _texts(self, some_keys: list[Any], counts: list[int | None]) -> Iterator[bytes]:
        return _repeated(list(map(itemgetter(-1), some_keys)), counts)

    def _lines(self, text: bytes) -> list[bytes]:
        return text.splitlines()

    def _parts(self, seen: Counter[bytes], partitions: int) -> list[Columns]:
        separator = self._separator
        ranked = [
            (*[part.rank(key, separator) for part in self._sort_by], key, line)
            for key, line in map(self._division.divide, seen)
        ]
        ranked, counts = keys.sort_columns(ranked, list(seen.values()))
        deciding: Iterator[bytes] = map(itemgetter(-2), ranked)
        if self._partition_by:
            deciding = (
                b"".join([part.of(key, separator) or b"" for part in self._partition_by])
                for key in deciding
            )
        return keys.by_hash(ranked, counts, partitions, deciding)


def sorter_for(division: Division, settings: Settings) -> Sorter:
    """All of a job's sorters are of one kind, so that each can read what another wrote."""
    divisions = {division, settings.mapped, settings.combined}
    if divisions == {Division()} and not (settings.sort_by or settings.partition_by):
        return Sorter()
    return FieldSorter(division, settings)


def _repeated(lines: list[bytes], counts: list[int | None]) -> Iterator[bytes]:
    if keys.all_none(counts):
        yield b"\n".join(lines) + b"\n"
        return
    pending: list[bytes] = []
    size = 0
    for line, count in zip(lines, counts, strict=True):
        line, left = line + b"\n", count or 1
        while left:
            times = min(left, _FEED_BYTES // len(line) + 1)
            pending.append(line * times)
            left, size = left - times, size + len(line) * times
            if size >= _FEED_BYTES:
                yield b"".join(pending)
                pending, size = [], 0
    if pending:
        yield b"".join(pending)
