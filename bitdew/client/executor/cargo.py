"""Large functions and arguments travel as chunks. One that is used again is uploaded only once."""

import pickle
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from bitdew import limits
from bitdew.client.executor.batching import Call
from bitdew.client.executor.interning import Large, Pickled
from bitdew.client.transport import Transport, Upload
from bitdew.data.names import DataChunk
from bitdew.jobs.spec import Piece, Split

_IDLE_BYTES = 64 * limits.MIB
_FRESH_SECONDS = 1800  # the master keeps an upload for an hour


@dataclass
class _Stowed:
    uploaded: Future[tuple[Upload, tuple[DataChunk, ...]]]
    since: float
    users: int = 0


@dataclass
class Load:
    inline: bytes
    large: list[Large]


class Cargo:
    """What one connection has uploaded."""

    def __init__(
        self, transport: Transport, porters: ThreadPoolExecutor, wake: Callable[[], None]
    ) -> None:
        self._transport = transport
        self._porters = porters
        self._wake = wake
        self._stowed: dict[Large, _Stowed] = {}

    def load(self, modules: Pickled, batch: list[Call]) -> Load:
        large: dict[Large, int] = {}

        def part(content: Any) -> Any:
            return large.setdefault(content, len(large)) if type(content) is Large else content

        calls = [(part(c.function.pickled), c.function.shared, part(c.arguments)) for c in batch]
        inline = pickle.dumps((part(modules), calls))
        for content in large:
            stowed, now = self._stowed.pop(content, None), time.monotonic()
            if not stowed or (not stowed.users and now > stowed.since + _FRESH_SECONDS):
                stowed = _Stowed(self._porters.submit(self._upload, content), now)
                stowed.uploaded.add_done_callback(lambda _: self._wake())
            stowed.users += 1
            self._stowed[content] = stowed
        return Load(inline, list(large))

    def split(self, load: Load) -> Split | None:
        """None while an upload is under way. Raises what an upload did."""
        uploads = [self._stowed[content].uploaded for content in load.large]
        if not all(upload.done() for upload in uploads):
            return None
        chunks = tuple(chunk for upload in uploads for chunk in upload.result()[1])
        pieces = tuple(Piece("a call", len(content)) for content in load.large)
        return Split(chunks, pieces, inline=load.inline)

    def unload(self, load: Load) -> None:
        for content in load.large:
            self._stowed[content].users -= 1
        if load.large:
            self.trim(_IDLE_BYTES)

    def trim(self, room: int) -> None:
        """Of what no batch uses, the latest stays while it fits."""
        for content, stowed in reversed(list(self._stowed.items())):
            room -= 0 if stowed.users else len(content)
            if room < 0 and not stowed.users:
                self._porters.submit(_release, self._stowed.pop(content))

    def _upload(self, content: Large) -> tuple[Upload, tuple[DataChunk, ...]]:
        with self._transport.uploading() as upload:
            return upload, tuple(map(upload.keep, content.chunks()))


def _release(stowed: _Stowed) -> None:
    """If this fails, the master lets go of the upload after a while by itself."""
    stowed.uploaded.result()[0].release()
