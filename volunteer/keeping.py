"""The agent's store, kept as the master asks: fetch, evict, prove, and say what is there."""

import shutil
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.threads import deferToThread
from twisted.logger import Logger

from bitdew import limits
from bitdew.data.names import DataChunk, part_of
from bitdew.environments.cache import Cache
from bitdew.store.disk import Store
from bitdew.wire import messages as m
from bitdew.wire.gathering import Gatherer
from bitdew.wire.transfers import Link, Unavailable
from volunteer.fetching import Fetcher
from volunteer.slices import Slices

_LEAVE_FREE_BYTES = 2048 * limits.MIB

log = Logger()


class Keeper:
    def __init__(self, store: Store, disk: int | None, *, shared: bool) -> None:
        """A `shared` store is the master's, which fills and tidies it itself."""
        self.store = store
        self.shared = shared
        self.gatherer = Gatherer(store, self._download)
        self.slices = Slices(None if shared else store)
        self.cache: Cache | None = None  # shares the disk limit, and makes way for the store
        self._trimming = False
        self._disk = disk
        self._accepting = True
        self._to_keep: set[str] = set()
        self._link: Link | None = None
        self._fetcher: Fetcher | None = None
        if not shared:
            store.sweep()

    def connected(self, link: Link, fetcher: Fetcher | None) -> None:
        self._link, self._fetcher = link, fetcher
        for page in m.pages([] if self.shared else list(self.store.inventory())):
            link.send(m.Have(page))
        self.report_room()

    def disconnected(self) -> None:
        fetcher, self._link, self._fetcher = self._fetcher, None, None
        if fetcher:
            fetcher.close()

    def set_room(self, disk: int, *, accepting: bool) -> None:
        if (disk, accepting) != (self._disk, self._accepting):
            self._disk, self._accepting = disk, accepting
            self.report_room()

    def report_room(self) -> None:
        free = shutil.disk_usage(self.store.root).free - _LEAVE_FREE_BYTES
        if self._disk is not None:
            free = min(
                free, self._disk - self.store.size() - (self.cache.held if self.cache else 0)
            )
        crowded = self._disk is not None and self.store.size() > self._disk
        self._send(m.Room(max(0, free) * self._accepting, self._disk if crowded else None))
        self.store.drop_stale_partials()
        self._trim_cache()

    def handle(self, message: Any) -> None:
        match message:
            case m.Fetch():
                self.slices.hold(message.job, message.chunks)
                for chunk in message.chunks:
                    Deferred.fromCoroutine(self._keep(chunk))
            case m.Evict():
                for data_id in message.ids:
                    self.store.remove(data_id)
            case m.Located() if self._fetcher:
                self._fetcher.located(message)
            case m.Prove():
                Deferred.fromCoroutine(self._prove(message))

    def _trim_cache(self) -> None:
        if self.cache and self.cache.root.exists() and not self._trimming:
            self._trimming = True
            trimming = deferToThread(self.cache.trim)
            trimming.addErrback(lambda failure: log.failure("could not trim the cache", failure))
            trimming.addCallback(lambda _: setattr(self, "_trimming", False))

    def _send(self, message: m.Message) -> None:
        if self._link:
            self._link.send(message)

    async def _prove(self, challenge: m.Prove) -> None:
        try:
            digest = await deferToThread(self.store.prove, challenge.id, challenge.nonce)
        except OSError:
            digest = b""
        self._send(m.Proof(challenge.nonce, digest))

    async def _keep(self, chunk: DataChunk) -> None:
        if part_of(chunk.id) is not None:
            self.gatherer.obtain(chunk).addErrback(lambda _: None)  # its fold will try again
            return
        self._to_keep.add(chunk.id)
        try:
            await self.gatherer.obtain(chunk)
        except (Unavailable, OSError):
            self._send(m.Lack([chunk.id]))
        else:
            self._send(m.Have([chunk.id]))
        self._to_keep.discard(chunk.id)

    async def _download(self, chunk: DataChunk) -> None:
        if self._fetcher:
            await self._fetcher.fetch(chunk)
        elif self._link:
            path = self.store.temporary()
            try:
                await self._link.receive(chunk, path)
            finally:
                path.unlink(missing_ok=True)
        else:
            raise Unavailable("not connected")
        if self.cache and self.cache.size > self.cache.held and chunk.size > limits.INLINE_BYTES:
            self._trim_cache()
        if part_of(chunk.id) is not None:
            self.slices.remove_if_unused(chunk.id)
        elif chunk.id not in self._to_keep:
            self._send(m.Have([chunk.id]))
