"""Keeps the input of the task that failed a job, so that its submitter can run it again."""

import re
import sqlite3
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from msgspec import msgpack, structs
from twisted.internet import defer
from twisted.internet.threads import deferToThread
from twisted.logger import Logger

from bitdew import limits
from bitdew.data.names import DataChunk, DataCollection, part_of
from bitdew.errors import BitdewError
from bitdew.jobs.spec import JobSpec, TaskSpec
from bitdew.store.items import CorruptError
from bitdew.store.spans import Span, hash_span, open_spans
from bitdew.wire.api import JobStatus
from bitdew.wire.debugging import FailedTask
from bitdew.wire.transfers import Unavailable
from master.core.hosts import MASTER

if TYPE_CHECKING:
    from master.hub import Hub

_GATHER_SECONDS = 30  # the job's end is not announced meanwhile
_HINT = "To run {task} on your machine, under pdb: bitdew debug {job}"
_LOCAL_HINT = "To run the job under pdb: `bitdew debug JOB.py INPUT...`, or bitdew.run_here"
_IN_A_FUNCTION = re.compile("(map|combine|reduce) failed on ")
_MISHAPS = (
    BitdewError,
    Unavailable,
    CorruptError,
    OSError,
    sqlite3.OperationalError,
    defer.TimeoutError,
)

log = Logger()


class FailedTasks:
    def __init__(self, hub: "Hub") -> None:
        self._hub = hub

    async def keep(self, status: JobStatus, task: TaskSpec) -> None:
        """Call it before the job's data is let go. Adds to the job's error how to debug it."""
        hub = self._hub
        if hub.temporary:  # a private grid is gone before anybody could ask
            if _IN_A_FUNCTION.match(status.error or ""):
                status.error = f"{status.error}\n{_LOCAL_HINT}"
            return
        try:
            spec = hub.journal.spec(status.id)
            gathering = defer.Deferred.fromCoroutine(self._gather(spec, task))
            await gathering.addTimeout(_GATHER_SECONDS, hub.reactor)
            task = structs.replace(
                task, inputs=tuple([await self._as_chunk(spec, each) for each in task.inputs])
            )
            self._hold(spec, task.needs + spec.chunks)
            await hub.sync(task.needs)
        except _MISHAPS as error:
            log.info("job {id}: its failed task is not kept: {error!r}", id=status.id, error=error)
            return
        row = spec.id, msgpack.encode(task)
        hub.journal.write("INSERT OR REPLACE INTO failed_tasks VALUES (?, ?)", *row)
        status.error = f"{status.error}\n{_HINT.format(task=task.id, job=spec.id)}"

    def restore(self) -> None:
        for job, content in self._hub.journal.read("SELECT job, task FROM failed_tasks"):
            spec = self._hub.journal.spec(job)
            self._hold(spec, msgpack.decode(content, type=TaskSpec).needs + spec.chunks)

    def find(self, status: JobStatus, account: str) -> FailedTask:
        journal = self._hub.journal
        for (content,) in journal.read("SELECT task FROM failed_tasks WHERE job = ?", status.id):
            task = msgpack.decode(content, type=TaskSpec)
            return FailedTask(journal.spec(status.id), task, account == status.submitter)
        why = "no failed task was kept" if status.error else f"it is {status.state}"
        raise BitdewError(
            f"job {status.id} has no task to debug: {why}; "
            "`bitdew debug JOB.py INPUT...` runs a whole job here"
        )

    async def _gather(self, spec: JobSpec, task: TaskSpec) -> None:
        chunks = task.needs + spec.chunks
        # A slice goes by the size of its whole item.
        size = sum(c.size // (1 if part_of(c.id) is None else spec.plan.partitions) for c in chunks)
        if size > limits.FAILED_TASK_BYTES:
            raise BitdewError("its input is too large")
        await self._hub.gatherer.obtain_all(chunks)

    async def _as_chunk(self, spec: JobSpec, data: DataChunk) -> DataChunk:
        """A slice lives only as long as its item, which holds every other partition too."""
        if part_of(data.id) is None:
            return data
        store = self._hub.store
        span = store.locate(data.id)
        chunk = DataChunk((await deferToThread(hash_span, span)).hex(), span.length)
        await deferToThread(store.add, _content(span), chunk.id, True)
        self._hold(spec, (chunk,))
        self._hub.placement.stored(MASTER, chunk.id)
        return chunk

    def _hold(self, spec: JobSpec, chunks: tuple[DataChunk, ...]) -> None:
        """As an output is: until the job is forgotten."""
        self._hub.scheduler.keep_output(spec, DataCollection(chunks), self._hub.now())


def _content(span: Span) -> Iterator[bytes]:
    with open_spans(span) as stream:
        yield from iter(partial(stream.read, limits.MIB), b"")
