"""The second level of scheduling: which runs lag, and which hosts would make the end wait."""

from collections.abc import Iterator

from bitdew.jobs.spec import MAP_STAGE
from master.core.crew import Crew
from master.core.hosts import Host
from master.core.pace import Pace
from master.core.tasks import Run, Task

_LOOKS_PER_TASK = 8
_SHORTEST_PAUSE = 0.05
_LONGEST_PAUSE = 30.0
_BLIND_PAUSE = 0.25
_GAIN_SECONDS = 0.1  # less than this is not worth a run
_GAIN_SHARE = 1.25
_TAIL_TASKS = 1.25
_RUNS_PER_TASK = 3
_BACKUP_SHARE = 0.05
_BLIND_SECONDS = 1.0


class Laggers:
    def __init__(self, crew: Crew, tasks: int) -> None:
        self.pace = Pace()
        self.runs: dict[Run, None] = {}
        self.backups = 0
        self.last_start = 0.0
        self.drain = 0.0
        """Seconds until the crew has started all that is waiting."""
        self._crew = crew
        self._tasks = tasks
        self._next_look = 0.0

    def due(self, now: float, waiting: int) -> bool:
        """Whether it is time to look at the runs again; if so, takes stock first."""
        if now < self._next_look:
            return False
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

    def slow_owners(self, queued: dict[str, int]) -> dict[str, int]:
        """How many more checks each owner could do in time, for those who have no room left."""
        usual, room = self.pace.usual.get(MAP_STAGE), {}
        for owner, hosts in self._crew.voters.items() if usual else ():
            rate = sum(host.slots / self.pace.expected(host, MAP_STAGE) for host in hosts)
            able = int(rate * self.horizon(MAP_STAGE))
            if queued.get(owner, 0) >= able:
                room[owner] = able
        return room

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
        affordable = self.backups < self._crew.slots + _BACKUP_SHARE * self._tasks
        for run in self.runs:
            run.task.needs_seconds = float("inf")
        for run in self.runs:
            run.task.needs_seconds = min(run.task.needs_seconds, self._remaining(run, now))
        fastest = min((host.record.slowness for host in self._crew.hosts.values()), default=1.0)
        late = [
            task
            for task in dict.fromkeys(run.task for run in self.runs)
            if len(task.runs) < _RUNS_PER_TASK
            and (affordable or all(run.started is None for run in task.runs))
            and self.gains(task, fastest)
        ]
        return sorted(late, key=lambda task: -task.needs_seconds)

    def gains(self, task: Task, slowness: float) -> bool:
        """Whether a free host of this slowness is expected to finish the task first."""
        usual = self.pace.usual.get(task.id.stage)
        if all(run.started is None for run in task.runs):  # taking it back wastes nothing
            return task.needs_seconds > (usual or 0.0) * slowness + _GAIN_SECONDS
        return (
            usual is not None
            and task.needs_seconds > _GAIN_SHARE * usual * slowness + _GAIN_SECONDS
        )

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
