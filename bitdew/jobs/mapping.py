"""The map side of a shuffle: pairs become one sorted run for each partition."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from bitdew import limits
from bitdew.errors import BitdewError
from bitdew.jobs import emitting, keys
from bitdew.jobs.combining import Accumulators, Combine, Combiner, Groups, Sums
from bitdew.jobs.job import Job
from bitdew.jobs.keys import Columns
from bitdew.jobs.records import brief
from bitdew.jobs.runs import Runs
from bitdew.jobs.values import weigh
from bitdew.store.items import Writer

SPILL_WEIGHT = 96 * limits.MIB
_CHECKED_BATCHES = 8
_SUM_STEPS = 8


class Shuffler:
    def __init__(self, job: Job, partitions: int, bounds: list[Any] | None, scratch: Path) -> None:
        self._job = job
        self._partitions = partitions
        self._bounds = bounds
        self._scratch = scratch
        self._exhausted = False

    def run(self, pairs: Iterator[Any], output: Writer) -> None:
        runs = Runs(self._partitions, self._job.combine, self._scratch)
        for load in self._loads(pairs):
            parts = self._partition(*load)
            del load  # or it would stay in memory while the next one builds up
            runs.add(parts, last=self._exhausted)
        runs.write(output)

    def _end(self) -> Iterator[Any]:
        self._exhausted = True
        yield from ()

    def _loads(self, pairs: Iterator[Any]) -> Iterator[Columns]:
        """As many pairs at a time as memory allows, combined if the job can."""
        pairs = chain(pairs, self._end())
        if self._job.combine is sum:
            return self._summed(pairs)
        if isinstance(self._job.combine, Combiner):
            return self._accumulated(pairs, self._job.combine)
        if self._job.combine:
            return self._combined(pairs, self._job.combine)
        return emitting.gathered(emitting.batches(pairs, "map"), SPILL_WEIGHT)

    def _summed(self, pairs: Iterator[Any]) -> Iterator[Columns]:
        sums, weight, step = Sums(), 0, 1
        # A map of the wrong shape shows at once; after that, pairs go straight into the table.
        for some_keys, values, added in islice(emitting.batches(pairs, "map"), _CHECKED_BATCHES):
            _add(sums, zip(some_keys, values, strict=True))
            weight, step = weight + added, emitting.next_step(len(values), added)
        while not self._exhausted:
            before = len(sums.table)
            _add(sums, islice(pairs, step))
            newest = list(islice(reversed(sums.table.items()), 4))
            each = weigh(newest) // max(1, len(newest))
            weight += each * (len(sums.table) - before)
            # Every pair of the next step may have a new key.
            step = emitting.next_step(step, each * step, _SUM_STEPS)
            if weight >= SPILL_WEIGHT:
                yield sums.columns()
                sums, weight = Sums(), 0
        yield sums.columns()

    def _accumulated(self, pairs: Iterator[Any], combiner: Combiner) -> Iterator[Columns]:
        while not self._exhausted:
            table = Accumulators(combiner)
            table.add(pairs, SPILL_WEIGHT)
            yield table.columns()

    def _combined(self, pairs: Iterator[Any], combine: Combine) -> Iterator[Columns]:
        groups, weight, step = Groups(combine, combined=False), 0, 1
        while not self._exhausted:
            added = groups.take(pairs, step)
            weight, step = weight + added, emitting.next_step(step, added)
            if weight < SPILL_WEIGHT:
                continue
            weight -= groups.shorten()
            if weight > SPILL_WEIGHT * 3 // 4:
                some_keys, values = groups.columns()
                groups, weight = Groups(combine, combined=False), weigh(some_keys) + weigh(values)
                if weight >= SPILL_WEIGHT // 3:
                    yield some_keys, values
                    weight = 0
                else:
                    groups.add_columns(some_keys, values)
        yield groups.columns()

    def _partition(self, some_keys: list[Any], values: list[Any]) -> list[Columns]:
        if self._bounds is not None:
            return keys.by_range(*keys.sort_columns(some_keys, values), self._bounds)
        parts = keys.by_hash(some_keys, values, self._partitions)
        return [keys.sort_columns(*part) for part in parts]


def _add(sums: Sums, pairs: Iterator[Any]) -> None:
    try:
        sums.add(pairs)
    except (TypeError, ValueError) as error:
        own_frame = error.__traceback__ and error.__traceback__.tb_next
        if not own_frame or own_frame.tb_next:
            raise  # from the user's map, which runs inside `add`
        raise BitdewError(
            f"combine=sum needs (key, number) pairs, and map gave something else: {brief(error)}"
        ) from None
