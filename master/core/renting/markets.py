"""What has been learnt of a site."""

from dataclasses import dataclass

from master.core.sites import Site, Trouble

_BOOTS_REMEMBERED = 8
_LONGEST_REST = 1800.0
_FIRST_REST = {
    Trouble.THROTTLED: 2.0,
    Trouble.NO_CAPACITY: 60.0,
    Trouble.QUOTA: 120.0,
    Trouble.CONFIG: 120.0,
    Trouble.UNKNOWN: 2.0,
}


def gist(message: str) -> str:
    """Without the provider's own words, which may name accounts or quote secrets."""
    kind = message.partition(": ")[0]
    return kind if kind in list(Trouble) else message


@dataclass(slots=True)
class Mean:
    """Of about the last `memory` values."""

    memory: int
    value: float = 0.0
    count: int = 0

    def add(self, value: float) -> None:
        self.count += 1
        self.value += (value - self.value) / min(self.count, self.memory)


class Market:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.slowness = 1.0
        """A slot's time for a task, over that of the free hosts."""
        self.reconciled = False
        """Nothing is launched before the site has said what runs there."""
        self.trouble: str | None = None
        """Why its last node did not come to work."""
        self.suspect = False
        """That has happened again, so one node is tried at a time."""
        self.unlisted: str | None = None
        """Why its last listing failed."""
        self._boots = Mean(_BOOTS_REMEMBERED)
        self._rest = 0.0
        self._rests_until = float("-inf")

    @property
    def boot_seconds(self) -> float:
        return self._boots.value if self._boots.count else self.site.boot_seconds

    def booted(self, seconds: float) -> None:
        self._boots.add(seconds)
        self.trouble, self.suspect = None, False

    def failed(self, trouble: Trouble, message: str, now: float) -> None:
        """Leave the site alone for a while, and longer if that keeps happening."""
        self.trouble, earlier = message, self.trouble
        if now >= self._rests_until:
            self.suspect = earlier is not None
            again = self.suspect or now < self._rests_until + 4 * (self._rest + self.boot_seconds)
            self._rest = min(_LONGEST_REST, max(_FIRST_REST[trouble], 2 * self._rest * again))
            self._rests_until = now + self._rest

    def rest_left(self, now: float) -> float:
        return max(0.0, self._rests_until - now)
