"""The hosts that can store data, and the choice among them."""

from collections.abc import Callable, Mapping
from random import Random

from master.core.hosts import Host

_CANDIDATES = 16
_FIRST_REST_SECONDS = 1.0
_LAST_REST_SECONDS = 300.0


class Depots:
    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self.online: dict[str, Host] = {}
        self.ready: dict[str, Host] = {}
        """Those that have said what they hold."""
        self.leaving: set[str] = set()
        """Those that are about to go: they are sent no replicas, and no copy relies on them."""
        self.unwelcome: dict[str, set[str]] = {}
        """The data that a host is to be rid of, to come back under its owner's limit."""
        self._listed: list[Host] | None = None
        self._rests: dict[str, tuple[float, float]] = {}  # until when, and for how long

    def add(self, host: Host) -> None:
        self.ready[host.name], self._listed = host, None

    def remove(self, host: Host) -> None:
        self.online.pop(host.name, None)
        self.ready.pop(host.name, None)
        self.leaving.discard(host.name)
        self.unwelcome.pop(host.name, None)
        self._listed = None

    def failed(self, site: str, now: float) -> bool:
        """Leave the site alone for a while, longer each time. Says whether a rest begins."""
        until, length = self._rests.get(site, (now, _FIRST_REST_SECONDS / 2))
        if until <= now:
            length = min(2 * length, _LAST_REST_SECONDS)
            self._rests[site] = now + length, length
        return until <= now

    def succeeded(self, site: str) -> None:
        self._rests.pop(site, None)

    def resting(self, site: str, now: float) -> bool:
        return site in self._rests and self._rests[site][0] > now

    def choose(
        self,
        able: Callable[[Host], bool],
        owners: set[str],
        now: float,
        load: Mapping[str, int] | None,
    ) -> Host | None:
        """A host of a new owner if there is one, by lot weighted with free disk and uptime.

        Only if a small sample has no such host are all of them looked at.
        """
        if self._listed is None:
            self._listed = list(self.ready.values())
        pools = [self._listed]
        if len(self._listed) > _CANDIDATES:
            pools.insert(0, self._rng.choices(self._listed, k=_CANDIDATES))
        for pool in pools:
            fit = [host for host in pool if able(host) and host.name not in self.leaving]
            fresh = [host for host in fit if not self.resting(host.name, now)]
            if best := [host for host in fresh if host.owner not in owners]:
                break
        else:
            best = fresh or fit
        if not best:
            return None
        if load is not None:
            least = min(load[host.name] for host in best)
            best = [host for host in best if load[host.name] == least]
        return self._rng.choices(best, [(host.room + 1) * host.uptime for host in best])[0]
