"""Keeps the running jobs' histories, and saves them in the catalog."""

from typing import TYPE_CHECKING

from msgspec import msgpack

from bitdew.wire.api import JobStatus
from bitdew.wire.timelines import Timeline, TimelineQuery
from master.core.job import RunningJob
from master.core.tasks import Run
from master.timeline.history import History
from master.timeline.recording import Recorder
from master.timeline.showing import show

if TYPE_CHECKING:
    from master.hub import Hub

_SAVE_SECONDS = 2
_SAVED_BARS_PER_SECOND = 2000  # so that saving takes the same small share of any job's time


class Timelines:
    def __init__(self, hub: "Hub") -> None:
        self._hub = hub
        self._recorders: dict[str, Recorder] = {}
        self._save_at: dict[str, float] = {}
        self._last_read: tuple[str, History] | None = None
        self._ended: list[Run] = []
        hub.scheduler.watch_runs(self._ended.append)  # all that the scheduler pays

    def begin(self, job: RunningJob) -> None:
        now = self._hub.now()
        self._recorders[job.spec.id] = Recorder(job, self._load(job.spec.id), now)
        self._save_at[job.spec.id] = now + _SAVE_SECONDS

    def tick(self) -> None:
        self._drain()
        for job, due in self._save_at.items():
            if due <= self._hub.now():
                self._save(job)

    def finish(self, job: str) -> None:
        if job in self._recorders:
            self._drain()
            self._save(job)
            del self._recorders[job], self._save_at[job]

    def save_all(self) -> None:
        self._drain()
        for job in self._recorders:
            self._save(job)

    def show(self, status: JobStatus, query: TimelineQuery, *, to_operator: bool) -> Timeline:
        if recorder := self._recorders.get(status.id):
            self._drain()
            now = self._hub.now()
            history, under_way = recorder.catch_up(now), recorder.under_way(now)
            return show(status, history, under_way, query, withheld=not to_operator)
        if not self._last_read or self._last_read[0] != status.id:
            self._last_read = status.id, self._load(status.id)
        return show(status, self._last_read[1], {}, query, withheld=False)

    def _drain(self) -> None:
        for run in self._ended:
            if recorder := self._recorders.get(run.job):
                recorder.add(run)
        self._ended.clear()

    def _save(self, job: str) -> None:
        now = self._hub.now()
        history = self._recorders[job].catch_up(now)
        self._save_at[job] = now + _SAVE_SECONDS + history.size / _SAVED_BARS_PER_SECOND
        self._hub.journal.write(
            "INSERT OR REPLACE INTO timelines VALUES (?, ?)", job, msgpack.encode(history)
        )

    def _load(self, job: str) -> History:
        rows = self._hub.journal.read("SELECT history FROM timelines WHERE job = ?", job)
        return msgpack.decode(rows[0][0], type=History) if rows else History()
