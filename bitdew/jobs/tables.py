"""CSV as people save it: finds the separator and the header, and makes a dict of each row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any, NamedTuple

from bitdew import limits
from bitdew.errors import BitdewError
from bitdew.jobs.failures import BadRecord
from bitdew.jobs.spec import CsvLayout

HEAD_BYTES = 256 * limits.KIB
_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 200
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[\r\n]', re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?")
_IF_MISREAD = (
    "if the header or the separator was misread, set Job(header_line=...) or Job(delimiter=...)"
)


class Row(dict[str, str]):
    """A dict that also finds a column whose heading differs in case or spacing."""

    __slots__ = ()

    def _heading(self, name: object) -> str | None:
        if dict.__contains__(self, name) or not isinstance(name, str):
            return name if isinstance(name, str) else None
        return _alike(name, tuple(self))

    def __missing__(self, name: str) -> str:
        if (heading := self._heading(name)) is None:
            raise KeyError(name)
        return self[heading]

    def __contains__(self, name: object) -> bool:
        return self._heading(name) is not None

    def get(self, name: str, default: Any = None) -> Any:
        heading = self._heading(name)
        return default if heading is None else self[heading]


@lru_cache(maxsize=1024)
def _alike(name: str, headings: tuple[str, ...]) -> str | None:
    found = [heading for heading in headings if _folded(heading) == _folded(name)]
    return found[0] if len(found) == 1 else None


def _folded(heading: str) -> str:
    return " ".join(heading.replace("_", " ").casefold().split())


class _Line(NamedTuple):
    first: int
    last: int
    cells: list[str]
    used: int  # the width without the empty cells that spreadsheets pad rows with


def _used(cells: list[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _parse(text: str, delimiter: str, *, strict: bool) -> Any:
    """A space after the delimiter means that spaces at the start of a field do not count."""
    csv.field_size_limit(limits.RECORD_BYTES)
    stream, spaced = io.StringIO(text, newline=""), len(delimiter) > 1
    return csv.reader(stream, delimiter=delimiter[0], skipinitialspace=spaced, strict=strict)


def _filled_lines(text: str, delimiter: str, skip: int) -> list[_Line]:
    def lines() -> Iterator[_Line]:
        reader, first = _parse(text, delimiter, strict=False), 1
        for cells in reader:
            yield _Line(first, reader.line_num, cells, _used(cells))
            first = reader.line_num + 1

    return list(islice((line for line in lines() if line.first > skip and line.used), _SAMPLE_ROWS))


def _choose_delimiter(text: str, skip: int, source: str) -> str:
    """The separator that splits the most rows to fit their header, and then most evenly."""
    scores = {}
    for delimiter in filter(text.__contains__, _DELIMITERS):
        lines = _filled_lines(text, delimiter, skip)
        widths = Counter(len(line.cells) for line in lines if len(line.cells) > 1)
        if widths:
            width, rows = max(widths.items(), key=lambda entry: entry[::-1])
            # In a table of one column, a separator turns up in the odd value or not at all.
            leading = next(n for n, line in enumerate(lines) if len(line.cells) > 1)
            if leading == 0 or 2 * widths.total() > len(lines) - leading + 1:
                header = _choose_header(lines)
                body = lines[lines.index(header) :]
                fitting = sum(len(line.cells) > 1 and line.used <= header.used for line in body)
                scores[delimiter] = (fitting, rows, width)
    best = [delimiter for delimiter in scores if scores[delimiter] == max(scores.values())]
    if len(best) > 1:
        raise BitdewError(
            f"{source}: the separator could be {' or '.join(map(repr, best))}; "
            "say which with Job(delimiter=...)"
        )
    return best[0] if best else ","


def _choose_header(lines: list[_Line]) -> _Line:
    """The first row, unless it is a title: a lone cell, or narrow and set off by an empty row."""
    widths = Counter(line.used for line in lines)
    usual = max(widths, key=lambda width: (widths[width], width if lines[0].used > 1 else 0))
    if usual == 1 and 2 * sum(len(line.cells) > 1 for line in lines) <= len(lines):
        return lines[0]
    start = 0
    for number, (line, following) in enumerate(pairwise(lines)):
        if line.used >= max(usual, 2):
            break
        if (line.used == 1 and start == number) or following.first > line.last + 1:
            start = number + 1
    return lines[start] if lines[start].used > 1 else lines[0]


def find_layout(
    head: str, source: str, delimiter: str | None, header_line: int | None
) -> tuple[CsvLayout, int]:
    """The layout of the table that starts with `head`, and the last line of its header."""
    skip = (header_line or 1) - 1
    if hint := _EXCEL_HINT.match(head):
        delimiter, skip = delimiter or hint[1], max(skip, 1)
    delimiter = delimiter or _choose_delimiter(head, skip, source)
    lines = _filled_lines(head, delimiter, skip)
    if not lines:
        return CsvLayout(delimiter, ()), skip
    header = lines[0] if header_line else _choose_header(lines)
    later = [cell for cell in header.cells[1 : header.used] if cell]
    if later and all(cell.startswith(" ") for cell in later):
        delimiter += " "
        header = next(iter(_filled_lines(head, delimiter, header.first - 1)), header)
    columns = [cell.strip() for cell in header.cells[: header.used]]
    if not header_line and all(map(_NUMBER.fullmatch, columns)):
        raise BitdewError(
            f"{source}, line {header.first}: the header holds only numbers; add a row of names, "
            "or confirm the layout with Job(header_line=...) or Job(delimiter=...)"
        )
    for name, times in Counter(columns).items():
        if name and times > 1:
            raise BitdewError(
                f"{source}, line {header.first}: the header names the column {name!r} twice; "
                "rename one, or point Job(header_line=...) at the real header"
            )
    return CsvLayout(delimiter, tuple(columns)), header.last


def read_rows(
    text: str, layout: CsvLayout, source: str, line: int, *, lenient: bool
) -> tuple[list[Row | BadRecord], list[int]]:
    """The rows that are not empty, and the line on which each starts."""
    columns, width = layout.columns, len(layout.columns)
    unnamed = [number for number, name in enumerate(columns) if not name]
    reader = _parse(text, layout.delimiter, strict=True)
    rows: list[Row | BadRecord] = []
    lines, at = [], line
    try:
        for cells in reader:
            if cells and (cells[0].strip() or "".join(cells).strip()):
                try:
                    if len(cells) != width:
                        cells = _fit(cells, width)
                    if len(unnamed) > 1 and any(cells[number] for number in unnamed[:-1]):
                        raise csv.Error(f"columns that hold values have no heading; {_IF_MISREAD}")
                    rows.append(Row(zip(columns, cells)))  # noqa: B905 - a keyword is slow
                except csv.Error as error:
                    if not lenient:
                        raise
                    rows.append(BadRecord(str(error)))
                lines.append(at)
            at = line + reader.line_num
    except csv.Error as error:  # a stray quote may have swallowed any number of rows
        cause = str(error).replace("unexpected end of data", "a quote is never closed")
        raise BitdewError(f"{source}, line {at}: bad CSV: {cause}") from None
    return rows, lines


def _fit(cells: list[str], width: int) -> list[str]:
    if "".join(cells[width:]).strip():
        raise csv.Error(
            f"the row has {len(cells)} fields and the header has {width}; {_IF_MISREAD}"
        )
    return cells[:width] + [""] * (width - len(cells))
