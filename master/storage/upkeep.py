"""Drops old versions, deletes removed files and repacks, a little at a time."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater
from twisted.logger import Logger

from bitdew.errors import BitdewError
from master.storage.repacking import repack

if TYPE_CHECKING:
    from master.datasets import Datasets
    from master.hub import Hub

_ROUND_SECONDS = 0.5
_ROWS_PER_STEP = 1000
_RETRY_SECONDS = 30
_WRITERS_SECONDS = 86400

log = Logger()


class Upkeep:
    def __init__(self, hub: "Hub", datasets: "Datasets") -> None:
        self._hub = hub
        self._datasets = datasets
        self._catalog = datasets.catalog
        self._writers_due = hub.now() + _WRITERS_SECONDS
        self._reprieved: dict[int, int] = {}  # files, and the oldest version that was being read
        self._deleting = False
        self.untidy: dict[int, None] = {}
        """The datasets that may have chunks to repack."""

    def start(self) -> None:
        with self._datasets.changing():
            self._catalog.versions.end_reprieves()
        # Apart, since repacking may wait long for a volunteer's chunk.
        for work in self._delete, self._repack:
            Deferred.fromCoroutine(self._repeat(work))

    async def _repeat(self, work: Callable[[], Awaitable[None]]) -> None:
        pause = _ROUND_SECONDS
        while True:
            await deferLater(self._hub.reactor, pause)
            pause = _RETRY_SECONDS
            try:
                await work()
                pause = _ROUND_SECONDS
            except BitdewError as error:
                log.error("cannot delete old data: {error}", error=error)
            except Exception:
                log.failure("the upkeep of stored data failed")

    async def _delete(self) -> None:
        self._datasets.leases.expire()
        while (reaped := self._reap()) | self._prune():
            self._deleting = reaped
            await deferLater(self._hub.reactor, 0)
        self._deleting = False
        if self._hub.now() > self._writers_due:
            with self._datasets.changing():
                self._catalog.forget_writers()
            self._writers_due = self._hub.now() + _WRITERS_SECONDS

    async def _repack(self) -> None:
        for number in [] if self._deleting else list(self.untidy):  # or it would copy doomed files
            del self.untidy[number]
            try:
                if await repack(self._hub, number):
                    self.untidy[number] = None
            except (BitdewError, OSError) as error:
                log.warn("cannot repack stored data just now: {error}", error=error)
                self._hub.reactor.callLater(_RETRY_SECONDS, self.untidy.setdefault, number)

    def _reap(self) -> bool:
        catalog, leased = self._catalog, self._datasets.leases.on
        found = catalog.folders.orphans(_ROWS_PER_STEP + len(leased))
        if orphans := [row for row in found if row.id not in leased]:
            with self._datasets.changing():
                left = _ROWS_PER_STEP
                while orphans and left > 0:
                    catalog.versions.erase(orphans[-1])
                    left -= 1 + catalog.folders.erase(orphans.pop(), left)
            return True
        return False

    def _prune(self) -> bool:
        versions, leases = self._catalog.versions, self._datasets.leases
        for file in [f for f, needed in self._reprieved.items() if leases.oldest(f) != needed]:
            with self._datasets.changing():
                versions.end_reprieves(file)
            del self._reprieved[file]
        if expired := versions.expired(_ROWS_PER_STEP):
            with self._datasets.changing():
                for file, first, last in expired:
                    row, needed = self._catalog.folders.get(file), leases.oldest(file)
                    assert row
                    if needed is not None and needed <= last:
                        versions.reprieve(file, first, last)
                        self._reprieved[file], last = needed, needed - 1
                    versions.prune(row, last)
        return bool(expired)
