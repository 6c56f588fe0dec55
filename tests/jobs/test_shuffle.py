"""Spills, merges and folds, against plain Python."""

import random
from collections import Counter, defaultdict
from itertools import chain, permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs.inprocess import Run

from bitdew import Job
from bitdew.jobs import blocks, emitting, keys, mapping, merging

KEYS = [None, 0, 1, 2.5, "a", "b", b"a", (1, "x"), (1, None), *range(10, 40)]


def joined(values):
    return list(chain.from_iterable(values))


def whole(key, values):
    yield key, joined(values)


@pytest.fixture
def cramped(monkeypatch):
    monkeypatch.setattr(mapping, "SPILL_WEIGHT", 1500)
    monkeypatch.setattr(mapping, "_CHECKED_BATCHES", 2)
    monkeypatch.setattr(emitting, "_MAX_STEP", 3)
    monkeypatch.setattr(merging, "MERGE_WIDTH", 3)
    monkeypatch.setattr(blocks, "BLOCK_PAIRS", 4)
    monkeypatch.setattr(blocks, "BLOCK_TARGET_BYTES", 24)


@settings(max_examples=120)
@given(
    kind=st.sampled_from(["sum", "combine", "reduce", "both", "sort"]),
    seed=st.integers(0, 999),
    count=st.sampled_from([0, 1, 17, 120, 300]),
    hot=st.sampled_from([0, 0.5, 1]),
    maps=st.integers(1, 6),
    partitions=st.integers(1, 3),
    fan_in=st.integers(2, 5),
    sort=st.booleans(),
)
def test_every_value_arrives_once_and_in_order(
    cramped, kind, seed, count, hot, maps, partitions, fan_in, sort
):
    draw = random.Random(seed)
    emitted = ["a" if draw.random() < hot else draw.choice(KEYS) for _ in range(count)]
    grouped = defaultdict(list)
    for number, key in enumerate(emitted):
        grouped[key].append(number)
    expected = [(key, grouped[key]) for key in sorted(grouped, key=keys.rank)]
    if kind == "sum":
        expected = [(key, sum(values)) for key, values in expected]
    if kind == "sort":
        expected, sort = [(key, [n]) for key, values in expected for n in values], True

    job = Job(
        map=lambda n: [(emitted[n], n if kind == "sum" else [n])],
        combine={"sum": sum, "combine": joined, "both": joined}.get(kind),
        reduce=whole if kind in ("reduce", "both") else None,
        partitions=partitions,
        fan_in=fan_in,
        sort=sort,
    )
    found = Run(job, range(count), records=count // maps + 1).pairs
    assert (found if sort else sorted(found, key=lambda pair: keys.rank(pair[0]))) == expected


@pytest.mark.parametrize("options", [{"combine": sum}, {"combine": max}, {"sort": True}])
def test_a_cramped_map_spills_and_merges_in_passes(cramped, monkeypatch, options):
    passes, spill = [], merging._spill
    monkeypatch.setattr(merging, "_spill", lambda *given: passes.append(1) or spill(*given))
    job = Job(map=lambda n: [(-n, n)], partitions=1, **options)
    assert Run(job, range(500), records=500).pairs == [(-n, n) for n in reversed(range(500))]
    assert len(passes) > merging.MERGE_WIDTH


def test_combine_runs_even_for_a_key_with_one_value(cramped):
    job = Job(map=lambda n: [(n, [n, n])], combine=lambda values: set(joined(values)))
    assert dict(Run(job, range(200), records=70).pairs) == {n: {n} for n in range(200)}


def test_reduce_may_leave_values_unread(cramped):
    job = Job(map=lambda n: [(n % 3, n)], reduce=lambda key, values: [(key, next(values))])
    assert sorted(Run(job, range(200), records=70).pairs) == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize("options", [{}, {"combine": joined}, {"skip_bad": 1}])
def test_a_value_is_taken_as_it_was_when_yielded(options):
    def reusing(_):
        buffer = [0]
        for buffer[0] in range(50):
            yield buffer[0], buffer

    assert dict(Run(Job(map=reusing, **options), range(1)).pairs) == {n: [n] for n in range(50)}


@pytest.mark.parametrize("terms", list(permutations([1e16, 1.0, -1e16])))
def test_a_sum_of_floats_is_taken_left_to_right(terms):
    job = Job(map=lambda n: [("total", terms[n])], combine=sum)
    for records in 1, 3:
        assert Run(job, range(3), records=records).pairs == [
            ("total", terms[0] + terms[1] + terms[2])
        ]


def test_a_fold_ends_on_runs_that_are_not_sorted(tmp_path):
    runs = [merging._spill(iter([(run, run)]), tmp_path) for run in ([3, 1, 2], [9, 0, 5])]
    merged = Counter(key for some, _ in merging.merge(runs, None, tmp_path) for key in some)
    assert merged == Counter([0, 1, 2, 3, 5, 9])


def test_long_groups_are_combined_early_and_in_order(monkeypatch):
    monkeypatch.setattr(mapping, "SPILL_WEIGHT", 20_000)
    monkeypatch.setattr(emitting, "_MAX_STEP", 8)

    def joined(values):
        assert len(values) < 400
        return "".join(values)

    job = Job(map=lambda n: [(n if n % 100 == 1 else 0, str(n % 7))], combine=joined)
    expected = {n: str(n % 7) for n in range(1, 2000, 100)}
    expected[0] = "".join(str(n % 7) for n in range(2000) if n not in expected)
    assert dict(Run(job, range(2000), records=2000).pairs) == expected
