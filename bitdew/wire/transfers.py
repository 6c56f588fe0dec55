"""Data over a framed connection, in both directions, with back-pressure."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from twisted.internet.defer import Deferred, DeferredSemaphore
from twisted.internet.interfaces import IPushProducer
from twisted.internet.protocol import connectionDone
from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThread
from twisted.python.failure import Failure
from zope.interface import implementer

from bitdew import limits
from bitdew.data.names import DataChunk
from bitdew.store.disk import Store
from bitdew.store.items import CorruptError
from bitdew.store.spans import Span, open_spans
from bitdew.wire.framing import Framed, ProtocolError
from bitdew.wire.messages import End, Get, Missing, Stop
from bitdew.wire.pacing import Bandwidth, Meter

_BYTES_PER_TURN = 2 * limits.MIB
_PROOF_ALLOWANCE = 512
_PARALLEL_DOWNLOADS = 16

Export = tuple[bytes, Span]


class Unavailable(Exception):
    """The peer would not or could not give the data."""


class WrongBytes(Unavailable):
    pass


class _Download:
    def __init__(self, path: Path, limit: int) -> None:
        self.file = path.open("ab")
        self.offset = self.file.tell()
        self.room = limit - self.offset
        self.size = self.offset
        self.done: Deferred[None] = Deferred()


async def admit(store: Store, path: Path, data_id: str) -> None:
    if path.stat().st_size > limits.MIB:
        await deferToThread(store.admit, path, data_id)
    else:
        store.admit(path, data_id)


@contextmanager
def after(reactor: Any, seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Do something if the block is still running then."""
    timer = reactor.callLater(seconds, action)
    try:
        yield
    finally:
        if timer.active():
            timer.cancel()


def _pieces(export: Export | None, request: Get, meter: Meter) -> Iterator[bytes]:
    if export:
        proof, span = export
        skipped = min(span.length, max(0, request.offset - len(proof)))
        proof, length = proof[request.offset :][: request.length], span.length - skipped
        if request.length:
            length = min(length, request.length - len(proof))
        with open_spans(Span(span.path, span.start + skipped, length)) as stream:
            piece = proof + stream.read(meter.piece)
            while piece:
                yield piece
                piece = stream.read(meter.piece)


def _refusal() -> Iterator[bytes]:
    raise Unavailable
    yield


@implementer(IPushProducer)
class Link(Framed):
    patience: float = 4
    """For how many beats the peer may owe data and send none."""

    def __init__(self, reactor: Any, store: Store, bandwidth: Bandwidth | None = None) -> None:
        super().__init__(reactor)
        self.store = store
        self.bandwidth = bandwidth or Bandwidth()
        self._receiving = 0
        self._downloads: dict[int, _Download] = {}
        self._streams = count()
        self._turns = DeferredSemaphore(_PARALLEL_DOWNLOADS)
        self._asked: set[int] = set()
        self._uploads: OrderedDict[int, Iterator[bytes]] = OrderedDict()
        self._idle_beats = 0
        self._backlog = 0
        self._when_writable: list[Callable[[], None]] = []
        self._paused = False
        self._next_turn: Any = None

    async def provide(self, request: Get) -> Export | None:
        """What to send the peer; None if it shares our store and need only look."""
        raise NotImplementedError

    def handle(self, message: Any) -> None:
        raise NotImplementedError

    @property
    def transferring(self) -> bool:
        return bool(self._receiving or self._asked)

    @property
    def writable(self) -> bool:
        return self.open and not self._paused

    def send_bytes(self, stream: int, body: bytes) -> None:
        self._backlog = self._backlog + len(body) if self._paused else 0
        if self._backlog > limits.BACKLOG_BYTES and self.open:
            self.parting = "it asks for more than it reads"
            self.abort()
        super().send_bytes(stream, body)

    def when_writable(self, action: Callable[[], None]) -> None:
        if self._paused and self.open:
            self._when_writable.append(action)
        else:
            action()

    async def download(self, chunk: DataChunk, ticket: bytes = b"", *, resume: bool = True) -> None:
        """Get data into the store. An OSError is this side's fault, Unavailable the peer's.

        With `resume`, what has arrived is kept for the next attempt, from whichever source.
        """
        path = self.store.partial(chunk.id) if resume else self.store.temporary()
        try:
            while True:
                resumed = await self.receive(chunk, path, ticket)
                try:
                    return await admit(self.store, path, chunk.id)
                except CorruptError as error:
                    if not resumed:  # else an earlier source may be to blame: start again
                        raise WrongBytes(str(error)) from None
        except BaseException as error:
            if not (
                resume and isinstance(error, Unavailable) and path.exists() and path.stat().st_size
            ):
                path.unlink(missing_ok=True)
            raise

    async def receive(self, chunk: DataChunk, path: Path, ticket: bytes = b"") -> bool:
        """Add the rest of the data to a file. Says whether the file held some already."""
        await self._turns.acquire()
        self._receiving += 1
        meter, resumed = self.bandwidth.down, None
        try:
            while True:
                # Under a limit it asks for a piece at a time. Reading slowly would delay messages.
                length = meter.piece if meter.rate else None
                download = await self._receive_once(chunk, path, ticket, length)
                resumed = download.offset > 0 if resumed is None else resumed
                arrived = download.size - download.offset
                if pause := meter.charge(arrived):
                    await deferLater(self.reactor, pause)
                if arrived != length:
                    return resumed
        finally:
            self._receiving -= 1
            self.reactor.callLater(0, self._turns.release)  # a long queue would recurse

    async def _receive_once(
        self, chunk: DataChunk, path: Path, ticket: bytes, length: int | None
    ) -> _Download:
        if not self.open:
            raise Unavailable(self.parting)
        stream = next(self._streams) % 0xFFFFFFFF + 1
        download = self._downloads[stream] = _Download(path, chunk.size + _PROOF_ALLOWANCE)
        download.room = min(download.room, length or download.room)
        try:
            self.send(Get(stream, chunk.id, download.offset, ticket, length))
            with download.file:
                await download.done
            return download
        finally:
            if self._downloads.pop(stream, None):
                self.send(Stop(stream))

    def beat(self) -> None:
        self._idle_beats = self._idle_beats + 1 if self._downloads else 0
        if self._idle_beats > self.patience:
            for stream in list(self._downloads):
                self.send(Stop(stream))
                self._finish(stream, Unavailable("the transfer stalled"))

    def connectionMade(self) -> None:
        super().connectionMade()
        self.transport.registerProducer(self, True)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        super().connectionLost(reason)
        self.stopProducing()
        for stream in list(self._downloads):
            self._finish(stream, Unavailable(self.parting))

    def message_received(self, message: Any) -> None:
        match message:
            case Get() if self.greeted:
                if message.stream in self._asked or len(self._asked) >= limits.TRANSFERS_PER_PEER:
                    raise ProtocolError(f"more than {limits.TRANSFERS_PER_PEER} transfers at once")
                self._asked.add(message.stream)
                Deferred.fromCoroutine(self._serve(message))
            case End():
                self._finish(message.stream, None)
            case Missing():
                self._finish(message.stream, Unavailable("the peer does not have it"))
            case Stop():
                self._asked.discard(message.stream)
                self._uploads.pop(message.stream, None)
            case _:
                self.handle(message)

    def bytes_received(self, stream: int, content: memoryview) -> None:
        if not self.greeted:
            raise ProtocolError("data before the greeting")
        if download := self._downloads.get(stream):
            self._idle_beats = 0
            download.room -= len(content)
            download.size += len(content)
            if download.room < 0:
                raise ProtocolError("more bytes than the data has")
            try:
                download.file.write(content)
            except OSError as error:
                download.done.errback(error)

    def pauseProducing(self) -> None:
        self._paused = True

    def resumeProducing(self) -> None:
        self._paused = False
        self._pump_soon()
        self._flush_waiting()

    def stopProducing(self) -> None:
        self._uploads.clear()
        self._flush_waiting()
        if self._next_turn:
            self._next_turn.cancel()
            self._next_turn = None

    def _flush_waiting(self) -> None:
        waiting, self._when_writable = self._when_writable, []
        for action in waiting:
            action()

    def _finish(self, stream: int, error: Exception | None) -> None:
        if download := self._downloads.pop(stream, None):
            if error:
                download.done.errback(error)
            else:
                download.done.callback(None)

    async def _serve(self, request: Get) -> None:
        try:
            pieces = _pieces(await self.provide(request), request, self.bandwidth.up)
        except (Unavailable, OSError, CorruptError):
            pieces = _refusal()
        if self.open and request.stream in self._asked:
            self._uploads[request.stream] = pieces
            self._pump_soon()

    def _pump_soon(self) -> None:
        if self._uploads and self.open and not self._paused and not self._next_turn:
            self._next_turn = self.reactor.callLater(0, self._pump)

    def _pump(self) -> None:
        self._next_turn = None
        budget = _BYTES_PER_TURN
        while self._uploads and not self._paused and budget > 0:
            stream, pieces = next(iter(self._uploads.items()))
            try:
                piece = next(pieces, b"")
                ending: End | Missing = End(stream)
            except (Unavailable, OSError):
                piece, ending = b"", Missing(stream)
            if piece:
                budget -= len(piece)
                self._uploads.move_to_end(stream)
                self.send_bytes(stream, piece)
                if (pause := self.bandwidth.up.charge(len(piece))) and self.open:
                    if self._next_turn:
                        self._next_turn.cancel()
                    self._next_turn = self.reactor.callLater(pause, self._pump)
                    return
            else:
                del self._uploads[stream]
                self._asked.discard(stream)
                self.send(ending)
        self._pump_soon()
