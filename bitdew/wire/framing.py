"""A connection that carries messages and streams of bytes, and gives up on a silent peer.

frame   length: u32, stream: u32 (0 for a message), body
"""

from typing import Any

from msgspec import msgpack
from twisted.internet.protocol import Protocol, connectionDone
from twisted.internet.task import LoopingCall
from twisted.logger import Logger
from twisted.python.failure import Failure

from bitdew import limits
from bitdew.errors import printable
from bitdew.wire.messages import FRAME_HEADER, Goodbye, Heartbeat, Message

_BEATS_PER_LEASE = 4
_FAREWELL_SECONDS = 2
DEFAULT_LEASE = 30.0

log = Logger()


class ProtocolError(ValueError):
    """The peer broke the rules, and is dropped."""


class Framed(Protocol):
    decoder: msgpack.Decoder[Any]
    transport: Any

    def __init__(self, reactor: Any) -> None:
        self.reactor = reactor
        self.open = False
        self.greeted = False
        self.heard = 0
        self.parting = "the connection was lost"
        self._buffer = bytearray()
        self._stream = 0
        self._left: int | None = None  # of the body; None while reading a header
        self._silent_beats = 0
        self._heart = LoopingCall(self._beat)
        self._heart.clock = reactor
        self._farewell: Any = None

    def message_received(self, message: Any) -> None:
        raise NotImplementedError

    def bytes_received(self, stream: int, content: memoryview) -> None:
        raise NotImplementedError

    def beat(self) -> None:
        """Called a few times in each lease."""
        raise NotImplementedError

    def understands(self, greeting: bytearray) -> bool:
        """Sees each message before the peer is known, and before it is decoded."""
        return True

    def connectionMade(self) -> None:
        self.open = True
        self._heart.start(DEFAULT_LEASE / _BEATS_PER_LEASE, now=False)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.open = False
        if self._heart.running:
            self._heart.stop()
        if self._farewell and self._farewell.active():
            self._farewell.cancel()

    def greet(self, lease: float) -> None:
        """The peer is known now: allow full frames, and expect to hear from it every `lease`."""
        self.greeted = True
        self._heart.stop()
        self._heart.start(lease / _BEATS_PER_LEASE, now=False)

    def send(self, message: Message) -> None:
        self.send_bytes(0, msgpack.encode(message))

    def send_bytes(self, stream: int, body: bytes) -> None:
        if self.open:
            self.transport.write(FRAME_HEADER.pack(len(body), stream) + body)

    def drop(self, reason: str, *, final: bool = False, member: bool = True) -> None:
        if self.open:
            self.parting = reason
            self.send(Goodbye(reason[:1000], final, member))
            self.open = False
            self.transport.unregisterProducer()
            self.transport.loseConnection()
            self._farewell = self.reactor.callLater(_FAREWELL_SECONDS, self.abort)

    def abort(self) -> None:
        self.open = False
        self.transport.abortConnection()

    def dataReceived(self, data: bytes) -> None:
        if self.greeted:
            self._silent_beats = 0
            self.heard += 1
        try:
            self._consume(memoryview(data))
        except ProtocolError as error:
            log.warn("dropped a peer: {error}", error=printable(str(error)))
            self.drop(str(error))

    def _consume(self, data: memoryview) -> None:
        while data and self.open:
            wanted = FRAME_HEADER.size - len(self._buffer) if self._left is None else self._left
            piece, data = data[:wanted], data[wanted:]
            if self._left is None:
                self._buffer += piece
                if len(self._buffer) == FRAME_HEADER.size:
                    self._begin_frame()
                continue
            self._left = self._left - len(piece) or None
            if self._stream:
                self.bytes_received(self._stream, piece)
                continue
            self._buffer += piece
            if self._left is None:
                self._end_message()

    def _begin_frame(self) -> None:
        self._left, self._stream = FRAME_HEADER.unpack(self._buffer)
        self._buffer.clear()
        limit = limits.FRAME_BYTES if self.greeted else limits.GREETING_BYTES
        if not self._left or self._left > limit:
            raise ProtocolError(f"a frame of {self._left} bytes is outside the limit of {limit}")

    def _end_message(self) -> None:
        body, self._buffer = self._buffer, bytearray()
        if not (self.greeted or self.understands(body)):
            return
        try:
            message = self.decoder.decode(body)
        except (ValueError, RecursionError) as error:
            raise ProtocolError(f"malformed message: {error}") from None
        if type(message) is not Heartbeat:
            self.message_received(message)

    def _beat(self) -> None:
        # Counting beats, not seconds, forgives the peer for any time that we were asleep.
        self._silent_beats += 1
        if self._silent_beats > _BEATS_PER_LEASE:
            self.parting = "the other side fell silent"
            self.abort()
        elif self.greeted:
            self.send(Heartbeat())
            self.beat()
