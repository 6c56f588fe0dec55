"""Files and the chunks that hold their bytes: what a client writes, and what a path stands for."""

import re
import sys
from typing import Annotated

from msgspec import Meta, Struct

from bitdew import limits
from bitdew.blobs.tree import Extent, Size
from bitdew.data.errors import Invalid
from bitdew.data.names import DataChunk

SCHEME = "bitdew://"
PATH_BYTES = 4096
# NUL, or a part that is empty, "." or "..".
_UNSAFE = re.compile(r"\0|(\A|[/\\])\.{0,2}([/\\]|\Z)")

ChunkSize = Annotated[int, Meta(ge=limits.KIB, le=limits.CHUNK_BYTES)]


class Part(Struct, frozen=True, array_like=True):
    """An extent, with its chunk's number in the manifest for the chunk."""

    chunk: Size | None
    start: Size
    length: Annotated[int, Meta(gt=0)]
    line: Size = 0


class Entry(Struct, frozen=True, array_like=True):
    path: bytes  # relative, with "/": a file's name need not be text
    parts: tuple[Part, ...] = ()
    executable: bool = False
    text: bool = False  # it is plain text, and its parts know their lines

    @property
    def size(self) -> int:
        return sum(part.length for part in self.parts)


class Manifest(Struct, frozen=True):
    chunks: tuple[DataChunk, ...] = ()
    entries: tuple[Entry, ...] = ()
    folders: tuple[bytes, ...] | None = ()  # None if it stands for a single file
    origin: str | None = None
    """A URL from which hosts may fetch the one file."""
    chunk_size: ChunkSize | None = None

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries)

    def extents(self, entry: Entry) -> list[Extent]:
        return [
            Extent(None if p.chunk is None else self.chunks[p.chunk], p.start, p.length, p.line)
            for p in entry.parts
        ]

    def check(self) -> None:
        if self.folders is None and len(self.entries) != 1:
            raise Invalid("the manifest has no folder for its files")
        if any(len(chunk.id) != 64 or chunk.size > limits.CHUNK_BYTES for chunk in self.chunks):
            raise Invalid("a file is made of plain chunks")
        for entry in self.entries:
            check_relative(entry.path.decode(errors="replace"))
            for part in entry.parts:
                if part.chunk is not None and (
                    part.chunk >= len(self.chunks)
                    or part.start + part.length > self.chunks[part.chunk].size
                ):
                    raise Invalid("the manifest's files do not fit its chunks")
        for path in self.folders or ():
            check_relative(path.decode(errors="replace"))


def check_relative(path: str) -> None:
    """Refuse a path that could lead out of a folder."""
    if _UNSAFE.search(path) or (sys.platform == "win32" and ":" in path):
        raise Invalid(f"{path!r} is not a safe file name")


def dataset_name(text: str) -> str:
    name = text.removeprefix(SCHEME).strip("/")
    if len(name) > PATH_BYTES or not name.isprintable() or _UNSAFE.search(name):
        raise Invalid(
            f"{text[:200]!r} is not a name: use up to {PATH_BYTES:,} printable characters"
        )
    return name
