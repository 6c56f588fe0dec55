"""A transport to a peer that runs inside our link to a relay."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from twisted.internet.error import ConnectionLost
from twisted.internet.protocol import Protocol
from twisted.python.failure import Failure

from bitdew.wire.messages import TUNNEL_BYTES, Tunnel, TunnelCredit, TunnelEnd
from bitdew.wire.relaying import WINDOW_BYTES, charge
from bitdew.wire.transfers import Link


class Circuit:
    disconnecting = False

    def __init__(self, tunnels: "Tunnels", peer: str, number: int, protocol: Protocol) -> None:
        self._tunnels = tunnels
        self.peer = peer
        self.number = number
        self.protocol = protocol
        self._unsent = bytearray()
        self._producer: Any = None
        self._paused = False

    def write(self, data: bytes) -> None:
        if not self.disconnecting:
            self._unsent += data
            self.flush()

    def writeSequence(self, data: Iterable[bytes]) -> None:
        self.write(b"".join(data))

    def flush(self) -> None:
        while self._unsent and self._tunnels.send(self, bytes(self._unsent[:TUNNEL_BYTES])):
            del self._unsent[:TUNNEL_BYTES]
        if self._producer and self._paused != bool(self._unsent):
            self._paused = not self._paused
            (self._producer.pauseProducing if self._paused else self._producer.resumeProducing)()

    def registerProducer(self, producer: Any, streaming: bool) -> None:
        self._producer, self._paused = producer, False

    def unregisterProducer(self) -> None:
        self._producer = None

    def loseConnection(self) -> None:
        if not self.disconnecting:
            self.disconnecting = True
            self._tunnels.end(self)

    abortConnection = loseConnection

    def getPeer(self) -> str:
        return self.peer

    getHost = getPeer


class Tunnels:
    """Our circuits through one relay."""

    def __init__(self, link: Link, accept: Callable[[str], Protocol | None]) -> None:
        self._link = link
        self._accept = accept
        self._circuits: dict[str, dict[int, Circuit]] = {}
        self._in_relay: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return any(self._circuits.values())

    def open(self, peer: str, protocol: Protocol, number: int | None = None) -> Circuit:
        circuit = Circuit(self, peer, number or secrets.randbits(62) + 1, protocol)
        self._circuits.setdefault(peer, {})[circuit.number] = circuit
        protocol.makeConnection(circuit)
        return circuit

    def send(self, circuit: Circuit, content: bytes) -> bool:
        if self._in_relay[circuit.peer] + charge(content) > WINDOW_BYTES:
            return False
        self._in_relay[circuit.peer] += charge(content)
        self._link.send(Tunnel(circuit.peer, circuit.number, content))
        return True

    def receive(self, message: Tunnel | TunnelCredit | TunnelEnd) -> None:
        circuits = self._circuits.get(message.peer, {})
        if isinstance(message, TunnelCredit):
            if message.peer in self._in_relay:
                self._in_relay[message.peer] -= message.amount
                if not self._in_relay[message.peer]:
                    del self._in_relay[message.peer]
            for each in list(circuits.values()):
                each.flush()
            return
        circuit = circuits.get(message.circuit)
        if isinstance(message, TunnelEnd):
            if circuit:
                circuit.loseConnection()
        elif circuit:
            circuit.protocol.dataReceived(message.content)
        elif not message.content and (protocol := self._accept(message.peer)):
            self.open(message.peer, protocol, message.circuit)

    def call(self, peer: str, protocol: Protocol) -> None:
        """Open a circuit from this side: an empty packet announces it."""
        number = secrets.randbits(62) + 1
        if self.send(Circuit(self, peer, number, protocol), b""):
            self.open(peer, protocol, number)

    def end(self, circuit: Circuit) -> None:
        del self._circuits[circuit.peer][circuit.number]
        if not self._circuits[circuit.peer]:
            del self._circuits[circuit.peer]
        self._link.send(TunnelEnd(circuit.peer, circuit.number))
        self._link.reactor.callLater(0, circuit.protocol.connectionLost, Failure(ConnectionLost()))

    def close(self) -> None:
        for circuits in list(self._circuits.values()):
            for circuit in list(circuits.values()):
                circuit.loseConnection()
