"""Stretches of files, read as one stream."""

import io
from collections.abc import Iterable
from typing import Any, BinaryIO

from blake3 import blake3
from msgspec import Struct

_READ_BYTES = 256 << 10


class Span(Struct, frozen=True, array_like=True):
    path: str
    start: int
    length: int


class _Joined(io.RawIOBase):
    def __init__(self, spans: Iterable[Span]) -> None:
        self._spans = iter(spans)
        self._file: io.FileIO | None = None
        self._left = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (self._file and self._left):
            span = next(self._spans, None)
            if span is None:
                return 0
            if self._file:
                self._file.close()
            self._file, self._left = io.FileIO(span.path), span.length
            self._file.seek(span.start)
        count = self._file.readinto(memoryview(buffer)[: self._left])
        if not count:
            raise OSError(f"{self._file.name!r} is shorter than it should be")
        self._left -= count
        return count

    def close(self) -> None:
        if self._file:
            self._file.close()
        super().close()


def open_spans(*spans: Span) -> BinaryIO:
    return io.BufferedReader(_Joined(spans))


def hash_span(span: Span, key: bytes | None = None) -> bytes:
    hasher = blake3(key=key) if key else blake3()
    with open_spans(span) as stream:
        while block := stream.read(_READ_BYTES):
            hasher.update(block)
    return hasher.digest()
