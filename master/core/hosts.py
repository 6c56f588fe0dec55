"""A connected agent, as the decisions see it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from zlib import crc32

if TYPE_CHECKING:
    from master.core.tasks import Run

MASTER = "master"
"""The master's store, and the owner of its slots."""

_FIRST_ALLOWANCE = 8


@dataclass(slots=True)
class Record:
    """What has been learnt of a host. It outlives the host's connections."""

    slowness: float = 1.0  # its time for a task, over the usual time
    timed: float = 0.0  # runs, counted by their length
    finished: int = 0
    patience: float = 1.0  # the seconds that it gets to answer a ping

    @property
    def known(self) -> bool:
        return self.timed >= 0.5


@dataclass(slots=True)
class Tenancy:
    """The terms on which a rented node works."""

    private: bool  # its site may see private data
    stores: bool  # it stays, so replicas may be put on it
    shared: bool  # it works for every job
    job: str = ""  # or else for this one


@dataclass(eq=False, slots=True)
class Host:
    name: str
    owner: str
    slots: int
    python: tuple[int, int]
    trusted: bool = False
    own: bool = False  # one of the master's, working in its store
    reserved: bool = False  # checks results, and does other work only if nobody else can
    uptime: float = 1.0  # the share of its time that it has been online
    room: int = 0  # bytes that it could still store
    memory: int = 0  # bytes for each slot
    platform: str = ""  # its system and CPU family, by its own word
    reason: str = ""  # why it offers no slots, or no more work, just now
    finishing: bool = False  # it ends what it has begun, and takes nothing new
    briefed: bool = True  # it has said which runs it still has
    record: Record = field(default_factory=Record)
    runs: dict[int, "Run"] = field(default_factory=dict)
    jobs: set[str] = field(default_factory=set)
    preparing: dict[str, bool] = field(default_factory=dict)  # a job's libraries; False once done
    tenancy: Tenancy | None = None

    @property
    def may_see_private(self) -> bool:
        return self.trusted and (self.tenancy is None or self.tenancy.private)

    @property
    def takes_replicas(self) -> bool:
        return self.tenancy is None or self.tenancy.stores

    @property
    def site(self) -> str:
        return MASTER if self.own else self.name

    @property
    def rounding(self) -> int:
        return crc32(f"{self.platform} {self.python}".encode())

    @property
    def may_hold_more(self) -> bool:
        """A stranger's word for its slots counts only as far as it has returned work."""
        proven = self.trusted or len(self.runs) < _FIRST_ALLOWANCE + self.record.finished
        return proven and self.briefed and not self.finishing
