"""Holds whole process trees to the limits that the kernel keeps only for single processes."""

import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import psutil
from twisted.internet.threads import deferToThread
from twisted.logger import Logger

from bitdew import folders, limits
from bitdew.environments.cache import Cache
from volunteer.sandbox.base import MOST_THREADS, Limits
from volunteer.sandbox.cells import Cell, reserve
from volunteer.sandbox.cores import CoreLimit
from volunteer.sandbox.trees import Tree

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 2.0
_PAUSE_PER_COST = 100
_NEGLIGIBLE_BYTES = limits.MIB
_HIDDEN_BYTES = 16 * limits.MIB
_STORE_SECONDS = 10
_OWN_MEMORY = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")

log = Logger()


class Exceeded(Exception):
    def __init__(self, what: str, *, memory: bool = False) -> None:
        super().__init__(what)
        self.memory = memory


class Watched(Protocol):
    cell: Cell
    tree: Tree
    limits: Limits

    def kill(self, breach: Exceeded | None = None) -> None: ...


Breaches = dict[Watched, Exceeded]


class Patrol:
    """Looks in a thread, again and again, but only while there is something to watch."""

    def __init__(
        self,
        reactor: Any,
        watched: Callable[[], Iterable[Watched]],
        look: Callable[[list[Watched]], Breaches],
    ) -> None:
        self._reactor = reactor
        self._watched = watched
        self._look = look
        self._pause = _SHORTEST_PAUSE
        self._timer: Any = None  # stays set during a round

    def wake(self) -> None:
        if not self._timer and any(self._watched()):
            self._timer = self._reactor.callLater(self._pause, self._go_round)

    def stop(self) -> None:
        if self._timer and self._timer.active():
            self._timer.cancel()
            self._timer = None

    def _go_round(self) -> None:
        looking = deferToThread(self._timed, list(self._watched()))
        looking.addCallback(_punish)
        looking.addErrback(lambda failure: log.failure("could not check on tasks", failure))
        looking.addCallback(self._go_on)

    def _timed(self, watched: list[Watched]) -> Breaches:
        began = time.thread_time()
        breaches = self._look(watched)
        pause = _PAUSE_PER_COST * (time.thread_time() - began)
        self._pause = min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        return breaches

    def _go_on(self, _: object) -> None:
        self._timer = None
        self.wake()


def _punish(breaches: Breaches) -> None:
    for one, breach in breaches.items():
        one.kill(breach)


def check_processes(cores: CoreLimit, watched: list[Watched]) -> Breaches:
    breaches, trees = {}, {one: one.tree.members() for one in watched}
    cores.enforce(trees, time.monotonic())
    for one, members in trees.items():
        threads = resident = 0
        for process in members:
            with suppress(psutil.Error):
                threads += process.num_threads()
                resident += process.memory_info().rss
        cap = one.limits.memory
        if threads > MOST_THREADS:
            breaches[one] = Exceeded(f"it had more than {MOST_THREADS} processes and threads")
        elif cap and resident > cap and (used := sum(map(_own_memory, members))) > cap:
            what = f"its processes took {used // limits.MIB} MiB together"
            breaches[one] = Exceeded(what, memory=True)
    return breaches


def _own_memory(process: psutil.Process) -> int:
    """On Linux, less mapped files, and with what is shared after a fork counted once."""
    with suppress(OSError):
        lines = Path(f"/proc/{process.pid}/smaps_rollup").read_bytes().splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith(_OWN_MEMORY)) << 10
    with suppress(psutil.Error):
        return process.memory_info().rss
    return 0


class DiskCheck:
    def __init__(self, folder: Path, limit: int | None, cache: Cache) -> None:
        self.limit = limit  # for the store, the cache and the tasks' folders together
        self._cache, cache.room = cache, self._room_for_cache
        self.store_size: Callable[[], int] = lambda: 0
        self._folder = folder
        self._stored, self._stored_until = 0, 0.0
        self._free = 0

    def __call__(self, watched: list[Watched]) -> Breaches:
        breaches, used = {}, {}
        for one in watched:
            try:
                used[one] = folders.usage(one.cell.home) + _nameless(one.tree.members())
            except folders.Unruly as error:
                breaches[one] = Exceeded(str(error))
        if not used:
            return breaches
        disk, largest = shutil.disk_usage(self._folder), max(used, key=used.__getitem__)
        lost, self._free = self._free - disk.free, disk.free
        if disk.free < reserve(disk.total):
            full = Exceeded(f"the disk of {self._folder} is nearly full")
            if lost > _HIDDEN_BYTES:  # perhaps to files that no folder or descriptor shows
                return breaches | dict.fromkeys(used, full)
            if used[largest] > _NEGLIGIBLE_BYTES:
                breaches[largest] = full
        elif (
            (limit := self.limit)
            and used[largest] > _NEGLIGIBLE_BYTES
            and self._overflows(sum(used.values()), limit)
        ):
            what = f"its files and the store passed the disk limit of {limit // limits.MIB} MiB"
            breaches[largest] = Exceeded(what)
        return breaches

    def _overflows(self, used: int, limit: int) -> bool:
        if used + self._store() + self._cache.size > limit:
            self._cache.trim(extra=used)
        return used + self._store() + self._cache.size > limit

    def _room_for_cache(self) -> int | None:
        return None if self.limit is None else self.limit - self.store_size()

    def _store(self) -> int:
        if time.monotonic() > self._stored_until:
            self._stored, self._stored_until = self.store_size(), time.monotonic() + _STORE_SECONDS
        return self._stored


def _nameless(members: list[psutil.Process]) -> int:
    """The size of files that are open but deleted, as temporary files are."""
    sizes = {}
    for process in members if sys.platform == "linux" else ():
        with suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as entries:
            for entry in entries:
                with suppress(OSError):
                    status = entry.stat()
                    if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                        sizes[status.st_ino] = folders.allocated(status)
    return sum(sizes.values())
