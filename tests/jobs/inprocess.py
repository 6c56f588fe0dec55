"""The client's and the tasks' own code without a grid, for tests that loop over many cases."""

import io
import tempfile
from pathlib import Path

from blake3 import blake3

from bitdew import Job, JobFailed
from bitdew.client import inputs, planning
from bitdew.client.splitting import Chunking, Splitter, split_range
from bitdew.data.names import DataChunk
from bitdew.jobs.blocks import read_blocks
from bitdew.jobs.execution import Execution
from bitdew.jobs.records import Records
from bitdew.jobs.spec import MAP_STAGE, SAMPLE_STAGE, TaskId, TaskSpec
from bitdew.store.items import Index
from bitdew.store.spans import Span

SLOTS = 2


def cut(job, data, size=None, records=None):
    """The job's splits, and the bytes of their chunks."""
    stored, chunking = {}, Chunking(size, records, SLOTS)

    def keep(content):
        chunk = DataChunk(blake3(content).hexdigest(), len(content))
        stored[chunk.id] = content
        return chunk

    if isinstance(data, range):
        return split_range(data, job, chunking), stored
    sources = inputs.expand(data if isinstance(data, list) else [data])
    return Splitter(job, sources, chunking, keep).run(), stored


def placed(data, size=None, **options):
    """Every record that `map` would get, after its place."""
    job = Job(map=print, **options)
    whole, stored = cut(job, data, size)
    found = []
    for split in whole.splits:
        stream = io.BytesIO(b"".join(stored[chunk.id] for chunk in split.chunks))
        records = Records(split, stream, job.read, Path())
        found += ((records.where(), record) for record in records)
    return found


def read(data, size=None, **options):
    return [record for _, record in placed(data, size, **options)]


class Run:
    """A whole job, one task after another."""

    def __init__(self, job, data, size=None, records=None):
        whole, stored = cut(job, data, size, records)
        self.job, self.outcomes = job, []
        self.plan = planning.make_plan(job, len(whole.splits), whole.size, SLOTS)
        with tempfile.TemporaryDirectory() as folder:
            self._folder, self._spans = Path(folder), {}
            for name, content in stored.items():
                (self._folder / name).write_bytes(content)
                self._spans[name] = Span(str(self._folder / name), 0, len(content))
            self.parts = [
                [pair for block in read_blocks(span) for pair in zip(*block, strict=True)]
                for span in self._outputs(whole)
            ]
        self.pairs = [pair for part in self.parts for pair in part]
        self.skipped = [entry for outcome in self.outcomes for entry in outcome.skipped]

    def _outputs(self, whole):
        plan = self.plan
        sampled = whole.sample and plan.partitions > 1
        bounds = [self._task(SAMPLE_STAGE, whole.sample, [])] if sampled else []
        maps = [self._task(MAP_STAGE, split, bounds) for split in whole.splits]
        if not plan.partitions:
            yield from maps
        for part in range(plan.partitions):
            runs = [Index(Path(span.path)).span(part) for span in maps]
            for stage in range(1, len(plan.widths())):
                starts = range(0, len(runs), plan.fan_in)
                runs = [self._task(stage, None, runs[n : n + plan.fan_in]) for n in starts]
            yield from runs

    def _task(self, stage, split, runs):
        spans = {f"{number:064x}": run for number, run in enumerate(runs)}
        chunks = tuple(DataChunk(name, run.length) for name, run in spans.items())
        spec = TaskSpec("job", TaskId(stage, 0, 0), split, chunks)
        path = self._folder / f"output-{len(self.outcomes)}"
        with tempfile.TemporaryDirectory() as scratch:
            execution = Execution(self.job, self.plan, spec, self._spans | spans, Path(scratch))
            with path.open("wb") as file:
                outcome = execution.run(file)
        if outcome.failed:
            raise JobFailed(outcome.failure)
        self.outcomes.append(outcome)
        return Span(str(path), 0, outcome.size)
