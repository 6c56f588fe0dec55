"""Finds the files that a user named, and opens them as plain UTF-8 or bytes."""

import glob
import importlib
import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from bitdew.errors import BitdewError, printable
from bitdew.jobs.records import not_encoded

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_DECOMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": _ZSTD}
_ARCHIVES = (".zip", ".tar", ".tgz", ".7z", ".rar", ".xlsx", ".xls", ".ods")
_USUAL_COMPRESSION = 4


class Source(NamedTuple):
    path: Path
    size: int
    executable: bool

    @classmethod
    def at(cls, path: Path) -> "Source":
        try:
            status = path.stat()
        except OSError as error:
            raise BitdewError(f"{path}: {error.strerror}") from None
        return cls(path, status.st_size, bool(status.st_mode & stat.S_IXUSR))

    @property
    def name(self) -> str:
        return printable(self.path.as_posix())

    @property
    def decompressor(self) -> str | None:
        return _DECOMPRESSORS.get(self.path.suffix.lower())

    @property
    def unpacked_size(self) -> int:
        """A guess, for a compressed file."""
        return self.size * (_USUAL_COMPRESSION if self.decompressor else 1)


def expand(patterns: Iterable[str | os.PathLike[str]]) -> list[Source]:
    """Files in the order given; what a folder or a glob stands for, in order of name."""
    sources: list[Source] = []
    for pattern in (os.fspath(each) for each in patterns):
        if not pattern:
            raise BitdewError("an input's name is empty")
        path = Path(pattern).expanduser()
        if not path.exists() and glob.has_magic(pattern):
            matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
            if not matches:
                raise BitdewError(f"{pattern}: no file matches")
            # `**` names a folder and its files too, which must count once.
            found = (file for match in matches if _is_data(match) for file in files_in(match))
            sources += map(Source.at, dict.fromkeys(found))
        else:
            sources += map(Source.at, files_in(path))
    return sources


def _is_data(path: Path) -> bool:
    return not path.name.startswith((".", "_"))


def files_in(path: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in ancestors:
        try:
            children = sorted(filter(_is_data, path.iterdir()))
        except OSError as error:
            raise BitdewError(f"{path}: {error.strerror}") from None
        for child in children:
            yield from files_in(child, ancestors | {real})


class _Guarded(io.RawIOBase):
    """Names the file in every error, and turns text in another encoding into UTF-8."""

    def __init__(self, stream: BinaryIO, source: Source, encoding: str) -> None:
        self._source = source
        self._encoding = encoding
        self._stream: Any = stream
        if encoding != "utf-8":
            self._stream = io.TextIOWrapper(stream, encoding, newline="")

    def read(self, size: int = -1) -> bytes:
        """At least `size` bytes, unless the file ends."""
        name = self._source.name
        try:
            content = self._stream.read(size)
            return content.encode() if isinstance(content, str) else bytes(content)
        except UnicodeError as error:
            raise not_encoded(name, self._encoding, error) from None
        except EOFError:
            raise BitdewError(f"{name}: the compressed file is cut off") from None
        except Exception as error:  # each decompressor has an error class of its own
            what = "damaged compressed file" if self._source.decompressor else "cannot read"
            raise BitdewError(f"{name}: {what} ({error})") from None


@contextmanager
def open_raw(source: Source) -> Iterator[BinaryIO]:
    try:
        file = source.path.open("rb")
    except OSError as error:
        raise BitdewError(f"{source.name}: {error.strerror}") from None
    with file:
        yield file


@contextmanager
def open_records(source: Source, encoding: str) -> Iterator[Any]:
    inner = source.path.with_suffix("") if source.decompressor else source.path
    if inner.suffix.lower() in _ARCHIVES:
        raise BitdewError(
            f"{source.name} is an archive or a workbook, not text: "
            'unpack or export it, or use read="files"'
        )
    with open_raw(source) as file:
        if source.decompressor and source.size:
            file = importlib.import_module(source.decompressor).open(file, "rb")
        yield _Guarded(file, source, encoding)
