"""What a user writes: a job's functions and how its input is read."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from numbers import Integral
from typing import Any, TypeVar

from bitdew import limits
from bitdew.errors import BitdewError

READERS = ("lines", "byte_lines", "text", "csv", "jsonl", "files")

Whole = TypeVar("Whole", int, int | None)
Tolerance = float | Callable[[Any, Any], bool] | None
Pairs = Iterable[tuple[Any, Any]]


class Job:
    """A MapReduce job. docs/jobs.md describes each argument."""

    def __init__(
        self,
        map: Callable[[Any], Pairs | None],
        *,
        combine: Callable[[list[Any]], Any] | None = None,
        reduce: Callable[[Any, Iterator[Any]], Pairs | None] | None = None,
        read: str = "lines",
        encoding: str = "utf-8",
        sort: bool = False,
        partitions: int | None = None,
        fan_in: int | None = None,
        tolerance: Tolerance = None,
        skip_bad: int = 0,
        delimiter: str | None = None,
        header_line: int | None = None,
    ) -> None:
        for name, function in ("map", map), ("combine", combine), ("reduce", reduce):
            if not callable(function) and (function is not None or name == "map"):
                raise BitdewError(f"{name}= must be a function, not {function!r}")
        if read not in READERS:
            raise BitdewError(f"read={read!r} is not one of {', '.join(READERS)}")
        if delimiter is not None and (
            not isinstance(delimiter, str)
            or len(delimiter) != 1
            or not delimiter.isascii()
            or delimiter in '"\r\n'
        ):
            raise BitdewError(f"delimiter={delimiter!r} must be one ASCII character, not a quote")
        try:
            "".encode(encoding)
        except (LookupError, TypeError, ValueError):
            raise BitdewError(f"encoding={encoding!r} is not a known text encoding") from None
        partitions = check_whole("partitions", partitions, 1, limits.PARTITIONS)
        fan_in = check_whole("fan_in", fan_in, 2, limits.FAN_IN)
        skip_bad = check_whole("skip_bad", skip_bad, 0, 100_000)
        header_line = check_whole("header_line", header_line, 1, 1000)
        is_share = isinstance(tolerance, int | float) and 0 <= tolerance < 1
        if not (tolerance is None or callable(tolerance) or is_share):
            raise BitdewError(f"tolerance={tolerance!r} must be from 0 to below 1, or a function")
        self.tolerance = tolerance
        self.map = map
        self.combine = combine
        self.reduce = reduce
        self.read = read
        self.encoding = codecs.lookup(encoding).name.removesuffix("-sig")
        self.sort = bool(sort)
        self.partitions = partitions
        self.fan_in = fan_in
        self.skip_bad = skip_bad or 0
        self.delimiter = delimiter
        self.header_line = header_line

    @property
    def shuffles(self) -> bool:
        return self.sort or self.combine is not None or self.reduce is not None

    def keeps_whole(self, size: int, total: int, *, compressed: bool) -> bool:
        """Whether a file of this size, in an input of `total` bytes, has to go to one map."""
        return False


def check_whole(name: str, value: Whole, low: int, high: int) -> Whole:
    """The value as a plain int, or None."""
    if value is None:
        return value
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= value <= high:
        raise BitdewError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")
    return int(value)
