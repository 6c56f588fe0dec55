"""Whether the master can do its work, found out by trying."""

import sqlite3
import time
from pathlib import Path
from typing import Any

import psutil
from twisted.internet.task import LoopingCall
from twisted.logger import Logger

from bitdew.doctor import machine
from bitdew.store.disk import Store
from master.catalog.journal import Journal

CHECKS = "catalog", "store", "disk", "files"
_FRESH_SECONDS = 2  # anyone may ask, and must not make the disk work each time
_FILES_SHARE = 0.95
_WATCH_SECONDS = 60

log = Logger()


class Health:
    def __init__(self, journal: Journal, catalog: Path, store: Store) -> None:
        self._journal = journal
        self._catalog = catalog
        self._inode = catalog.stat().st_ino
        self._store = store
        self._faults: dict[str, str] = {}
        self._stale = 0.0

    def watch(self, reactor: Any) -> None:
        """So that the log tells of a fault even if nobody asks."""
        loop = LoopingCall(self.faults)
        loop.clock = reactor
        loop.start(_WATCH_SECONDS, now=False)

    def faults(self) -> dict[str, str]:
        """What is wrong, by the name of the check."""
        if time.monotonic() >= self._stale:
            before, self._faults = self._faults, {}
            trials = self._try_catalog, self._try_store, self._try_disk, self._try_files
            for check, trial in zip(CHECKS, trials, strict=True):
                try:
                    fault = trial()
                except (OSError, sqlite3.Error) as error:
                    fault = str(error)
                if fault:
                    self._faults[check] = fault
                if fault and check not in before:
                    log.error("the {check} check fails: {fault}", check=check, fault=fault)
                elif check in before and not fault:
                    log.info("the {check} check passes again", check=check)
            self._stale = time.monotonic() + _FRESH_SECONDS
        return self._faults

    def _try_catalog(self) -> str | None:
        # SQLite goes on writing to a file that has lost its name, and all of that would be lost.
        if self._catalog.stat().st_ino != self._inode:
            return f"{self._catalog} was replaced: restart the master"
        self._journal.try_writing()
        return None

    def _try_store(self) -> None:
        path = self._store.temporary()
        try:
            path.write_bytes(b"health")
        finally:
            path.unlink(missing_ok=True)

    def _try_disk(self) -> str | None:
        return machine.shortage(self._catalog.parent) or machine.shortage(self._store.root)

    def _try_files(self) -> str | None:
        limit = machine.file_limit()
        if limit and (used := psutil.Process().num_fds()) > _FILES_SHARE * limit:
            return f"{used} of {limit} file descriptors are in use"
        return None
