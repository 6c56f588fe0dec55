"""Runs a job, or the task that failed one, in this process and with the code that hosts run."""

import contextlib
import os
import site
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO
from unittest import mock

from bitdew.client import inputs, planning, shipping
from bitdew.client.grid import Grid, Input, PathLike
from bitdew.client.libraries import built_for
from bitdew.client.splitting import Chunking, Splitter, split_range
from bitdew.data.manifests import SCHEME
from bitdew.data.names import DataChunk
from bitdew.environments import layout
from bitdew.environments.guest import PACKAGES
from bitdew.errors import BitdewError, Unreachable, printable
from bitdew.jobs import bundles, codec
from bitdew.jobs.blocks import read_blocks
from bitdew.jobs.clearing import clear
from bitdew.jobs.context import task
from bitdew.jobs.execution import Execution, own_error
from bitdew.jobs.failures import user_traceback
from bitdew.jobs.job import Job, check_whole
from bitdew.jobs.loading import load_job_file
from bitdew.jobs.spec import MAP_STAGE, SAMPLE_STAGE, Plan, Split, TaskId, TaskSpec
from bitdew.jobs.worker import Worker
from bitdew.store.disk import Store
from bitdew.store.spans import Span
from bitdew.wire.debugging import FailedTask
from certify.receipts import Outcome

_SLOTS = 2  # to cut the input for


class Output(list[tuple[Any, Any]]):
    """The pairs, with the counters' totals and the records that were skipped."""

    def __init__(self) -> None:
        self.counters = Counter[str]()
        self.skipped: list[tuple[str, str]] = []


def run_here(
    job: Job | PathLike,
    *data: Input,
    files: PathLike | Iterable[PathLike] = (),
    params: Mapping[str, Any] | None = None,
    chunk_size: int | None = None,
    chunk_records: int | None = None,
    pdb: bool = False,
) -> Output:
    """Run a whole job in this process. What its code raises is raised here.

    With `pdb`, the debugger opens on the exception first.
    """
    chunking = Chunking(
        check_whole("chunk_size", chunk_size, 1, 1 << 40),
        check_whole("chunk_records", chunk_records, 1, 1 << 56),
        _SLOTS,
    )
    sent = codec.decode(codec.encode([dict(params or {})]))[0]
    with _bench(pdb=pdb) as bench:
        parcel = shipping.prepare(job, inputs.flat_paths([files]), dict(sent))
        if len(data) == 1 and isinstance(data[0], range):
            cut = split_range(data[0], parcel.job, chunking)
        else:
            cut = Splitter(parcel.job, _sources(data), chunking, bench.keep).run()
        plan = planning.make_plan(parcel.job, len(cut.splits), cut.size, _SLOTS)
        loaded = bench.enter(parcel, sent)
        sample = cut.sample if plan.partitions > 1 else None
        return bench.read(_all_tasks(bench, loaded, plan, cut.splits, sample))


def debug_job(
    grid: Grid,
    job_id: str,
    *,
    code: PathLike | None = None,
    trust_code: bool = False,
    pdb: bool = False,
) -> Output:
    """Run the task that failed a job, on its own input. `code` is a job file to try instead."""
    failed = grid.job(job_id).failed_task()
    spec = failed.job
    if not failed.yours and not trust_code:
        raise BitdewError(
            f"job {spec.id} is {printable(spec.submitter)}'s, and its code would run with all "
            "your rights and no sandbox: read it with --unpack DIR, and then say --trust-code"
        )
    with _bench(pdb=pdb) as bench:
        spans = bench.fetch(grid, spec.chunks + failed.task.needs)
        bench.use_libraries(built_for(spec, spans))
        if code is None:
            worker = Worker(bench.folder, lambda _: None)
            bench.change_to(bench.folder / "work")
            job = worker.load(spec, spans)
        else:
            (side := bench.folder / "side").mkdir()
            bundles.unpack(spec.code.side_files, spans, side)
            params = codec.decode(spec.params)[0]
            parcel = shipping.prepare(code, side.iterdir(), params)
            job = bench.enter(parcel, params)
        output = bench.run(job, spec.plan, failed.task)
        return bench.read(_slices(failed, output))


def unpack_job(grid: Grid, job_id: str, folder: Path) -> None:
    """Write a failed job's code and side files into a folder, and run nothing."""
    spec = grid.job(job_id).failed_task().job
    with _bench(pdb=False) as bench:
        spans = bench.fetch(grid, spec.chunks)
        bundles.unpack(spec.code.modules, spans, folder / "code")
        bundles.unpack(spec.code.side_files, spans, folder / "side")


class _Bench:
    """A store and a scratch folder, as a host has."""

    def __init__(self, folder: Path, undo: contextlib.ExitStack) -> None:
        self.folder = folder
        self.libraries: list[str] = []
        self._undo = undo
        self._store = Store(folder / "store")
        self._output = Output()

    def keep(self, content: bytes) -> DataChunk:
        chunk = DataChunk.of(content)
        self._store.add([content], chunk.id, False)
        return chunk

    def fetch(self, grid: Grid, chunks: Iterable[DataChunk]) -> dict[str, Span]:
        kept = map(self.keep, grid.transport.read_ahead(dict.fromkeys(chunks)))
        return {chunk.id: self._store.locate(chunk.id) for chunk in kept}

    def use_libraries(self, built: contextlib.AbstractContextManager[Path | None]) -> None:
        """They come before this process's own, unless those are imported already."""
        if prefix := self._undo.enter_context(built):
            variables = layout.variables(prefix, sys.path, os.environ)  # for child processes
            self._undo.enter_context(mock.patch.dict(os.environ, variables, clear=True))
            sys.path.insert(0, str(prefix / PACKAGES))
            site.addsitedir(sys.path[0])
            self.libraries.append(sys.path[0])

    def change_to(self, work: Path) -> None:
        self._undo.enter_context(contextlib.chdir(work))

    def enter(self, parcel: shipping.Parcel, params: dict[str, Any]) -> Job:
        """The job, ready to run. Its code stays in place, so that an editor's breakpoints hold."""
        work = self.folder / "work"
        work.mkdir()
        for name, path in parcel.side_files.items():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).symlink_to(path)
        if parcel.libraries:
            self.use_libraries(parcel.libraries.built())
        file = parcel.modules[parcel.name] if parcel.pickled is None else None
        sys.path[:0] = [str(file.parent), str(work)] if file else [str(work)]
        task.params = params
        self.change_to(work)
        # With libraries, another process has loaded it, and the parcel holds a stand-in.
        return load_job_file(file, parcel.name) if file and parcel.libraries else parcel.job

    def run(self, job: Job, plan: Plan, spec: TaskSpec) -> DataChunk:
        scratch, path = self.folder / "scratch", self._store.temporary()
        clear(scratch)
        spans = {chunk.id: self._store.locate(chunk.id) for chunk in spec.needs}
        with path.open("wb") as file:
            outcome = _perform(Execution(job, plan, spec, spans, scratch), file)
        self._store.admit(path, outcome.output)
        self._output.counters.update(dict(outcome.counters))
        self._output.skipped += outcome.skipped
        if len(self._output.skipped) > job.skip_bad:
            where, why = self._output.skipped[job.skip_bad]
            raise BitdewError(f"more than skip_bad={job.skip_bad} bad records; {where}: {why}")
        return DataChunk(outcome.output, outcome.size)

    def read(self, outputs: Iterable[DataChunk]) -> Output:
        for output in outputs:
            for block in read_blocks(self._store.locate(output.id)):
                self._output += zip(*block, strict=True)
        return self._output


def _perform(execution: Execution, file: BinaryIO) -> Outcome:
    try:
        return execution.perform(file)
    except BaseException as error:
        own = own_error(error)
        if not isinstance(own, BitdewError):
            own.add_note(execution.heading(error))
    raise own  # out here, our wrapping does not become its context


@contextlib.contextmanager
def _bench(*, pdb: bool) -> Iterator[_Bench]:
    """Leaves the process as it was. The debugger opens while the task's files still exist."""
    with contextlib.ExitStack() as undo:
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="bitdew-"))).resolve()
        bench = _Bench(folder, undo)
        undo.callback(_forget_modules, list(sys.path), set(sys.modules), bench.libraries)
        undo.callback(setattr, task, "params", task.params)
        try:
            yield bench
        except BaseException as error:
            if pdb:
                _post_mortem(error)
            raise


def _forget_modules(path: list[str], known: set[str], libraries: list[str]) -> None:
    """Those from the job's folders: the next job may have others of the same names.

    Libraries stay, since native code cannot be imported twice.
    """
    added = [entry for entry in sys.path if entry not in path + libraries]
    sys.path[:] = path
    fresh = set(sys.modules) - known
    own = {
        name
        for name in fresh
        if (file := getattr(sys.modules[name], "__file__", None))
        and any(Path(file) in (Path(e, f"{name}.py"), Path(e, name, "__init__.py")) for e in added)
    }
    for name in fresh:
        if name.partition(".")[0] in own:
            del sys.modules[name]


def _post_mortem(error: BaseException) -> None:
    import bdb
    import pdb

    cause = error.__cause__ if isinstance(error, BitdewError) else error
    unparsed = cause is not error and isinstance(cause, SyntaxError)  # no frame is the user's
    if cause and not (unparsed or isinstance(error, bdb.BdbQuit | Unreachable)):
        print(printable(user_traceback(cause)), file=sys.stderr)
        pdb.post_mortem(cause.__traceback__)


def _sources(data: tuple[Input, ...]) -> list[inputs.Source]:
    paths = inputs.flat_paths(data)
    if not paths:
        raise BitdewError("a job needs input: files, folders, globs or a range")
    for path in paths:
        if str(path).startswith(SCHEME):
            raise BitdewError(f"{path} is on the grid: copy it here first, with `bitdew get`")
    return inputs.expand(paths)


def _all_tasks(
    bench: _Bench, job: Job, plan: Plan, splits: list[Split], sample: Split | None
) -> Iterator[DataChunk]:
    """The outputs of the last tasks, each after all that feeds it has run."""

    def run(task_id: TaskId, split: Split | None, inputs: list[DataChunk]) -> DataChunk:
        return bench.run(job, plan, TaskSpec("here", task_id, split, tuple(inputs)))

    bounds = [run(TaskId(SAMPLE_STAGE, 0, 0), sample, [])] if sample else []
    maps = [run(TaskId(MAP_STAGE, 0, n), split, bounds) for n, split in enumerate(splits)]
    if not plan.partitions:
        yield from maps
    for part in range(plan.partitions):
        level = [item.slice(part) for item in maps]
        for stage, width in enumerate(plan.widths()[1:], 1):
            level = [
                run(TaskId(stage, part, n), None, level[n * plan.fan_in : (n + 1) * plan.fan_in])
                for n in range(width)
            ]
        yield from level


def _slices(failed: FailedTask, output: DataChunk) -> list[DataChunk]:
    partitions = failed.job.plan.partitions if failed.task.id.stage == MAP_STAGE else 0
    return [output.slice(part) for part in range(partitions)] or [output]
