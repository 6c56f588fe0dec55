"""Tells a member's doctor how the master sees them, without touching their agent's connection."""

import time
from importlib.metadata import version
from typing import Any

from twisted.internet.error import CannotListenError
from twisted.internet.protocol import Factory, Protocol

from bitdew.errors import BitdewError
from bitdew.wire.addresses import Address, plain_ip
from bitdew.wire.messages import PROTOCOL_VERSION
from bitdew.wire.operating import CHECKUP, Checkup, Reflection, Standing
from certify.keys import ForgedError, Purpose, verify
from master.api.web import Call, Role, route
from master.hub import Hub

_SECOND_PORT_SECONDS = 10


class _TellsPort(Protocol):
    transport: Any

    def connectionMade(self) -> None:
        self.transport.write(self.transport.getPeer().port.to_bytes(2))
        self.transport.loseConnection()


class CheckupCalls:
    def __init__(self, hub: Hub, pin: bytes) -> None:
        self._hub = hub
        self._pin = pin
        self._version = version("bitdew")
        self._second: dict[str, tuple[Any, Any]] = {}  # a port and its timer, by our address

    @route("GET", "/reflection", Role.SUBMITTER)
    def reflection(self, call: Call) -> Reflection:
        peer = call.request.getClientAddress()
        seen_as = Address(str(plain_ip(peer.host)), peer.port)
        return Reflection(seen_as, time.time(), self._version, PROTOCOL_VERSION)

    @route("POST", "/checkups", Role.ANYONE)
    def checkup(self, call: Call) -> Reflection:
        checkup: Checkup = call.read(Checkup)
        try:
            verify(checkup.key, Purpose.HELLO, CHECKUP + self._pin, checkup.signature)
        except ForgedError as error:
            raise BitdewError(str(error)) from None
        answer, member = self.reflection(call), self._hub.members.host(checkup.key)
        if member is None:
            answer.standing, answer.version = Standing.UNKNOWN, ""
        elif member.banned:
            answer.standing = Standing.REVOKED if member.revoked else Standing.BANNED
        elif checkup.second_port:
            answer.second_port = self._second_port(str(plain_ip(call.request.getHost().host)))
        return answer

    def _second_port(self, interface: str) -> int | None:
        """A NAT shows its kind only to two destinations. All who ask meanwhile share this one."""
        reactor = self._hub.reactor
        if interface not in self._second:
            try:
                port = reactor.listenTCP(0, Factory.forProtocol(_TellsPort), interface=interface)
            except CannotListenError:
                return None
            self._second[interface] = port, reactor.callLater(0, self._close, interface)
        port, timer = self._second[interface]
        timer.reset(_SECOND_PORT_SECONDS)
        return int(port.getHost().port)

    def _close(self, interface: str) -> None:
        self._second.pop(interface)[0].stopListening()
