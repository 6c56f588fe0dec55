"""The ready combiners against plain Python, however the values are grouped."""

import math
import pickle
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs.inprocess import Run

from bitdew import BitdewError, Job, JobFailed
from bitdew.combiners import array_max, array_min, array_sum, fields, top_k
from bitdew.jobs import codec, mapping

NAN = math.nan
INT64 = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([2**63 - 1, -(2**63), 2**62, -1, 0, 1])


def combined(combiner, values, records=2, fan_in=2):
    job = Job(map=lambda n: [("key", values[n])], combine=combiner, partitions=1, fan_in=fan_in)
    [(_, result)] = Run(job, range(len(values)), records=records).pairs
    return result


def failure(combiner, values, records):
    with pytest.raises(JobFailed) as caught:
        combined(combiner, values, records)
    return str(caught.value)


@settings(max_examples=60)
@given(
    scores=st.lists(st.sampled_from([NAN, -math.inf, -1, 0, 0.0, 1, 2.5]), min_size=1, max_size=9),
    repeats=st.sampled_from([1, 20]),
    k=st.integers(1, 12),
    smallest=st.booleans(),
    maps=st.integers(1, 5),
)
def test_top_k_is_the_head_of_a_stable_sort(scores, repeats, k, smallest, maps):
    items = [(score, -place) for place, score in enumerate(scores * repeats)]
    expected = sorted((i for i in items if i[0] == i[0]), key=lambda i: i[0], reverse=not smallest)
    expected += [item for item in items if item[0] != item[0]]
    found = combined(top_k(k, smallest=smallest), [[i] for i in items], len(items) // maps + 1)
    assert repr(found) == repr(expected[:k])


def test_top_k_takes_a_key_or_bare_scores():
    assert top_k(2)([[3, 9], [], [4]]) == [9, 4]
    rows = [[{"t": -5, "name": "a"}], [{"t": 5, "name": "b"}, {"t": 1, "name": "c"}]]
    assert combined(top_k(2, key=lambda row: abs(row["t"])), rows, 1) == [rows[0][0], rows[1][0]]
    assert top_k(2, key=lambda item: item)([[(1, NAN), (1, 0), (1, 2)]]) == [(1, 2), (1, 0)]


def test_values_are_taken_as_they_were_when_yielded():
    def reusing(_):
        buffer = np.zeros(2, "i8")
        for number in range(100):
            buffer[:] = number
            yield "key", (buffer, buffer, [(number % 50, buffer)])
            assert buffer.tolist() == [number, number]

    job = Job(map=reusing, combine=fields(array_sum, array_min, top_k(2)))
    [(_, (total, least, best))] = Run(job, range(1)).pairs
    assert (total.tolist(), least.tolist()) == ([4950, 4950], [0, 0])
    assert [array.tolist() for _, array in best] == [[49, 49], [99, 99]]


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "c16"])
def test_floats_are_added_left_to_right_in_their_own_precision(dtype):
    arrays = list(np.random.default_rng(0).normal(size=(9, 40, 30)).astype(dtype))
    arrays[0], arrays[4] = np.asfortranarray(arrays[0]), arrays[4][::-1]
    groups = [reduce(np.add, arrays[start : start + 3]) for start in (0, 3, 6)]
    found = combined(array_sum, arrays, records=3, fan_in=3)
    assert found.dtype == np.dtype(dtype).newbyteorder("=")
    assert found.tobytes() == reduce(np.add, groups).tobytes()


def test_narrow_integers_widen_instead_of_wrapping():
    values = [np.full(3, 200, "u1"), np.full(3, 100, "i1"), np.ones(3, bool), np.full(3, 7, ">u4")]
    for records in 1, 3, 4:
        found = combined(array_sum, values * 2, records)
        assert (found.dtype, found.tolist()) == (np.int64, [616] * 3)


@given(st.lists(st.tuples(INT64, INT64), min_size=1, max_size=5), st.booleans())
def test_a_sum_of_integers_is_exact_or_refused(rows, unsigned):
    dtype = np.uint64 if unsigned else np.int64
    arrays = [np.array(row).astype(dtype) for row in rows]
    exact, bounds = np.array([a.tolist() for a in arrays], object).cumsum(0), np.iinfo(dtype)
    if all(bounds.min <= total <= bounds.max for total in exact.flat):
        assert array_sum(arrays).tolist() == exact[-1].tolist()
    else:
        with pytest.raises(OverflowError, match=f"overflows {bounds.dtype} at the index"):
            array_sum(arrays)


@pytest.mark.parametrize("combiner", [array_sum, array_max, array_min], ids=repr)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_every_nan_spreads_and_comes_out_as_the_same_bits(combiner, dtype):
    odd = np.frombuffer(b"\xff" * 8, dtype)[0]
    one, other = np.array([odd, 1, -NAN], dtype), np.array([1, odd, NAN], dtype)
    for values in [one, other], [other, one]:
        assert combiner(values).tobytes() == np.full(3, NAN, dtype).tobytes()


@pytest.mark.parametrize("combiner", [array_max, array_min], ids=repr)
def test_the_sign_of_an_extreme_zero_is_not_left_to_the_cpu(combiner):
    assert combiner([np.array([0.0, -0.0]), np.array([-0.0, 0.0])]).tobytes() == bytes(16)


def test_extremes_keep_their_dtype_and_numbers_count_as_arrays():
    arrays = list(np.random.default_rng(1).integers(-99, 99, (7, 5, 2), "i1"))
    for combiner, expected in (array_max, np.max(arrays, 0)), (array_min, np.min(arrays, 0)):
        found = combined(combiner, arrays)
        assert (found.dtype, found.tolist()) == (np.int8, expected.tolist())
    assert repr(combined(array_sum, [1, True, np.int8(3)])) == repr(np.int64(5))
    assert repr(combined(array_max, [0.5, np.float64(2), -1.0])) == repr(np.float64(2))
    assert combined(array_sum, [np.empty((0, 3), "i8")] * 3).shape == (0, 3)


@pytest.mark.parametrize("records", [1, 2], ids=["in a fold", "in a map"])
@pytest.mark.parametrize(
    ("combiner", "values", "cause"),
    [
        (array_sum, [np.ones(3), np.ones(1)], "shapes (3,) and (1,), and does not broadcast"),
        (array_max, [np.ones((2, 1)), np.ones(2)], "shapes (2, 1) and (2,)"),
        (array_sum, [np.ones(3, "f4"), np.ones(3)], "both float32 and float64"),
        (array_sum, [np.ones(3, "i8"), np.ones(3)], "both int64 and float64"),
        (array_sum, [np.ones(3, "i8"), np.ones(3, "u8")], "both int64 and uint64"),
        (array_min, [np.ones(3, "i1"), np.ones(3, "u1")], "both int8 and uint8"),
        (array_sum, [np.array([[0, 2**62]])] * 2, "overflows int64 at the index [0, 1]"),
        (array_sum, [2**62, 2**62], "overflows int64"),
        (array_sum, [2**63], "overflows int64"),
        (array_max, [np.ones(3, "c8")], "cannot combine arrays of complex64"),
        (array_sum, [np.ones(1), np.array(["a"])], "cannot combine arrays of <U1"),
        (array_sum, [[1, 2]], "needs NumPy arrays or numbers, not list"),
        (array_sum, [np.ma.array([1], mask=[True])], "not MaskedArray"),
        (top_k(3), [(0.5, "name")], "needs lists of items"),
        (top_k(3), [[1], ["a"]], "not supported between"),
        (fields(array_sum, array_max), [(1, 2, 3)], "needs tuples of 2"),
    ],
)
def test_values_that_do_not_fit_name_the_key_and_the_cause(combiner, values, cause, records):
    message = failure(combiner, values, records)
    assert message.startswith("combine failed on the key 'key'") and cause in message


@pytest.mark.parametrize(
    ("emitted", "cause"),
    [("ab", "not a .key, value. pair"), (([1], 1), "type list"), ((NAN, 1), "cannot be NaN")],
)
def test_pairs_are_held_to_the_usual_rules(emitted, cause):
    with pytest.raises(JobFailed, match=cause):
        Run(Job(map=lambda _: [emitted], combine=array_sum), range(1))


@pytest.mark.parametrize(
    "make",
    [lambda: top_k(0), lambda: top_k(None), lambda: top_k(3, "t"), fields, lambda: fields(sum)],
)
def test_wrong_settings_are_refused_at_once(make):
    with pytest.raises(BitdewError):
        make()


def test_a_combiner_that_was_not_given_its_settings_says_so():
    assert "k must be a whole number" in failure(top_k, [[1]], 1)


def test_a_map_with_many_keys_spills_and_loses_nothing(monkeypatch):
    monkeypatch.setattr(mapping, "SPILL_WEIGHT", 3000)
    combiner = pickle.loads(pickle.dumps(fields(array_sum, top_k(2))))
    job = Job(map=lambda n: [(np.int8(n % 40), (np.full(9, n), [(0, n)]))], combine=combiner)
    found = {key: (a.tolist(), best) for key, (a, best) in Run(job, range(120), records=100).pairs}
    assert found == {n: ([3 * n + 120] * 9, [(0, n), (0, n + 40)]) for n in range(40)}


def test_a_grid_gives_the_bits_of_one_process(grid):
    def noise(number):
        values = np.random.default_rng(number).normal(size=20_000) * 10.0 ** (number % 9)
        yield number % 2, (values, values, [(values[0], number)])

    job = Job(map=noise, combine=fields(array_sum, array_max, top_k(3)), fan_in=3, partitions=2)
    found = list(grid.run(job, range(40), chunk_records=3))
    assert codec.encode(found) == codec.encode(Run(job, range(40), records=3).pairs)
