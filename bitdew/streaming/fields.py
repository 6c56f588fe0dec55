"""Fields of lines and of keys, as Hadoop's key-field partitioner and comparator pick them."""

import math
import re
from decimal import Decimal
from typing import Any, NamedTuple

from bitdew.errors import BitdewError

_PLACE = r"([1-9]\d{0,8})(?:\.(\d{1,9}))?([nr]*)"
_OPTION = re.compile(rf"\s*-(?:k\s*{_PLACE}(?:,{_PLACE})?|([nr]+))(?!\S)")
_NUMBER = re.compile(rb"(-?)(\d*)(?:\.(\d+))?")
_INT_DIGITS = 18
# No key holds a line feed, which frees the highest byte to end reversed keys with.
_REVERSED = bytes(255 - byte - (byte <= ord("\n")) for byte in range(256))


class Division(NamedTuple):
    """Where a command's line is cut into key and value, and what is put between them again."""

    separator: bytes = b"\t"
    fields: int = 1
    joint: bytes | None = None  # if None a tab, and only in lines that have a value

    @property
    def keeps_lines(self) -> bool:
        return self.separator == b"\t" and self.joint is None

    def divide(self, line: bytes) -> tuple[bytes, bytes]:
        """The key, and the line as its next reader gets it."""
        parts = line.split(self.separator, self.fields)
        if len(parts) <= self.fields:
            return line, line + (self.joint or b"")
        key = self.separator.join(parts[:-1])
        return key, key + (b"\t" if self.joint is None else self.joint) + parts[-1]


class KeyPart(NamedTuple):
    """One `-k` option. Places count from 1, and an end of 0 is the very end."""

    field: int = 1
    char: int = 1
    end_field: int = 0
    end_char: int = 0
    flags: str = ""

    def of(self, key: bytes, separator: bytes) -> bytes | None:
        fields, width = key.split(separator), len(separator)

        def offset(field: int) -> int:
            return sum(map(len, fields[: field - 1])) + width * (field - 1)

        start, end = offset(self.field) + self.char - 1, len(key)
        if self.field > len(fields) or start >= end:
            return None
        if 0 < self.end_field <= len(fields):
            end = offset(self.end_field) + (self.end_char or len(fields[self.end_field - 1]))
        return key[start:end]

    def rank(self, key: bytes, separator: bytes) -> Any:
        """A value that sorts as this part of the key should. A missing part is the lowest."""
        part, reverse = self.of(key, separator), "r" in self.flags
        if "n" not in self.flags:
            return (part or b"").translate(_REVERSED) + b"\xff" if reverse else part or b""
        if part is None:
            return math.inf if reverse else -math.inf
        found = _NUMBER.match(part)
        assert found
        minus, whole, fraction = found.groups(b"")
        sign = "-" if bool(minus) != reverse else ""
        if fraction or len(whole) > _INT_DIGITS:
            return Decimal(f"{sign}0{whole.decode()}.{fraction.decode()}")
        return int(f"{sign}0{whole.decode()}")


def key_parts(name: str, options: str) -> tuple[KeyPart, ...]:
    """Reads options such as `-k1,1 -k2,2nr`. A bare -n or -r holds for parts that have neither."""
    parts, common, position = [], "", 0
    while options[position:].strip():
        found = _OPTION.match(options, position)
        if not found or (found[2] and not int(found[2])):
            raise BitdewError(f"-D {name}={options}: expected options such as -k1,1 -k2,2nr")
        field, char, flags, end_field, end_char, end_flags, bare = found.groups("")
        common, position = common + bare, found.end()
        if field:
            places = int(field), int(char or 1), int(end_field or 0), int(end_char or 0)
            parts.append(KeyPart(*places, flags + end_flags))
    if common and not parts:
        parts.append(KeyPart())
    return tuple(part._replace(flags=part.flags or common) for part in parts)
