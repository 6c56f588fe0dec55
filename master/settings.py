"""How a master is asked to run."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bitdew.wire.addresses import Address

if TYPE_CHECKING:
    from master.burst.config import BurstConfig

OWN_SLOTS = "master-slots"
LOG_BYTES = 16 << 20


@dataclass(frozen=True)
class Retain:
    """For how many seconds of the master's running things stay, once they are out of use."""

    jobs: float = math.inf
    unfetched: float = math.inf
    members: float = math.inf


@dataclass(frozen=True)
class Settings:
    home: Path
    listen: Address
    advertise: Address | None
    slots: int
    volunteers: int
    lease: float
    grace: float
    spot_check: float
    temporary: bool
    """Serve the process that started us, and end with it."""
    burst: "BurstConfig | None" = None
    keep: bool = False
    """A temporary master leaves its state for the next."""
    retain: Retain = Retain()
    sandbox: bool = True

    @property
    def log(self) -> Path | None:
        return None if self.temporary else self.home / "master.log"

    @property
    def durable(self) -> bool:
        return self.keep or not self.temporary

    @property
    def local_slots(self) -> dict[str, int]:
        own = {OWN_SLOTS: self.slots} if self.slots else {}
        return own | {f"volunteer-{number}": 1 for number in range(1, self.volunteers + 1)}
