"""Keeps whatever a command prints from driving the terminal."""

import os
import re
import sys
from collections.abc import Iterable
from typing import Any, BinaryIO, TextIO, cast

from bitdew.errors import printable

_NOT_ESCAPED_BY_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class _Text:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        rest = text.removeprefix("\r")  # a progress bar begins each drawing so
        self._stream.write(text[: len(text) - len(rest)] + printable(rest))
        return len(text)

    def writelines(self, texts: Iterable[str]) -> None:
        self.write("".join(texts))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _Results:
    def write(self, content: bytes) -> None:
        text = content.decode(errors="backslashreplace").replace("\r\n", "\n")
        sys.stdout.buffer.write(printable(text).encode())

    def writelines(self, contents: Iterable[bytes]) -> None:
        for content in contents:
            self.write(content)

    def flush(self) -> None:
        sys.stdout.buffer.flush()


def guard() -> None:
    """From now on, control codes in text on either standard stream are spelt out."""
    os.environ["PYTHON_COLORS"] = "0"  # or the colours of tracebacks would be spelt out too
    for name in "stdout", "stderr":
        if stream := getattr(sys, name):  # a Windows service has none
            setattr(sys, name, _Text(stream))


def results() -> BinaryIO:
    """Standard output for data: exact in a file or a pipe, and only text on a terminal."""
    return cast(BinaryIO, _Results()) if sys.stdout.isatty() else sys.stdout.buffer


def safe_json(encoded: bytes) -> str:
    """The same JSON value, without the control codes that JSON allows in a string."""
    return _NOT_ESCAPED_BY_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded.decode())
