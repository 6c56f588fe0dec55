"""A job and a pool to simulate. The same scenario always gives the same desktops."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from random import Random

from bitdew.jobs.spec import Certify
from master.simulation.cheats import HOSTS_OF_A_HOARDER, Cheat

HOUR = 3600.0
DAY = 24 * HOUR

# Up-times are those of the ComBoS simulator, fitted to SETI@home's hosts. The rest is assumed.
_UP_SHAPE, _UP_SCALE = 0.393, 2.964 * HOUR
_DOWN_MEDIAN, _DOWN_SIGMA = 0.5 * HOUR, 1.5
_NIGHT_SHARE, _NIGHT_STARTS, _NIGHT_LASTS = 0.4, 19 * HOUR, 13 * HOUR
_OUTAGE_EVERY, _OUTAGE_SHARE, _OUTAGE_LASTS = 4 * HOUR, 0.1, 0.5 * HOUR
_LINK_SIGMA, _DOWN_OVER_UP = 0.7, 5
_BEFORE = 3 * DAY
HORIZON = 10 * DAY
FOLD_BYTES_PER_SECOND = 50e6


@dataclass(frozen=True)
class Scenario:
    hosts: int = 100
    tasks: int = 1000
    task_seconds: float = 600.0
    output_bytes: int = 500_000
    partitions: int = 8
    fan_in: int = 64
    shrink: float = 0.1
    """A fold's output, as a share of its input."""
    certify: Certify = Certify.VOTE
    speed_spread: float = 0.4
    uplink: float = 2e6
    churn: bool = True
    liars: float = 0.0
    cheat: Cheat = Cheat.ALWAYS
    known: bool = False
    """Every owner, cheat or not, starts with a long clean record."""
    start_hour: float = 15.0
    seed: int = 0
    turns_per_task: int = 200
    """How often the scheduler is asked. Fewer turns are quicker, and blur the times."""

    def task_work(self) -> list[float]:
        """Each map's seconds on a host of speed 1."""
        rng = Random(f"{self.seed} tasks")
        return [self.task_seconds * rng.uniform(0.8, 1.2) for _ in range(self.tasks)]

    def desktops(self) -> list["Desktop"]:
        rng, outages, at = Random(f"{self.seed} pool"), [], -_BEFORE
        while (at := at + rng.expovariate(1 / _OUTAGE_EVERY)) < HORIZON:
            outages.append((at, at + _OUTAGE_LASTS))
        liars = Random(f"{self.seed} liars").sample(
            range(self.hosts), round(self.liars * self.hosts)
        )
        pool = [(f"h{number}", False) for number in range(self.hosts)]
        for number in liars:
            pool[number] = f"h{number}", True
            if self.cheat is Cheat.MANY_HOSTS:
                pool += [(f"h{number}/{more}", True) for more in range(1, HOSTS_OF_A_HOARDER)]
        return [TRUSTED, *(self._desktop(name, lies, rng, outages) for name, lies in pool)]

    def _desktop(
        self, name: str, lies: bool, rng: Random, outages: list[tuple[float, float]]
    ) -> "Desktop":
        uplink = self.uplink * rng.lognormvariate(0, _LINK_SIGMA)
        speed = rng.lognormvariate(0, self.speed_spread)
        if not self.churn:
            return Desktop(name, speed, uplink, uplink * _DOWN_OVER_UP, lies, [])
        absences = [outage for outage in outages if rng.random() < _OUTAGE_SHARE]
        at = -_BEFORE
        while (at := at + rng.weibullvariate(_UP_SCALE, _UP_SHAPE)) < HORIZON:
            absences.append((at, at := at + _DOWN_MEDIAN * rng.lognormvariate(0, _DOWN_SIGMA)))
        if rng.random() < _NIGHT_SHARE:
            for day in range(-1, int(HORIZON / DAY)):
                start = day * DAY + _NIGHT_STARTS - self.start_hour * HOUR + rng.gauss(0, HOUR)
                absences.append((start, start + _NIGHT_LASTS))
        changes: list[float] = []
        for start, end in sorted(absences):
            if changes and start <= changes[-1]:
                changes[-1] = max(changes[-1], end)
            elif end > 0:
                changes += [start, end]
        return Desktop(name, speed, uplink, uplink * _DOWN_OVER_UP, lies, changes)


@dataclass(frozen=True)
class Desktop:
    name: str
    speed: float
    uplink: float
    downlink: float
    lies: bool
    changes: list[float]
    """When it goes down, comes up, goes down, and so on."""

    @property
    def owner(self) -> str:
        return self.name.partition("/")[0]

    def is_up(self, when: float) -> bool:
        return bisect_right(self.changes, when) % 2 == 0

    def next_change(self, when: float) -> float:
        index = bisect_right(self.changes, when)
        return self.changes[index] if index < len(self.changes) else math.inf

    def finishes(self, start: float, seconds: float) -> float:
        """When work that needs so many seconds of up-time is done."""
        while not self.is_up(start) or self.next_change(start) - start < seconds:
            seconds -= self.next_change(start) - start if self.is_up(start) else 0
            start = self.next_change(start)
        return start + seconds


TRUSTED = Desktop("master-slots", 1.0, 1e9, 1e9, False, [])
