"""Moves chunks between a client and its master: by file on the master's machine, else by HTTPS."""

import os
import secrets
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from bitdew import limits
from bitdew.client.api import Api
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError
from bitdew.store import items
from bitdew.store.disk import Store
from bitdew.store.spans import Span
from bitdew.wire.api import Offer
from bitdew.wire.credentials import Login

_BATCH_BYTES = 4 * limits.MIB
_BATCH_CHUNKS = 2000
_READERS = 2
_SENDERS = 3


class Transport:
    def __init__(self, login: Login) -> None:
        self.api = Api(login.address, login.pin, login.token, nearby=bool(login.store))
        self.pin = login.pin
        self.durable = not login.temporary
        # Files that another user wrote into the store could not be removed by the master.
        root = Path(login.store) if login.store else None
        mine = root and root.exists() and (os.name != "posix" or root.stat().st_uid == os.getuid())
        self.store = Store(root) if root and mine else None

    @contextmanager
    def uploading(self) -> Iterator["Upload"]:
        with ThreadPoolExecutor(_SENDERS) as sender:
            upload = Upload(self, sender)
            try:
                yield upload
                upload.finish()
            except BaseException:
                sender.shutdown()
                with suppress(BitdewError):
                    upload.release()
                raise

    def read_ahead(self, chunks: Iterable[DataChunk]) -> Iterator[bytes]:
        """Each chunk's checked bytes, in order, while the next few are fetched."""
        with ThreadPoolExecutor(_READERS) as readers:
            pending: deque[Future[bytes]] = deque()
            for chunk in chunks:
                pending.append(readers.submit(self._read, chunk))
                if len(pending) > _READERS:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def _read(self, chunk: DataChunk) -> bytes:
        if self.store:
            with suppress(FileNotFoundError):
                if DataChunk.of(content := self.store.path(chunk.id).read_bytes()) == chunk:
                    return content
        # The master checks its copy, and replaces a bad one, before it answers.
        if DataChunk.of(content := self.api.read(f"/data/{chunk.id}")) != chunk:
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


class Upload:
    """Sends a few batches while the caller cuts the next."""

    def __init__(self, transport: Transport, sender: ThreadPoolExecutor) -> None:
        self._transport = transport
        self._sender = sender
        self._name = secrets.token_hex(8)
        self._batch: dict[DataChunk, bytes] = {}
        self._batch_bytes = 0
        self._under_way: deque[Future[None]] = deque()

    def keep(self, content: bytes) -> DataChunk:
        chunk = DataChunk.of(content)
        self._batch[chunk] = content
        self._batch_bytes += len(content)
        if self._batch_bytes >= _BATCH_BYTES or len(self._batch) >= _BATCH_CHUNKS:
            self._hand_over()
        return chunk

    def finish(self) -> None:
        self._hand_over()
        while self._under_way:
            self._under_way.popleft().result()

    def release(self) -> None:
        """Let the master drop what nothing else has come to refer to."""
        self._transport.api.send("DELETE", f"/uploads/{self._name}")

    def _hand_over(self) -> None:
        if len(self._under_way) >= _SENDERS:
            self._under_way.popleft().result()
        self._under_way.append(self._sender.submit(self._send, self._batch))
        self._batch, self._batch_bytes = {}, 0

    def _send(self, batch: dict[DataChunk, bytes]) -> None:
        api, store = self._transport.api, self._transport.store
        lacking = set(api.call("POST", "/offers", list[str], Offer(self._name, list(batch))))
        wanted = {chunk.id: content for chunk, content in batch.items() if chunk.id in lacking}
        if store:
            for data_id, content in wanted.items():
                store.add([content], data_id, self._transport.durable)
        elif wanted:
            api.upload(self._name, list(wanted.values()))
