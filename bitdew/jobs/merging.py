"""Merges sorted runs of blocks in bounded memory. Equal keys keep the order of the runs."""

from collections.abc import Iterator
from itertools import count
from operator import length_hint
from pathlib import Path
from typing import Any

from bitdew import limits
from bitdew.jobs import blocks, keys
from bitdew.jobs.combining import Combine, CombineError, table_for
from bitdew.jobs.keys import Columns
from bitdew.store.spans import Span

MERGE_BYTES = 32 * limits.MIB
MERGE_WIDTH = 64

_spill_numbers = count()


class _Cursor:
    def __init__(self, span: Span) -> None:
        self._blocks = blocks.read_blocks(span)
        self.advance()

    def advance(self) -> None:
        self.keys, self.values = next(self._blocks, ([], []))
        self.start = 0


def merge(runs: list[Span], combine: Combine | None, scratch: Path) -> Iterator[Columns]:
    """With `combine`, each run must hold a key at most once, and so does the result."""
    runs = [run for run in runs if run.length]
    largest = max(map(blocks.largest_block, runs), default=1)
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
        # Nothing unread can come before the end of the block that ends first.
        ends = [keys.rank(cursor.keys[-1]) for cursor in cursors]
        first = ends.index(min(ends))
        bound = cursors[first].keys[-1]
        some_keys: list[Any] = []
        some_values: list[Any] = []
        for number, cursor in enumerate(cursors):
            # The bound may go on in that run's next block, which later runs have to wait for.
            inclusive = number <= first or combine is not None
            stop = keys.position(cursor.keys, bound, cursor.start, after=inclusive)
            if number == first:
                stop = len(cursor.keys)  # even an unsorted run must come to an end
            some_keys += cursor.keys[cursor.start : stop]
            some_values += cursor.values[cursor.start : stop]
            cursor.start = stop
            if stop == len(cursor.keys):
                cursor.advance()
        if combine and len(cursors) > 1:
            table = table_for(combine, combined=True)
            pending = iter(some_keys)
            try:
                table.add(zip(pending, some_values, strict=True))
            except (TypeError, ValueError, ArithmeticError) as error:  # `sum` adds as it goes
                raise CombineError(some_keys[-1 - length_hint(pending)]) from error
            some_keys, some_values = table.columns()
        yield keys.sort_columns(some_keys, some_values)
