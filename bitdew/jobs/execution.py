"""Runs one task of a loaded job: a sample, a map or a fold."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, groupby, starmap
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO

from bitdew.errors import BitdewError, printable, shorten
from bitdew.jobs import blocks, emitting, keys, merging, suspects
from bitdew.jobs.bulk import BulkJob
from bitdew.jobs.combining import CombineError
from bitdew.jobs.context import task
from bitdew.jobs.failures import HOST_TROUBLE, BadRecord, is_host_trouble, user_traceback
from bitdew.jobs.job import Job
from bitdew.jobs.mapping import Shuffler
from bitdew.jobs.records import Records, brief
from bitdew.jobs.saving import Saver, Saving
from bitdew.jobs.scratch import Scratch
from bitdew.jobs.spec import MAP_STAGE, SAMPLE_STAGE, Plan, TaskSpec
from bitdew.jobs.values import snapshot
from bitdew.store.items import Writer
from bitdew.store.spans import Span, open_spans
from certify import receipts
from certify.receipts import Outcome

_SAMPLE_KEYS = 100_000


class Execution:
    def __init__(
        self,
        job: Job,
        plan: Plan,
        spec: TaskSpec,
        spans: dict[str, Span],
        scratch: Path,
        saving: Saving | None = None,
        notes: BinaryIO | None = None,
        crashers: Mapping[int, str] | None = None,
    ) -> None:
        """Each record is noted in `notes` before it is mapped, and `crashers` count as bad."""
        self._saving = saving if spec.id.stage == MAP_STAGE else None
        self._saver: Saver | None = None
        self._notes = notes
        self._crashers = crashers or {}
        self._job = job
        self._plan = plan
        self._spec = spec
        self._spans = spans
        self._scratch = scratch
        self._skipped: list[tuple[str, str]] = []
        self._activity: Callable[[], str] = lambda: ""

    @property
    def resumed(self) -> bool:
        return bool(self._saver and self._saver.origin)

    def run(self, file: BinaryIO) -> Outcome:
        """Write the output to `file`. Trouble that is this host's own is raised instead."""
        try:
            return self.perform(file)
        except BaseException as error:
            if is_host_trouble(error):
                raise
            return Outcome(failure=shorten(printable(self._explain(error)), receipts.MAX_FAILURE))

    def perform(self, file: BinaryIO) -> Outcome:
        """As `run`, but whatever the job's code raises comes through."""
        task.counters, task.source = {}, None
        task._attach(Scratch(self._scratch / "task").current)
        try:
            output = Writer(file)
            if self._spec.id.stage > MAP_STAGE:
                self._fold(output)
            else:
                self._map(output)
            written = output.finish()
            return Outcome(written.id, written.size, _counters(), tuple(self._skipped))
        finally:
            task._attach(None)

    def heading(self, error: BaseException) -> str:
        """Which of the job's functions raised the error, and on what."""
        if isinstance(error, CombineError):
            return f"combine failed on the key {brief(error.key)}"
        function = "map" if self._spec.id.stage <= MAP_STAGE else "reduce"
        activity = self._activity()
        return f"{function} failed on {activity}" if activity else f"{self._spec.id} failed"

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, BitdewError):
            activity = self._activity()
            return f"{error} (at or just before {activity})" if activity else str(error)
        return f"{self.heading(error)}\n{user_traceback(own_error(error))}"

    def _map(self, output: Writer) -> None:
        split = self._spec.split
        assert split
        with open_spans(*(self._spans[chunk.id] for chunk in split.chunks)) as stream:
            if isinstance(self._job, BulkJob):
                if split.share or split.numbers:
                    raise BitdewError("this job reads files, not a range or an earlier job's pairs")
                self._job.map_split(self._spec, stream, self._scratch, output)
                return
            lenient = self._job.skip_bad > 0
            records = Records(split, stream, self._job.read, self._scratch, lenient=lenient)
            self._activity = records.describe
            pairs = self._pairs(records)
            if self._spec.id.stage == SAMPLE_STAGE:
                self._choose_bounds(pairs, output)
            elif self._plan.partitions:
                shuffler = Shuffler(self._job, self._plan.partitions, self._bounds(), self._scratch)
                shuffler.run(pairs, output)
            else:
                _write(pairs, "map", output)

    def _pairs(self, records: Records) -> Iterator[Any]:
        scratch = Scratch(self._scratch / "task", lambda: records.position)
        mapped = partial(self._mapped, records, inspect.isgeneratorfunction(self._job.map))
        if self._saving:
            self._saver = Saver(self._saving, self._spec.digest(), records, scratch, self._skipped)
            self._saver.load(self._spans)
        task._attach(scratch.current, self._saver)
        return self._saver.pairs(mapped) if self._saver else chain.from_iterable(mapped(records))

    def _mapped(
        self, records: Records, generates: bool, some: Iterable[Any]
    ) -> Iterator[Iterable[Any]]:
        function: Callable[[Any], Any] = self._job.map
        if self._notes or self._crashers:
            return self._mapped_carefully(records, some)
        if self._job.skip_bad:
            return (self._map_or_skip(record, records) for record in some)
        if generates:
            return map(function, some)
        return (emitting.returned(function(record), "map") for record in some)

    def _mapped_carefully(self, records: Records, some: Iterable[Any]) -> Iterator[Iterable[Any]]:
        for record in some:
            description = shorten(printable(records.describe()), 2000)
            self._suspect(suspects.Suspect(records.position, description))
            if self._job.skip_bad:
                why = self._crashers.get(records.position)
                pairs = self._map_or_skip(BadRecord(why) if why else record, records)
                self._suspect(None)  # a crash in `combine` is not this record's
                yield pairs
            else:
                yield emitting.returned(self._job.map(record), "map")
                self._suspect(None)

    def _suspect(self, suspect: suspects.Suspect | None) -> None:
        if self._notes:
            suspects.note(self._notes, suspect)

    def _map_or_skip(self, record: Any, records: Records) -> list[Any]:
        counters = dict(task.counters)
        saver = self._saver if self._saver and not self._saver.idle else None
        held = saver.hold(counters) if saver else []
        try:
            if type(record) is BadRecord:
                raise record
            pairs = emitting.returned(self._job.map(record), "map")
            for pair in saver.unrepeated(pairs) if saver and saver.origin else pairs:
                held.append(snapshot(pair))
            return held
        except (BitdewError, *HOST_TROUBLE):
            raise
        except Exception as error:
            if is_host_trouble(error) or type(error).__name__ == "BdbQuit":  # pdb's `quit`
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
        last = self._spec.id.stage == len(self._plan.widths()) - 1
        if last and isinstance(self._job, BulkJob):
            self._job.reduce_partition(self._spec, merged, self._scratch, output)
        elif last and self._job.reduce:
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


def own_error(error: BaseException) -> BaseException:
    """What the job's code raised, without our wrapping."""
    return error.__cause__ or error if isinstance(error, CombineError) else error


def _write(pairs: Iterator[Any], function: str, output: Writer) -> None:
    for batch in emitting.passing(pairs, function):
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
