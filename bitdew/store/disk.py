"""A folder of verified data. A file has its name only once it is whole and checked."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from bitdew.data import names
from bitdew.store import items
from bitdew.store.spans import Span


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._incoming = root / "incoming"
        self._incoming.mkdir(parents=True, exist_ok=True)

    def temporary(self) -> Path:
        """A fresh path on the store's file system, to fill and then `admit`."""
        return self._incoming / secrets.token_hex(12)

    def admit(self, path: Path, data_id: str) -> None:
        """Move a file in if it is what `data_id` names. It is gone from `path` either way."""
        try:
            items.verify(path, data_id)
            self._install(path, data_id)
        finally:
            path.unlink(missing_ok=True)

    def put(self, content: bytes, data_id: str) -> None:
        path = self.temporary()
        try:
            path.write_bytes(content)
            self.admit(path, data_id)
        finally:
            path.unlink(missing_ok=True)

    def has(self, data_id: str) -> bool:
        return self.path(names.whole(data_id)).exists() or self.path(data_id).exists()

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
        if names.is_item(data_id):
            shutil.rmtree(self._slices(data_id), ignore_errors=True)
        elif names.part_of(data_id) is not None:
            with suppress(OSError):  # it holds other slices
                self._slices(data_id).rmdir()

    def inventory(self) -> Iterator[str]:
        """The names of all whole data."""
        return (path.name for path in self.root.glob("??/*") if names.is_valid(path.name))

    def sweep(self) -> None:
        """Remove what an earlier process left that nothing accounts for."""
        for folder in [self._incoming, *self.root.glob("??/*.slices")]:
            shutil.rmtree(folder, ignore_errors=True)
        self._incoming.mkdir(exist_ok=True)

    def sync(self, data_ids: Iterable[str]) -> None:
        """Make data survive a power cut."""
        paths = {self.path(data_id) for data_id in data_ids}
        folders = {self.root, *(path.parent for path in paths)} if os.name == "posix" else set()
        for path in (*paths, *folders):
            descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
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

    def _install(self, path: Path, data_id: str) -> None:
        target = self.path(data_id)
        if not target.exists():  # replacing a synced copy would make it unsynced again
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
