"""Since when jobs, hosts and the like have been out of use.

Times are the seconds for which masters have run on this catalog. So neither a clock that is set
nor a master that was off for a month makes anything expire.
"""

import json
from collections.abc import Callable, Iterable
from enum import Enum

from bitdew.wire.operating import Term
from master.catalog.journal import Journal

_LIVE = "(SELECT value FROM json_each(?))"


class Idler(Enum):
    """Each is a query for the keys that are out of use, given a list of those in use."""

    HOST = f"SELECT name AS key FROM hosts WHERE NOT revoked AND name NOT IN {_LIVE}"
    LOGIN = f"SELECT hex(token) AS key FROM tokens WHERE hex(token) NOT IN {_LIVE}"
    NODE = f"SELECT name AS key FROM nodes WHERE name NOT IN {_LIVE}"
    # This is given the time instead. A submitter's last invite says that they are one.
    INVITE = (
        "SELECT hex(secret) AS key FROM invites WHERE (NOT uses OR expires < ?) AND rowid NOT IN ("
        "SELECT max(rowid) FROM invites WHERE submitter AND owner IN (SELECT owner FROM tokens) "
        "GROUP BY owner)"
    )


class Aging:
    def __init__(self, journal: Journal, clock: Callable[[], float]) -> None:
        self._journal = journal
        self._clock = clock
        self._offset = journal.fact("age") - clock()

    @property
    def now(self) -> float:
        return self._offset + self._clock()

    def note_ended_jobs(self) -> None:
        self._journal.set_fact("age", self.now)
        self._journal.write(
            "INSERT INTO terms SELECT id, CASE state WHEN 'done' THEN ? ELSE ? END, ? FROM jobs "
            "WHERE id NOT IN (SELECT job FROM terms) AND state != 'running'",
            *(Term.UNFETCHED, Term.NO_OUTPUT, self.now),
        )

    def set_term(self, job: str, term: Term) -> None:
        self._journal.write("INSERT OR REPLACE INTO terms VALUES (?, ?, ?)", job, term, self.now)

    def terms(self, jobs: list[str]) -> dict[str, tuple[Term, float]]:
        query = f"SELECT job, term, since FROM terms WHERE job IN {_LIVE}"
        rows = self._journal.read(query, json.dumps(jobs))
        return {job: (Term(term), since) for job, term, since in rows}

    def overdue_job(self, term: Term, seconds: float) -> str | None:
        query = "SELECT job FROM terms WHERE term = ? AND since < ? LIMIT 1"
        return next((job for (job,) in self._journal.read(query, term, self.now - seconds)), None)

    def unfetched(self) -> int:
        query = "SELECT count(*) FROM terms WHERE term = ?"
        return int(self._journal.peek(query, Term.UNFETCHED)[0][0])

    def overdue(self, kind: Idler, in_use: Iterable[str] | float, seconds: float) -> list[str]:
        """Note which are out of use now. Returns those that have been for so long."""
        given = in_use if isinstance(in_use, float | int) else json.dumps(list(in_use))
        journal = self._journal
        journal.write(
            f"DELETE FROM idle WHERE kind = ? AND key NOT IN ({kind.value})", kind.name, given
        )
        journal.write(
            f"INSERT OR IGNORE INTO idle SELECT ?, key, ? FROM ({kind.value})",
            *(kind.name, self.now, given),
        )
        query = "SELECT key FROM idle WHERE kind = ? AND since < ?"
        return [key for (key,) in journal.read(query, kind.name, self.now - seconds)]

    def clear(self, kind: Idler, key: str) -> None:
        self._journal.write("DELETE FROM idle WHERE kind = ? AND key = ?", kind.name, key)
