"""A file as a versioned array of bytes."""

from collections.abc import Callable
from contextlib import closing

from bitdew import limits
from bitdew.blobs.files import Files, as_bytes, check_number
from bitdew.blobs.snapshots import Location, Snapshot
from bitdew.data.errors import Invalid, Missing
from bitdew.wire.files import FILE_BYTES, Mode, VersionInfo, Written

Content = bytes | bytearray | memoryview
Bounds = Callable[[int], tuple[int, int]]  # from a file's size to the range that is wanted


def read_range(files: Files, path: str, version: int | None, bounds: Bounds) -> bytes:
    """A short read takes no lease, unless its version turns out to have gone just then."""
    with closing(Snapshot.glance(files, path, version)) as snapshot:
        start, end = bounds(snapshot.size)
        try:
            if end - start <= limits.CHUNK_BYTES:
                return snapshot.read(start, end)
        except Missing:
            pass
    with closing(Snapshot.open(files, path, version)) as snapshot:
        return snapshot.read(*bounds(snapshot.size))


class Blob:
    """Any number of threads and processes may use one at once. Each write is a new version."""

    def __init__(self, files: Files, path: str, chunk_size: int) -> None:
        self.path, self.chunk_size = path, chunk_size
        self._files = files

    @classmethod
    def open(cls, files: Files, path: str) -> "Blob":
        return cls(files, path, Snapshot.glance(files, path).info.chunk_size)

    def __repr__(self) -> str:
        return f"<Blob {self.path}>"

    @property
    def version(self) -> int:
        """The latest."""
        return self._files.info(self.path).version

    def size(self, version: int | None = None) -> int:
        return self._files.info(self.path, version).size

    def versions(self) -> list[VersionInfo]:
        """Those that are kept, oldest first."""
        return self._files.versions(self.path)

    def read(self, offset: int = 0, length: int | None = None, version: int | None = None) -> bytes:
        """Exactly that range, or all from `offset` on."""
        return read_range(self._files, self.path, version, self._bounds(offset, length))

    def locations(
        self, offset: int = 0, length: int | None = None, version: int | None = None
    ) -> list[Location]:
        snapshot = Snapshot.glance(self._files, self.path, version)
        return snapshot.locations(*self._bounds(offset, length)(snapshot.size))

    def write(self, offset: int, content: Content) -> Written:
        """A gap between the end and `offset` reads as zeros, and takes no room."""
        return self._change(Mode.OVERWRITE, content, check_number("offset", offset, 0, FILE_BYTES))

    def append(self, content: Content) -> Written:
        """The bytes stay together, whoever else appends; the answer says where they went."""
        return self._change(Mode.APPEND, content, 0)

    def truncate(self, size: int) -> Written:
        return self._change(Mode.TRUNCATE, b"", check_number("size", size, 0, FILE_BYTES))

    def _change(self, mode: Mode, content: Content, offset: int) -> Written:
        return self._files.write(self.path, mode, as_bytes(content), offset, self.chunk_size)

    def _bounds(self, offset: int, length: int | None) -> Bounds:
        start = check_number("offset", offset, 0, FILE_BYTES)
        count = None if length is None else check_number("length", length, 0, FILE_BYTES)

        def within(size: int) -> tuple[int, int]:
            end = max(start, size) if count is None else start + count
            if end > size:
                raise Invalid(f"{self.path} has {size:,} bytes, and the range ends at {end:,}")
            return start, end

        return within
