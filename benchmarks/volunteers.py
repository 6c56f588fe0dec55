"""A load generator: many make-believe volunteers, each on a real TLS connection of its own.

`python volunteers.py HOME COUNT SECONDS` keeps those that `enrol` put in that master's catalog
connected. A task takes SECONDS, and has a small output of its own. Receipts are really signed.
"""

import random
import sys
from collections import deque
from pathlib import Path
from typing import Any

from blake3 import blake3
from msgspec import msgpack
from twisted.internet import reactor as installed
from twisted.internet.interfaces import IHandshakeListener
from twisted.internet.protocol import ClientFactory
from twisted.protocols.tls import TLSMemoryBIOFactory
from zope.interface import implementer

from bitdew.client.homes import OPERATOR_FILE
from bitdew.data.names import DataChunk
from bitdew.wire import credentials, tls
from bitdew.wire import messages as m
from bitdew.wire.addresses import Address
from bitdew.wire.api import InviteRequest
from bitdew.wire.framing import Framed
from certify.keys import Identity, Purpose
from certify.receipts import Claim, Outcome, Receipt
from master.catalog.members import Members
from master.catalog.schema import open_catalog
from volunteer.connection import pauses

reactor: Any = installed
DOOR = m.Door(bytes(32), Address("127.0.0.1", 0), listening=False, relays=False, machine=b"")
ARRIVALS_PER_SECOND = 500


def identity_of(number: int) -> Identity:
    return Identity(blake3(b"%d" % number).digest())


def enrol(home: Path, count: int) -> None:
    """Before the master starts. Each host has an owner of its own."""
    home.mkdir()
    db = open_catalog(home / "catalog.db", durable=False)
    members = Members(db)
    with db.atomic():
        for number in range(count):
            secret = members.invite(InviteRequest(f"owner{number}"), 0)
            members.join(secret, identity_of(number).public, "desk", 0)
    db.close()


@implementer(IHandshakeListener)
class Link(Framed):
    decoder = msgpack.Decoder(m.FromMaster)

    def __init__(self, host: "Volunteer") -> None:
        super().__init__(reactor)
        self._host = host
        self._queue: deque[m.Assign] = deque()
        self._work: Any = None

    def handshakeCompleted(self) -> None:
        identity = self._host.identity
        signature = identity.sign(Purpose.HELLO, tls.channel_secret(self.transport))
        self.send(
            m.Hello(m.PROTOCOL_VERSION, identity.public, signature, 1, sys.version_info[:2], DOOR)
        )

    def message_received(self, message: Any) -> None:
        match message:
            case m.Assign():
                self._queue.append(message)
                self._start()
            case m.Cancel(run):
                if self._queue and self._queue[0].run == run:
                    self._work.cancel()
                self._queue = deque(assign for assign in self._queue if assign.run != run)
                self._start()
            case m.Ping():
                self.send(m.Heartbeat())
            case m.Welcome():
                self.greet(message.lease)
                self._host.pauses = pauses()
                self.send(m.Offering(m.Offer(1, 0), m.Resume([], [])))
                self.send(m.Room(1 << 33))

    def beat(self) -> None:
        pass

    def _start(self) -> None:
        if self._queue and not (self._work and self._work.active()):
            self._work = reactor.callLater(self._host.seconds * random.uniform(0.9, 1.1), self._end)

    def _end(self) -> None:
        assign = self._queue.popleft()
        output = DataChunk.of(digest := assign.task.digest())
        claim = Claim(assign.run, digest, Outcome(output.id, output.size), self._host.seconds)
        self.send(m.Report(Receipt.sign(self._host.identity, [claim]), {output.id: digest}, {}))
        self._start()


class Volunteer(ClientFactory):
    """Dials again with the pauses of a real agent."""

    noisy = False

    def __init__(self, number: int, seconds: float) -> None:
        self.identity, self.seconds, self.pauses = identity_of(number), seconds, pauses()

    def buildProtocol(self, addr: Any) -> Link:
        return Link(self)

    def clientConnectionLost(self, connector: Any, reason: Any) -> None:
        reactor.callLater(next(self.pauses), connector.connect)

    clientConnectionFailed = clientConnectionLost


def main() -> None:
    home, count, seconds = Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
    address, client = (
        credentials.load(home / OPERATOR_FILE, credentials.Login).address,
        tls.Client(),
    )
    for number in range(count):
        factory = TLSMemoryBIOFactory(client, True, Volunteer(number, seconds))
        reactor.callLater(number / ARRIVALS_PER_SECOND, reactor.connectTCP, *address, factory)
    reactor.run()


if __name__ == "__main__":
    main()
