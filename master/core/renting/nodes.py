"""A rented node: where it is in its life, and what it has cost."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from master.core.sites import Site


class State(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    DRAINING = "handing over its data"
    STOPPING = "stopping"
    STOPPED = "stopped"


_NEXT = {
    State.STARTING: (State.RUNNING, State.STOPPING, State.STOPPED),
    State.RUNNING: (State.DRAINING, State.STOPPING, State.STOPPED),
    State.DRAINING: (State.STOPPING, State.STOPPED),
    State.STOPPING: (State.STOPPED,),
    State.STOPPED: (),
}


def parting_seconds(site: Site) -> float:
    """The end of every lease is for handing over data and shutting down."""
    return 1.5 * site.stop_seconds


@dataclass(eq=False)
class Node:
    """All of this is in the catalog. Ages are in seconds since `born`."""

    name: str
    site: Site
    """As it was at the launch, so that a later change of price does not rewrite the bill."""
    payer: str
    job: str
    """The one that pays for it now; empty for a standing node."""
    born: float
    paid: float = 0.0
    """The age up to which its cost is reserved."""
    state: State = State.STARTING
    answered: float | None = None
    """Its age when the provider answered the launch."""
    joined: float | None = None
    boot: float | None = None
    """How long it took to join, if the master watched all of that."""
    alive: float = 0.0
    """The greatest age at which it is known to have run; once it has stopped, its billed age."""
    assumed: float = 0.0
    """How much of its age was only added because the clock was in doubt."""
    accepted: bool = True
    """False if the provider refused the launch, and so bills nothing."""
    earlier: dict[str, float] = field(default_factory=dict)
    """What the jobs that had it before were charged."""
    reason: str = ""

    @property
    def leaving(self) -> bool:
        return self.state not in (State.STARTING, State.RUNNING)

    def move(self, state: State, reason: str = "") -> None:
        assert state in _NEXT[self.state], f"{self.name} cannot go from {self.state} to {state}"
        self.reason = self.reason if self.leaving else reason
        self.state = state

    def billed_age(self, now: float) -> float:
        """It ends itself with its lease, so it counts for longer only if it was seen to run on."""
        if self.state is State.STOPPED:
            return self.alive
        return max(self.alive, min(now - self.born, self.paid))

    def spent(self, now: float) -> float:
        return self.site.cost(self.billed_age(now)) if self.accepted else 0.0

    def prepaid_seconds(self, now: float) -> float:
        """For how much longer it can stay without adding to the bill."""
        site, age = self.site, now - self.born
        steps = math.ceil(max(age, site.billing_minimum_seconds) / site.billing_step_seconds)
        return steps * site.billing_step_seconds - age - parting_seconds(site)

    def committed(self, now: float) -> float:
        """Until the provider confirms its stop, nothing that it might cost is free to spend."""
        if self.state is State.STOPPED:
            return self.spent(now)
        return self.site.cost(max(self.paid, self.alive, now - self.born))
