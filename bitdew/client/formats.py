"""Writes pairs as JSON lines, TSV or CSV."""

import base64
import csv
import io
import json
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bitdew.jobs.codec import in_canonical_order
from bitdew.jobs.keys import all_none

_FORMULA = re.compile(r"[=+\-@\t\r\n]")
_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_TSV_ESCAPES = str.maketrans({"\t": r"\t", "\n": r"\n", "\r": r"\r"})
_JSON_AS_IS = frozenset({str, int, bool, type(None)})

_dump = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


@contextmanager
def _integers_of_any_length() -> Iterator[None]:
    """Python prints at most 4,300 digits unless told otherwise, and a result may have more."""
    limit = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    try:
        yield
    finally:
        sys.set_int_max_str_digits(limit)


def _jsonable(value: Any) -> Any:
    cls: type = type(value)
    if cls in _JSON_AS_IS:
        return value
    if cls is float:
        return value if math.isfinite(value) else _dump(value)  # JSON has no NaN: quote it
    if cls in (bytes, bytearray):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, dict):
        return {_json_key(key): _jsonable(member) for key, member in value.items()}
    if cls in (set, frozenset):
        value = in_canonical_order(value)
    if isinstance(value, list | tuple):
        return list(map(_jsonable, value))
    if hasattr(value, "dtype") and value.dtype.kind in "mM":
        return value.astype(str).tolist()
    if hasattr(value, "dtype") and not hasattr(plain := value.tolist(), "dtype"):
        return _jsonable(plain)
    return str(value)


def _json_key(key: Any) -> str:
    return key if type(key) is str else _dump(_jsonable(key))


def _json_column(column: list[Any]) -> list[str]:
    types = set(map(type, column))
    if types == {str}:
        return list(map(json.encoder.encode_basestring, column))
    if types == {int}:
        return list(map(str, column))
    if types == {type(None)}:
        return ["null"] * len(column)
    return [_dump(_jsonable(value)) for value in column]


@_integers_of_any_length()
def _jsonl(keys: list[Any], values: list[Any]) -> bytes:
    pairs = zip(_json_column(keys), _json_column(values), strict=True)
    text = "[" + "]\n[".join(map(", ".join, pairs)) + "]\n"
    return text.encode(errors="backslashreplace")  # a lone surrogate becomes its JSON escape


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="surrogateescape")
    if value is None:
        return ""
    if type(value) in (int, float):
        return str(value)
    plain = _jsonable(value)
    return plain if type(plain) is str else _dump(plain)


def _fields(key: Any, value: Any) -> list[Any]:
    """A tuple spreads over columns, and a value of None takes none."""
    fields = list(key) if type(key) is tuple else [key]
    if value is not None:
        fields += value if type(value) is tuple else [value]
    return fields


def _raw(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace")


def _tsv_line(key: Any, value: Any) -> str:
    if value is None and type(key) is str:
        return key.replace("\n", r"\n").replace("\r", r"\r")
    return "\t".join(
        _cell(field)
        if isinstance(field, bytes | bytearray)
        else _cell(field).translate(_TSV_ESCAPES)
        for field in _fields(key, value)
    )


@_integers_of_any_length()
def _tsv(keys: list[Any], values: list[Any]) -> bytes:
    key_types, alone = set(map(type, keys)), all_none(values)
    if key_types == {bytes} and alone:
        return b"\n".join(keys) + b"\n"
    if key_types == {str} and (alone or set(map(type, values)) <= {str, int, float}):
        joined = "".join(keys if alone else [*keys, *(values := list(map(str, values)))])
        if "\n" not in joined and "\r" not in joined and (alone or "\t" not in joined):
            lines = keys if alone else map("\t".join, zip(keys, values, strict=True))
            return _raw("\n".join(lines) + "\n")
    return _raw("\n".join(map(_tsv_line, keys, values)) + "\n")


def _csv_cell(value: Any) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = _cell(value)
    is_number = type(value) in (int, float) or _NUMBER.fullmatch(text)
    return f"'{text}" if _FORMULA.match(text) and not is_number else text


@_integers_of_any_length()
def _csv(keys: list[Any], values: list[Any]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_csv_cell, row) for row in map(_fields, keys, values))
    return _raw(buffer.getvalue())


FORMATS: dict[str, Callable[[list[Any], list[Any]], bytes]] = {
    "jsonl": _jsonl,
    "tsv": _tsv,
    "csv": _csv,
}
