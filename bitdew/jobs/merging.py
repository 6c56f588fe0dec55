"""Merges sorted runs of blocks in bounded memory. Equal keys keep the order of the runs."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from bitdew import limits
from bitdew.jobs import blocks, keys
from bitdew.jobs.combining import Combine, Table, table_for
from bitdew.jobs.emitting import Weighed
from bitdew.jobs.keys import Columns
from bitdew.store.spans import Span

MERGE_BYTES = 32 * limits.MIB
MERGE_WIDTH = 64

_spill_numbers = count()


class _Cursor:
    def __init__(self, span: Span) -> None:
        self._blocks = blocks.scan_blocks(span)
        self._advance()

    def _advance(self) -> None:
        self._block = next(self._blocks, None)
        self.keys = self._block.keys if self._block else []
        self._values: list[Any] = []
        self.start = 0

    def take(self, stop: int) -> Weighed:
        """The pairs before `stop`, and how many bytes had to be read for them."""
        assert self._block
        start, self.start, read = self.start, stop, 0
        if not self._values:
            self._values, read = self._block.read_values(), self._block.size
        taken = self.keys[start:stop], self._values[start:stop], read
        if stop == len(self.keys):
            self._advance()
        return taken


def merge(runs: list[Span], combine: Combine | None, scratch: Path) -> Iterator[Columns]:
    """With `combine`, each run must hold a key at most once, and so does the result."""
    runs = [run for run in runs if run.length]
    largest = max(map(blocks.largest_held, runs), default=1)
    width = max(2, min(MERGE_WIDTH, MERGE_BYTES // largest))
    spilled: list[Span] = []
    while len(runs) > width:
        groups = [runs[start : start + width] for start in range(0, len(runs), width)]
        runs = [_spill(_merge_at_once(group, combine), scratch) for group in groups]
        for run in spilled:
            Path(run.path).unlink()
        spilled = runs
    yield from _merge_at_once(runs, combine)
    for run in spilled:
        Path(run.path).unlink()


def _spill(batches: Iterator[Columns], scratch: Path) -> Span:
    path = scratch / f"merge-{next(_spill_numbers)}"
    with path.open("wb") as file:
        for batch in batches:
            blocks.write_blocks(file.write, *batch)
        return Span(str(path), 0, file.tell())


def _merge_at_once(runs: list[Span], combine: Combine | None) -> Iterator[Columns]:
    cursors = list(map(_Cursor, runs))
    while cursors := [cursor for cursor in cursors if cursor.keys]:
        stretches = _next_stretches(cursors, unique=combine is not None)
        if combine and len(cursors) > 1:
            yield keys.sort_columns(*_combined(stretches, table_for(combine)))
        else:
            yield keys.sort_columns(*_joined(stretches))


def _next_stretches(cursors: list[_Cursor], *, unique: bool) -> Iterator[Weighed]:
    """From each run in turn, what comes before everything that is still unread."""
    ends = [keys.rank(cursor.keys[-1]) for cursor in cursors]
    first = ends.index(min(ends))
    bound = cursors[first].keys[-1]
    for number, cursor in enumerate(cursors):
        # The bound may go on in that run's next block, which later runs have to wait for.
        stop = keys.position(cursor.keys, bound, cursor.start, after=unique or number <= first)
        if number == first:
            stop = len(cursor.keys)  # even an unsorted run must come to an end
        if stop > cursor.start:
            yield cursor.take(stop)


def _joined(stretches: Iterator[Weighed]) -> Columns:
    all_keys: list[Any] = []
    all_values: list[Any] = []
    for some_keys, values, _ in stretches:
        all_keys += some_keys
        all_values += values
    return all_keys, all_values


def _combined(stretches: Iterator[Weighed], table: Table) -> Columns:
    held = 0
    for some_keys, values, read in stretches:
        table.add_columns(some_keys, values)
        values.clear()  # or they would stay in memory while the next are read
        if (held := held + read) > MERGE_BYTES:
            table.shrink()
            held = 0
    return table.columns()
