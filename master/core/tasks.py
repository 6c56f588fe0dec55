"""A task's state, its runs, and the queues in which it waits for a host."""

from collections import OrderedDict
from dataclasses import dataclass, field
from enum import Enum

from bitdew.data.names import DataChunk
from bitdew.jobs.spec import TaskId
from certify.receipts import Outcome
from certify.tally import Tally
from master.core.hosts import Host


class For(Enum):
    """Who may take the tasks of a lane."""

    ANYONE = 0
    TRUSTED = 1
    OWNER = 2  # drawn to check them
    HOST = 3  # holds their partition's token
    THIEF = 4  # the same folds again, for any host that would otherwise idle
    NOBODY = 5  # too few owners are online
    DATA = 6  # nobody who holds this chunk of their input is online


Lane = tuple[For, str]


@dataclass(eq=False, slots=True)
class Task:
    id: TaskId
    tally: Tally = field(default_factory=Tally)
    digest: bytes = b""  # of the inputs that the tally is about
    stale: bool = True  # the inputs may have changed since
    winner: Outcome | None = None
    disputed: bool = False
    runs: list["Run"] = field(default_factory=list)
    drawn: list[str] = field(default_factory=list)
    lanes: list[Lane] = field(default_factory=list)

    @property
    def output(self) -> DataChunk:
        assert self.winner
        return DataChunk(self.winner.output, self.winner.size)


@dataclass(eq=False, slots=True)
class Run:
    id: int
    job: str
    task: Task
    host: Host
    drawn: bool
    needs: tuple[DataChunk, ...]
    assigned: float


class Lanes:
    def __init__(self) -> None:
        self._lanes: dict[Lane, OrderedDict[Task, None]] = {}

    def add(self, task: Task, kind: For, name: str = "") -> None:
        self._lanes.setdefault((kind, name), OrderedDict())[task] = None
        task.lanes.append((kind, name))

    def remove(self, task: Task) -> None:
        for lane in task.lanes:
            del self._lanes[lane][task]
            if not self._lanes[lane]:
                del self._lanes[lane]
        task.lanes.clear()

    def first(self, kind: For, name: str = "") -> Task | None:
        lane = self._lanes.get((kind, name))
        return next(iter(lane)) if lane else None

    def first_of_any(self, kind: For) -> Task | None:
        return next((self.first(*lane) for lane in self._lanes if lane[0] is kind), None)

    def tasks(self, kind: For, name: str = "") -> list[Task]:
        return list(self._lanes.get((kind, name), ()))

    def length(self, kind: For, name: str = "") -> int:
        return len(self._lanes.get((kind, name), ()))
