"""Turns a running job's runs into its history."""

from bitdew.jobs.spec import MAP_STAGE, SAMPLE_STAGE, TaskId
from bitdew.wire.timelines import Bar, Fate, Kind, Lane, Phase
from master.core.job import RunningJob
from master.core.tasks import Run, Task
from master.timeline.history import DISPUTES, History


class Recorder:
    def __init__(self, job: RunningJob, history: History, now: float) -> None:
        self.history = history
        self._job = job
        self._origin = now - max(history.seconds, job.snapshot(now).seconds)
        self._disputed: dict[TaskId, Task] = {}

    def add(self, run: Run) -> None:
        if run.started in (None, run.ended) and run.fate not in (Fate.RETURNED, Fate.FAILED):
            return  # it never left its host's queue
        history, host, task = self.history, run.host, run.task
        if task.disputed and len(history.disputes) < DISPUTES:
            self._disputed[task.id] = task
            history.disputes.setdefault(task.id, ())
        track = history.tracks.get(host.name) or history.open(host.name, host.owner, host.trusted)
        history.add(track, self._bar(run, run.ended, run.fate))

    def catch_up(self, now: float) -> History:
        """Take in what has been decided since the runs ended."""
        history, job = self.history, self._job
        for task in list(self._disputed.values()):
            if losers := {*history.disputes[task.id], *task.overruled}:
                history.disputes[task.id] = tuple(losers)
            elif not task.disputed:  # it was a matter of rounding
                del self._disputed[task.id], history.disputes[task.id]
        history.seconds = now - self._origin
        history.phases = [
            Phase(_phase_name(stage, job.tree.top), size, job.ledger.progress.certified[stage])
            for stage, size in job.tree.sizes.items()
            if size
        ]
        return history

    def under_way(self, now: float) -> dict[str, Lane]:
        lanes: dict[str, Lane] = {}
        for run in self._job.laggers.runs:
            if run.started is not None:
                host = run.host
                if host.name not in lanes:
                    lanes[host.name] = Lane(host.name, host.owner, host.trusted)
                lanes[host.name].bars.append(self._bar(run, now, Fate.RUNNING))
        return lanes

    def _bar(self, run: Run, end: float, fate: Fate) -> Bar:
        kind, task = Kind.FIRST, run.task.id
        if run.backup:
            kind = Kind.BACKUP
        elif run.drawn or run.rivals or run.spot:
            kind = Kind.CHECK
        start = max(0.0, (end if run.started is None else run.started) - self._origin)
        return Bar(start, max(start, end - self._origin), task.stage > MAP_STAGE, kind, fate, task)


def _phase_name(stage: int, top: int) -> str:
    if stage <= MAP_STAGE:
        return "Sample" if stage == SAMPLE_STAGE else "Maps"
    return "Reduce" if stage == top else f"Folds, level {stage}"
