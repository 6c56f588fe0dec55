"""Cuts a file, a folder or a download into chunks, and lists them in a manifest."""

import codecs
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from bitdew import limits
from bitdew.client.inputs import is_plain_name
from bitdew.client.packing import Keep
from bitdew.data.manifests import Entry, Manifest, check_relative
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError
from bitdew.jobs.cutting import count_lines

# Enough chunks for a swarm and for a job's maps, few enough for the catalog.
_WANTED_CHUNKS = 128
_SMALLEST_CHUNK = 256 * limits.KIB
_LARGEST_CHUNK = 8 * limits.MIB
_SNIFF_BYTES = 4 * limits.KIB

Read = Callable[[int], bytes]


class ManifestBuilder:
    def __init__(self, expected: int, chunk_size: int | None, keep: Keep) -> None:
        automatic = min(_LARGEST_CHUNK, max(_SMALLEST_CHUNK, expected // _WANTED_CHUNKS))
        self._size = chunk_size or (automatic if expected else _LARGEST_CHUNK)
        self._keep = keep
        self._chunks: list[DataChunk] = []
        self._entries: list[Entry] = []
        self._lines: list[int] = []
        self._plain = True
        self._small: list[bytes] = []
        self._small_bytes = 0

    def add(self, path: bytes, read: Read, expected: int = 0, executable: bool = False) -> None:
        """`read(n)` gives n bytes unless the file ends."""
        first = min(self._size, expected + 1) if expected else self._size
        content = read(first)
        if len(content) == first < self._size:  # it has grown
            content += read(self._size - first)
        self._plain = self._plain and _is_plain_text(path, content)
        if len(content) < self._size:
            size = len(content)
            self._add_small(content)
        else:
            self._flush()
            size = self._add_large(content, read)
        self._entries.append(Entry(path, size, executable))

    def finish(self, folders: list[bytes] | None, origin: str | None = None) -> Manifest:
        self._flush()
        return Manifest(
            tuple(self._chunks),
            tuple(self._entries),
            None if folders is None else tuple(folders),
            tuple(self._lines) if self._plain else None,
            origin,
        )

    def _add_small(self, content: bytes) -> None:
        if (
            self._small_bytes + len(content) > self._size
            or len(self._small) >= limits.PIECES_PER_SPLIT
        ):
            self._flush()
        self._small.append(content)
        self._small_bytes += len(content)

    def _flush(self) -> None:
        if self._small_bytes:
            self._chunks.append(self._keep(b"".join(self._small)))
            self._lines.append(1)
        self._small, self._small_bytes = [], 0

    def _add_large(self, content: bytes, read: Read) -> int:
        """Text is cut at line ends, so that a map can take a chunk as it is."""
        size, line, at_line_start = 0, 1, True
        while content:
            end = len(content)
            if self._plain and end == self._size:
                end = content.rfind(b"\n") + 1 or end
            piece = content[:end]
            self._chunks.append(self._keep(piece))
            self._lines.append(line if at_line_start else 0)
            if self._plain:
                line, at_line_start = line + count_lines(piece), piece.endswith(b"\n")
            size += end
            content = content[end:] + read(self._size - (len(content) - end))
        return size


def _is_plain_text(path: bytes, start: bytes) -> bool:
    if not start:
        return True
    binary = start.find(b"\0", 0, _SNIFF_BYTES) >= 0 or start.startswith(codecs.BOM_UTF8)
    return not binary and is_plain_name(os.fsdecode(path))


def _walk(
    folder: bytes, prefix: bytes, ancestors: frozenset[tuple[int, int]]
) -> Iterator[tuple[bytes, os.stat_result]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        status = entry.stat()
        if (status.st_dev, status.st_ino) in ancestors:
            raise BitdewError(f"{os.fsdecode(entry.path)} links to a folder that contains it")
        if not stat.S_ISDIR(status.st_mode) and not stat.S_ISREG(status.st_mode):
            raise BitdewError(f"{os.fsdecode(entry.path)} is neither a file nor a folder")
        check_relative(os.fsdecode(prefix + entry.name))
        yield prefix + entry.name, status
        if stat.S_ISDIR(status.st_mode):
            deeper = ancestors | {(status.st_dev, status.st_ino)}
            yield from _walk(entry.path, prefix + entry.name + b"/", deeper)


def from_path(path: Path, chunk_size: int | None, keep: Keep) -> Manifest:
    try:
        status, root = path.stat(), os.fsencode(path)
        if stat.S_ISDIR(status.st_mode):
            found = list(_walk(root, b"", frozenset([(status.st_dev, status.st_ino)])))
            folders = [name for name, each in found if stat.S_ISDIR(each.st_mode)]
            files = [(root + b"/" + n, n, each) for n, each in found if stat.S_ISREG(each.st_mode)]
        else:
            folders, files = None, [(root, os.fsencode(path.name), status)]
        builder = ManifestBuilder(sum(each.st_size for _, _, each in files), chunk_size, keep)
        for place, name, each in files:
            with open(place, "rb") as file:  # noqa: PTH123 - a Path for each costs more than the read
                builder.add(name, file.read, each.st_size, bool(each.st_mode & stat.S_IXUSR))
    except OSError as error:
        raise BitdewError(f"{os.fsdecode(error.filename or path)}: {error.strerror}") from None
    return builder.finish(folders)
