"""Gets data from wherever the master says it is: its source, then peers, then the master."""

from functools import partial

from twisted.internet.defer import Deferred, DeferredSemaphore
from twisted.logger import Logger

from bitdew import limits
from bitdew.data.names import DataChunk
from bitdew.store.items import CorruptError
from bitdew.wire import messages as m
from bitdew.wire import transfers
from bitdew.wire.transfers import Link, Unavailable, WrongBytes
from volunteer.options import Options
from volunteer.peers import sockets
from volunteer.peers.routes import Peers

_ORIGIN_DOWNLOADS = 4
_LATE_SECONDS = 1
_SMALL_DATA_SECONDS = 0.4

log = Logger()


class Fetcher:
    """Lives as long as one connection to the master."""

    def __init__(self, master: Link, peers: Peers, options: Options, seen_as: str) -> None:
        self._master = master
        self._peers = peers
        self._options = options
        self._seen_as = seen_as
        self._locating: dict[str, Deferred[m.Located]] = {}
        self._unasked: list[str] = []
        self._origin_turns = DeferredSemaphore(_ORIGIN_DOWNLOADS)

    async def fetch(self, chunk: DataChunk) -> None:
        # Small outputs rode to the master with their report.
        if chunk.size > limits.SMALL_BYTES:
            located = await self._locate(chunk.id)
            if located.origin and await self._from_origin(chunk, *located.origin):
                return
            for source in located.sources:
                late = partial(self._master.send, m.Late(source.card.name))
                with transfers.after(self._master.reactor, _LATE_SECONDS, late):
                    if await self._from_peer(chunk, source):
                        return
        try:
            await self._master.download(chunk)
        except WrongBytes:
            self._master.send(m.Suspect(chunk.id, m.MASTER_RELAY))
            raise

    def located(self, answer: m.Located) -> None:
        if waiter := self._locating.pop(answer.id, None):
            waiter.callback(answer)

    def close(self) -> None:
        while self._locating:
            self._locating.popitem()[1].errback(Unavailable("not connected"))

    def _locate(self, data_id: str) -> Deferred[m.Located]:
        if not self._master.open:
            raise Unavailable("not connected")
        if not self._unasked:
            self._master.reactor.callLater(0, self._ask)
        self._unasked.append(data_id)
        return self._locating.setdefault(data_id, Deferred())

    def _ask(self) -> None:
        for page in m.pages(self._unasked):
            self._master.send(m.Locate(page))
        self._unasked = []

    async def _from_peer(self, chunk: DataChunk, source: m.Source) -> bool:
        try:
            # The master can pass on a little data sooner than a hard route is found.
            patience = _SMALL_DATA_SECONDS if chunk.size <= limits.INLINE_BYTES else None
            link = await self._peers.link_to(source.card, source.relay, patience)
        except Unavailable:
            return False
        try:
            await link.download(chunk, source.ticket)
        except Unavailable as error:
            if link.open or isinstance(error, WrongBytes):
                log.warn("{peer} did not deliver: {why}", peer=source.card.name, why=str(error))
                self._master.send(m.Suspect(chunk.id, source.card.name))
            return False
        if link.via == m.MASTER_RELAY and link.store.has(chunk.id):
            self._master.send(m.Relayed(chunk.id, link.store.locate(chunk.id).length))
        return True

    async def _from_origin(self, chunk: DataChunk, url: str, start: int) -> bool:
        from bitdew.wire import origins

        store, own = self._master.store, (self._peers.local.host, self._seen_as)
        policy, path = (
            origins.SourcePolicy(self._options.source_networks, own),
            store.partial(chunk.id),
        )
        async with self._origin_turns:
            try:
                await sockets.in_background(
                    self._master.reactor,
                    origins.fetch_range,
                    *(url, start, chunk.size, path, policy, self._master.bandwidth.down),
                )
                await transfers.admit(store, path, chunk.id)
            except (origins.OriginError, CorruptError) as error:
                log.warn("the data's source did not deliver: {why}", why=str(error))
                return False
        return True
