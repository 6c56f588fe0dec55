"""Limits on bandwidth, between links that are joined in memory and run on a make-believe clock."""

import random

import pytest
from msgspec import msgpack
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock
from twisted.internet.testing import StringTransport

from bitdew.data.names import DataChunk
from bitdew.store import items
from bitdew.store.disk import Store
from bitdew.wire import messages as m
from bitdew.wire.pacing import Bandwidth, Meter
from bitdew.wire.transfers import Link

RATE = 100_000
STEP = 0.005


class End(Link):
    decoder = msgpack.Decoder(m.FromPeer)

    async def provide(self, request):
        return self.store.export(request.id)


def seconds_to_move(tmp_path, chunks, limited):
    """Each chunk over a link of its own, all under one limit."""
    clock, pairs = Clock(), []
    up, down = (Bandwidth(Meter(clock.seconds), Meter(clock.seconds)) for _ in range(2))
    (up.up if limited == "upload" else down.down).rate = RATE
    for _ in chunks:
        pair = End(clock, Store(tmp_path / "from"), up), End(clock, Store(tmp_path / "to"), down)
        for end in pair:
            end.makeConnection(StringTransport())
            end.greet(30)
        pairs.append(pair)
    done = []
    for (_, reader), chunk in zip(pairs, chunks, strict=True):
        Deferred.fromCoroutine(reader.download(chunk)).addBoth(done.append)
    while len(done) < len(chunks) and clock.seconds() < 100:
        for sender, receiver in [*pairs, *map(reversed, pairs)]:
            content = sender.transport.value()
            sender.transport.clear()
            if content:
                receiver.dataReceived(content)
        clock.advance(STEP)
    assert done == [None] * len(chunks) and up.up.total == down.down.total
    return clock.seconds()


@pytest.mark.parametrize("limited", ["upload", "download"])
def test_all_links_share_the_limit_and_reach_it(tmp_path, limited):
    whole_pieces = 40 * (RATE // 8 + 1)
    contents = [random.Random(size).randbytes(size) for size in (whole_pieces, 300_000, 200_000)]
    for content in contents:
        Store(tmp_path / "from").put(content, DataChunk.of(content).id)
    assert 9.5 < seconds_to_move(tmp_path, list(map(DataChunk.of, contents)), limited) < 10.5


def test_a_slice_and_its_proof_arrive_in_pieces(tmp_path):
    with (tmp_path / "item").open("wb") as file:
        writer = items.Writer(file)
        for part in range(3):
            writer.write(random.Random(part).randbytes(100_000))
            writer.end_slice()
        item = writer.finish()
    Store(tmp_path / "from").admit(tmp_path / "item", item.id)
    assert seconds_to_move(tmp_path, [item.slice(1)], "download") > 0.8
