"""Gets a job's environment and large side files ready, once a job and outside of any slot."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from blake3 import blake3
from msgspec.structs import replace
from twisted.internet.defer import Deferred, DeferredLock
from twisted.logger import Logger
from twisted.python.failure import Failure

from bitdew import limits
from bitdew.data.names import DataChunk
from bitdew.environments import cache
from bitdew.environments.cache import Cache, Entry, NoRoom
from bitdew.errors import BitdewError
from bitdew.jobs import bundles
from bitdew.jobs.pins import Environment
from bitdew.jobs.spec import JobSpec, Split
from bitdew.store.disk import Store
from bitdew.store.spans import Span
from bitdew.wire.gathering import Gatherer
from bitdew.wire.messages import Message, Preparing
from bitdew.wire.pacing import Meter
from volunteer.peers.sockets import in_background
from volunteer.processes import ProcessPool
from volunteer.provisions import Provisions

PRIVATE_GRID_VARIABLE = "BITDEW_PRIVATE_GRID"
SHARED_BYTES = 16 * limits.MIB  # smaller side files are copied for each process
_LOCATED_SECONDS = 5

T = TypeVar("T")

log = Logger()


class Provider:
    def __init__(self, store: Store, gatherer: Gatherer, pool: ProcessPool) -> None:
        self._store = store
        self._gatherer = gatherer
        self._pool = pool
        self._compiling = DeferredLock()
        self.pace = Meter()
        self.send: Callable[[Message], None] = lambda _: None

    async def provide(self, job: JobSpec) -> JobSpec:
        """What remains for its processes to load. Raises a BitdewError if this host is unfit."""
        if not (job.code.environment or job.code.side_files.chunks):
            return job
        provisions = self._pool.provisions.get(job.id)
        if not (provisions or job.code.environment or self._large_files(job)):
            provisions = self._pool.provisions[job.id] = Provisions(rest=job)
        if provisions and provisions.rest:
            return provisions.rest
        waiter: Deferred[JobSpec] = Deferred()  # a run that is cancelled leaves the work going
        if provisions:
            provisions.waiters.append(waiter)
        else:
            provisions = self._pool.provisions[job.id] = Provisions(waiters=[waiter])
            self.send(Preparing(job.id, False))
            making = Deferred.fromCoroutine(self._make(job, provisions))
            making.addBoth(self._made, job.id, provisions)
        return await waiter

    def lately_located(self, job: JobSpec) -> dict[str, Span] | None:
        """Side files may be thousands of chunks, which each task should not look for again."""
        provisions = self._pool.provisions.get(job.id)
        return (
            provisions.spans if provisions and time.monotonic() < provisions.spans_until else None
        )

    def locate(self, job: JobSpec) -> dict[str, Span]:
        spans = {chunk.id: self._store.locate(chunk.id) for chunk in job.chunks}
        if provisions := self._pool.provisions.get(job.id):
            provisions.spans, provisions.spans_until = spans, time.monotonic() + _LOCATED_SECONDS
        return spans

    def _made(self, result: JobSpec | Failure, job: str, provisions: Provisions) -> None:
        if not provisions.ended:
            self.send(Preparing(job, True))
            if isinstance(result, Failure):
                del self._pool.provisions[job]
            else:
                provisions.rest = result
        if not provisions.rest:
            provisions.leases.close()
        for waiter in provisions.waiters:
            if not waiter.called:
                waiter.errback(result) if isinstance(result, Failure) else waiter.callback(result)

    async def _make(self, job: JobSpec, provisions: Provisions) -> JobSpec:
        if job.code.environment:
            await self._build(job, job.code.environment, provisions)
        side_files, large = job.code.side_files, self._large_files(job)
        modes = [0o555 if side_files.pieces[number].executable else 0o444 for number in large]
        keys = map(partial(cache.key_of, "file", job.submitter), large.values(), modes)
        entries = await self._lease(self._pool.cache, list(keys), provisions) if large else []
        for (number, chunks), mode, entry in zip(large.items(), modes, entries, strict=True):
            if not await self._aside(_holds, entry, chunks):
                await self._obtain(chunks)
                await self._aside(entry.fill, partial(self._assemble, chunks, mode))
            provisions.side_files[side_files.pieces[number].source] = entry.files / "content"
        code = replace(job.code, side_files=bundles.without(side_files, large), environment=None)
        return replace(job, code=code, wheels=Split())

    def _large_files(self, job: JobSpec) -> dict[int, tuple[DataChunk, ...]]:
        """Only a sandbox keeps a task from writing to a file that others will read."""
        split = job.code.side_files
        if not (self._pool.confined and os.name == "posix"):
            return {}
        whole = bundles.in_own_chunks(split)
        return {n: chunks for n, chunks in whole.items() if split.pieces[n].length >= SHARED_BYTES}

    async def _build(self, job: JobSpec, environment: Environment, provisions: Provisions) -> None:
        from bitdew.environments import building, choosing
        from volunteer import bytecode, wheels

        if not (wanted := choosing.wheels_for(environment, choosing.here())):
            return
        # A private grid's agents are gone after one job, and have one submitter.
        private = bool(os.environ.get(PRIVATE_GRID_VARIABLE))
        kept = cache.of_user() if private else self._pool.cache
        key = building.key(wanted, "" if private else job.submitter)
        (entry,) = await self._lease(kept, [key], provisions)
        if not await self._aside(entry.is_whole):
            log.info("building the libraries of job {id}", id=job.id)
            supply = wheels.Supply(job, wanted, self._store, self.pace, provisions)
            await self._obtain(supply.chunks)
            try:
                await self._aside(entry.fill, partial(building.build, wanted, supply.put))
            except NoRoom as error:
                raise BitdewError(f"it has no room for the job's libraries: {error}") from None
            except BitdewError as error:
                raise BitdewError(f"it cannot build the job's libraries: {error}") from None
        if self._pool.confined:
            async with self._compiling:
                await bytecode.add(entry, self._pool)
        provisions.environment = entry.files

    async def _lease(self, kept: Cache, keys: list[str], provisions: Provisions) -> list[Entry]:
        lease = await self._aside(kept.lease, keys)
        provisions.leases.callback(lease.close)
        return lease.entries

    async def _obtain(self, chunks: tuple[DataChunk, ...]) -> None:
        room = self._pool.cache.room()
        coming = sum(chunk.size for chunk in chunks if not self._store.has(chunk.id))
        if room is not None and coming > room:
            size = -(-coming // limits.MIB)
            raise BitdewError(f"the job's {size} MiB of files do not fit in its owner's disk limit")
        await self._gatherer.obtain_all(chunks)

    def _assemble(self, chunks: tuple[DataChunk, ...], mode: int, entry: Entry) -> None:
        entry.claim(sum(chunk.size for chunk in chunks))
        bundles.join((self._store.locate(chunk.id) for chunk in chunks), entry.files / "content")
        (entry.files / "content").chmod(mode)

    def _aside(self, function: Callable[..., T], *arguments: Any) -> Deferred[T]:
        return in_background(self._pool.reactor, function, *arguments)


def _holds(entry: Entry, chunks: tuple[DataChunk, ...]) -> bool:
    """A copy that has rotted is dropped: it would make this host look like a liar."""
    if not entry.is_whole():
        return False
    if _matches(entry.files / "content", chunks):
        return True
    entry.remove()
    return False


def _matches(path: Path, chunks: tuple[DataChunk, ...]) -> bool:
    with path.open("rb") as file:
        return all(blake3(file.read(chunk.size)).hexdigest() == chunk.id for chunk in chunks)
