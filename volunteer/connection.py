"""Keeps an agent connected to its master."""

import random
import socket
import sys
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec import msgpack
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IHandshakeListener
from twisted.internet.protocol import connectionDone
from twisted.logger import Logger
from twisted.protocols.tls import TLSMemoryBIOFactory
from twisted.python.failure import Failure
from zope.interface import implementer

from bitdew.errors import BitdewError, printable
from bitdew.wire import messages as m
from bitdew.wire import tls
from bitdew.wire.addresses import Address
from bitdew.wire.transfers import Export, Link
from certify.keys import Purpose
from volunteer import platforms
from volunteer.agent import Agent
from volunteer.fetching import Fetcher
from volunteer.peers import sockets
from volunteer.peers.routes import Peers

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_CONNECT_SECONDS = 15
_FIRST_RETRY_SECONDS = 0.25
_LAST_RETRY_SECONDS = 20
_BEATS_PER_ROOM_REPORT = 8

log = Logger()


class Dismissed(BitdewError):
    """There is no point in starting this agent again."""


@implementer(IHandshakeListener)
class MasterLink(Link):
    decoder = msgpack.Decoder(m.FromMaster)
    patience = float("inf")  # the master may first have to get the data itself

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent.reactor, agent.keeper.store, agent.bandwidth)
        self._agent = agent
        self._pinned = False
        self._peers: Peers | None = None
        self._beats = 0
        self.final = False
        self.closed: Deferred[None] = Deferred()

    def handshakeCompleted(self) -> None:
        agent = self._agent
        self._pinned = tls.peer_pin(self.transport) == agent.membership.pin
        if not self._pinned:
            self.parting = "something else than the master that invited us answers there"
            self.abort()
            return
        signature = agent.identity.sign(Purpose.HELLO, tls.channel_secret(self.transport))
        python = sys.version_info.major, sys.version_info.minor
        door = None if agent.keeper.shared else self._open_door()
        self.send(
            m.Hello(
                m.PROTOCOL_VERSION,
                agent.identity.public,
                signature,
                agent.offer.slots,
                python,
                door,
                agent.offer.memory,
                platforms.family(),
            )
        )

    def handle(self, message: Any) -> None:
        peers = self._peers
        if not self._pinned:
            self.abort()
        elif isinstance(message, m.Goodbye):
            self.parting, self.final = printable(message.reason), message.final
            self._agent.member = message.member
            self.abort()
        elif isinstance(message, m.Ping):
            self.send(m.Heartbeat())
        elif isinstance(message, m.Welcome):
            self._welcomed(message)
        elif peers and isinstance(message, m.Dial | m.Gone):
            peers.handle(message)
        elif peers and isinstance(message, m.Tunnel | m.TunnelCredit | m.TunnelEnd):
            peers.through_master.receive(message)
        else:
            self._agent.handle(message)

    async def provide(self, request: m.Get) -> Export | None:
        return self.store.export(request.id)

    def beat(self) -> None:
        self._beats += 1
        if self._beats % _BEATS_PER_ROOM_REPORT == 0:
            self._agent.keeper.report_room()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.open = False
        try:
            self._agent.disconnected()
            if self._peers:
                self._peers.close()
        finally:
            super().connectionLost(reason)
            self.closed.callback(None)

    def close_door(self) -> None:
        if self._peers:
            self._peers.close_door()

    def _open_door(self) -> m.Door:
        agent, here = self._agent, self.transport.getHost()
        local, identity = Address(here.host, here.port), tls.Peer()
        self._peers = Peers(
            self, identity, local, listen=agent.options.listen, relays=lambda: agent.offer.relays
        )
        machine = _BOOT_ID.read_text() if _BOOT_ID.exists() else socket.gethostname()
        token = sha256(self._agent.membership.pin + machine.encode()).digest()
        return m.Door(identity.pin, local, bool(self._peers.door), agent.offer.relays, token)

    def _welcomed(self, welcome: m.Welcome) -> None:
        self.greet(welcome.lease)
        log.info("connected as {name}", name=welcome.name)
        fetcher = None
        if peers := self._peers:
            peers.ticket_key, peers.lease = welcome.ticket_key, welcome.lease
            fetcher = Fetcher(self, peers, self._agent.options, welcome.seen_as)
        self._agent.connected(self, fetcher, printable(welcome.name))


def _dial(agent: Agent) -> socket.socket:
    address, local = agent.membership.address, Address("", agent.options.port)
    proxy = None
    if not agent.membership.nearby:
        from bitdew.wire.proxies import proxy_for

        proxy = proxy_for(address)
    connection = sockets.connect(proxy.address if proxy else address, local, _CONNECT_SECONDS)
    try:
        if proxy:
            proxy.tunnel(connection, address)
    except OSError:
        connection.close()
        raise
    return connection


def pauses() -> Iterator[float]:
    """Between attempts to dial. They are spread, so that a fleet does not come back all at once."""
    pause = _FIRST_RETRY_SECONDS
    while True:
        yield pause * random.uniform(0.5, 1.5)
        pause = min(2 * pause, _LAST_RETRY_SECONDS)


async def stay_connected(agent: Agent) -> None:
    """Dial again after every loss, until the master says that there is no point."""
    reactor, address = agent.reactor, agent.membership.address
    stopping = False

    def wind_down() -> Deferred[None]:
        nonlocal stopping
        stopping = True
        link.close_door()  # or the reactor and the lost link would each close it
        return Deferred.fromCoroutine(agent.pool.close())

    reactor.addSystemEventTrigger("before", "shutdown", wind_down)
    client, waits, complaint = tls.Client(), pauses(), ""
    while True:
        link = MasterLink(agent)
        secure = TLSMemoryBIOFactory(client, True, sockets.making(link))
        try:
            connection = await sockets.in_background(reactor, _dial, agent)
            sockets.adopt(reactor, connection, secure)
        except OSError as error:
            link.parting = error.strerror or str(error)
        else:
            await link.closed
        if stopping:
            return
        if link.final and agent.offer.parting and not agent.member:
            raise Dismissed("this machine has left the grid")
        if link.final:
            raise Dismissed(f"the master at {address} turned this agent away: {link.parting}")
        agent.trouble = link.parting
        if link.greeted:
            waits, complaint = pauses(), ""
        if link.parting != complaint:
            complaint = link.parting
            log.warn("no master at {at}, trying again: {why}", at=str(address), why=complaint)
        await agent.wait_to_dial(next(waits))
