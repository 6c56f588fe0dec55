"""A map's sorted runs: in memory if there is one for each partition, and else on the disk."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

from bitdew.jobs import blocks, merging
from bitdew.jobs.combining import Combine
from bitdew.jobs.keys import Columns
from bitdew.store.items import Writer
from bitdew.store.spans import Span

_spill_numbers = count()


class Runs:
    def __init__(self, partitions: int, combine: Combine | None, scratch: Path) -> None:
        self._combine = combine
        self._scratch = scratch
        self._held: list[Columns] = []
        self._spills: list[list[Span]] = [[] for _ in range(partitions)]

    def add(self, parts: list[Columns], *, last: bool) -> None:
        """One sorted run for each partition. Unless it may be the `last`, it leaves memory now."""
        self._spill()
        self._held = parts
        if not last or self._spills[0]:
            self._spill()

    def merged(self, part: int) -> Iterator[Columns]:
        if self._held:
            return iter([self._held[part]])
        return merging.merge(self._spills[part], self._combine, self._scratch)

    def write(self, output: Writer) -> None:
        for part in range(len(self._spills)):
            for batch in self.merged(part):
                blocks.write_blocks(output.write, *batch)
            output.end_slice()

    def _spill(self) -> None:
        if not self._held:
            return
        path = self._scratch / f"spill-{next(_spill_numbers)}"
        with path.open("wb") as file:
            for spills, part in zip(self._spills, self._held, strict=True):
                start = file.tell()
                blocks.write_blocks(file.write, *part)
                spills.append(Span(str(path), start, file.tell() - start))
        self._held.clear()
