"""One connection to another agent, from the first byte to serving data."""

import hmac
from typing import TYPE_CHECKING, Any

from msgspec import msgpack
from twisted.internet.interfaces import IHandshakeListener
from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.protocols.tls import TLSMemoryBIOFactory
from twisted.python.failure import Failure
from zope.interface import implementer

from bitdew.wire import messages as m
from bitdew.wire import tls
from bitdew.wire.framing import ProtocolError
from bitdew.wire.relaying import Forwarder
from bitdew.wire.tickets import ticket
from bitdew.wire.transfers import Export, Link, Unavailable
from volunteer.peers.tunnels import Tunnels

if TYPE_CHECKING:
    from volunteer.peers.routes import Peers

_PIN_BYTES = 32
_GREETING_SECONDS = 10
_EARLY_BYTES = 16 << 10
_IDLE_BEATS = 16


class Greeting(Protocol):
    """Both sides send their pin, since after a punched hole neither knows who dialled.

    The lower pin takes the client's part in TLS, which then proves both.
    """

    transport: Any

    def __init__(self, peers: "Peers", route: str, via: str | None = None) -> None:
        self._peers = peers
        self._route = route
        self._via = via
        self._early = b""
        self._secured: Any = None
        self._deadline: Any = None

    def connectionMade(self) -> None:
        self._deadline = self._peers.reactor.callLater(_GREETING_SECONDS, self.abort)
        if self._peers.greeting_begun(self):
            self.transport.write(self._peers.tls.pin)
        else:
            self.abort()

    def abort(self) -> None:
        self.transport.abortConnection()

    def dataReceived(self, data: bytes) -> None:
        if self._secured:
            self._secured.dataReceived(data)
        elif len(self._early) + len(data) > _EARLY_BYTES:
            self.abort()
        else:
            self._early += data
            self.proceed()

    def proceed(self) -> None:
        """Go on if the master has introduced the peer, which may happen after it dialled."""
        peers, card = self._peers, self._peers.introduced.get(self._early[:_PIN_BYTES])
        if card and not self._secured:
            link = PeerLink(peers, card, self._route, self._via, self)
            factory = Factory.forProtocol(lambda: link)
            secure = TLSMemoryBIOFactory(
                peers.tls, peers.tls.pin < card.pin, factory, peers.reactor
            )
            self._secured = secure.buildProtocol(None)
            self._secured.makeConnection(self.transport)
            if rest := self._early[_PIN_BYTES:]:
                self._secured.dataReceived(rest)

    def succeeded(self) -> None:
        self._peers.greetings.discard(self)
        if self._deadline.active():
            self._deadline.cancel()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.succeeded()
        if self._secured:
            self._secured.connectionLost(reason)


@implementer(IHandshakeListener)
class PeerLink(Link):
    decoder = msgpack.Decoder(m.FromPeer)

    def __init__(
        self, peers: "Peers", card: m.Card, route: str, via: str | None, greeting: Greeting
    ) -> None:
        super().__init__(peers.reactor, peers.store, peers.bandwidth)
        self._peers = peers
        self._greeting = greeting
        self.card = card
        self.route = route
        self.via = via
        self.tunnels: Tunnels | None = None
        """Set if this peer is our relay. If not, what it tunnels is for us to pass on."""
        self._forwarder = Forwarder(self, card.name, peers.relay_target)
        self._unused_beats = 0

    def handshakeCompleted(self) -> None:
        if tls.peer_pin(self.transport) != self.card.pin:
            self.abort()
            return
        self._greeting.succeeded()
        self.greet(self._peers.lease)
        self._peers.link_up(self)

    def handle(self, message: Any) -> None:
        self._unused_beats = 0
        if isinstance(message, m.Goodbye):
            self.abort()
        elif not self.greeted or self.via:
            raise ProtocolError(f"{type(message).__name__} is out of place")
        elif self.tunnels is not None:
            self.tunnels.receive(message)
        elif not isinstance(message, m.TunnelCredit):
            self._forwarder.forward(message)

    async def provide(self, request: m.Get) -> Export | None:
        expected = ticket(self._peers.ticket_key, self.card.pin, request.id)
        if not hmac.compare_digest(expected, request.ticket):
            raise Unavailable
        self._unused_beats = 0
        return self.store.export(request.id)

    def beat(self) -> None:
        super().beat()
        self._unused_beats = 0 if self.transferring or self.tunnels else self._unused_beats + 1
        if self._unused_beats > _IDLE_BEATS:
            self.drop("idle")

    def used(self) -> None:
        self._unused_beats = 0

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._peers.link_down(self)
        if self.tunnels is not None:
            self.tunnels.close()
        super().connectionLost(reason)
