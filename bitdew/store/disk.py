"""A folder of verified data. A file has its name only once it is whole and checked."""

import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from bitdew.data import names
from bitdew.store import items
from bitdew.store.spans import Span, hash_span

_TRUST_SECONDS = 600
_REMEMBERED_CHECKS = 100_000
_PARTIAL_SECONDS = 3600
_RECOUNT_SECONDS = 60
_SYNCED_AT_ONCE_BYTES = 2 << 20


def _sync_early(path: Path) -> None:
    """Let the disk work while more arrives, so that `sync` has little left to wait for."""
    with path.open("r+b", buffering=0) as file:
        if file.seek(0, os.SEEK_END) >= _SYNCED_AT_ONCE_BYTES:
            os.fsync(file.fileno())
        elif hasattr(os, "posix_fadvise"):  # this only starts the writing
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


_FEW_FILES = 4
_SYNCING_THREADS = 32


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._incoming = root / "incoming"
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._incoming.mkdir(exist_ok=True)
        self._checked: dict[str, tuple[int, float]] = {}  # the file's date, and when
        self._slice_spans: dict[str, Span] = {}  # a fold asks for hundreds at once
        self._prefix = os.path.join(root, "")
        self._size = 0
        self._size_until = 0.0

    def temporary(self) -> Path:
        """A fresh path on the store's file system, to fill and then `admit`."""
        return self._incoming / secrets.token_hex(12)

    def partial(self, data_id: str) -> Path:
        """Where a download builds up, so that another attempt can go on from there."""
        self.path(data_id)
        return self._incoming / f"{data_id}.part"

    def drop_stale_partials(self) -> None:
        for path in self._incoming.glob("*.part"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _PARTIAL_SECONDS:
                    path.unlink()

    def admit(self, path: Path, data_id: str) -> None:
        """Move a file in if it is what `data_id` names. It is gone from `path` either way."""
        try:
            items.verify(path, data_id)
            self._install(path, data_id)
        finally:
            path.unlink(missing_ok=True)

    def put(self, content: bytes, data_id: str) -> None:
        if len(data_id) > 64:
            with self._written([content]) as path:
                self.admit(path, data_id)
        elif names.DataChunk.of(content).id != data_id:
            raise items.CorruptError(f"the bytes do not match {data_id}")
        elif not self.has_intact(data_id):
            self.add([content], data_id, False)

    def add(self, pieces: Iterable[bytes | memoryview], data_id: str, to_sync: bool) -> None:
        """Like `put`, for bytes whose name the caller has just computed."""
        with self._written(pieces) as path:
            if to_sync:
                _sync_early(path)
            self._install(path, data_id)

    def has(self, data_id: str) -> bool:
        if os.path.exists(self._file(data_id)):
            return True
        return names.part_of(data_id) is not None and self.has(names.whole(data_id))

    def has_intact(self, data_id: str, *, recheck: bool = False) -> bool:
        """Like `has`, but data that was not checked lately is checked, and removed if rotten."""
        file = self._file(data_id)
        if names.part_of(data_id) is not None:  # by itself, it lives only as long as a job
            return os.path.exists(file) or self.has_intact(names.whole(data_id), recheck=recheck)
        try:
            changed = os.stat(file).st_mtime_ns
            written, checked = self._checked.get(data_id, (0, 0.0))
            if recheck or written != changed or time.monotonic() - checked > _TRUST_SECONDS:
                items.verify(Path(file), data_id)
                self._note_checked(data_id, changed)
        except FileNotFoundError:
            return False
        except items.CorruptError:
            self.remove(data_id)
            return False
        return True

    def prove(self, data_id: str, nonce: bytes) -> bytes:
        """What only a holder of the chunk can say; nothing if it is not here."""
        if not self.has_intact(data_id, recheck=True):
            return b""
        self.sync([data_id])  # on this answer, others may let go of their copies
        return hash_span(self.locate(data_id), nonce)

    def locate(self, data_id: str) -> Span:
        """Where the data's own bytes are. Raises OSError or CorruptError if they are not."""
        if span := self._slice_spans.get(data_id):
            return span
        file, part = self._file(names.whole(data_id)), names.part_of(data_id)
        if part is None:
            return Span(file, 0, os.stat(file).st_size)
        if os.path.exists(file):
            return items.cached_index(Path(file)).span(part)
        return items.split_slice(self.path(data_id))[1]

    def export(self, data_id: str) -> tuple[bytes, Span]:
        """What to send so that another store can admit the data: a proof, then the bytes."""
        if (part := names.part_of(data_id)) is None:
            return b"", self.locate(data_id)
        path = self.path(names.whole(data_id))
        if not path.exists():
            return items.split_slice(self.path(data_id))
        index = items.cached_index(path)
        span = index.span(part)
        return index.proof(part), span

    def remove(self, data_id: str) -> None:
        """Removing an item also removes any slices of it."""
        file = self._file(data_id)
        self._slice_spans.pop(data_id, None)
        self._checked.pop(data_id, None)
        with suppress(FileNotFoundError):
            size = os.stat(file).st_size
            os.unlink(file)
            self._size -= size
        if names.is_item(data_id):
            with suppress(FileNotFoundError):
                for part in filter(str.isdecimal, os.listdir(self._slices(data_id))):
                    self.remove(f"{data_id[:64]}.{part}")
        elif names.part_of(data_id) is not None:
            with suppress(OSError):  # it holds other slices
                os.rmdir(self._slices(data_id))

    def inventory(self) -> Iterator[str]:
        """The names of all whole data."""
        return (path.name for path in self.root.glob("??/*") if names.is_valid(path.name))

    def size(self) -> int:
        """This object's own changes count at once, and others' within a minute."""
        if time.monotonic() >= self._size_until:
            total = 0
            for path in chain(self.root.glob("??/*"), self.root.glob("??/*.slices/*")):
                with suppress(FileNotFoundError):
                    total += path.stat().st_size if path.suffix != ".slices" else 0
            self._size, self._size_until = total, time.monotonic() + _RECOUNT_SECONDS
        return max(0, self._size)

    def sweep(self) -> None:
        """Remove what an earlier process left that nothing accounts for."""
        for folder in [self._incoming, *self.root.glob("??/*.slices")]:
            shutil.rmtree(folder, ignore_errors=True)
        self._incoming.mkdir(exist_ok=True)
        self._slice_spans.clear()
        self._size_until = 0.0

    def sync(self, data_ids: Iterable[str]) -> None:
        """Make data survive a power cut."""
        paths = {path for data_id in data_ids if (path := self.path(data_id)).exists()}
        folders = {self.root, *(path.parent for path in paths)} if os.name == "posix" else set()
        if len(paths) <= _FEW_FILES:
            for path in (*paths, *folders):
                _sync(path)
        else:  # the file system serves all who are waiting with one flush
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(_SYNCING_THREADS) as threads:
                list(threads.map(_sync, (*paths, *folders)))

    def path(self, data_id: str) -> Path:
        return Path(self._file(data_id))

    def _file(self, data_id: str) -> str:
        """As a string: pathlib would take longer than the file system does."""
        if not names.is_valid(data_id):
            raise items.CorruptError(f"{data_id!r} is not the name of any data")
        if (part := names.part_of(data_id)) is not None:
            return f"{self._slices(data_id)}{os.sep}{part}"
        return f"{self._prefix}{data_id[:2]}{os.sep}{data_id}"

    def _slices(self, data_id: str) -> str:
        return f"{self._prefix}{data_id[:2]}{os.sep}{data_id[:64]}.slices"

    def _note_checked(self, data_id: str, changed: int) -> None:
        if len(self._checked) > _REMEMBERED_CHECKS:
            self._checked.clear()
        self._checked[data_id] = changed, time.monotonic()

    @contextmanager
    def _written(self, pieces: Iterable[bytes | memoryview]) -> Iterator[Path]:
        """The caller moves the file away, or raises."""
        path = self.temporary()
        try:
            with open(path, "wb") as file:
                file.writelines(pieces)
            yield path
        except BaseException:
            path.unlink(missing_ok=True)
            raise

    def _install(self, path: Path, data_id: str) -> None:
        target = self._file(data_id)
        if os.path.exists(target) and self.has_intact(data_id):
            path.unlink()  # replacing a synced copy would make it unsynced again
            return
        status, sliced = path.stat(), names.part_of(data_id) is not None
        if sliced or not os.path.isdir(os.path.dirname(target)):
            os.makedirs(os.path.dirname(target), exist_ok=True)
        path.replace(target)
        self._size += status.st_size
        if sliced:
            self._slice_spans[data_id] = items.split_slice(Path(target))[1]
        else:
            self._note_checked(data_id, status.st_mtime_ns)


def _sync(path: Path) -> None:
    with suppress(FileNotFoundError):
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
