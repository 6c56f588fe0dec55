"""Makes a master's home from a backup. Until it is whole, no master starts there."""

import os
import secrets
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
from tqdm import tqdm

from bitdew.client.api import Api
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError
from bitdew.store.disk import Store
from bitdew.wire import credentials, daemon, tls
from master.backup import drills
from master.backup.sealing import Damaged
from master.backup.threads import WORKERS, in_order
from master.backup.unfinished import MARK
from master.backup.vault import Record, Vault
from master.catalog.journal import Journal
from master.catalog.members import Member, Members
from master.catalog.restores import RestoreBook
from master.catalog.schema import open_catalog
from master.serve import Secrets

_SECRETS, _CATALOG = "secrets.json", "catalog.db"


@dataclass
class Restored:
    hosts: list[Member]
    submitters: list[str]
    voided: int
    damaged: int


def choose(vault: Vault, number: int | None, *, skip_damaged: bool) -> tuple[int, Record]:
    """Only a backup that is named may be incomplete, or older than the newest."""
    numbers = vault.numbers()
    if not numbers:
        raise BitdewError(f"no backup to {vault.url} was ever finished")
    chosen = number or numbers[-1]
    if chosen not in numbers:
        raise BitdewError(f"{vault.url} has no backup {chosen}: `bitdew backups URL` lists them")
    vault.survey()
    record = vault.record(chosen)
    acceptable = record and (skip_damaged or vault.is_whole(record))
    if record and acceptable and (number or not record.missing):
        return chosen, record
    whole = (n for n in reversed(numbers) if vault.state(vault.record(n)) == "complete")
    advice = "none is complete"
    if best := next(whole, None):
        advice = f"--backup {best} takes the newest complete one"
    if record is None:
        raise Damaged(f"the record of backup {chosen} is damaged; {advice}")
    if not acceptable:
        raise Damaged(
            f"objects of backup {chosen} are missing or damaged, as in a copy that was cut off: "
            f"--skip-damaged restores the rest; {advice}"
        )
    raise BitdewError(
        f"the newest backup lacks {record.missing} chunks: "
        f"--backup {chosen} takes it anyway; {advice}"
    )


def check_vacant(home: Path) -> None:
    if not (home / MARK).exists() and any((home / name).exists() for name in (_SECRETS, _CATALOG)):
        raise BitdewError(
            f"{home} holds a grid, which a restore never overwrites: choose another BITDEW_HOME"
        )


def check_stopped(record: Record) -> None:
    """Two masters of one grid would spend its budget twice, and stop each other's nodes."""
    keys = msgspec.json.decode(record.secrets, type=Secrets)
    pin = tls.Server(keys.certificate).pin
    with closing(Api(record.address, pin, keys.operator_token)) as api:
        try:
            api.call("GET", "/pool", object)
        except BitdewError:
            return
    raise BitdewError(
        f"this grid's master still runs at {record.address}: stop it with "
        "`bitdew backup URL --stop`, or add --drill to try the backup beside it"
    )


def restore(
    vault: Vault, record: Record, home: Path, *, skip_damaged: bool, drill: bool
) -> Restored:
    with daemon.exclusive(home, "a master or a restore"):
        check_vacant(home)
        try:
            credentials.write_private(home / MARK, b"")
            damaged = _fill(vault, record, home, skip_damaged)
            restored = _turn_back(home / _CATALOG, damaged)
            if drill:
                credentials.write_private(home / drills.MARK, b"")
            else:
                (home / drills.MARK).unlink(missing_ok=True)
            credentials.write_private(home / _SECRETS, record.secrets)
        except (OSError, sqlite3.OperationalError) as error:
            cause = getattr(error, "strerror", None) or error
            raise BitdewError(
                f"cannot write to {home}: {cause}; mend that and run this again"
            ) from None
        (home / MARK).unlink()
    return restored


def _fill(vault: Vault, record: Record, home: Path, skip_damaged: bool) -> int:
    """Returns how many chunks were skipped."""
    store = Store(home / "store")
    store.sweep()
    try:
        _write_catalog(vault, record, home / _CATALOG)
        chunks = vault.inventory(record)
    except Damaged as error:
        raise Damaged(f"{error}, and holds part of the catalog: try an older backup") from None
    fetched = in_order(partial(_fetch, vault, store, skip_damaged), chunks, WORKERS)
    damaged = sum(not good for good in tqdm(fetched, total=len(chunks), leave=False, disable=None))
    store.sync(chunk.id for chunk in chunks)
    return damaged


def _turn_back(catalog: Path, damaged: int) -> Restored:
    with closing(open_catalog(catalog, durable=True)) as db:
        members = Members(db)
        RestoreBook(Journal(db)).add(secrets.token_hex(8), time.time())
        hosts = [host for host in members.hosts() if not host.banned]
        return Restored(hosts, members.submitters(), members.void_invites(time.time()), damaged)


def _write_catalog(vault: Vault, record: Record, path: Path) -> None:
    for leftover in path.parent.glob(f"{path.name}*"):  # SQLite would apply an old log to it
        leftover.unlink()
    path.touch(0o600)
    with path.open("wb") as file:
        file.writelines(vault.read_pieces(record.catalog))
        file.flush()
        os.fsync(file.fileno())


def _fetch(vault: Vault, store: Store, skip_damaged: bool, chunk: DataChunk) -> bool:
    if store.has_intact(chunk.id):  # from an attempt that was cut off
        return True
    path = store.temporary()
    try:
        with path.open("wb") as file:
            file.writelines(vault.read(chunk))
        store.admit(path, chunk.id)
    except Damaged as error:
        if not skip_damaged:
            raise Damaged(f"{error}: --skip-damaged restores the rest") from None
        return False
    finally:
        path.unlink(missing_ok=True)
    return True
