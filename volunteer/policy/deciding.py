"""Whether to work now. No I/O."""

import math
from datetime import datetime
from typing import NamedTuple

from volunteer.control import Mode
from volunteer.policy import hours
from volunteer.policy.settings import Policy

_QUIET_SAMPLES = 3


class Presence(NamedTuple):
    idle: float = math.inf  # seconds since the last input
    logged_in: bool = False
    doubt: str = ""  # why the idle time is not known

    @classmethod
    def since(cls, seconds: float) -> "Presence":
        return cls(max(0.0, seconds), True)

    @classmethod
    def unknown(cls, why: str) -> "Presence":
        return cls(0.0, True, why)

    @classmethod
    def of_all(cls, each: list["Presence"]) -> "Presence":
        return min(
            each, key=lambda one: (one.idle, not one.doubt, not one.logged_in), default=cls()
        )


class Load:
    """The share of the cores that other programs use. It rises at once, and falls slowly."""

    def __init__(self) -> None:
        self._last: tuple[float, float, float, float] | None = None
        self._recent: list[float] = []

    @property
    def share(self) -> float:
        return max(self._recent, default=0.0)

    def observe(self, total: float, busy: float, niced: float, ours: float) -> None:
        """Each is a count of CPU seconds so far. Programs that give way anyhow do not count."""
        last, self._last = self._last, (total, busy, niced, ours)
        if last and total > last[0]:
            others = busy - last[1] - max(niced - last[2], ours - last[3], 0)
            self._recent = [*self._recent, max(0, others) / (total - last[0])][-_QUIET_SAMPLES:]


class Conditions(NamedTuple):
    presence: Presence
    on_battery: bool
    load: float
    moment: datetime


def objection(policy: Policy, mode: Mode, now: Conditions) -> str | None:
    """Why the machine is not to compute."""
    if mode is Mode.PAUSED:
        return "paused by its owner"
    if mode is Mode.ALWAYS:
        return None
    if policy.hours and not hours.includes(policy.hours, now.moment):
        return "outside the allowed hours"
    if now.on_battery and not policy.on_battery:
        return "on battery"
    if policy.idle and now.presence.doubt:
        return f"counted as in use, because {now.presence.doubt}"
    if now.presence.idle < policy.idle:
        return "the machine is in use"
    busy = policy.busy
    if busy and now.load > busy.share and (now.presence.logged_in or not busy.only_with_users):
        return "other programs are busy"
    return None
