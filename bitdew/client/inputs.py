"""Finds the files that a user named, and opens them as plain UTF-8 or bytes."""

import glob
import importlib
import io
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from bitdew import limits
from bitdew.errors import BitdewError, printable
from bitdew.jobs.records import not_encoded

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_DECOMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": _ZSTD}
_STREAM_DECOMPRESSORS = {"bz2": "BZ2Decompressor", "lzma": "LZMADecompressor"}
_PACKED_BYTES = 64 * limits.KIB
_ARCHIVES = (".zip", ".tar", ".tgz", ".7z", ".rar", ".xlsx", ".xls", ".ods")
_USUAL_COMPRESSION = 4


class Source(NamedTuple):
    path: Path
    size: int
    executable: bool
    label: str = ""  # what to call it, if not by its path

    @classmethod
    def at(cls, path: Path) -> "Source":
        try:
            status = path.stat()
        except OSError as error:
            raise BitdewError(f"{path}: {error.strerror}") from None
        return cls(path, status.st_size, bool(status.st_mode & stat.S_IXUSR))

    @property
    def name(self) -> str:
        return self.label or printable(self.path.as_posix())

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
        path = user_path(pattern)
        if not os.path.lexists(path) and glob.has_magic(pattern):
            # `**` names a folder and its files too, which must count once.
            found = dict.fromkeys(file for match in _matches(path) for file in files_in(match))
            if not found:
                raise BitdewError(f"{pattern}: no file matches")
            sources += map(Source.at, found)
        else:
            sources += map(Source.at, files_in(path))
    return sources


def flat_paths(given: Iterable[Any]) -> list[str | os.PathLike[str]]:
    paths: list[Any] = []
    for each in given:
        several = isinstance(each, Iterable) and not isinstance(each, str | bytes | range)
        paths.extend(each if several else [each])
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise BitdewError(f"inputs are paths, or a single range; not {path!r}")
    return paths


def user_path(name: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 - pathlib's raises on "~draft.txt"


def _matches(pattern: Path) -> Iterator[Path]:
    """As in a folder, names that start with _ or a dot are left out, unless it spells that out."""
    fixed = len(list(takewhile(lambda part: not glob.has_magic(part), pattern.parts)))
    spelt = [part for part in pattern.parts[fixed:] if not _is_data(Path(part))]
    for match in sorted(map(Path, glob.glob(str(pattern), recursive=True))):  # noqa: PTH207
        aside = (part for part in match.parts[fixed:] if not _is_data(Path(part)))
        if all(any(fnmatch(part, wanted) for wanted in spelt) for part in aside):
            yield match


def _is_data(path: Path) -> bool:
    return not is_hidden(path.name)


def is_hidden(relative: str) -> bool:
    """Whether reading a folder leaves this file out."""
    return relative.startswith((".", "_")) or "/." in relative or "/_" in relative


def is_plain_name(relative: str) -> bool:
    """Whether a file of this name is read, and read as it is."""
    suffix = "." + relative.rpartition(".")[2].lower()
    return not (is_hidden(relative) or suffix in _DECOMPRESSORS or suffix in _ARCHIVES)


def files_in(
    path: Path, wanted: Callable[[Path], bool] = _is_data, ancestors: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    if not os.path.isdir(path):  # noqa: PTH112 - pathlib's raises where access is denied
        yield path
    elif (real := path.resolve()) not in ancestors:
        try:
            children = sorted(filter(wanted, path.iterdir()))
        except OSError as error:
            raise BitdewError(f"{path}: {error.strerror}") from None
        for child in children:
            yield from files_in(child, wanted, ancestors | {real})


class _Streams(io.RawIOBase):
    """Compressed streams end to end. `bz2.open` and `lzma.open` end silently at a damaged one."""

    def __init__(self, file: BinaryIO, decompressor: Callable[[], Any]) -> None:
        self._file = file
        self._new = decompressor
        self._stream = decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            packed = b""
            if self._stream.eof:
                packed = self._stream.unused_data
                while not (packed := packed.lstrip(b"\0")):  # padding between streams
                    if not (packed := self._file.read(_PACKED_BYTES)):
                        return 0
                self._stream = self._new()
            elif self._stream.needs_input and not (packed := self._file.read(_PACKED_BYTES)):
                raise EOFError
            if content := self._stream.decompress(packed, len(buffer)):
                buffer[: len(content)] = content
                return len(content)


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
def open_raw(source: Source) -> Iterator[io.BufferedReader]:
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
        compressed = source.decompressor and file.peek(1)  # a pipe has no size to go by
        yield _Guarded(_unpacked(file, source) if compressed else file, source, encoding)


def _unpacked(file: BinaryIO, source: Source) -> Any:
    module = importlib.import_module(str(source.decompressor))
    if decompressor := _STREAM_DECOMPRESSORS.get(module.__name__):
        return io.BufferedReader(_Streams(file, getattr(module, decompressor)))
    return module.open(file, "rb")
