"""Speaks the agents' protocol by hand, to see what the master does with a peer that breaks it."""

import socket
import struct

from msgspec import msgpack
from OpenSSL import SSL

from bitdew.wire import credentials, tls
from bitdew.wire import messages as m
from bitdew.wire.addresses import Address
from certify.keys import Identity, Purpose

DOOR = m.Door(bytes(32), Address("127.0.0.1", 0), listening=False, relays=False, machine=b"")


class RawPeer:
    def __init__(self, address):
        self._socket = socket.create_connection(address)
        self.connection = SSL.Connection(SSL.Context(SSL.TLS_METHOD), self._socket)
        self.connection.set_alpn_protos([tls.FRAMED])
        self.connection.set_connect_state()
        self.connection.do_handshake()

    @classmethod
    def member(cls, cluster, owner, slots=1, room=0):
        cluster.join(cluster.invite(owner), owner)
        path = cluster.folder / owner / credentials.MEMBERSHIP_FILE
        peer = cls(cluster.login.address)
        peer.identity = Identity(credentials.load(path, credentials.Membership).seed)
        peer.send(peer.hello(peer.identity, slots))
        peer.expect(m.Welcome)
        peer.send(m.Offering(m.Offer(slots, 0), m.Resume([], [])), m.Room(room))
        return peer

    def getHandle(self):
        return self.connection

    def hello(self, identity, slots=1, version=m.PROTOCOL_VERSION):
        signature = identity.sign(Purpose.HELLO, tls.channel_secret(self))
        return m.Hello(version, identity.public, signature, slots, (3, 11), DOOR)

    def send(self, *messages):
        bodies = map(msgpack.encode, messages)
        self.connection.sendall(b"".join(struct.pack(">II", len(b), 0) + b for b in bodies))

    def expect(self, kind):
        """The next message of this kind."""
        while True:
            length, stream = struct.unpack(">II", self._read(8))
            body = self._read(length)
            if not stream and isinstance(message := msgpack.decode(body, type=m.FromMaster), kind):
                return message

    def _read(self, count):
        content = b""
        while len(content) < count:
            content += self.connection.recv(count - len(content))
        return content
