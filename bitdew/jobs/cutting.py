"""Cuts a stream of bytes where records end."""

import re
from typing import BinaryIO

from bitdew import limits
from bitdew.errors import BitdewError

# Each possessive group ends in an empty choice: before 3.11.5, a failed round was not undone.
_QUOTED = rb'"[^"]*+(?:""[^"]*+|)*+"'
_QUOTED_FIELD = re.compile(rb" *+" + _QUOTED)
_READ_AHEAD = 64 * limits.KIB


def count_lines(content: bytes) -> int:
    ends = len(content) - len(content.replace(b"\n", b""))  # `count` does not use memchr
    return ends + content.count(b"\r") - content.count(b"\r\n") if b"\r" in content else ends


def _line_end(buffer: bytes, at: int) -> int:
    """Where the line ends that goes on at `at`, or 0. A regex takes a hundred times as long."""
    window = 256  # so that a file without LFs is not searched to its end for each line
    while at < len(buffer):
        lf = buffer.find(b"\n", at, at + window)
        cr = buffer.find(b"\r", at, at + window if lf < 0 else lf)
        if cr >= 0:
            return cr + (2 if buffer.startswith(b"\r\n", cr) else 1)
        if lf >= 0:
            return lf + 1
        at, window = at + window, 4 * window
    return 0


class Cutter:
    def __init__(self, stream: BinaryIO, source: str, length: int | None = None) -> None:
        """Reads at most `length` bytes of the stream."""
        self._stream = stream
        self._source = source
        self._left = length
        self._buffer = b""
        self._start = 0
        self._ended = False
        self._unquoted: re.Pattern[bytes] | None = None

    def respect_quotes(self, delimiter: str) -> None:
        """From here on, a line end inside a quoted CSV field ends no record.

        If a space follows the delimiter, spaces may come before a field's opening quote.
        """
        ends = rb"\r\n" + re.escape(delimiter[0].encode())
        if delimiter[1:]:
            opening = rb'(?<=[^%s])| *+(?:%s|(?!"))' % (ends, _QUOTED)
            pattern = rb"(?:(?>%s)[^%s]*+[%s]|)*+" % (opening, ends, ends)
        else:
            pattern = rb'(?:[^"]++|(?<=[^%s])"|(?<![^%s])%s|)*+' % (ends, ends, _QUOTED)
        self._unquoted = re.compile(pattern)

    def peek(self, size: int) -> bytes:
        self._fill(size)
        return self._buffer[self._start : self._start + size]

    def skip(self, size: int) -> None:
        self._buffer, self._start = self._buffer[self._start + size :], 0

    def take(self, size: int) -> bytes:
        """The fewest whole records that make up `size` bytes; all that is left if less."""
        ahead = _READ_AHEAD
        while True:
            self._fill(size + ahead)
            end = self._record_end(self._start + size - 1)
            # A CR at the very end of the buffer may be the first half of a CRLF.
            if end < len(self._buffer) or self._ended:
                break
            if ahead > limits.RECORD_BYTES:
                break
            ahead = min(4 * ahead, limits.RECORD_BYTES + 2)
        if end - self._start - size > limits.RECORD_BYTES:
            hint = "is a quote left open?" if self._unquoted else 'use read="files" for such data'
            raise BitdewError(
                f"{self._source}: a record is longer than "
                f"{limits.RECORD_BYTES // limits.MIB} MiB; {hint}"
            )
        records, self._start = self._buffer[self._start : end], end
        return records

    def _fill(self, size: int) -> None:
        held = len(self._buffer) - self._start
        if held >= size or self._ended:
            return
        wanted = size - held + _READ_AHEAD
        more = self._stream.read(wanted if self._left is None else min(wanted, self._left))
        if self._left is not None:
            self._left -= len(more)
        self._ended = len(more) < wanted
        self._buffer, self._start = self._buffer[self._start :] + more, 0

    def _record_end(self, at: int) -> int:
        """The first record end after `at`, or the end of the buffer."""
        buffer, outside = self._buffer, self._start
        while end := _line_end(buffer, at):
            if not self._unquoted or buffer.find(b'"', outside, end) < 0:
                return end
            scanned = self._unquoted.match(buffer, outside, end)
            if not scanned or scanned.end() == end:
                return end
            field = _QUOTED_FIELD.match(buffer, scanned.end())
            if not field:
                break
            at = outside = field.end()
        return len(buffer)
