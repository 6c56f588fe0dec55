"""Writes pairs as JSON lines, TSV or CSV."""

import base64
import csv
import io
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from typing import Any

from bitdew.jobs.codec import in_canonical_order
from bitdew.jobs.keys import all_none, members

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


def _json_column(column: Sequence[Any]) -> Iterable[str]:
    types = set(map(type, column))
    if types == {str}:
        return map(json.encoder.encode_basestring, column)
    if types == {int} or (types == {float} and all(map(math.isfinite, column))):
        return map(repr, column)
    if types == {type(None)}:
        return ["null"] * len(column)
    if types == {bytes}:
        return [f'{{"base64": "{base64.b64encode(value).decode()}"}}' for value in column]
    if types and types <= {tuple, list}:
        if places := members(column):
            return _json_rows("[" + ", ".join(["%s"] * len(places)) + "]", places)
        texts = iter(_json_column(list(chain.from_iterable(column))))
        return [f"[{', '.join(islice(texts, len(value)))}]" for value in column]
    if types == {dict} and (places := _entries(column)):
        names = (_dump(name).replace("%", "%%") for name in column[0])
        return _json_rows("{" + ", ".join(f"{name}: %s" for name in names) + "}", places)
    return [_dump(_jsonable(value)) for value in column]


def _entries(dicts: Sequence[dict[Any, Any]]) -> list[Sequence[Any]]:
    """A column for each name, if the dicts all have the same strings for names, in one order."""
    alike = set(map(type, dicts[0])) == {str} and len(set(map(tuple, dicts))) == 1
    return members(list(map(dict.values, dicts))) if alike else []


def _json_rows(template: str, places: list[Sequence[Any]]) -> Iterable[str]:
    return map(template.__mod__, zip(*map(_json_column, places), strict=True))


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


def _field_columns(keys: list[Any], values: list[Any]) -> list[Sequence[Any]]:
    """`_fields` a column at a time; none unless all the pairs have the same shape."""
    columns: list[Sequence[Any]] = []
    for column in [keys] if all_none(values) else [keys, values]:
        types = set(map(type, column))
        if types == {tuple} and (places := members(column)):
            columns += places
        elif tuple in types or (column is values and type(None) in types):
            return []
        else:
            columns.append(column)
    return columns


def _rows(
    columns: list[Sequence[Any]], cell: Callable[[Any], str], as_is: Callable[[Sequence[str]], bool]
) -> Iterable[tuple[str, ...]]:
    """Spares the calls of `cell` for numbers, containers, and strings that can stay `as_is`."""

    def cells(column: Sequence[Any]) -> Iterable[str]:
        types = set(map(type, column))
        if types <= {int, float}:
            return map(repr, column)
        if types <= {tuple, list, dict}:  # JSON, which has no tabs and starts no formula
            return _json_column(column)
        return column if types == {str} and as_is(column) else map(cell, column)

    return zip(*map(cells, columns), strict=True)


def _raw(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace")


def _tsv_cell(value: Any) -> str:
    text = _cell(value)
    return text if isinstance(value, bytes | bytearray) else text.translate(_TSV_ESCAPES)


def _tsv_line(key: Any, value: Any) -> str:
    if value is None and type(key) is str:
        return key.replace("\n", r"\n").replace("\r", r"\r")
    return "\t".join(map(_tsv_cell, _fields(key, value)))


def _lack(characters: str, texts: Sequence[str]) -> bool:
    return not any(map("".join(texts).__contains__, characters))


@_integers_of_any_length()
def _tsv(keys: list[Any], values: list[Any]) -> bytes:
    lines: Iterable[str] = map(_tsv_line, keys, values)
    if all_none(values) and type(keys[0]) is not tuple:
        with suppress(TypeError):  # the keys are not all of the first one's type
            if type(keys[0]) is bytes:
                return b"\n".join([*keys, b""])
            if _lack("\n\r", keys):
                lines = keys
    elif columns := _field_columns(keys, values):
        lines = map("\t".join, _rows(columns, _tsv_cell, partial(_lack, "\t\n\r")))
    return _raw("\n".join([*lines, ""]))


def _csv_cell(value: Any) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = _cell(value)
    is_number = type(value) in (int, float) or _NUMBER.fullmatch(text)
    return f"'{text}" if _FORMULA.match(text) and not is_number else text


@_integers_of_any_length()
def _csv(keys: list[Any], values: list[Any]) -> bytes:
    rows: Iterable[Iterable[str]] = (map(_csv_cell, row) for row in map(_fields, keys, values))
    if columns := _field_columns(keys, values):
        rows = _rows(columns, _csv_cell, lambda texts: not any(map(_FORMULA.match, texts)))
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return _raw(buffer.getvalue())


FORMATS: dict[str, Callable[[list[Any], list[Any]], bytes]] = {
    "jsonl": _jsonl,
    "tsv": _tsv,
    "csv": _csv,
}
