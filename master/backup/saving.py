"""Takes a backup of a running master, on its machine."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import islice
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec import msgpack
from tqdm import tqdm

from bitdew.client.api import Api
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError, Unreachable
from bitdew.store import items
from bitdew.store.disk import Store
from bitdew.wire.pacing import Meter
from master.backup.sealing import Damaged
from master.backup.snapshot import PIN_SECONDS, Snapshot
from master.backup.threads import WORKERS, in_order
from master.backup.vault import Record, Vault

_MOST_LISTED = 800_000  # as many names as fit in a request
_STOP_ROUNDS = 5


@dataclass
class Outcome:
    number: int
    record: Record
    sent: int
    """Bytes of data that were new to the place."""
    lacking: list[str]
    """What the missing chunks belong to."""
    cause: str


class Saver:
    def __init__(
        self,
        api: Api,
        home: Path,
        vault: Vault,
        *,
        gently: bool,
        rate: int | None,
        keep: int | None,
    ) -> None:
        self._api = api
        self._home = home
        self._vault = vault
        self._store = Store(home / "store")
        self._path = f"/snapshots/{vault.id}"
        self._workers = 1 if gently or rate else WORKERS
        self._keep = keep
        self._meter = Meter()
        self._meter.rate = rate
        self._cause = ""
        self.pruned = 0

    @contextmanager
    def turn(self) -> Iterator[None]:
        """A prune must not take what another backup is counting on."""
        lock = FileLock(self._home / f"backup-{self._vault.id}.lock")
        try:
            lock.acquire(0)
        except Timeout:
            raise BitdewError(f"another backup to {self._vault.url} is under way") from None
        try:
            yield
        finally:
            lock.release()

    def scrub(self) -> int:
        return self._vault.scrub(self._workers)

    def prune(self) -> None:
        if self._keep:
            self.pruned += self._vault.prune(self._keep)

    def save(self) -> Outcome:
        self._vault.survey()
        known = self._known()
        snapshot = self._api.call("POST", self._path, Snapshot, list(islice(known, _MOST_LISTED)))
        try:
            return self._save(snapshot, known)
        finally:
            Path(snapshot.catalog).unlink(missing_ok=True)
            with suppress(Unreachable):  # a hold ends with its master
                self._api.send("DELETE", self._path)

    def save_and_stop(self) -> Outcome:
        """Each round has less to copy, until one ends with nothing new at the master."""
        for _ in range(_STOP_ROUNDS):
            outcome = self.save()
            if outcome.record.missing or self._api.call("POST", f"{self._path}/stop", bool):
                return outcome
        raise BitdewError(
            "the grid is backed up, but keeps changing, so its master was not stopped: "
            "let its jobs and writers end"
        )

    def _known(self) -> dict[str, DataChunk]:
        """What the last backup holds, as far as that is still there."""
        if record := self._vault.newest():
            with suppress(Damaged):
                return self._among(self._vault.inventory(record))
        return {}

    def _among(self, chunks: list[DataChunk]) -> dict[str, DataChunk]:
        """Those that the place has."""
        return {chunk.id: chunk for chunk in filter(self._vault.has, chunks)}

    def _make_room(self) -> None:
        """A full place takes no backup, so a lower `keep` must not wait for the next."""
        if self._keep:
            records = filter(None, self._vault.records().values())
            if sum(not record.missing for record in records) > self._keep:
                self.prune()

    def _save(self, snapshot: Snapshot, known: dict[str, DataChunk]) -> Outcome:
        vault, before = self._vault, self._meter.total
        self._check_lineage(snapshot)
        self._make_room()
        chunks = {chunk.id: chunk for each in snapshot.contents.values() for chunk in each}
        # What an attempt that was cut off has left, and two tries: a host may come back meanwhile.
        for step in self._among, self._copy_all, self._copy_all:
            known |= step([chunk for chunk in chunks.values() if chunk.id not in known])
        missing = chunks.keys() - known.keys()
        held = [known[data_id] for data_id in chunks if data_id in known]
        with Path(snapshot.catalog).open("rb") as file:
            catalog = vault.write_pieces(file)
        record = Record(
            snapshot.taken,
            snapshot.address,
            snapshot.lineage,
            (self._home / "secrets.json").read_bytes(),
            catalog,
            vault.write_pieces(BytesIO(msgpack.encode(held))),
            len(held),
            sum(chunk.size for chunk in held),
            len(missing),
        )
        self._check_lineage(snapshot)
        vault.survey()
        if not all(map(vault.has, (*held, *record.catalog, *record.inventory))):
            raise BitdewError(f"objects vanished from {vault.url} during the backup: try again")
        lacking = [
            name
            for name, each in snapshot.contents.items()
            if not missing.isdisjoint(chunk.id for chunk in each)
        ]
        sent = self._meter.total - before
        return Outcome(vault.commit(record), record, sent, lacking, self._cause)

    def _check_lineage(self, snapshot: Snapshot) -> None:
        newest = self._vault.newest()
        if newest and snapshot.lineage[: len(newest.lineage)] != newest.lineage:
            raise BitdewError(
                f"another master, restored from this grid, has taken over {self._vault.url}: "
                "choose another place"
            )

    def _copy_all(self, chunks: list[DataChunk]) -> dict[str, DataChunk]:
        copied, renewed = {}, time.monotonic()
        total = sum(chunk.size for chunk in chunks)
        with tqdm(total=total, unit="B", unit_scale=True, leave=False, disable=None) as bar:
            for chunk in filter(None, in_order(self._copy, chunks, self._workers)):
                copied[chunk.id] = chunk
                bar.update(chunk.size)
                if time.monotonic() - renewed > PIN_SECONDS / 10:
                    self._api.send("PUT", self._path)
                    renewed = time.monotonic()
        return copied

    def _copy(self, chunk: DataChunk) -> DataChunk | None:
        """The chunk with its true size: that of a job's output may be only an upper bound."""
        path = self._store.temporary()
        try:
            try:
                self._api.download(f"/data/{chunk.id}", path)
                items.verify(path, chunk.id)
            except Unreachable:
                raise
            except (BitdewError, items.CorruptError) as error:
                self._cause = str(error)
                return None
            with path.open("rb") as file:
                self._vault.write(chunk.id, file)
                chunk = DataChunk(chunk.id, file.tell())
        finally:
            path.unlink(missing_ok=True)
        time.sleep(self._meter.charge(chunk.size))
        return chunk
