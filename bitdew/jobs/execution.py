"""Runs one task of a loaded job: a sample, a map or a fold."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, starmap
from operator import itemgetter
from pathlib import Path
from typing import Any

from bitdew import limits
from bitdew.errors import BitdewError, printable, shorten
from bitdew.jobs import blocks, emitting, keys, merging
from bitdew.jobs.combining import CombineError
from bitdew.jobs.context import task
from bitdew.jobs.failures import HOST_TROUBLE, BadRecord, is_host_trouble, user_traceback
from bitdew.jobs.job import Job
from bitdew.jobs.mapping import Shuffler
from bitdew.jobs.records import Records, brief
from bitdew.jobs.spec import MAP_STAGE, SAMPLE_STAGE, Plan, TaskSpec
from bitdew.jobs.values import snapshot
from bitdew.store.items import Writer
from bitdew.store.spans import Span, open_spans
from certify import receipts
from certify.receipts import Outcome

_OUTPUT_WEIGHT = 2 * limits.MIB
_SAMPLE_KEYS = 100_000


class Execution:
    def __init__(
        self, job: Job, plan: Plan, spec: TaskSpec, spans: dict[str, Span], scratch: Path
    ) -> None:
        self._job = job
        self._plan = plan
        self._spec = spec
        self._spans = spans
        self._scratch = scratch
        self._skipped: list[tuple[str, str]] = []
        self._activity: Callable[[], str] = lambda: ""

    def run(self, path: Path) -> Outcome:
        """Write the output to `path`. Trouble that is this host's own is raised instead."""
        task.counters, task.source = {}, None
        try:
            with path.open("wb") as file:
                output = Writer(file)
                if self._spec.id.stage > MAP_STAGE:
                    self._fold(output)
                else:
                    self._map(output)
                written = output.finish()
            return Outcome(written.id, written.size, _counters(), tuple(self._skipped))
        except BaseException as error:
            if is_host_trouble(error):
                raise
            return Outcome(failure=shorten(printable(self._explain(error)), receipts.MAX_FAILURE))

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, CombineError) and error.__cause__:
            return (
                f"combine failed on the key {brief(error.key)}\n{user_traceback(error.__cause__)}"
            )
        activity = self._activity()
        if isinstance(error, BitdewError):
            return f"{error} (at or just before {activity})" if activity else str(error)
        function = "map" if self._spec.id.stage <= MAP_STAGE else "reduce"
        heading = f"{function} failed on {activity}" if activity else f"{self._spec.id} failed"
        return f"{heading}\n{user_traceback(error)}"

    def _map(self, output: Writer) -> None:
        split = self._spec.split
        assert split
        with open_spans(*(self._spans[chunk.id] for chunk in split.chunks)) as stream:
            lenient = self._job.skip_bad > 0
            records = Records(split, stream, self._job.read, self._scratch, lenient=lenient)
            self._activity = records.describe
            pairs = chain.from_iterable(self._mapped(records))
            if self._spec.id.stage == SAMPLE_STAGE:
                self._choose_bounds(pairs, output)
            elif self._plan.partitions:
                shuffler = Shuffler(self._job, self._plan.partitions, self._bounds(), self._scratch)
                shuffler.run(pairs, output)
            else:
                _write(pairs, "map", output)

    def _mapped(self, records: Records) -> Iterator[Iterable[Any]]:
        function = self._job.map
        if self._job.skip_bad:
            return (self._map_or_skip(record, records) for record in records)
        if inspect.isgeneratorfunction(function):
            return map(function, records)
        return (emitting.returned(function(record), "map") for record in records)

    def _map_or_skip(self, record: Any, records: Records) -> list[Any]:
        counters = dict(task.counters)
        try:
            if type(record) is BadRecord:
                raise record
            pairs = emitting.returned(self._job.map(record), "map")
            return [snapshot(pair) for pair in pairs]
        except (BitdewError, *HOST_TROUBLE):
            raise
        except Exception as error:
            if is_host_trouble(error):
                raise
            if self._spec.id.stage == SAMPLE_STAGE:
                return []  # the map that meets it again will count it
            where = records.where()
            why = str(error) if error is record else f"{type(error).__name__}: {error}"
            if len(self._skipped) >= min(self._job.skip_bad, receipts.MAX_SKIPPED):
                note = f"({len(self._skipped)} bad records before it were skipped)"
                if error is record:
                    self._activity = lambda: ""
                    raise BitdewError(f"{where}: {why} {note}") from None
                error.add_note(note)
                raise
            task.counters = counters
            self._skipped.append((_note(where), _note(why)))
            return []

    def _choose_bounds(self, pairs: Iterator[Any], output: Writer) -> None:
        sample: list[Any] = []
        stride = 1
        for some_keys, _, _ in emitting.batches(pairs, "map"):
            sample += some_keys[::stride]
            if len(sample) > _SAMPLE_KEYS:
                sample, stride = sample[::2], 2 * stride
        sample = keys.in_order(sample or [None])
        count = self._plan.partitions
        bounds = [sample[len(sample) * number // count] for number in range(1, count)]
        blocks.write_blocks(output.write, bounds, [None] * len(bounds))
        task.counters = {}  # the maps will meet these records again, and count them then

    def _bounds(self) -> list[Any] | None:
        if not self._spec.inputs:
            return None
        span = self._spans[self._spec.inputs[0].id]
        return [bound for bounds, _ in blocks.read_blocks(span) for bound in bounds]

    def _fold(self, output: Writer) -> None:
        runs = [self._spans[chunk.id] for chunk in self._spec.inputs]
        merged = merging.merge(runs, self._job.combine, self._scratch)
        if self._job.reduce and self._spec.id.stage == len(self._plan.widths()) - 1:
            _write(chain.from_iterable(self._reduced(merged, self._job.reduce)), "reduce", output)
        else:
            for batch in merged:
                blocks.write_blocks(output.write, *batch)

    def _reduced(
        self, merged: Iterator[keys.Columns], reduce: Callable[[Any, Iterator[Any]], Any]
    ) -> Iterator[Iterable[Any]]:
        current: list[Any] = []
        self._activity = lambda: f"the key {brief(current[0])}" if current else ""
        value_of = itemgetter(1)
        for key, group in groupby(chain.from_iterable(starmap(zip, merged)), itemgetter(0)):
            current[:] = (key,)
            yield emitting.returned(reduce(key, map(value_of, group)), "reduce")


def _write(pairs: Iterator[Any], function: str, output: Writer) -> None:
    for batch in emitting.gathered(emitting.batches(pairs, function), _OUTPUT_WEIGHT):
        blocks.write_blocks(output.write, *batch)


def _note(text: str) -> str:
    return shorten(printable(text), receipts.MAX_NOTE)


def _counters() -> tuple[tuple[str, int], ...]:
    if len(task.counters) > receipts.MAX_COUNTERS:
        raise BitdewError(f"a task may use at most {receipts.MAX_COUNTERS} counters")
    for name, total in task.counters.items():
        if type(name) is not str or not name.isprintable() or len(name) > receipts.MAX_COUNTER_NAME:
            raise BitdewError(f"a counter's name must be a short line of text, not {brief(name)}")
        if abs(total) >= 1 << 63:
            raise BitdewError(f"the counter {name!r} does not fit in 64 bits")
    return tuple(sorted(task.counters.items()))
