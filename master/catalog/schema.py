"""The catalog's tables, and the version that says which ones a file has."""

import sqlite3
from pathlib import Path

from sqlite_utils import Database

from bitdew.errors import BitdewError
from master.catalog.file_tables import FILE_TABLES
from master.catalog.operating_tables import OPERATING_TABLES

# One script for each version. A released script never changes: add another.
_MIGRATIONS = [
    """
    CREATE TABLE invites (
        secret BLOB PRIMARY KEY, owner TEXT NOT NULL, trusted INT NOT NULL,
        submitter INT NOT NULL, uses INT NOT NULL, expires REAL NOT NULL,
        owner_per_host INT NOT NULL
    );
    CREATE TABLE hosts (
        key BLOB PRIMARY KEY, name TEXT NOT NULL UNIQUE, owner TEXT NOT NULL,
        trusted INT NOT NULL, slots INT NOT NULL DEFAULT 0, revoked INT NOT NULL DEFAULT 0,
        uptime REAL NOT NULL DEFAULT 0.5
    );
    CREATE TABLE owners (owner TEXT PRIMARY KEY, banned INT NOT NULL, reputation BLOB NOT NULL);
    CREATE TABLE tokens (token BLOB PRIMARY KEY, owner TEXT NOT NULL);
    CREATE TABLE jobs (
        id TEXT PRIMARY KEY, submitter TEXT NOT NULL, state TEXT NOT NULL,
        status BLOB NOT NULL, output BLOB
    );
    CREATE TABLE submissions (job TEXT PRIMARY KEY, submission BLOB NOT NULL);
    CREATE TABLE votes (
        job TEXT NOT NULL, task BLOB NOT NULL, digest BLOB NOT NULL,
        owner TEXT NOT NULL, trusted INT NOT NULL, vote BLOB NOT NULL
    );
    CREATE TABLE receipts (
        job TEXT NOT NULL, owner TEXT NOT NULL, trusted INT NOT NULL,
        key BLOB NOT NULL, payload BLOB NOT NULL, signature BLOB NOT NULL
    );
    CREATE TABLE failed_tasks (job TEXT PRIMARY KEY, task BLOB NOT NULL);
    CREATE TABLE tallies (job TEXT PRIMARY KEY, votes BLOB NOT NULL);
    CREATE TABLE timelines (job TEXT PRIMARY KEY, history BLOB NOT NULL);
    CREATE TABLE memos (
        job TEXT PRIMARY KEY, submitter TEXT NOT NULL, recipe BLOB NOT NULL,
        precedent BLOB NOT NULL, legacy BLOB NOT NULL
    );
    CREATE TABLE reliance (
        job TEXT NOT NULL, owner TEXT NOT NULL, tasks INT NOT NULL, PRIMARY KEY (job, owner)
    ) WITHOUT ROWID;
    CREATE TABLE logs (
        job TEXT NOT NULL, task TEXT NOT NULL, host TEXT NOT NULL, text TEXT NOT NULL
    );
    CREATE TABLE nodes (
        name TEXT PRIMARY KEY, token BLOB NOT NULL, skew REAL NOT NULL, node BLOB NOT NULL
    );
    CREATE TABLE allowances (owner TEXT PRIMARY KEY, amount REAL NOT NULL);
    CREATE TABLE restores (id TEXT PRIMARY KEY, restored REAL NOT NULL, unbooked REAL);
    CREATE INDEX hosts_by_owner ON hosts (owner);
    CREATE INDEX votes_by_job ON votes (job, owner);
    CREATE INDEX receipts_by_job ON receipts (job);
    CREATE INDEX logs_by_job ON logs (job);
    """
    + FILE_TABLES
    + OPERATING_TABLES,
]


def open_catalog(path: Path, *, durable: bool) -> Database:
    try:
        path.touch(0o600)
        db = Database(path)
        db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > len(_MIGRATIONS):
            raise BitdewError(
                f"{path} has schema version {version}, and this bitdew knows "
                f"{len(_MIGRATIONS)}: upgrade bitdew"
            )
        db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        db.enable_wal()
        for number, script in enumerate(_MIGRATIONS[version:], version + 1):
            db.conn.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")
    except sqlite3.DatabaseError as error:
        raise BitdewError(f"cannot open the catalog {path}: {error}") from None
    return db
