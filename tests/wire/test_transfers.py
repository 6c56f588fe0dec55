"""Two links over a real socket."""

import random

import pytest
import pytest_twisted
from msgspec import msgpack
from twisted.internet import reactor
from twisted.internet.defer import Deferred
from twisted.internet.endpoints import TCP4ClientEndpoint, connectProtocol
from twisted.internet.protocol import Factory
from twisted.internet.task import deferLater

from bitdew.data.names import DataChunk
from bitdew.store.disk import Store
from bitdew.wire import messages as m
from bitdew.wire.transfers import Link, Unavailable, WrongBytes

CONTENT = random.Random(2).randbytes(40_000_000)
CHUNK = DataChunk.of(CONTENT)


class End(Link):
    decoder = msgpack.Decoder(m.FromPeer)
    cut_after = None

    def connectionMade(self):
        super().connectionMade()
        self.greet(30)
        self.offsets, self.sent, self.closed = [], 0, Deferred()

    async def provide(self, request):
        self.offsets.append(request.offset)
        return self.store.export(request.id)

    def send_bytes(self, stream, body):
        self.sent += len(body)
        super().send_bytes(stream, body)

    def bytes_received(self, stream, content):
        super().bytes_received(stream, content)
        if self.cut_after is not None:
            self.abort()

    def connectionLost(self, reason):
        super().connectionLost(reason)
        self.closed.callback(None)


@pytest_twisted.async_yield_fixture()
async def connect(tmp_path):
    source, target, ends = Store(tmp_path / "source"), Store(tmp_path / "target"), []
    source.put(CONTENT, CHUNK.id)

    async def pair():
        holder = End(reactor, source)
        port = reactor.listenTCP(0, Factory.forProtocol(lambda: holder), interface="127.0.0.1")
        endpoint = TCP4ClientEndpoint(reactor, "127.0.0.1", port.getHost().port)
        reader = await connectProtocol(endpoint, End(reactor, target))
        while not holder.open:
            await deferLater(reactor, 0)
        await port.stopListening()
        ends.extend([holder, reader])
        return holder, reader

    yield pair
    for end in ends:
        if not end.closed.called:
            end.abort()
            await end.closed
    await deferLater(reactor, 0)
    assert not reactor.getDelayedCalls(), "a timer leaked"


@pytest_twisted.ensureDeferred
async def test_a_cut_download_goes_on_where_it_stopped(connect):
    _, reader = await connect()
    reader.cut_after = 1
    with pytest.raises(Unavailable):
        await reader.download(CHUNK)
    holder, reader = await connect()
    await reader.download(CHUNK)
    assert 0 < holder.offsets[0] < CHUNK.size and len(holder.offsets) == 1
    assert reader.store.path(CHUNK.id).read_bytes() == CONTENT


@pytest_twisted.ensureDeferred
async def test_a_bad_start_from_an_earlier_source_is_not_held_against_this_one(connect):
    holder, reader = await connect()
    reader.store.partial(CHUNK.id).write_bytes(b"garbage")
    await reader.download(CHUNK)
    assert holder.offsets == [7, 0] and reader.store.has(CHUNK.id)


@pytest_twisted.ensureDeferred
async def test_wrong_bytes_leave_nothing(connect):
    holder, reader = await connect()
    holder.store.path(CHUNK.id).write_bytes(CONTENT[::-1])
    with pytest.raises(WrongBytes):
        await reader.download(CHUNK)
    assert not [path for path in reader.store.root.rglob("*") if path.is_file()]


@pytest_twisted.ensureDeferred
async def test_a_slow_reader_holds_the_sender_back(connect):
    holder, reader = await connect()
    reader.transport.pauseProducing()
    download = Deferred.fromCoroutine(reader.download(CHUNK))
    for _ in range(500):
        await deferLater(reactor, 0)
    assert 0 < holder.sent < CHUNK.size / 2
    reader.transport.resumeProducing()
    await download
    assert reader.store.has(CHUNK.id)
