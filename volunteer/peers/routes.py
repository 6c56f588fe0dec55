"""Finds the best route to a peer: direct in either direction or punched, a relay, the master."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from twisted.internet.defer import Deferred, DeferredSemaphore
from twisted.internet.task import deferLater
from twisted.logger import Logger

from bitdew.wire import messages as m
from bitdew.wire import tls
from bitdew.wire.addresses import Address
from bitdew.wire.framing import DEFAULT_LEASE
from bitdew.wire.transfers import Link, Unavailable
from volunteer.peers import sockets
from volunteer.peers.links import Greeting, PeerLink
from volunteer.peers.tunnels import Tunnels

_DIRECT_SECONDS = 2.5
_RELAY_SECONDS = 5
_SEARCH_SECONDS = 2 * (_DIRECT_SECONDS + _RELAY_SECONDS)
_DIAL_ATTEMPTS = 3
_DIAL_PAUSE_SECONDS = 0.3
_DIALS_AT_ONCE = 32
_ADDRESSES_PER_PEER = 2
_GREETINGS_AT_ONCE = 128
_LINKS_PER_PEER = 8
_FORGIVE_SECONDS = 30

log = Logger()


class Peers:
    """Lives as long as one connection to the master, whose port it shares."""

    def __init__(
        self,
        master: Link,
        identity: tls.Peer,
        local: Address,
        *,
        listen: bool,
        relays: Callable[[], bool],
    ) -> None:
        self.reactor = master.reactor
        self.store = master.store
        self.bandwidth = master.bandwidth
        self.tls = identity
        self.ticket_key = b""
        self.lease = DEFAULT_LEASE
        self.introduced: dict[bytes, m.Card] = {}
        self.greetings: set[Greeting] = set()
        self.local = local
        self.through_master = Tunnels(master, lambda peer: self._accept(peer, m.MASTER_RELAY))
        self._master = master
        self._relays = relays
        self._links: defaultdict[str, list[PeerLink]] = defaultdict(list)
        self._watchers: defaultdict[str, list[Deferred[None]]] = defaultdict(list)
        self._searching: set[bytes] = set()
        self._dials = DeferredSemaphore(_DIALS_AT_ONCE)
        self._dialling: set[Address] = set()
        self._indirect: set[bytes] = set()  # peers that direct attempts have failed to reach
        self._hopeless: dict[bytes, float] = {}
        self._closed = False
        self.door: Any = None
        if listen:
            try:
                self.door = sockets.listen(
                    self.reactor, local, lambda: Greeting(self, "it dialled us")
                )
            except OSError as error:
                log.warn("peers cannot dial in at {at}: {why}", at=str(local), why=error.strerror)

    async def link_to(self, card: m.Card, relay: m.Card | None, patience: float | None) -> PeerLink:
        """Raises Unavailable if there is no route, or none yet after `patience` seconds."""
        if not self._best(card) and self._hopeless.get(card.pin, 0) < self.reactor.seconds():
            self._introduce(card)
            if card.pin not in self._searching:
                self._searching.add(card.pin)
                Deferred.fromCoroutine(self._search(card, relay)).addBoth(self._searched, card)
            await self._wait(card, self._best, patience or _SEARCH_SECONDS, searching=True)
        if link := self._best(card):
            return link
        raise Unavailable(f"no route to {card.name}")

    def handle(self, message: m.Dial | m.Gone) -> None:
        if isinstance(message, m.Gone):
            self.introduced = {p: c for p, c in self.introduced.items() if c.name != message.peer}
            self._indirect.intersection_update(self.introduced)
            self._hopeless = {p: end for p, end in self._hopeless.items() if p in self.introduced}
            for link in self._links.pop(message.peer, []):
                link.abort()
            self._wake(message.peer)
            return
        self._introduce(message.card)
        if message.via:
            Deferred.fromCoroutine(self._tunnel(message.card, message.via))
            return
        for address in message.card.addresses[:_ADDRESSES_PER_PEER]:
            if (
                sockets.may_dial(address, on_loopback=self.local.is_loopback)
                and address not in self._dialling
            ):
                self._dialling.add(address)
                Deferred.fromCoroutine(self._dial(message.card, address))

    def close_door(self) -> None:
        door, self.door = self.door, None
        if door:
            door.stopListening()

    def close(self) -> None:
        self._closed = True
        self.introduced.clear()
        self.close_door()
        self.through_master.close()
        for greeting in list(self.greetings):
            greeting.abort()
        for link in [link for links in self._links.values() for link in links]:
            link.abort()
        for name in list(self._watchers):
            self._wake(name)

    def greeting_begun(self, greeting: Greeting) -> bool:
        self.greetings.add(greeting)
        return not self._closed and len(self.greetings) <= _GREETINGS_AT_ONCE

    def link_up(self, link: PeerLink) -> None:
        links = self._links[link.card.name]
        links.append(link)
        if len(links) > _LINKS_PER_PEER:
            links[0].abort()
        if not link.via:
            self._indirect.discard(link.card.pin)
        log.info("linked to {name}: {route}", name=link.card.name, route=link.route)
        self._wake(link.card.name)

    def link_down(self, link: PeerLink) -> None:
        if link in self._links.get(link.card.name, ()):
            self._links[link.card.name].remove(link)

    def relay_target(self, name: str) -> Link | None:
        links = [link for link in self._links.get(name, ()) if link.open and not link.via]
        if not (self._relays() and links):
            return None
        links[0].used()
        return links[0]

    def _best(self, card: m.Card) -> PeerLink | None:
        known = self._links.get(card.name, ())
        links = [each for each in known if each.open and each.card.pin == card.pin]
        return min(
            links, key=lambda link: (bool(link.via), link.via == m.MASTER_RELAY), default=None
        )

    def _direct(self, card: m.Card) -> PeerLink | None:
        link = self._best(card)
        return link if link and not link.via else None

    def _introduce(self, card: m.Card) -> None:
        self.introduced[card.pin] = card
        for greeting in list(self.greetings):
            greeting.proceed()

    async def _search(self, card: m.Card, relay: m.Card | None) -> None:
        self._master.send(m.Summon(card.name))
        # What failed before is tried again, but not waited for.
        if card.pin not in self._indirect and await self._wait(card, self._best, _DIRECT_SECONDS):
            return
        if card.pin not in self.introduced:
            return  # it has gone offline
        self._indirect.add(card.pin)
        if relay and await self._relay(relay) is not None:
            self._master.send(m.Summon(card.name, relay.name))
            if await self._wait(card, self._best, _RELAY_SECONDS):
                return
        self._master.send(m.Summon(card.name, m.MASTER_RELAY))
        if not await self._wait(card, self._best, _RELAY_SECONDS):
            self._hopeless[card.pin] = self.reactor.seconds() + _FORGIVE_SECONDS

    def _searched(self, result: object, card: m.Card) -> object:
        self._searching.discard(card.pin)
        self._wake(card.name)
        return result

    async def _relay(self, card: m.Card) -> Tunnels | None:
        if card.name == m.MASTER_RELAY:
            return self.through_master
        if not self._direct(card) and card.pin not in self._indirect:
            self._introduce(card)
            self._master.send(m.Summon(card.name))
            if not await self._wait(card, self._direct, _DIRECT_SECONDS):
                self._indirect.add(card.pin)
        links = [link for link in self._links.get(card.name, ()) if link.open and not link.via]
        for link in links:
            if link.tunnels is None:
                link.tunnels = Tunnels(link, lambda peer: self._accept(peer, card.name))
        return links[0].tunnels if links else None

    async def _tunnel(self, card: m.Card, via: m.Card) -> None:
        tunnels = await self._relay(via)
        if tunnels is not None:
            tunnels.call(card.name, Greeting(self, f"through {via.name}", via.name))

    def _accept(self, peer: str, via: str) -> Greeting | None:
        known = any(card.name == peer for card in self.introduced.values())
        return Greeting(self, f"through {via}", via) if known else None

    async def _dial(self, card: m.Card, address: Address) -> None:
        local = self.local if self.door else None
        async with self._dials:
            for _ in range(_DIAL_ATTEMPTS):
                if card.pin not in self.introduced or self._direct(card):
                    break
                try:
                    connection = await sockets.in_background(
                        self.reactor, sockets.connect, address, local, _DIRECT_SECONDS
                    )
                    sockets.adopt(
                        self.reactor,
                        connection,
                        sockets.making(Greeting(self, f"dialled {address.host}")),
                    )
                    break
                except OSError:
                    await deferLater(self.reactor, _DIAL_PAUSE_SECONDS)
        self._dialling.discard(address)

    async def _wait(
        self,
        card: m.Card,
        find: Callable[[m.Card], Link | None],
        seconds: float,
        *,
        searching: bool = False,
    ) -> bool:
        deadline = self.reactor.seconds() + seconds
        while not find(card) and card.pin in self.introduced:
            left = deadline - self.reactor.seconds()
            if left <= 0 or (searching and card.pin not in self._searching):
                break
            watcher: Deferred[None] = Deferred()
            self._watchers[card.name].append(watcher)
            timer = self.reactor.callLater(left, self._wake, card.name)
            await watcher
            if timer.active():
                timer.cancel()
        return find(card) is not None

    def _wake(self, name: str) -> None:
        for watcher in self._watchers.pop(name, []):
            watcher.callback(None)
