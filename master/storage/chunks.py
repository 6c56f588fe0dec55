"""Takes a user's chunks into the master's store, and reads parts of them."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from itertools import groupby
from typing import TYPE_CHECKING

from twisted.internet.threads import deferToThread

from bitdew.blobs.tree import Extent
from bitdew.data.attributes import Attributes
from bitdew.data.errors import Invalid, Missing, Unreadable, from_disk
from bitdew.data.names import DataChunk
from bitdew.wire.transfers import Unavailable
from master.catalog.members import OPERATOR
from master.core.data.holdings import Kind
from master.core.hosts import MASTER

if TYPE_CHECKING:
    from master.hub import Hub

_UPLOAD_SECONDS = 3600.0
_CACHED_SECONDS = 3  # a volunteer's chunk is often read in several parts


def upload_key(account: str, upload: str) -> str:
    return f"upload/{account}/{upload}"


def expect(hub: "Hub", key: str, account: str, chunks: Iterable[DataChunk]) -> None:
    """Keep an upload's chunks until something refers to them."""
    attributes = Attributes(master_copy=True, lifetime=_UPLOAD_SECONDS)
    hub.placement.declare(key, account, attributes, hub.now(), Kind.RELEASED)
    hub.placement.add(key, chunks)


async def store(
    hub: "Hub", key: str, account: str, chunks: Mapping[DataChunk, Sequence[bytes | memoryview]]
) -> None:
    def add() -> None:
        for chunk, pieces in chunks.items():
            hub.store.add(pieces, chunk.id, hub.durable)

    expect(hub, key, account, chunks)
    try:
        await deferToThread(add)
    except OSError as error:
        raise from_disk(error) from None


def readable(hub: "Hub", account: str, data_id: str) -> DataChunk:
    """Knowing a digest grants nothing."""
    through = hub.placement.released_to(None if account == OPERATOR else account, data_id)
    if not through:
        raise Missing(f"the master has no data named {data_id} for you")
    return through[0].members[data_id]


@asynccontextmanager
async def at_hand(hub: "Hub", chunks: list[DataChunk], seconds: float = 0) -> AsyncIterator[None]:
    """The chunks are in the master's store, checked, and stay there for so long afterwards."""

    def let_go() -> None:
        hub.placement.take_back(MASTER, chunks)
        hub.poke()

    hub.placement.lend(MASTER, chunks)
    try:
        await hub.gatherer.obtain_all(chunks)
        yield
    except Unavailable:
        absent = next((chunk for chunk in chunks if not hub.store.has(chunk.id)), chunks[0])
        raise Unreadable(f"no host that holds the chunk {absent.id} is online") from None
    finally:
        hub.reactor.callLater(seconds, let_go)


async def read(hub: "Hub", account: str, extents: Sequence[Extent]) -> bytes:
    named = {e.chunk.id: readable(hub, account, e.chunk.id) for e in extents if e.chunk}
    if any(e.chunk and e.start + e.length > named[e.chunk.id].size for e in extents):
        raise Invalid("a range goes past the end of its chunk")
    pieces: list[bytes] = []
    async with at_hand(hub, list(named.values()), _CACHED_SECONDS):
        for chunk, group in groupby(extents, lambda extent: extent.chunk):
            if chunk is None:
                pieces += (bytes(extent.length) for extent in group)
                continue
            with hub.store.path(chunk.id).open("rb") as file:
                for extent in group:
                    file.seek(extent.start)
                    pieces.append(file.read(extent.length))
    return b"".join(pieces)
