"""Moves chunks between a client and its master: by file on the master's machine, else by HTTPS."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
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


class Transport:
    def __init__(self, login: Login) -> None:
        self.api = Api(login.address, login.pin, login.token)
        # Files that another user wrote into the store could not be removed by the master.
        root = Path(login.store) if login.store else None
        mine = root and root.exists() and (os.name != "posix" or root.stat().st_uid == os.getuid())
        self.store = Store(root) if root and mine else None

    @contextmanager
    def uploading(self) -> Iterator["Upload"]:
        with ThreadPoolExecutor(1) as sender:
            upload = Upload(self, sender)
            yield upload
            upload.finish()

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
    """Sends one batch while the caller cuts the next."""

    def __init__(self, transport: Transport, sender: ThreadPoolExecutor) -> None:
        self._transport = transport
        self._sender = sender
        self._name = secrets.token_hex(8)
        self._batch: dict[DataChunk, bytes] = {}
        self._batch_bytes = 0
        self._under_way: Future[None] | None = None

    def keep(self, content: bytes) -> DataChunk:
        chunk = DataChunk.of(content)
        self._batch[chunk] = content
        self._batch_bytes += len(content)
        if self._batch_bytes >= _BATCH_BYTES or len(self._batch) >= _BATCH_CHUNKS:
            self._hand_over()
        return chunk

    def finish(self) -> None:
        self._hand_over()
        assert self._under_way
        self._under_way.result()

    def _hand_over(self) -> None:
        if self._under_way:
            self._under_way.result()
        self._under_way = self._sender.submit(self._send, self._batch)
        self._batch, self._batch_bytes = {}, 0

    def _send(self, batch: dict[DataChunk, bytes]) -> None:
        api, store = self._transport.api, self._transport.store
        lacking = set(api.call("POST", "/offers", list[str], Offer(self._name, list(batch))))
        wanted = {chunk.id: content for chunk, content in batch.items() if chunk.id in lacking}
        if store:
            for data_id, content in wanted.items():
                store.put(content, data_id)
        elif wanted:
            api.send("POST", f"/uploads/{self._name}", list(wanted.values()))
