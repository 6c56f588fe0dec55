"""One TLS port for agents and for HTTPS, told apart by ALPN."""

import os
import socket
from collections.abc import Callable
from typing import Any

from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.protocols.tls import TLSMemoryBIOFactory
from twisted.python.failure import Failure

from bitdew.errors import BitdewError
from bitdew.wire import tls
from bitdew.wire.addresses import Address

_HANDSHAKE_SECONDS = 20
_BACKLOG = 4096


def bind(address: Address) -> socket.socket:
    try:
        family = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0][0]
        both = address.host == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(address, family=family, backlog=_BACKLOG, dualstack_ipv6=both)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise BitdewError(f"cannot listen on {address}: {cause}; choose with --listen") from None


class _Switch(Protocol):
    transport: Any

    def __init__(self, reactor: Any, choose: Callable[[bytes | None, Any], Any]) -> None:
        self._reactor = reactor
        self._choose = choose
        self._chosen: Any = None

    def connectionMade(self) -> None:
        self.transport.transport.setTcpNoDelay(True)
        self._deadline = self._reactor.callLater(_HANDSHAKE_SECONDS, self.transport.abortConnection)

    def dataReceived(self, data: bytes) -> None:
        if self._chosen is None:
            self._deadline.cancel()
            self._chosen = self._choose(self.transport.negotiatedProtocol, self.transport.getPeer())
            self._chosen.makeConnection(self.transport)
        self._chosen.dataReceived(data)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        if self._chosen:
            self._chosen.connectionLost(reason)
        elif self._deadline.active():
            self._deadline.cancel()


def listen(
    reactor: Any,
    bound: socket.socket,
    server: tls.Server,
    session: Callable[[], Protocol],
    site: Any,
) -> None:
    def choose(protocol: bytes | None, peer: Any) -> Any:
        return session() if protocol == tls.FRAMED else site.buildProtocol(peer)

    switches = Factory.forProtocol(lambda: _Switch(reactor, choose))
    factory = TLSMemoryBIOFactory(server, False, switches, reactor)
    with bound:
        bound.setblocking(False)
        reactor.adoptStreamPort(bound.fileno(), bound.family, factory)
