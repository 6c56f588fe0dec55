"""Folders that are dear to make, kept within a size. Several processes may share them.

KEY/files   the content
KEY/size    the bytes that it takes or is about to; its date is that of the last use
KEY/ready   written last: a tally of the content's sizes, less bytecode
locks/      a lease is a list of keys, beside a lock that is held for as long as it lasts
"""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from blake3 import blake3
from filelock import FileLock, Timeout
from msgspec import msgpack

from bitdew import folders, limits
from bitdew.errors import BitdewError

_IDLE_BYTES = 10_240 * limits.MIB
_IDLE_SECONDS = 30 * 86400
_LEAVE_FREE_BYTES = 1024 * limits.MIB
_WATCH_SECONDS = 0.25


class NoRoom(BitdewError):
    pass


def key_of(kind: str, *terms: object) -> str:
    return f"{kind}-{blake3(msgpack.encode(terms)).hexdigest(16)}"


def of_user() -> "Cache":
    """That of the client, and of its private grids."""
    from platformdirs import user_cache_path

    chosen = os.environ.get("BITDEW_CACHE")
    return Cache(Path(chosen).expanduser() if chosen else user_cache_path("bitdew", False))


class Cache:
    def __init__(self, root: Path, room: Callable[[], int | None] = lambda: None) -> None:
        """`room` says how many bytes it may take just now, if there is a limit."""
        self.root = root.resolve()
        self.room = room
        self.size = self.held = 0  # as of the last `trim`
        self._locks = self.root / "locks"

    def lease(self, keys: Iterable[str]) -> "Lease":
        """Their entries, present or to come, stay until the lease or this process ends."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._locks.mkdir(exist_ok=True)
        with self.lock("guard"):
            return Lease(self, self._locks / f"{secrets.token_hex(8)}.keys", list(keys))

    def lock(self, name: str) -> FileLock:
        return FileLock(self._locks / f"{name}.lock", thread_local=False)

    def keys(self, kind: str = "*") -> list[str]:
        """The least recently used come first."""
        entries = [Entry(self, path.name) for path in self.root.glob(f"{kind}-{'[0-9a-f]' * 32}")]
        return [entry.key for entry in sorted(entries, key=Entry.last_use)]

    def trim(self, *, extra: int = 0, unwritten: int = 0) -> None:
        """Evict to fit the room less `extra`, and to fit `unwritten` bytes on the disk."""
        if not self._locks.exists():
            return
        with self.lock("guard"):
            leased, room = set(self._leased()), self.room()
            sizes = {entry: entry.size() for entry in (Entry(self, key) for key in self.keys())}
            size, held = sum(sizes.values()), sum(n for e, n in sizes.items() if e.key in leased)
            most = min(held + _IDLE_BYTES, size + self.spare() - unwritten)
            most = most if room is None else min(most, room - extra)
            for entry in sizes:
                stale = not entry.ready or time.time() - entry.last_use() > _IDLE_SECONDS
                if entry.key not in leased and (stale or size > most):
                    entry.remove()
                    _unlink(self.lock(entry.key))
                    size -= sizes[entry]
            self.size, self.held = size, held

    def spare(self) -> int:
        disk = shutil.disk_usage(self.root)
        return disk.free - min(_LEAVE_FREE_BYTES, disk.total // 20)

    def _leased(self) -> Iterator[str]:
        for path in self._locks.glob("*.keys"):
            try:
                with (lock := self.lock(path.stem)).acquire(blocking=False):
                    path.unlink(missing_ok=True)
                _unlink(lock)
            except Timeout:
                with suppress(FileNotFoundError):  # it is just ending
                    yield from path.read_text().split()


class Lease:
    def __init__(self, cache: Cache, path: Path, keys: list[str]) -> None:
        self.entries = [Entry(cache, key) for key in keys]
        self._path, self._lock = path, cache.lock(path.stem)
        self._lock.acquire()
        path.write_text("\n".join(keys))
        for entry in self.entries:
            entry.touch()

    def close(self) -> None:
        for entry in self.entries:
            entry.touch()
        with suppress(OSError):
            self._path.unlink()
        self._lock.release()
        _unlink(self._lock)


class Entry:
    def __init__(self, cache: Cache, key: str) -> None:
        self.key = key
        self.folder = cache.root / key
        self.files = self.folder / "files"
        self._cache = cache
        self._size, self._ready = self.folder / "size", self.folder / "ready"
        self._next_look = 0.0

    @property
    def ready(self) -> bool:
        return self._ready.exists()

    def is_whole(self) -> bool:
        """A power cut, or a program that cleans caches, may have taken a part of it."""
        return self.ready and _number(self._ready) == _tally(self.files)

    def fill(self, make: Callable[["Entry"], None]) -> None:
        """Unless it is whole, or another process makes it so meanwhile."""
        with self._cache.lock(self.key):
            if self.is_whole():
                return
            self.remove()
            try:
                self.files.mkdir(parents=True)
                make(self)
                self.claim()
                self._ready.write_text(str(_tally(self.files)))
            except BaseException:
                self.remove()
                raise

    def claim(self, coming: int = 0) -> None:
        """Make room for what it holds and `coming` more bytes, or raise NoRoom."""
        cache, size = self._cache, _usage(self.folder) + coming
        if (room := cache.room()) is None or size <= room:  # or all else would go for nothing
            self._size.write_text(str(size))
            cache.trim(unwritten=coming)
        if room is not None and max(size, cache.size) > room:
            raise NoRoom(f"{-(-size // limits.MIB)} MiB more do not fit in its owner's disk limit")
        if cache.spare() < coming:
            raise NoRoom(f"the disk of {cache.root} is nearly full")

    def watch(self) -> None:
        """For while something writes an amount that was not known in advance."""
        if time.monotonic() > self._next_look:
            self.claim()
            self._next_look = time.monotonic() + _WATCH_SECONDS

    def size(self) -> int:
        return _number(self._size) or 0

    def last_use(self) -> float:
        try:
            return self._size.stat().st_mtime
        except OSError:
            return 0.0

    def touch(self) -> None:
        with suppress(OSError):
            os.utime(self._size, (now := time.time(), now))

    def remove(self) -> None:
        self._ready.unlink(missing_ok=True)
        folders.remove(self.folder)


def _unlink(lock: FileLock) -> None:
    with suppress(OSError):
        Path(lock.lock_file).unlink()


def _number(path: Path) -> int | None:
    try:
        return int(path.read_bytes())
    except (OSError, ValueError):
        return None


def _usage(folder: Path) -> int:
    """A file counts once, although it has two links or is moved while it is counted."""
    # Windows gives a listed file no number.
    sizes = {s.st_ino or -n: s.st_size for n, s in enumerate(folders.walk(folder))}
    return sum(max(size, folders.LEAST_BYTES) for size in sizes.values())


def _tally(folder: Path) -> int:
    total = 0
    for parent, below, files in os.walk(folder):
        below[:] = [name for name in below if name != "__pycache__"]
        for name in files:
            with suppress(OSError):
                total += os.lstat(f"{parent}{os.sep}{name}").st_size + 1
    return total
