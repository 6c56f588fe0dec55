"""Jobs, with their votes, receipts and logs. Writes wait for `commit`, to share one fsync."""

import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct, msgpack
from sqlite_utils import Database

from bitdew import limits
from bitdew.data.names import DataCollection
from bitdew.errors import BitdewError
from bitdew.jobs.spec import JobSpec, Submission, TaskId
from bitdew.wire.api import JobState, JobStatus, LogEntry
from certify.receipts import Receipt
from certify.tally import Vote
from master.core.hosts import Host
from master.core.instructions import RecordVote, StrikeVotes

_LOG_FULL = f"[the job's log is full at {limits.JOB_LOG_BYTES // limits.MIB} MiB]\n"
_LOG_ROW_BYTES = 100
_TRIAL_MILLISECONDS = 100
_SET_FACT = "INSERT OR REPLACE INTO facts VALUES (?, ?)"
_JOB_TABLES = (
    "SELECT t.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c "
    "WHERE t.type = 'table' AND c.name = 'job'"
)


class _Head(Struct):
    """The start of a submission, which spares decoding its splits."""

    spec: JobSpec


class Journal:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._pending: list[tuple[str, list[Any]]] = []
        self._logged: Counter[str] = Counter()

    @property
    def dirty(self) -> bool:
        return bool(self._pending)

    def commit(self) -> None:
        if self._pending:
            with self._db.atomic():
                for statement, values in self._pending:
                    self._db.execute(statement, values)
            self._pending.clear()

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """Commit the block's writes now; if that fails, they never happen."""
        before = len(self._pending)
        yield
        try:
            self.commit()
        except sqlite3.OperationalError as error:
            del self._pending[before:]
            raise BitdewError(f"the master cannot write its catalog: {error}") from None

    def add_job(self, status: JobStatus, submission: Submission) -> None:
        self._insert(
            "jobs", status.id, status.submitter, status.state, msgpack.encode(status), None
        )
        self._insert("submissions", status.id, msgpack.encode(submission))

    def update_job(self, status: JobStatus, output: DataCollection | None = None) -> None:
        values = [
            status.state,
            msgpack.encode(status),
            output and msgpack.encode(output),
            status.id,
        ]
        self._pending.append(
            ("UPDATE jobs SET state = ?, status = ?, output = ? WHERE id = ?", values)
        )
        if status.state is not JobState.RUNNING:
            self._logged.pop(status.id, None)

    def forget_job(self, job: str) -> None:
        """Every table with a column named `job` loses that job's rows. Index that column."""
        self.write("DELETE FROM jobs WHERE id = ?", job)
        for (table,) in self.peek(_JOB_TABLES):
            self.write(f"DELETE FROM {table} WHERE job = ?", job)

    def add_vote(self, entry: RecordVote) -> None:
        task, vote = msgpack.encode(entry.task), entry.vote
        self._insert(
            "votes", entry.job, task, entry.digest, vote.owner, vote.trusted, msgpack.encode(vote)
        )

    def close_votes(self, job: str, final: list[tuple[TaskId, list[Vote]]]) -> None:
        """Keep only the votes on which an ended job's results stand."""
        self.write("DELETE FROM votes WHERE job = ?", job)
        self.write("INSERT OR REPLACE INTO tallies VALUES (?, ?)", job, msgpack.encode(final))

    def strike_votes(self, strike: StrikeVotes) -> None:
        self._pending.append(
            (
                "DELETE FROM votes WHERE job = ? AND owner = ? AND trusted <= ? "
                "AND task = coalesce(?, task)",
                [
                    strike.job,
                    strike.owner,
                    strike.even_trusted,
                    strike.task and msgpack.encode(strike.task),
                ],
            )
        )

    def add_receipt(self, job: str, host: Host, key: bytes, receipt: Receipt) -> None:
        self._insert(
            "receipts", job, host.owner, host.trusted, key, receipt.payload, receipt.signature
        )

    def add_log(self, job: str, entry: LogEntry) -> None:
        if self._logged[job] < limits.JOB_LOG_BYTES:
            self._logged[job] += len(entry.text.encode()) + _LOG_ROW_BYTES
            full = self._logged[job] >= limits.JOB_LOG_BYTES
            self._insert("logs", job, entry.task, entry.host, _LOG_FULL if full else entry.text)

    def status(self, job: str) -> JobStatus | None:
        rows = self.read("SELECT status FROM jobs WHERE id = ?", job)
        return next((msgpack.decode(status, type=JobStatus) for (status,) in rows), None)

    def statuses(self, submitter: str | None = None) -> list[JobStatus]:
        rows = self.read(
            "SELECT status FROM jobs WHERE submitter = coalesce(?, submitter) ORDER BY rowid",
            submitter,
        )
        return [msgpack.decode(status, type=JobStatus) for (status,) in rows]

    def submission(self, job: str) -> Submission:
        ((content,),) = self.read("SELECT submission FROM submissions WHERE job = ?", job)
        return msgpack.decode(content, type=Submission)

    def spec(self, job: str) -> JobSpec:
        ((content,),) = self.read("SELECT submission FROM submissions WHERE job = ?", job)
        return msgpack.decode(content, type=_Head).spec

    def output(self, job: str) -> DataCollection:
        ((content,),) = self.read("SELECT output FROM jobs WHERE id = ?", job)
        return msgpack.decode(content, type=DataCollection)

    def votes(self, job: str) -> Iterator[tuple[TaskId, bytes, Vote]]:
        rows = self.read("SELECT task, digest, vote FROM votes WHERE job = ? ORDER BY rowid", job)
        for task, digest, vote in rows:
            yield msgpack.decode(task, type=TaskId), digest, msgpack.decode(vote, type=Vote)

    def final_votes(self, job: str) -> list[tuple[TaskId, list[Vote]]]:
        ((content,),) = self.read("SELECT votes FROM tallies WHERE job = ?", job)
        return msgpack.decode(content, type=list[tuple[TaskId, list[Vote]]])

    def receipts(self, job: str) -> list[tuple[str, bool, bytes, Receipt]]:
        """Each with its signer's owner, whether that host was trusted, and its key."""
        query = "SELECT owner, trusted, key, payload, signature FROM receipts WHERE job = ?"
        rows = self.read(query, job)
        return [(owner, bool(trusted), key, Receipt(*rest)) for owner, trusted, key, *rest in rows]

    def logs(self, job: str) -> list[LogEntry]:
        rows = self.read("SELECT task, host, text FROM logs WHERE job = ? ORDER BY rowid", job)
        return [LogEntry(*row) for row in rows]

    def write(self, statement: str, *values: object) -> None:
        self._pending.append((statement, [*values]))

    def _insert(self, table: str, *values: object) -> None:
        self._pending.append(
            (f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", [*values])
        )

    def read(self, query: str, *values: object) -> list[Any]:
        self.commit()
        return self.peek(query, *values)

    def peek(self, query: str, *values: object) -> list[Any]:
        """Sees only what is committed, and so works while the disk is full."""
        return self._db.execute(query, values).fetchall()

    def fact(self, name: str) -> float:
        """0 until it is set."""
        return next((v for (v,) in self.read("SELECT value FROM facts WHERE name = ?", name)), 0.0)

    def set_fact(self, name: str, value: float) -> None:
        self.write(_SET_FACT, name, value)

    def try_writing(self) -> None:
        """Commit what waits, and one change more. Raises sqlite3.Error, without a long wait."""
        ((patience,),) = self.peek("PRAGMA busy_timeout")
        self.peek(f"PRAGMA busy_timeout = {_TRIAL_MILLISECONDS}")
        try:
            self.commit()
            with self._db.atomic():
                self._db.execute(_SET_FACT, ["tried", time.time()])
        finally:
            self.peek(f"PRAGMA busy_timeout = {patience}")

    def shrink(self, pages: int) -> bool:
        """Give so many unused pages back to the disk. Says whether there were any."""
        before = self.read("PRAGMA freelist_count")
        self._db.conn.executescript(f"PRAGMA incremental_vacuum({pages})")
        return self.peek("PRAGMA freelist_count") != before
