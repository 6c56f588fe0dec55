"""File objects. Small reads are prefetched, and small writes gathered into chunks."""

import io
from collections.abc import Iterator
from types import TracebackType
from typing import Any

from bitdew import limits
from bitdew.blobs.blob import Blob
from bitdew.blobs.files import Files, as_bytes, file_path
from bitdew.blobs.snapshots import Snapshot
from bitdew.client.putting import ManifestBuilder
from bitdew.client.transport import Upload
from bitdew.data.errors import Invalid
from bitdew.wire.files import Mode

_BUFFER_BYTES = 64 * limits.KIB
_FIRST_WINDOW = 256 * limits.KIB
_LAST_WINDOW = 1024 * limits.MIB
_WINDOW_GROWTH = 8


class _Source(io.RawIOBase):
    """Asks for a longer range each time that reading goes on where the last one ended."""

    _pieces: Iterator[bytes]
    _piece: memoryview
    _piece_start: int
    _window: int

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._position = 0
        self._forget()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.snapshot.size)[whence]
        if position < 0:
            raise Invalid("cannot seek to before the start of a file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        position, wanted = self._position, len(buffer)
        if position >= self.snapshot.size or not wanted:
            return 0
        if not 0 <= position - self._piece_start < len(self._piece):
            self._fetch(position, wanted)
        start = position - self._piece_start
        taken = self._piece[start : start + wanted]
        buffer[: len(taken)] = taken
        self._position += len(taken)
        return len(taken)

    def readall(self) -> bytes:
        rest = self.snapshot.read(self._position, self.snapshot.size)
        self._position += len(rest)
        return rest

    def close(self) -> None:
        self._forget()
        self.snapshot.close()
        super().close()

    def _fetch(self, position: int, wanted: int) -> None:
        onward = bool(self._piece) and position == self._piece_start + len(self._piece)
        piece = next(self._pieces, None) if onward else None
        if piece is None:
            self._window = min(_WINDOW_GROWTH * self._window, _LAST_WINDOW) if onward else 0
            self._window = max(self._window, wanted, _FIRST_WINDOW)
            self._pieces = self.snapshot.stream(position, position + self._window)
            piece = next(self._pieces)
        self._piece_start, self._piece = position, memoryview(piece)

    def _forget(self) -> None:
        self._pieces = iter(())
        self._piece_start, self._piece, self._window = 0, memoryview(b""), 0


class Reader(io.BufferedReader):
    """One version of a file."""

    mode = "rb"

    def __init__(self, snapshot: Snapshot, path: str) -> None:
        super().__init__(_Source(snapshot), _BUFFER_BYTES)
        self.path, self.size, self.version = path, snapshot.size, snapshot.info.version


class _Patched(_Source):
    def __init__(self, files: Files, path: str) -> None:
        super().__init__(Snapshot.open(files, path))
        self._files = files
        self._blob = Blob(files, path, self.snapshot.info.chunk_size)

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self._blob.write(self._position, content)
        self._position += len(content)
        self._catch_up()
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        written = self._blob.truncate(self._position if size is None else size)
        self._catch_up()
        return written.size

    def _catch_up(self) -> None:
        self._forget()
        self.snapshot.close()
        self.snapshot = Snapshot.open(self._files, self._blob.path)


def open_for_update(files: Files, path: str) -> io.BufferedRandom:
    raw = _Patched(files, path)
    return io.BufferedRandom(raw, _FIRST_WINDOW)


class Writer(io.BufferedIOBase):
    """What is written appears all at once: at `close`, or when appending also at `flush`."""

    def __init__(
        self, files: Files, path: str, mode: Mode, chunk_size: int, start: int, *, autocommit: bool
    ) -> None:
        self.path, self.autocommit = path, autocommit
        self.mode = {Mode.APPEND: "ab", Mode.CREATE: "xb", Mode.REPLACE: "wb"}[mode]
        self._files, self._how, self._chunk_size = files, mode, chunk_size
        self._position = start
        self._draft: tuple[Upload, ManifestBuilder] | None = None
        if mode is not Mode.APPEND:
            self._begin()

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, content: Any) -> int:
        if self.closed:
            raise ValueError("write to closed file")
        if content := as_bytes(content):
            try:
                (self._draft or self._begin())[1].write(content)
            except BaseException:
                self.discard()  # or closing would publish a file with a gap
                raise
        self._position += len(content)
        return len(content)

    def flush(self) -> None:
        if self.autocommit and self._how is Mode.APPEND:
            self.commit()

    def close(self) -> None:
        try:
            if self.autocommit:
                self.commit()
        finally:
            super().close()

    def commit(self) -> None:
        if self._draft:
            (upload, builder), self._draft = self._draft, None
            try:
                builder.end_file(file_path(self.path))
                self._position = self._files.commit(self._how, builder.finish([]), upload).size
            except BaseException:
                upload.abandon()
                raise

    def discard(self) -> None:
        """Close the file without what has not appeared yet."""
        if self._draft:
            (upload, _), self._draft = self._draft, None
            upload.abandon()
        super().close()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if kind:
            self.discard()
        self.close()

    def _begin(self) -> tuple[Upload, ManifestBuilder]:
        upload = Upload(self._files.transport)
        self._draft = upload, ManifestBuilder(self._chunk_size, upload.keep)
        return self._draft
