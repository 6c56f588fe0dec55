"""Dialling and listening on one shared port, which is what lets two NATs be crossed.

A NAT that has mapped this port for the master's connection uses the same mapping for peers. If
two hosts dial each other's mappings at once, each NAT takes the other's SYN for a reply.
"""

import errno
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.protocol import Factory, Protocol
from twisted.python.failure import Failure

from bitdew.wire.addresses import Address, plain_ip

_UNSENT_BYTES = 128 << 10

T = TypeVar("T")


def may_dial(address: Address, *, on_loopback: bool) -> bool:
    """Whether to dial an address on another machine's word."""
    try:
        ip = plain_ip(address.host)
    except ValueError:
        return False
    if ip.is_loopback:
        return on_loopback and 0 < address.port < 1 << 16
    special = ip.is_link_local or ip.is_multicast or ip.is_unspecified or ip.is_reserved
    return not special and 0 < address.port < 1 << 16


def _shareable(family: int) -> socket.socket:
    made = socket.socket(family)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if sys.platform != "win32":
        made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return made


def connect(address: Address, local: Address | None, seconds: float) -> socket.socket:
    """Blocks. A `local` with an empty host fixes the port alone."""
    error = OSError("the name has no address")
    for family, _, _, _, target in socket.getaddrinfo(*address, type=socket.SOCK_STREAM):
        attempt = _shareable(family)
        try:
            attempt.settimeout(seconds)
            if local:
                attempt.bind(local)
            attempt.connect(target)
            return attempt
        except OSError as failure:
            attempt.close()
            error = failure
            if local and failure.errno == errno.EADDRINUSE:
                error = OSError(f"the local port {local.port} is in use")
    raise error


def making(protocol: Protocol) -> Any:
    return Factory.forProtocol(lambda: protocol)


def adopt(reactor: Any, connection: socket.socket, factory: Any) -> None:
    with connection:
        connection.setblocking(False)
        _tune(connection)
        reactor.adoptStreamConnection(connection.fileno(), connection.family, factory)


def listen(reactor: Any, local: Address, accept: Callable[[], Protocol]) -> Any:
    with _shareable(socket.AF_INET6 if ":" in local.host else socket.AF_INET) as door:
        _tune(door)  # accepted connections inherit this
        door.bind(local)
        door.listen()
        door.setblocking(False)
        return reactor.adoptStreamPort(door.fileno(), door.family, Factory.forProtocol(accept))


def _tune(connection: socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_NOTSENT_LOWAT"):  # or messages would queue behind megabytes of data
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)


def in_background(reactor: Any, function: Callable[..., T], *arguments: Any) -> Deferred[T]:
    """Like deferToThread, but a call that hangs delays neither others nor the agent's exit."""
    done: Deferred[T] = Deferred()

    def work() -> None:
        try:
            reactor.callFromThread(done.callback, function(*arguments))
        except Exception:
            reactor.callFromThread(done.errback, Failure())

    threading.Thread(target=work, daemon=True).start()
    return done
