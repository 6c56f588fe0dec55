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


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._incoming = root / "incoming"
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._incoming.mkdir(exist_ok=True)
        self._checked: dict[str, tuple[int, float]] = {}  # the file's date, and when
        self._changes = 0
        self._size = -1, 0  # after so many changes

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
        with self._written([content]) as path:
            self.admit(path, data_id)

    def add(self, pieces: Iterable[bytes | memoryview], data_id: str, to_sync: bool) -> None:
        """Like `put`, for bytes whose name the caller has just computed."""
        with self._written(pieces) as path:
            if to_sync and hasattr(os, "posix_fadvise"):
                with path.open("rb") as file:  # this starts the writing that `sync` will wait for
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._install(path, data_id)

    def has(self, data_id: str) -> bool:
        return self.path(names.whole(data_id)).exists() or self.path(data_id).exists()

    def has_intact(self, data_id: str, *, recheck: bool = False) -> bool:
        """Like `has`, but a chunk that was not checked lately is checked, and removed if rotten."""
        if len(data_id) > 64:  # items and slices live only as long as a job
            return self.has(data_id)
        path = self.path(data_id)
        try:
            written, checked = self._checked.get(data_id, (0, 0.0))
            if (
                recheck
                or written != path.stat().st_mtime_ns
                or time.monotonic() - checked > _TRUST_SECONDS
            ):
                items.verify(path, data_id)
                self._note_checked(data_id)
        except FileNotFoundError:
            return False
        except items.CorruptError:
            path.unlink(missing_ok=True)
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
        return self.export(data_id)[1]

    def export(self, data_id: str) -> tuple[bytes, Span]:
        """What to send so that another store can admit the data: a proof, then the bytes."""
        path, part = self.path(names.whole(data_id)), names.part_of(data_id)
        if part is None:
            return b"", Span(str(path), 0, path.stat().st_size)
        if not path.exists():
            return items.split_slice(self.path(data_id))
        index = items.cached_index(path)
        span = index.span(part)
        return index.proof(part), span

    def remove(self, data_id: str) -> None:
        """Removing an item also removes any slices of it."""
        self.path(data_id).unlink(missing_ok=True)
        self._changes += 1
        if names.is_item(data_id):
            shutil.rmtree(self._slices(data_id), ignore_errors=True)
        elif names.part_of(data_id) is not None:
            with suppress(OSError):  # it holds other slices
                self._slices(data_id).rmdir()

    def inventory(self) -> Iterator[str]:
        """The names of all whole data."""
        return (path.name for path in self.root.glob("??/*") if names.is_valid(path.name))

    def size(self) -> int:
        """Counted again only after this object has changed something."""
        if (changes := self._changes) != self._size[0]:
            total = 0
            for path in chain(self.root.glob("??/*"), self.root.glob("??/*.slices/*")):
                with suppress(FileNotFoundError):
                    total += path.stat().st_size if path.suffix != ".slices" else 0
            self._size = changes, total
        return self._size[1]

    def sweep(self) -> None:
        """Remove what an earlier process left that nothing accounts for."""
        for folder in [self._incoming, *self.root.glob("??/*.slices")]:
            shutil.rmtree(folder, ignore_errors=True)
        self._incoming.mkdir(exist_ok=True)

    def sync(self, data_ids: Iterable[str]) -> None:
        """Make data survive a power cut."""
        paths = {path for data_id in data_ids if (path := self.path(data_id)).exists()}
        folders = {self.root, *(path.parent for path in paths)} if os.name == "posix" else set()
        for path in (*paths, *folders):
            try:
                descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
            except FileNotFoundError:
                continue
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def path(self, data_id: str) -> Path:
        if not names.is_valid(data_id):
            raise items.CorruptError(f"{data_id!r} is not the name of any data")
        if (part := names.part_of(data_id)) is not None:
            return self._slices(data_id) / str(part)
        return self.root.joinpath(data_id[:2], data_id)

    def _slices(self, data_id: str) -> Path:
        return self.root.joinpath(data_id[:2], f"{data_id[:64]}.slices")

    def _note_checked(self, data_id: str) -> None:
        if len(self._checked) > _REMEMBERED_CHECKS:
            self._checked.clear()
        if len(data_id) == 64:
            self._checked[data_id] = self.path(data_id).stat().st_mtime_ns, time.monotonic()

    @contextmanager
    def _written(self, pieces: Iterable[bytes | memoryview]) -> Iterator[Path]:
        path = self.temporary()
        try:
            with path.open("wb") as file:
                file.writelines(pieces)
            yield path
        finally:
            path.unlink(missing_ok=True)

    def _install(self, path: Path, data_id: str) -> None:
        target = self.path(data_id)
        if not target.exists() or not self.has_intact(
            data_id
        ):  # replacing a synced copy would make it unsynced again
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
            self._changes += 1
            self._note_checked(data_id)
