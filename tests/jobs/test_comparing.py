import numpy
import pytest

from bitdew.jobs.blocks import write_blocks
from bitdew.jobs.comparing import alike
from bitdew.store.spans import Span

ARRAY = numpy.linspace(-1, 1, 1001)
NAN = float("nan")


def compare(tmp_path, ours, theirs, tolerance=None):
    spans = []
    for name, pairs in ("ours", ours), ("theirs", theirs):
        with (tmp_path / name).open("wb") as file:
            write_blocks(file.write, [key for key, _ in pairs], [value for _, value in pairs])
            spans.append([Span(file.name, 0, file.tell())])
    return alike(*spans, tolerance)


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (1.0, 1.0 + 2e-14, True),
        (1.0, 1.001, False),
        (1e-30, 1.001e-30, False),
        ((5.0, 1e-17), (5.0, -3e-17), True),
        ({"a": [NAN, float("inf"), 1j]}, {"a": [NAN, float("inf"), 1j + 1e-15]}, True),
        (NAN, 1.0, False),
        (1e308, float("inf"), False),
        (10**15, 10**15 + 1, False),
        (1, 1.0, False),
        ([1.0], [1.0, 1.0], False),
        ({"a": 1.0}, {"b": 1.0}, False),
        (ARRAY, ARRAY + 2e-14, True),
        (ARRAY, numpy.where(ARRAY[510] == ARRAY, ARRAY * 1.001, ARRAY), False),
        (ARRAY.astype("f4"), (ARRAY * (1 + 1e-6)).astype("f4"), True),
        (ARRAY.astype("f4"), (ARRAY * 1.001).astype("f4"), False),
        (ARRAY, ARRAY.astype("f4"), False),
        (numpy.float32(1), numpy.float32(1.000001), True),
        (numpy.arange(3), numpy.arange(3)[::-1], False),
    ],
)
def test_the_default_tolerance(tmp_path, ours, theirs, expected):
    assert compare(tmp_path, [("k", ours)], [("k", theirs)]) == expected


def test_keys_and_the_number_of_pairs_are_exact(tmp_path):
    pairs = [(float(n), 1.0) for n in range(512)]
    assert compare(tmp_path, pairs, pairs)
    for other in pairs[:-1], [*pairs, (9.0, 1.0)], [*pairs[:-1], (511 + 1e-12, 1.0)]:
        assert not compare(tmp_path, pairs, other)


def test_the_users_own_tolerance(tmp_path):
    ours, theirs = [("k", 1.0)], [("k", 1.001)]
    assert compare(tmp_path, ours, theirs, 0.01)
    assert compare(tmp_path, ours, theirs, lambda a, b: round(a) == round(b))
    assert not compare(tmp_path, ours, [("k", 1.0 + 2e-16)], 0)
