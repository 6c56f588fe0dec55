"""Keeps an agent connected to its master."""

import random
import sys
from typing import Any

from msgspec import msgpack
from twisted.internet.defer import Deferred
from twisted.internet.endpoints import HostnameEndpoint, connectProtocol, wrapClientTLS
from twisted.internet.interfaces import IHandshakeListener
from twisted.internet.protocol import connectionDone
from twisted.internet.task import deferLater
from twisted.logger import Logger
from twisted.python.failure import Failure
from zope.interface import implementer

from bitdew.errors import BitdewError
from bitdew.wire import messages as m
from bitdew.wire import tls
from bitdew.wire.transfers import Export, Link
from certify.keys import Purpose
from volunteer.agent import Agent

_FIRST_RETRY_SECONDS = 0.25
_LAST_RETRY_SECONDS = 20

log = Logger()


@implementer(IHandshakeListener)
class MasterLink(Link):
    decoder = msgpack.Decoder(m.FromMaster)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent.reactor, agent.store)
        self._agent = agent
        self._pinned = False
        self.final = False
        self.closed: Deferred[None] = Deferred()

    def handshakeCompleted(self) -> None:
        agent = self._agent
        self._pinned = tls.peer_pin(self.transport) == agent.membership.pin
        if not self._pinned:
            self.parting = "something else than the master that invited us answers there"
            self.abort()
            return
        self.transport.transport.setTcpNoDelay(True)
        signature = agent.identity.sign(Purpose.HELLO, tls.channel_secret(self.transport))
        python = sys.version_info.major, sys.version_info.minor
        self.send(
            m.Hello(m.PROTOCOL_VERSION, agent.identity.public, signature, agent.slots, python)
        )

    def handle(self, message: Any) -> None:
        if not self._pinned:
            self.abort()
        elif isinstance(message, m.Goodbye):
            self.parting, self.final = message.reason, message.final
            self.abort()
        elif isinstance(message, m.Welcome):
            self.greet(message.lease)
            log.info("connected as {name}", name=message.name)
            self._agent.connected(self)
        else:
            self._agent.handle(message)

    async def provide(self, data_id: str) -> Export | None:
        return self.store.export(data_id)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._agent.disconnected()
        super().connectionLost(reason)
        self.closed.callback(None)


async def stay_connected(agent: Agent) -> None:
    """Dial again after every loss, until the master says that there is no point."""
    reactor, address = agent.reactor, agent.membership.address
    reactor.addSystemEventTrigger(
        "before", "shutdown", lambda: Deferred.fromCoroutine(agent.pool.close())
    )
    endpoint = wrapClientTLS(tls.Client(), HostnameEndpoint(reactor, *address))
    pause, complaint = _FIRST_RETRY_SECONDS, ""
    while True:
        link = MasterLink(agent)
        try:
            await connectProtocol(endpoint, link)
        except Exception as error:
            link.parting = str(error)
        else:
            await link.closed
        if link.final:
            raise BitdewError(f"the master at {address} turned this agent away: {link.parting}")
        if link.greeted:
            pause, complaint = _FIRST_RETRY_SECONDS, ""
        if link.parting != complaint:
            complaint = link.parting
            log.warn("no master at {at}, trying again: {why}", at=str(address), why=complaint)
        await deferLater(reactor, pause * random.uniform(0.5, 1.5))
        pause = min(2 * pause, _LAST_RETRY_SECONDS)
