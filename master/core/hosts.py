"""A connected agent, as the decisions see it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from master.core.tasks import Run

MASTER = "master"
"""The master's store, and the owner of its slots."""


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
    runs: dict[int, "Run"] = field(default_factory=dict)
    jobs: set[str] = field(default_factory=set)

    @property
    def site(self) -> str:
        return MASTER if self.own else self.name
