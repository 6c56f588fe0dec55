"""The second level of scheduling: which runs lag, and which hosts would make the end wait."""

from collections.abc import Iterator
from math import inf
from statistics import median_high

from bitdew.jobs.spec import MAP_STAGE
from master.core.crew import Crew
from master.core.hosts import Host
from master.core.pace import Pace
from master.core.tasks import Run, Task

_LOOKS_PER_TASK = 8
_SHORTEST_PAUSE = 0.05
_LONGEST_PAUSE = 20.0
_BLIND_PAUSE = 0.25
_GAIN_SECONDS = 0.1  # less than this is not worth a run
_GAIN_SHARE = 1.05
_RESUME_SECONDS = 5.0
_TAIL_TASKS = 1.25
_RUNS_PER_TASK = 3
_OUTLIER = 2
_OUTLIER_AMONG_UNKNOWN = 50
_SCOUT_SECONDS = 10.0
_BLIND_SECONDS = 1.0


class Laggers:
    def __init__(self, crew: Crew) -> None:
        self.pace = Pace()
        self.runs: dict[Run, None] = {}
        self.backups = 0
        self.last_start = 0.0
        self.drain = 0.0
        """Seconds until the crew has started all that is waiting."""
        self._crew = crew
        self._scouted: Task | None = None
        self._scout_age = _SCOUT_SECONDS
        self._now = 0.0
        self._next_look = 0.0

    def due(self, now: float, waiting: int) -> bool:
        """Whether it is time to look at the runs again; if so, takes stock first."""
        if now < self._next_look:
            return False
        self._now = now
        usual = min(self.pace.usual.values(), default=None)
        pause = _BLIND_PAUSE if usual is None else usual / _LOOKS_PER_TASK
        self._next_look = now + min(
            _LONGEST_PAUSE, max(_SHORTEST_PAUSE, pause, len(self.runs) / 2000)
        )
        self.pace.size_up((self._crew.workers or self._crew.hosts).values())
        self.drain = waiting * self.pace.usual.get(MAP_STAGE, 0.0) / self.pace.capacity
        # The faster hosts may be tied up, so the longer nothing starts, the slower a host will do.
        self.drain += now - self.last_start if waiting else 0.0
        return True

    def horizon(self, stage: int) -> float:
        """A task that takes longer than this from now holds up the job."""
        usual = self.pace.usual.get(stage, 0.0)
        return self.drain + _TAIL_TASKS * usual * self.pace.slowness + _GAIN_SECONDS

    def in_time(self, host: Host, stage: int, *, contested: bool) -> bool:
        """Where another job keeps every queue full, waiting in one cannot be helped."""
        turns = 1 if contested else 1 + len(host.runs) // host.slots
        return turns * self.pace.expected(host, stage) <= self.horizon(stage)

    def outliers(self, now: float) -> set[str]:
        """Owners who are twice as slow as the median owner.

        Only they may lose a check to another. By any measure that the fastest hosts set, a quick
        coalition would have every honest checker replaced.
        """
        slowness = {}
        for owner, hosts in self._crew.voters.items():
            slowness[owner] = min(self._apparent_slowness(host, now) for host in hosts)
        if not slowness:
            return set()
        known = sum(any(h.record.known for h in hosts) for hosts in self._crew.voters.values())
        factor = _OUTLIER if 2 * known > len(slowness) else _OUTLIER_AMONG_UNKNOWN
        limit = factor * median_high(slowness.values())
        return {owner for owner, value in slowness.items() if value > limit}

    def checks_in_time(self, owner: str) -> int:
        hosts, usual = self._crew.voters[owner], self.pace.usual.get(MAP_STAGE)
        rate = sum(host.slots / self._apparent_slowness(host, self._now) for host in hosts)
        return int(rate * self.horizon(MAP_STAGE) / usual) if usual else 0

    def _apparent_slowness(self, host: Host, now: float) -> float:
        """What has been learnt of it, or more if a run is already taking longer."""
        usual, slowness = self.pace.usual, host.record.slowness
        for run in host.runs.values():
            if run.started is not None and run in self.runs and run.task.id.stage in usual:
                ratio = (now - run.started) / (usual[run.task.id.stage] + _GAIN_SECONDS)
                slowness = max(slowness, ratio)
        return slowness

    def suspects(self, now: float) -> Iterator[Host]:
        """Hosts whose work is late enough to ask whether they are still there."""
        for run in self.runs:
            usual = self.pace.usual.get(run.task.id.stage)
            late = _BLIND_SECONDS if usual is None else usual / 2 + _GAIN_SECONDS
            if run.started is not None and self.pace.overdue(run, now) > late + 2 * run.asked_at:
                run.asked_at = self.pace.overdue(run, now)
                yield run.host

    def candidates(self, now: float) -> list[Task]:
        """Tasks that another host might finish sooner, the worst first."""
        for run in self.runs:
            run.task.needs_seconds = run.task.work_left = inf
        for run in self.runs:
            task, remaining = run.task, self._remaining(run, now)
            task.needs_seconds = min(task.needs_seconds, remaining)
            if run.saved is not None and run.host.record.known:
                left = (remaining + now - run.saved + _RESUME_SECONDS) / run.host.record.slowness
                task.work_left = min(task.work_left, left)
        self._choose_scout(now)
        fastest = min((host.record.slowness for host in self._crew.hosts.values()), default=1.0)
        late = [
            task
            for task in dict.fromkeys(run.task for run in self.runs)
            if self._has_room(task, now) and self.gains(task, fastest, resuming=True)
        ]
        return sorted(late, key=lambda task: -task.needs_seconds)

    def gains(self, task: Task, slowness: float, *, resuming: bool = False) -> bool:
        """Whether a free host of this slowness is expected to finish the task first."""
        usual = self.pace.usual.get(task.id.stage)
        if all(run.started is None for run in task.runs):  # taking it back wastes nothing
            return task.needs_seconds > (usual or 0.0) * slowness + _GAIN_SECONDS
        if usual is None:
            return task is self._scouted
        work = min(usual, task.work_left) if resuming else usual
        return task.needs_seconds > _GAIN_SHARE * work * slowness + _GAIN_SECONDS

    def backed_up(self, task: Task) -> None:
        self.backups += 1
        if task is self._scouted:
            self._scouted, self._scout_age = None, 4 * self._scout_age

    def surplus(self, task: Task) -> list[Run]:
        """What makes way for a backup: runs that have not begun, or else the youngest of many."""
        waiting = [run for run in task.runs if run.started is None]
        return waiting or task.runs[_RUNS_PER_TASK - 1 :]

    def _has_room(self, task: Task, now: float) -> bool:
        """A task that is simply long gets a further run only each time its age doubles."""
        ages = [now - run.assigned for run in task.runs]
        return len(ages) < _RUNS_PER_TASK or 2 * ages[-1] > ages[0] > _SCOUT_SECONDS

    def _choose_scout(self, now: float) -> None:
        """Until one task of a stage ends, a stuck host looks like a long task. One backup tells."""
        self._scouted = None
        for run in self.runs:
            blind = run.started is not None and run.task.id.stage not in self.pace.usual
            if blind and all(
                now - (r.saved or r.assigned) > max(self._scout_age, (now - r.assigned) / 4)
                for r in run.task.runs
            ):
                self._scouted = run.task
                break

    def _remaining(self, run: Run, now: float) -> float:
        seconds = self.pace.remaining(run, now)
        if run.started is None:
            # The runs ahead may be another job's, of which nothing is known here.
            ahead = [other for other in run.host.runs.values() if other.started is not None]
            waits = (
                self.pace.remaining(other, now) if other in self.runs else now - run.assigned
                for other in ahead
            )
            seconds += min(waits, default=0.0)
        return seconds
