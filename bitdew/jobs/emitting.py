"""Takes in the pairs that user code emits, in batches of bounded size."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from bitdew import limits
from bitdew.errors import BitdewError
from bitdew.jobs import keys
from bitdew.jobs.codec import PLAIN_TYPES
from bitdew.jobs.records import brief
from bitdew.jobs.values import snapshot, weigh

_STEP_WEIGHT = 2 * limits.MIB
_MAX_STEP = 2048

Weighed = tuple[list[Any], list[Any], int]


def returned(result: Any, function: str) -> Iterable[Any]:
    """What a call of `map` or `reduce` gave, as an iterable of pairs."""
    if result is None:
        return ()
    if isinstance(result, tuple) and len(result) == 2:
        raise BitdewError(
            f"{function} returned the bare pair {brief(result)}: yield it, or put it in a list"
        )
    if isinstance(result, str | bytes | dict) or not isinstance(result, Iterable):
        raise BitdewError(
            f"{function} returned {brief(result)}: it must yield or return (key, value) pairs"
        )
    return result


def next_step(step: int, weight: int) -> int:
    """How many pairs to take next, given what the last `step` of them weighed."""
    return max(1, min(_MAX_STEP, 2 * step, step * _STEP_WEIGHT // max(weight, 1)))


def batches(pairs: Iterator[Any], function: str) -> Iterator[Weighed]:
    """Checked columns with their weight. Values are copied: their author may reuse them."""
    step = 1
    while True:
        some_keys: list[Any] = []
        values: list[Any] = []
        for pair in islice(pairs, step):
            match pair:
                case (key, value):
                    some_keys.append(key)
                    values.append(value if type(value) in PLAIN_TYPES else snapshot(value))
                case _:
                    raise BitdewError(
                        f"{function} gave {brief(pair)}, which is not a (key, value) pair"
                    )
        if not some_keys:
            return
        some_keys = keys.checked(some_keys)
        weight = weigh(some_keys) + weigh(values)
        yield some_keys, values, weight
        step = next_step(step, weight)


def gathered(source: Iterator[Weighed], limit: int) -> Iterator[keys.Columns]:
    """Joins batches until they weigh `limit`."""
    all_keys: list[Any] = []
    all_values: list[Any] = []
    total = 0
    for some_keys, values, weight in source:
        all_keys += some_keys
        all_values += values
        total += weight
        if total >= limit:
            yield all_keys, all_values
            all_keys, all_values, total = [], [], 0
    if all_keys:
        yield all_keys, all_values
