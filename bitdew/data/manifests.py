"""What a name stands for: files, laid end to end in chunks."""

import re
import sys
from typing import Annotated

from msgspec import Meta, Struct

from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError

SCHEME = "bitdew://"
_NAME_LENGTH = 200
# NUL, or a part that is empty, "." or "..".
_UNSAFE = re.compile(r"\0|(\A|[/\\])\.{0,2}([/\\]|\Z)")


class Entry(Struct, frozen=True, array_like=True):
    path: bytes  # relative, with "/": a file's name need not be text
    size: Annotated[int, Meta(ge=0)]
    executable: bool = False


class Manifest(Struct, frozen=True):
    """A chunk holds whole files, or a part of one file."""

    chunks: tuple[DataChunk, ...]
    entries: tuple[Entry, ...]
    folders: tuple[bytes, ...] | None  # None if a single file was put
    lines: tuple[int, ...] | None = None
    """If all is plain text, the line with which each chunk starts; 0 if it starts inside one."""
    origin: str | None = None
    """A URL from which hosts may fetch the one file."""

    @property
    def size(self) -> int:
        return sum(chunk.size for chunk in self.chunks)

    def check(self) -> None:
        if self.size != sum(entry.size for entry in self.entries):
            raise BitdewError("the manifest's files and chunks differ in size")
        if self.folders is None and len(self.entries) != 1:
            raise BitdewError("the manifest has no folder for its files")
        if self.lines is not None and len(self.lines) != len(self.chunks):
            raise BitdewError("the manifest's lines do not match its chunks")
        for path in (*(entry.path for entry in self.entries), *(self.folders or ())):
            check_relative(path.decode(errors="replace"))


def check_relative(path: str) -> None:
    """Refuse a path that could lead out of a folder."""
    if _UNSAFE.search(path) or (sys.platform == "win32" and ":" in path):
        raise BitdewError(f"{path!r} is not a safe file name")


def dataset_name(text: str) -> str:
    name = text.removeprefix(SCHEME).strip("/")
    if len(name) > _NAME_LENGTH or not name.isprintable() or _UNSAFE.search(name):
        raise BitdewError(f"{text!r} is not a name: use up to {_NAME_LENGTH} printable characters")
    return name
