"""Lets a host go without taking anything along that is still needed.

It keeps no state, so any number may be made: `await Handover(hub).drain(name)`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from twisted.internet.task import deferLater

from master.core.data.holdings import Copy
from master.core.hosts import MASTER, Host

if TYPE_CHECKING:
    from master.hub import Hub

_FIRST_LOOK_SECONDS = 0.05
_LAST_LOOK_SECONDS = 1.0


class Handover:
    def __init__(self, hub: "Hub") -> None:
        self._hub = hub

    async def drain(self, name: str) -> bool:
        """Give a host no new work, let its tasks finish, and copy away what only it has.

        True once it can be switched off; False if it is or goes offline first. It gets no more
        work on this connection, also if the wait is cancelled, until `release` is called.
        """
        session = self._hub.sessions.get(name)
        if not (session and (host := session.host)):
            return False
        session.offers.drain(True)
        return await self.secure(host)

    def release(self, name: str) -> None:
        """A drained host is to stay after all."""
        if session := self._hub.sessions.get(name):
            session.offers.drain(False)

    async def secure(self, host: Host, progress: Callable[[int], None] = lambda _: None) -> bool:
        """Wait until a leaving host is not needed. `progress` hears how many bytes are left."""
        hub, placement, pause = self._hub, self._hub.placement, _FIRST_LOOK_SECONDS
        confirmed: set[tuple[str, str]] = set()
        while self._is_leaving(host):
            if self._is_spare(host, progress) and await self._confirm(host, confirmed):
                held = [datum.chunk for datum in placement.holdings.at[host.name] if datum.named]
                await hub.sync(held)
                if self._is_leaving(host) and self._is_spare(host, progress) and hub.commit():
                    return True
            await deferLater(hub.reactor, pause)
            pause = min(1.2 * pause, _LAST_LOOK_SECONDS)
        return False

    def _is_leaving(self, host: Host) -> bool:
        online = self._hub.scheduler.hosts.get(host.name) is host
        return online and host.name in self._hub.placement.depots.leaving

    def _is_spare(self, host: Host, progress: Callable[[int], None]) -> bool:
        placement = self._hub.placement
        self._hub.act()  # a result that has just come in may be needed now
        if not host.own and host.name not in placement.depots.ready:
            return False
        stranded = placement.stranded(host.name)
        progress(sum(datum.chunk.size for datum in stranded))
        return not stranded and not host.runs

    async def _confirm(self, host: Host, confirmed: set[tuple[str, str]]) -> bool:
        """Nobody leaves on the strength of an old check of the copy that stays."""
        placement = self._hub.placement
        for datum in [datum for datum in placement.holdings.at[host.name] if datum.named]:
            if not datum.copies.get(host.name) or not self._is_leaving(host):
                continue
            staying = [
                site
                for site, copy in datum.copies.items()
                if copy is Copy.VERIFIED and site not in placement.depots.leaving
            ]
            if not any((site, datum.id) in confirmed for site in staying):
                site = MASTER if MASTER in staying else next(iter(staying), "")
                if not (site and await self._hub.audits.confirm(site, datum.chunk)):
                    return False
                confirmed.add((site, datum.id))
        return True
