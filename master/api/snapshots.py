"""The master's part in a backup: a copy of the catalog, and a hold on all that it refers to."""

import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from sqlite_utils import Database
from twisted.internet.defer import DeferredLock
from twisted.internet.threads import deferToThread
from twisted.logger import Logger

from bitdew.data.attributes import Attributes
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError
from bitdew.wire.addresses import Address
from bitdew.wire.api import JobState
from master.api.web import Call, Role, route
from master.backup.snapshot import PIN_SECONDS, Snapshot
from master.catalog.restores import RestoreBook
from master.core.data.holdings import Collection, Kind
from master.core.hosts import MASTER
from master.hub import Hub

_FAREWELL_SECONDS = 0.2
# What a master records of its own accord, even when idle. None of it was promised to anybody.
_ROUTINE = (
    "INSERT ON facts WHEN new.name != 'scraper'",
    "UPDATE OF uptime ON hosts",
    *(f"{change} ON {table}" for change in ("INSERT", "DELETE") for table in ("idle", "copies")),
)

log = Logger()


class SnapshotCalls:
    """A snapshot is named for the place that it goes to, and replaces the last one for it."""

    def __init__(self, hub: Hub, db: Database, address: Address) -> None:
        self._hub = hub
        self._db = db
        self._address = address
        self._copying = DeferredLock()
        self._changes: dict[str, tuple[int, int]] = {}  # as counted at each snapshot
        self._routine = 0

    @route("POST", "/snapshots/*", Role.OPERATOR)
    async def take(self, call: Call, name: str) -> Snapshot:
        """The body lists chunks that the backup has, which need no hold."""
        if not re.fullmatch(r"[0-9a-f]{16}", name):
            raise BitdewError("malformed request: that is no name for a snapshot")
        stored = call.read(set[str])
        await self._copying.acquire()
        try:
            return await self._take(name, stored)
        except sqlite3.Error as error:
            self.release(call, name)
            raise BitdewError(f"the master cannot copy its catalog: {error}") from None
        finally:
            self._copying.release()

    @route("PUT", "/snapshots/*", Role.OPERATOR)
    def renew(self, call: Call, name: str) -> None:
        self._hold(name)

    @route("DELETE", "/snapshots/*", Role.OPERATOR)
    def release(self, call: Call, name: str) -> None:
        self._hub.placement.drop(_key(name))
        self._hub.poke()

    @route("POST", "/snapshots/*/stop", Role.OPERATOR)
    def stop_if_unchanged(self, call: Call, name: str) -> bool:
        """Stop the master, unless it has recorded anything since the snapshot."""
        self._settle()
        if self._changes.get(name) != self._count_changes():
            return False
        barrier = self._connect()
        barrier.execute("BEGIN IMMEDIATE")  # nothing more can be written, and so acknowledged
        self._hub.reactor.addSystemEventTrigger("during", "shutdown", barrier.close)
        log.info("stopping: the last backup holds everything")
        self._hub.reactor.callLater(_FAREWELL_SECONDS, self._hub.reactor.stop)
        return True

    async def _take(self, name: str, stored: set[str]) -> Snapshot:
        hub = self._hub
        self._settle()
        # No other event comes between here and the copying, so the two halves match.
        contents = self._contents()
        self._watch_routine()
        self._changes[name] = self._count_changes()
        hub.placement.drop(_key(name))
        self._hold(name)
        for chunks in contents.values():
            hub.placement.add(_key(name), (chunk for chunk in chunks if chunk.id not in stored))
        hub.poke()
        copy = hub.store.temporary().with_name(f"snapshot-{name}")
        lineage = [restore.id for restore in RestoreBook(hub.journal).restores()]
        snapshot = Snapshot(time.time(), self._address, lineage, str(copy), contents)
        with closing(self._connect()) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT count(*) FROM sqlite_master").fetchall()  # fixes what it sees
            await deferToThread(_copy, reader, copy)
        return snapshot

    def _connect(self) -> sqlite3.Connection:
        path = self._db.execute("PRAGMA database_list").fetchone()[2]
        return sqlite3.connect(path, check_same_thread=False)

    def _watch_routine(self) -> None:
        """Or a round that outlasts a health check or a sweep could never end in a stop."""

        def note() -> None:
            self._routine += 1

        self._db.conn.create_function("note_routine", 0, note)
        for number, change in enumerate(_ROUTINE):
            self._db.execute(
                f"CREATE TEMP TRIGGER IF NOT EXISTS routine_{number} AFTER {change} "
                "BEGIN SELECT note_routine(); END"
            )

    def _count_changes(self) -> tuple[int, int]:
        """Through the master's main connection, and through any other."""
        (others,) = self._db.execute("PRAGMA data_version").fetchone()
        return self._db.conn.total_changes - self._routine, others

    def _settle(self) -> None:
        self._hub.act()
        if not self._hub.commit():
            raise BitdewError("the master cannot write its catalog: its log says why")

    def _contents(self) -> dict[str, list[DataChunk]]:
        """A running job needs only what was submitted: the rest can be computed again."""
        hub = self._hub
        collections, contents = hub.placement.holdings.collections, {}
        names = {
            dataset.key: f"{owner}'s bitdew://{dataset.name}"
            for owner in {collection.owner for collection in hub.placement.holdings.named}
            for dataset in hub.datasets.of(owner).values()
        }
        for key, collection in collections.items():
            if _outlives_a_restart(collection, collections):
                contents[names.get(key, key)] = list(collection.members.values())
        for status in hub.journal.statuses():
            if status.state is JobState.RUNNING:
                contents[f"input/{status.id}"] = list(hub.journal.submission(status.id).chunks)
        return contents

    def _hold(self, name: str) -> None:
        hub, attributes = self._hub, Attributes(lifetime=PIN_SECONDS, private=True)
        hub.placement.declare(_key(name), MASTER, attributes, hub.now(), Kind.RELEASED)


def _key(name: str) -> str:
    return f"snapshot/{name}"


def _outlives_a_restart(collection: Collection, collections: dict[str, Collection]) -> bool:
    """Timed holds, such as uploads under way, do not; nor does what ends with a running job."""
    lifetime = collection.attributes.lifetime
    if collection.kind is not Kind.RELEASED:
        return collection.kind is Kind.NAMED
    if isinstance(lifetime, str) and lifetime in collections:
        return _outlives_a_restart(collections[lifetime], collections)
    return not isinstance(lifetime, float | int)


def _copy(reader: sqlite3.Connection, path: Path) -> None:
    path.unlink(missing_ok=True)
    path.touch(0o600)
    with closing(sqlite3.connect(path)) as copy:
        copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        reader.backup(copy)
