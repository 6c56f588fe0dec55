"""Cuts and plans a job so that its next run, on changed input, has mostly the same tasks."""

import sys
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from zlib import crc32

from blake3 import blake3
from msgspec import msgpack, structs

from bitdew import limits
from bitdew.client import grouping
from bitdew.client.inputs import Source
from bitdew.client.packing import Keep
from bitdew.client.splitting import Chunking, Cut, Splitter
from bitdew.jobs.cutting import Cutter
from bitdew.jobs.job import Job
from bitdew.jobs.spec import CsvLayout, Grain, Plan, Precedent, Split

_DRIFT = 4  # how far the input may grow or shrink before it is cut afresh


def setting(local_env: dict[str, str] | None) -> bytes:
    """On a private grid, tasks have this Python with its libraries, and these variables."""
    from importlib import metadata

    facts: list[object] = [metadata.version("bitdew")]
    if local_env is not None:
        installed = (path.name for entry in sys.path for path in Path(entry).glob("*.*-info"))
        facts += sys.version, sorted(local_env.items()), sorted(installed)
    return blake3(msgpack.encode(facts)).digest()


def steady(fresh: Grain, chunking: Chunking, precedent: Precedent | None) -> Grain:
    """The last run's grain while it still fits, but for what the user has set."""
    old = precedent.grain if precedent else fresh
    pairs = (fresh.size, old.size), (fresh.records, old.records)
    grain = old if all(max(pair) <= _DRIFT * min(pair) for pair in pairs) else fresh
    return Grain(chunking.size or grain.size, chunking.records or grain.records)


class SteadySplitter(Splitter):
    """Small files are grouped by name. Large ones stand alone, and are cut by content."""

    def __init__(
        self,
        job: Job,
        sources: list[Source],
        chunking: Chunking,
        keep: Keep,
        precedent: Precedent | None,
    ) -> None:
        super().__init__(job, sources, chunking, keep)
        self.grain = steady(self.grain, chunking, precedent)

    def _cut_all(self) -> None:
        ranked = grouping.ranks(source.name.encode() for source in self._sources)
        for group in grouping.groups(ranked, map(self._weight, self._sources), 1 + 1e-9):
            for number in group:
                self._add(number, self._sources[number])
            if self._packer.pieces:
                self._end_split()

    def _weight(self, source: Source) -> float:
        """As a share of the most that one map should read."""
        asked, files = self._chunking, self._job.read == "files"
        if asked.records:
            return max(1 / asked.records if files else 1, 1 / limits.PIECES_PER_SPLIT)
        by_size = (source.size if files else source.unpacked_size) / (2 * self.grain.size)
        by_count = 1 / (2 * self.grain.records) if files and not asked.size else 0
        return max(by_size, by_count, 1 / limits.PIECES_PER_SPLIT)

    def _full(self) -> bool:
        return bool(self._chunking.records) and self._job.read != "files" and super()._full()

    def _add_lines(
        self, cutter: Cutter, source: Source, line: int, layout: CsvLayout | None
    ) -> None:
        if self._chunking.records:
            return super()._add_lines(cutter, source, line, layout)
        while left := self._next_cut(cutter.peek):
            first = line
            while left > 0 and (content := cutter.take(self._step(left))):
                line, left = self._write(content, source, line, layout), left - len(content)
            self._packer.end_piece(source.name, first, layout)
            if cutter.peek(1):
                self._end_split()
        return None

    def _next_cut(self, peek: Callable[[int], bytes]) -> int:
        """After the line with the lowest hash, of those around the size that is wanted."""
        size = self.grain.size
        ahead = peek(2 * size + 1)
        if len(ahead) <= 2 * size:
            return len(ahead)
        lines = ahead[size // 2 : size + size // 2].splitlines(keepends=True)
        # Short lines repeat, and would be the lowest everywhere or nowhere; pairs seldom do.
        hashes = list(map(crc32, lines[2:-1], map(crc32, lines[1:])))
        if not hashes:
            return size
        ends = list(accumulate(map(len, lines)))
        return size // 2 + ends[2 + hashes.index(min(hashes))]


def settle(cut: Cut, plan: Plan, precedent: Precedent | None) -> tuple[Plan, Split | None]:
    """The plan with fold groups that follow the content, and the sample for a sort."""
    sample = cut.sample
    if not plan.partitions:
        return plan, sample
    if precedent and precedent.grain == cut.grain:
        old = precedent.plan
        plan = structs.replace(plan, partitions=old.partitions, fan_in=old.fan_in)
        if sample and precedent.sample and _still_typical(precedent.sample, cut):
            sample = precedent.sample  # other bounds would change every map's output
    ranked = grouping.ranks(map(_name, cut.splits))
    return structs.replace(plan, groups=grouping.fold_groups(ranked, plan.fan_in)), sample


def _still_typical(sample: Split, cut: Cut) -> bool:
    if sample.numbers:
        ends = [end for split in cut.splits if split.numbers for end in split.numbers[:2]]
        return bool(ends) and all(min(ends) <= end <= max(ends) for end in sample.numbers[:2])
    sources = {piece.source for split in cut.splits for piece in split.pieces}
    return all(piece.source in sources for piece in sample.pieces)


def _name(split: Split) -> bytes:
    """What stays the same when a file joins the split's end, or its lines move."""
    if len(split.pieces) > 1 or split.lines == (1,):
        return msgpack.encode([split.pieces[0].source, split.share])
    return msgpack.encode([split.chunks, split.numbers])
