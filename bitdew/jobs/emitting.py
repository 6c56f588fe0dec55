"""Takes in the pairs that user code emits, in batches of bounded size."""

from collections.abc import Iterable, Iterator
from itertools import islice
from types import GeneratorType
from typing import Any

from bitdew import limits
from bitdew.errors import BitdewError
from bitdew.jobs import keys
from bitdew.jobs.codec import PLAIN_TYPES, Kind, kind_of
from bitdew.jobs.records import brief
from bitdew.jobs.values import snapshot, weigh

STEP_WEIGHT = 2 * limits.MIB
_MAX_STEP = 2048
_SURELY_PAIRS = frozenset({GeneratorType, list})

Weighed = tuple[list[Any], list[Any], int]


def returned(result: Any, function: str) -> Iterable[Any]:
    """What a call of `map` or `reduce` gave, as an iterable of pairs."""
    if type(result) in _SURELY_PAIRS:
        return result  # type: ignore[no-any-return]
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


def not_a_pair(thing: Any, function: str) -> BitdewError:
    return BitdewError(f"{function} gave {brief(thing)}, which is not a (key, value) pair")


def next_step(step: int, weight: int, scale: int = 1) -> int:
    """How many pairs to take next, given what the last `step` of them weighed."""
    return max(1, min(scale * _MAX_STEP, 2 * step, scale * step * STEP_WEIGHT // max(weight, 1)))


def batches(pairs: Iterator[Any], function: str, *, lend: bool = False) -> Iterator[Weighed]:
    """Checked columns with their weight. Values are copied: their author may reuse them.

    With `lend`, an array that fills a batch by itself is not copied, and lasts until the next.
    """
    step = 1
    while True:
        some_keys: list[Any] = []
        values: list[Any] = []
        copied = [0]
        for pair in islice(pairs, step):
            match pair:
                case (key, value):
                    some_keys.append(key)
                case _:
                    raise not_a_pair(pair, function)
            if type(value) in PLAIN_TYPES:
                values.append(value)
            elif lend and _fills_a_batch(value):
                values.append(value)
                break
            else:
                values.append(snapshot(value, copied))
                if copied[0] >= STEP_WEIGHT:  # small values may have made the step long
                    break
        if not some_keys:
            return
        some_keys = keys.checked(some_keys)
        weight = weigh(some_keys) + weigh(values)
        yield some_keys, values, weight
        step = next_step(len(values), weight)


def _fills_a_batch(value: Any) -> bool:
    cls: type = type(value)
    return kind_of(cls) is Kind.ARRAY and value.nbytes >= STEP_WEIGHT


def passing(pairs: Iterator[Any], function: str) -> Iterator[keys.Columns]:
    """Columns that have to be written out before the next are asked for."""
    return gathered(batches(pairs, function, lend=True), STEP_WEIGHT)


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
