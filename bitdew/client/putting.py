"""Cuts a file, a folder or a download into chunks, and lists them in a manifest."""

import codecs
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from bitdew import limits
from bitdew.client.transport import Transport
from bitdew.data.manifests import Entry, Manifest, Part, check_relative
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError
from bitdew.jobs.cutting import count_lines
from bitdew.wire.files import Naming

# Enough chunks for a swarm and for a job's maps, few enough for the catalog.
_WANTED_CHUNKS = 128
_SMALLEST_CHUNK = 256 * limits.KIB
_LARGEST_CHUNK = 8 * limits.MIB
_SNIFF_BYTES = 4 * limits.KIB

Read = Callable[[int], bytes]
Keep = Callable[[bytes | memoryview], DataChunk]


def automatic_chunk_size(expected: int) -> int:
    share = min(_LARGEST_CHUNK, max(_SMALLEST_CHUNK, expected // _WANTED_CHUNKS))
    return share if expected else _LARGEST_CHUNK


class ManifestBuilder:
    """Takes one file after another. A chunk holds whole files, or a part of one file."""

    def __init__(self, chunk_size: int, keep: Keep) -> None:
        self._size = chunk_size
        self._keep = keep
        self._chunks: list[DataChunk] = []
        self._entries: list[Entry] = []
        self._small: list[bytes] = []
        self._small_bytes = 0
        self._begin_file()

    def add(self, path: bytes, read: Read, expected: int = 0, executable: bool = False) -> None:
        """`read(n)` gives n bytes unless the file ends."""
        wanted = min(self._size, expected + 1) if expected else self._size
        while True:
            self.write(content := read(wanted))
            if len(content) < wanted:
                return self.end_file(path, executable)
            wanted = self._size - self._held

    def write(self, content: bytes) -> None:
        rest: bytes | memoryview = content
        while self._held + len(rest) >= self._size:
            view, room = memoryview(rest), self._size - self._held
            self._cut(b"".join([*self._pending, view[:room]]) if self._held else view[:room])
            rest = view[room:]
        if rest:
            self._pending.append(rest)
            self._held += len(rest)

    def end_file(self, path: bytes, executable: bool = False) -> None:
        rest = b"".join(self._pending)
        if self._parts and rest:
            self._add_part(rest)
        elif rest:
            if (
                self._small_bytes + len(rest) > self._size
                or len(self._small) >= limits.PIECES_PER_SPLIT
            ):
                self._flush()
            self._text = _is_text(rest)
            self._parts.append(Part(len(self._chunks), self._small_bytes, len(rest), 1))
            self._small.append(rest)
            self._small_bytes += len(rest)
        self._entries.append(Entry(path, tuple(self._parts), executable, self._text))
        self._begin_file()

    def finish(self, folders: list[bytes] | None, origin: str | None = None) -> Manifest:
        self._flush()
        listed = None if folders is None else tuple(folders)
        return Manifest(tuple(self._chunks), tuple(self._entries), listed, origin, self._size)

    def _begin_file(self) -> None:
        self._parts: list[Part] = []
        self._pending: list[bytes | memoryview] = []
        self._held = 0
        self._text, self._line, self._at_line_start = True, 1, True

    def _flush(self) -> None:
        if self._small:
            self._chunks.append(self._keep(b"".join(self._small)))
        self._small, self._small_bytes = [], 0

    def _cut(self, piece: bytes | memoryview) -> None:
        """Text is cut at line ends, so that a map can take a chunk as it is."""
        if not self._parts:
            self._flush()
            self._text = _is_text(bytes(piece[:_SNIFF_BYTES]))
        self._pending, self._held = [], 0
        if self._text:
            piece = bytes(piece)
            end = piece.rfind(b"\n") + 1 or len(piece)
            self._pending, self._held, piece = [piece[end:]], len(piece) - end, piece[:end]
        self._add_part(piece)

    def _add_part(self, piece: bytes | memoryview) -> None:
        line = self._line if self._text and self._at_line_start else 0
        self._parts.append(Part(len(self._chunks), 0, len(piece), line))
        self._chunks.append(self._keep(piece))
        if self._text:
            self._line += count_lines(bytes(piece))
            self._at_line_start = piece[-1:] == b"\n"


def _is_text(start: bytes) -> bool:
    return start.find(b"\0", 0, _SNIFF_BYTES) < 0 and not start.startswith(codecs.BOM_UTF8)


def check_name(transport: Transport, name: str, wish: dict[str, Any], *, url: bool = False) -> None:
    draft = Manifest(origin="to come" if url else None)
    transport.api.send("POST", "/names/check", Naming(name, wish, draft))


def put(
    transport: Transport, name: str, wish: dict[str, Any], cut: Callable[[Keep], Manifest]
) -> None:
    """The name appears only when all is there."""
    with transport.uploading() as upload:
        manifest = cut(upload.keep)
    try:
        transport.api.send("POST", "/names", Naming(name, wish, manifest))
    finally:
        with suppress(BitdewError):
            upload.release()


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
        total = sum(each.st_size for _, _, each in files)
        builder = ManifestBuilder(chunk_size or automatic_chunk_size(total), keep)
        for place, name, each in files:
            with open(place, "rb") as file:  # noqa: PTH123 - a Path for each costs more than the read
                builder.add(name, file.read, each.st_size, bool(each.st_mode & stat.S_IXUSR))
    except BitdewError:
        raise
    except OSError as error:
        raise BitdewError(f"{os.fsdecode(error.filename or path)}: {error.strerror}") from None
    return builder.finish(folders)
