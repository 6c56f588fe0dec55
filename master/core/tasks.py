"""A task's state, its runs, and the queues in which it waits for a host."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from math import inf

from bitdew.data.names import DataChunk
from bitdew.jobs.spec import MAP_STAGE, TaskId
from bitdew.wire.timelines import Fate
from certify.receipts import Outcome
from certify.tally import Tally
from master.core.hosts import Host


class For(IntEnum):
    """Who may take the tasks of a lane."""

    ANYONE = 0
    TRUSTED = 1
    OWNER = 2  # drawn to check them
    HOST = 3  # holds their partition's token
    THIEF = 4  # the same folds again, for any host that would otherwise idle
    NOBODY = 5  # too few owners are online
    DATA = 6  # nobody who holds this chunk of their input is online
    ABLE = 7  # hosts that have not failed at them
    BACKUP = 8  # a host that would finish them before their present runs do
    LATER = 9  # their output may yet turn up


Lane = tuple[For, str]

UNFIT = 1 << 62  # in `too_big_for`: that host lacks something else, so no memory would do for it


@dataclass(eq=False, slots=True)
class Task:
    id: TaskId
    tally: Tally = field(default_factory=Tally)
    digest: bytes = b""  # of the inputs that the tally is about
    stale: bool = True  # the inputs may have changed since
    winner: Outcome | None = None
    last_winner: Outcome | None = None  # stays while the result is being confirmed again
    disputed: bool = False
    counted: tuple[int, ...] = ()  # the runs whose receipts have come
    overruled: tuple[str, ...] = ()  # owners who lost a dispute about it
    seconds: float = 0.0  # that it took to compute
    needs_seconds: float = 0.0  # until its present runs are expected to end
    work_left: float = inf  # after its last checkpoint, in seconds on the usual host
    failed_on: str | None = None  # a trusted host, whose failure another is to confirm
    too_big_for: dict[str, int] | None = None  # hosts that ran out of memory, and how much
    needs_over: int = -1  # the most with which a trusted host did
    runs: list["Run"] = field(default_factory=list)
    drawn: dict[str, int] = field(default_factory=dict)  # owners who have yet to begin, by seat
    lanes: list[Lane] = field(default_factory=list)

    def suits(self, host: Host) -> bool:
        """A trusted host tries once whatever strangers have said about the memory needed."""
        if not self.too_big_for:
            return True
        untried = host.name not in self.too_big_for
        too_little = (m for name, m in self.too_big_for.items() if m != UNFIT or name == host.name)
        return host.memory > max(too_little, default=-1) or (host.trusted and untried)

    def may_be_checked_by(self, host: Host) -> bool:
        """A stranger's word about the memory needed must not narrow the draw to their partners."""
        return host.memory > max(self.needs_over, (self.too_big_for or {}).get(host.name, -1))

    @property
    def output(self) -> DataChunk:
        assert self.last_winner
        return DataChunk(self.last_winner.output, self.last_winner.size)


@dataclass(eq=False, slots=True)
class Run:
    id: int
    job: str
    task: Task
    host: Host
    drawn: int  # for a check, its seat
    needs: tuple[DataChunk, ...]
    assigned: float
    started: float | None = None  # None while it waits for a slot
    head_start: float = 0.0  # seconds of work in the checkpoint that it resumed
    work_done: float = 0.0  # the same, on the usual host
    partners: tuple[str, ...] = ()  # the strangers that it and that checkpoint rest on
    rivals: list[Outcome] = field(default_factory=list)  # that it compares with its own
    compares: bool = False  # it may end without computing, if the rivals are alike
    spot: bool = False  # a trusted slot's second look at a result that is certified already
    adopted: bool = False  # it began before its host's present connection
    saved: float | None = None  # when its last checkpoint came
    asked_at: float = 0.0  # how late it was when its host was last pinged
    backup: bool = False  # another run had its seat already
    fate: Fate = Fate.CANCELLED  # unless it ends in some other way
    ended: float = 0.0


_SHARED = (For.ANYONE, For.THIEF, For.ABLE, For.BACKUP)


class Lanes:
    def __init__(self) -> None:
        self._lanes: dict[For, dict[str, OrderedDict[Task, None]]] = {kind: {} for kind in For}
        self._totals: Counter[For] = Counter()
        self.stirred = True
        """Idle hosts may find work now that they did not before. The reader resets it."""

    def add(self, task: Task, kind: For, name: str = "") -> None:
        lane = self._lanes[kind].setdefault(name, OrderedDict())
        lane[task] = None
        if kind is For.OWNER and task.id.stage != MAP_STAGE:
            lane.move_to_end(task, last=False)  # more waits for it than for a map
        self._totals[kind] += 1
        task.lanes.append((kind, name))
        self.stirred = self.stirred or kind in _SHARED

    def remove(self, task: Task) -> None:
        for kind, name in task.lanes:
            del self._lanes[kind][name][task]
            self._totals[kind] -= 1
            if not self._lanes[kind][name]:
                del self._lanes[kind][name]
        task.lanes.clear()

    def clear(self, kind: For) -> None:
        for task in self._lanes[kind].pop("", ()):
            task.lanes.remove((kind, ""))
            self._totals[kind] -= 1

    def scan(self, kind: For, name: str = "") -> Iterator[Task]:
        return iter(self._lanes[kind].get(name, ()))

    def first(self, kind: For, name: str = "") -> Task | None:
        return next(self.scan(kind, name), None)

    def first_of_any(self, kind: For) -> Task | None:
        return next((self.first(kind, name) for name in self._lanes[kind]), None)

    def tasks(self, kind: For, name: str = "") -> list[Task]:
        return list(self.scan(kind, name))

    def total(self, kind: For) -> int:
        return self._totals[kind]
