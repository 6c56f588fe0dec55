"""Moves chunks between a client and its master: by file on the master's machine, else by HTTPS."""

import os
import secrets
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from bitdew import limits
from bitdew.blobs.tree import Extent
from bitdew.client import homes
from bitdew.client.api import Api
from bitdew.data.errors import from_disk
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError, Unreachable
from bitdew.store import items
from bitdew.store.disk import Store
from bitdew.store.spans import Span
from bitdew.wire.api import Offer
from bitdew.wire.credentials import Login
from bitdew.wire.files import PAGE

_BATCH_BYTES = 8 * limits.MIB
_READERS = 2
_SENDERS = 5
_RENEWAL_SECONDS = 600.0
_FIRST_PAUSE_SECONDS = 0.05
_LAST_PAUSE_SECONDS = 1.0

T = TypeVar("T")


def _dial(login: Login) -> Api:
    return Api(login.address, login.pin, login.token, nearby=bool(login.store))


class Transport:
    def __init__(self, login: Login, patience: float = 0) -> None:
        """`patience` is how many seconds `call` waits for a master that does not answer."""
        self.api = _dial(login)
        self.login = login
        self.pin = login.pin
        self.durable = not login.temporary
        self._patience = patience
        # Files that another user wrote into the store could not be removed by the master.
        root = Path(login.store) if login.store else None
        mine = root and root.exists() and (os.name != "posix" or root.stat().st_uid == os.getuid())
        self.store = Store(root) if root and mine else None

    def call(self, method: str, path: str, answer: type[T], body: object = None) -> T:
        """For a call that may safely be made twice."""
        return self.patiently(lambda: self.api.call(method, path, answer, body))

    def patiently(self, action: Callable[[], T]) -> T:
        deadline, pause = None, _FIRST_PAUSE_SECONDS
        while True:
            try:
                return action()
            except Unreachable:
                deadline = deadline or time.monotonic() + self._patience
                if time.monotonic() >= deadline:
                    raise
            time.sleep(pause)
            pause = min(2 * pause, _LAST_PAUSE_SECONDS)
            with suppress(BitdewError):  # a restarted master may have another port
                login = homes.current_login()
                if login.token == self.login.token and login.address != self.api.address:
                    self.api = _dial(login)

    @contextmanager
    def uploading(self) -> Iterator["Upload"]:
        upload = Upload(self)
        try:
            yield upload
            upload.finish()
        except BaseException:
            upload.abandon()
            raise

    def read_ahead(self, chunks: Iterable[DataChunk]) -> Iterator[bytes]:
        """Each chunk's checked bytes, in order, while the next few are fetched."""
        return _ahead(partial(self._read, chunk) for chunk in chunks)

    def read(self, extents: Iterable[Extent]) -> Iterator[bytes]:
        """The extents' bytes end to end, in pieces of any size. Small ones share a request."""
        return _ahead(self._requests(extents))

    def _requests(self, extents: Iterable[Extent]) -> Iterator[Callable[[], bytes]]:
        batch: list[Extent] = []
        size = 0
        for extent in extents:
            large = extent.length > limits.INLINE_BYTES
            if batch and (large or size + extent.length > _BATCH_BYTES or len(batch) == PAGE):
                yield partial(self._read_parts, batch)
                batch, size = [], 0
            if large and extent.chunk is None:
                for start in range(0, extent.length, _BATCH_BYTES):
                    yield partial(bytes, min(_BATCH_BYTES, extent.length - start))
            elif large and extent.chunk and extent.whole:
                yield partial(self._read, extent.chunk)
            else:
                batch.append(extent)
                size += extent.length
        if batch:
            yield partial(self._read_parts, batch)

    def _read_parts(self, extents: list[Extent]) -> bytes:
        """A part has no hash: the master checks the chunk that it takes it from."""
        content = self.call("POST", "/ranges", bytes, extents)
        if len(content) != sum(extent.length for extent in extents):
            raise BitdewError("the master's copy of a chunk is cut short")
        return content

    def _read(self, chunk: DataChunk) -> bytes:
        if self.store:
            with suppress(FileNotFoundError):
                if DataChunk.of(content := self.store.path(chunk.id).read_bytes()) == chunk:
                    return content
        # The master checks its copy, and replaces a bad one, before it answers.
        content = self.patiently(lambda: self.api.read(f"/data/{chunk.id}"))
        if DataChunk.of(content) != chunk:
            raise BitdewError(f"the master sent wrong bytes for the chunk {chunk.id}")
        return content

    @contextmanager
    def opened(self, chunk: DataChunk) -> Iterator[Span]:
        """The chunk in a local file, checked against its name."""
        with tempfile.TemporaryDirectory(prefix="bitdew-") as folder:
            if self.store and self.store.has(chunk.id):
                path = self.store.path(chunk.id)
            else:
                path = Path(folder, "chunk")
                self.api.download(f"/data/{chunk.id}", path)
            try:
                items.verify(path, chunk.id)
            except items.CorruptError as error:
                raise BitdewError(f"the master's copy of the output is damaged: {error}") from None
            yield Span(str(path), 0, path.stat().st_size)


def _ahead(fetches: Iterator[Callable[[], bytes]]) -> Iterator[bytes]:
    first = list(islice(fetches, 2))
    if len(first) < 2:  # not worth a thread
        yield from (fetch() for fetch in first)
        return
    with ThreadPoolExecutor(_READERS) as readers:
        pending: deque[Future[bytes]] = deque()
        for fetch in chain(first, fetches):
            pending.append(readers.submit(fetch))
            if len(pending) > _READERS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class Upload:
    """Sends a few batches while the caller cuts the next."""

    def __init__(self, transport: Transport) -> None:
        self.name = secrets.token_hex(8)
        self._transport = transport
        self._sender = ThreadPoolExecutor(_SENDERS)
        self._batch: dict[DataChunk, bytes | memoryview] = {}
        self._batch_bytes = 0
        self._under_way: deque[Future[None]] = deque()
        self._begun = False
        self._ended = threading.Event()

    def keep(self, content: bytes | memoryview) -> DataChunk:
        chunk = DataChunk.of(content)
        self._batch[chunk] = content
        self._batch_bytes += len(content)
        if 2 * self._batch_bytes > _BATCH_BYTES or len(self._batch) >= PAGE:
            self._hand_over()
        return chunk

    def take_riders(self) -> list[bytes]:
        """What is left to send, if it is so little that it can go with the call that uses it."""
        if self._batch_bytes > limits.INLINE_BYTES:
            return []
        riders, self._batch, self._batch_bytes = self._batch, {}, 0
        return [bytes(content) for content in riders.values()]

    def finish(self) -> None:
        if self._batch:
            self._begun = True
            self._send(self._batch)
            self._batch, self._batch_bytes = {}, 0
        while self._under_way:
            self._under_way.popleft().result()
        self._ended.set()
        self._sender.shutdown(wait=False)

    def abandon(self) -> None:
        self._ended.set()
        self._sender.shutdown(cancel_futures=True)
        with suppress(BitdewError):
            self.release()

    def release(self) -> None:
        """Let the master drop what nothing else has come to refer to."""
        if self._begun:
            self._transport.api.send("DELETE", f"/uploads/{self.name}")

    def _hand_over(self) -> None:
        if len(self._under_way) >= _SENDERS:
            self._under_way.popleft().result()
        if not self._begun:
            threading.Thread(target=self._renew, daemon=True).start()
        self._begun = True
        self._under_way.append(self._sender.submit(self._send, self._batch))
        self._batch, self._batch_bytes = {}, 0

    def _renew(self) -> None:
        """A file may be open for days, and the master drops an upload after a silent hour."""
        while not self._ended.wait(_RENEWAL_SECONDS):
            with suppress(BitdewError):
                self._transport.api.call("POST", "/offers", list[str], Offer(self.name, []))

    def _send(self, batch: dict[DataChunk, bytes | memoryview]) -> None:
        transport = self._transport
        lacking = set(transport.call("POST", "/offers", list[str], Offer(self.name, list(batch))))
        wanted = {chunk.id: content for chunk, content in batch.items() if chunk.id in lacking}
        if transport.store:
            try:
                for data_id, content in wanted.items():
                    transport.store.add([content], data_id, transport.durable)
            except OSError as error:
                raise from_disk(error) from None
        elif wanted:
            transport.patiently(lambda: transport.api.upload(self.name, list(wanted.values())))
