from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jobs.inprocess import Run

from bitdew import BitdewError, Job, JobFailed
from bitdew.jobs import keys

ORDERED = [
    *(None, float("-inf"), -(10**30), False, Fraction(1, 3), Decimal("0.5"), 1, 1.5, 10**30),
    *("", "B", "a", "é", "\udc80", b"", b"a"),
    *((), (None,), (1,), (1, None), (1, 2), (1, "a"), ("a",), (b"a",), ((),)),
]
ONES = [1, 1.0, True, Decimal("1.0"), Fraction(1), np.int8(1), np.float32(1)]
SHUFFLES = {
    "sum": {"combine": sum},
    "combine": {"combine": lambda values: sum(values)},
    "reduce": {"reduce": lambda key, values: [(key, sum(values))]},
}


@given(st.permutations(ORDERED), st.integers(0, len(ORDERED)))
def test_the_order_is_none_numbers_strings_bytes_tuples(shuffled, count):
    some = shuffled[:count]
    expected = sorted(some, key=ORDERED.index)
    assert keys.in_order(some) == expected
    assert keys.sort_columns(some, list(map(repr, some))) == (expected, list(map(repr, expected)))


@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("records", [1, 100])
def test_equal_keys_are_one_key_spelt_as_the_first(shuffle, sort, records):
    def spellings(n):
        return [(ONES[n], 1), ((ONES[n], "x"), 1), ([0.0, -0.0, 0][n % 3], 1)]

    job = Job(map=spellings, partitions=7, sort=sort, **SHUFFLES[shuffle])
    found = Run(job, range(len(ONES)), records=records).pairs
    assert sorted(map(repr, found)) == ["((1, 'x'), 7)", "(0.0, 7)", "(1, 7)"]


def test_a_partition_does_not_depend_on_the_other_keys():
    together = keys.by_hash(ORDERED, ORDERED, 13)
    for key in ORDERED:
        alone = keys.by_hash([key], [key], 13)
        assert key in together[alone.index(([key], [key]))][0]


@pytest.mark.parametrize("make", [int, lambda n: n << 20, "id{:06}".format, lambda n: (n, n)])
def test_regular_keys_spread_evenly(make):
    some = list(map(make, range(8000)))
    assert all(850 < len(part) < 1150 for part, _ in keys.by_hash(some, some, 8))


@pytest.mark.parametrize(
    "key", [float("nan"), np.float32("nan"), Decimal("NaN"), (1, (float("nan"),))], ids=repr
)
@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_nan_is_refused_however_late_it_comes(key, shuffle):
    job = Job(map=lambda n: [(key if n == 900 else n, 1)], **SHUFFLES[shuffle])
    with pytest.raises(JobFailed, match="a key cannot be NaN"):
        Run(job, range(1000), records=1000)


@pytest.mark.parametrize("key", [[1], {}, frozenset(), 1j, bytearray(), (1, [2]), np.zeros(2)])
def test_other_types_are_no_keys(key):
    with pytest.raises(BitdewError, match="a key cannot be of type"):
        keys.checked(["fine", key])


@given(st.lists(st.tuples(*[st.sampled_from(ORDERED)] * 2), min_size=3))
def test_tuples_of_one_length_go_where_they_would_go_alone(some):
    for part, (found, _) in enumerate(keys.by_hash(some, some, 13)):
        assert all(keys.by_hash([key], [key], 13)[part][0] for key in found)


@pytest.mark.parametrize("other", [0, "", np.zeros(0), np.zeros(1), np.zeros(2)], ids=repr)
def test_a_value_after_none_is_not_taken_for_none(other):
    assert keys.all_none([None, None]) and not keys.all_none([None, other])
