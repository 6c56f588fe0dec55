"""What a connected host's owner allows at present, and the host's farewell."""

from typing import TYPE_CHECKING

from twisted.internet.defer import Deferred
from twisted.logger import Logger

from bitdew.errors import printable
from bitdew.wire import messages as m
from bitdew.wire.transfers import Link
from master.core.hosts import Host
from master.handover import Handover

if TYPE_CHECKING:
    from master.hub import Hub

log = Logger()


class Offers:
    def __init__(self, hub: "Hub", link: Link, host: Host) -> None:
        self._hub = hub
        self._link = link
        self._host = host
        self._offer = m.Offer(host.slots, host.memory)
        self._drained = False
        self._watching = False
        self._left: int | None = None
        self._credit: m.Credit | None = None

    def receive(self, offer: m.Offer, resume: m.Resume | None) -> None:
        fresh = not (self._host.briefed and self._offer.slots)
        self._offer = offer
        self._apply()
        if resume and fresh:
            self._hub.scheduler.resume(self._host, resume, self._hub.now())
        self._hub.introductions.set_relaying(self._host.name, offer.relays)
        if offer.parting and not self._watching:
            self._watching = True
            Deferred.fromCoroutine(self._see_off())

    def drain(self, drained: bool) -> None:
        """The master's own wish that the host be spared, whatever it offers."""
        self._drained = drained
        self._apply()

    def leave(self) -> None:
        hub, name = self._hub, self._host.name
        hub.members.remove(name)
        self._link.drop("it has left the grid", final=True, member=False)
        hub.scheduler.forget(name)

    def tell_credit(self) -> None:
        credit = m.Credit(*self._hub.reputations.credit(self._host.owner))
        if credit != self._credit:
            self._credit = credit
            self._link.send(credit)

    def _apply(self) -> None:
        hub, offer = self._hub, self._offer
        leaving = offer.parting or self._drained
        reason = printable(offer.reason) or ("it is being drained" if self._drained else "")
        hub.scheduler.offer(
            self._host, offer.slots, offer.memory, reason, hub.now(), finishing=leaving
        )
        hub.placement.set_leaving(self._host.name, leaving)
        hub.poke()

    async def _see_off(self) -> None:
        self._left = None
        try:
            if await Handover(self._hub).secure(self._host, self._progress):
                self._link.send(m.Handing(0, done=True))
        finally:
            self._watching = False

    def _progress(self, left: int) -> None:
        if left != self._left:
            self._left = left
            self._link.send(m.Handing(left))
