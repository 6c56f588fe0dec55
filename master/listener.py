"""One TLS port for agents, executors and HTTPS, told apart by ALPN."""

import os
import socket
from collections.abc import Callable, Mapping
from typing import Any

from OpenSSL import SSL
from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.protocols.tls import BufferingTLSTransport, TLSMemoryBIOFactory
from twisted.python.failure import Failure

from bitdew.errors import BitdewError
from bitdew.wire import tls
from bitdew.wire.addresses import Address

_HANDSHAKE_SECONDS = 20
_BACKLOG = 4096
_RECORD_BYTES = 16 << 10
_SOCKET_BYTES = 384 << 10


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
        self._records: list[bytes] = []

    def connectionMade(self) -> None:
        self.transport.transport.setTcpNoDelay(True)
        self.transport.transport.bufferSize = self.transport.transport.SEND_LIMIT = _SOCKET_BYTES
        self._deadline = self._reactor.callLater(_HANDSHAKE_SECONDS, self.transport.abortConnection)

    def dataReceived(self, data: bytes) -> None:
        self._records.append(data)

    def flush(self) -> None:
        if not self._records:
            return
        data, self._records = b"".join(self._records), []
        if self._chosen is None:
            self._deadline.cancel()
            self._chosen = self._choose(self.transport.negotiatedProtocol, self.transport.getPeer())
            self._chosen.makeConnection(self.transport)
        self._chosen.dataReceived(data)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        if self._chosen:
            self.flush()
            self._chosen.connectionLost(reason)
        elif self._deadline.active():
            self._deadline.cancel()


class _Secured(BufferingTLSTransport):
    """Hands on all the TLS records of one read together: each is only 16 KiB."""

    def dataReceived(self, data: bytes) -> None:
        switch: Any = self.wrappedProtocol
        super().dataReceived(data)  # type: ignore[no-untyped-call]
        switch.flush()

    def _write(self, data: bytes) -> None:
        """Seals a long write's records together too. Twisted deals with every other case."""
        if len(data) > _RECORD_BYTES and self._handshakeDone and not self._lostTLSConnection:
            connection: Any = self.getHandle()  # type: ignore[no-untyped-call]
            wire: Any = self.transport
            try:
                connection.sendall(data)
            except SSL.Error:
                wire.abortConnection()
            else:
                wire.write(connection.bio_read(2 * len(data)))
        else:
            super()._write(data)  # type: ignore[no-untyped-call]


def listen(
    reactor: Any,
    bound: socket.socket,
    server: tls.Server,
    framed: Mapping[bytes | None, Callable[[], Protocol]],
    site: Any,
) -> None:
    def choose(protocol: bytes | None, peer: Any) -> Any:
        return framed[protocol]() if protocol in framed else site.buildProtocol(peer)

    switches = Factory.forProtocol(lambda: _Switch(reactor, choose))
    factory = TLSMemoryBIOFactory(server, False, switches, reactor)
    factory.protocol = _Secured
    with bound:
        bound.setblocking(False)
        reactor.adoptStreamPort(bound.fileno(), bound.family, factory)
