import gzip
import random
from pathlib import Path

import pytest
from jobs.inprocess import Run, cut

from bitdew import BitdewError, Job, limits
from bitdew.client import planning
from bitdew.client.inputs import Source
from bitdew.client.splitting import Chunking, Splitter

ALONE = Job(map=print)
SORT = Job(map=lambda record: [(record, None)], sort=True, partitions=4)


def test_a_small_file_makes_many_maps(tmp_path):
    (tmp_path / "in").write_text("slow record\n" * 4200)
    sizes = [split.pieces[0].length for split in cut(ALONE, tmp_path / "in")[0].splits]
    assert 60 <= len(sizes) <= 64 and max(sizes) < 800 and sum(sizes) == 50_400
    assert planning.wanted_maps(50_000, slots=500) == 2000


@pytest.mark.parametrize("options", [{}, {"combine": sum}, {"sort": True}])
@pytest.mark.parametrize("slots", [2, 200])
def test_twenty_gigabytes_make_few_tasks(options, slots):
    job, size = Job(map=print, **options), 20 * 10**9
    huge = Source(Path("never-opened"), size, False)
    maps = -(-size // Splitter(job, [huge], Chunking(None, None, slots), None)._target)
    plan = planning.make_plan(job, maps, size, slots)
    assert maps == 1193
    assert maps + sum(plan.widths()[1:]) * plan.partitions < 30_000


def test_a_file_that_unpacks_to_far_more_than_expected_makes_few_maps(tmp_path):
    (tmp_path / "in.gz").write_bytes(gzip.compress(b"same\n" * 4_000_000))
    whole, _ = cut(ALONE, tmp_path / "in.gz")
    assert whole.size == 20_000_000 and len(whole.splits) < 256


def test_tiny_files_share_maps(tmp_path):
    for number in range(640):
        (tmp_path / f"{number:03}").write_text("x\n")
    for reader in "lines", "files":
        splits = cut(Job(map=print, read=reader), tmp_path)[0].splits
        assert [len(split.pieces) for split in splits] == [10] * 64


def test_chunk_records_counts_across_files(tmp_path):
    (tmp_path / "a").write_text("1\n2\n3\n4")
    (tmp_path / "b").write_text("5\n6\n7\n")
    parts = Run(Job(map=lambda line: [(int(line), None)]), tmp_path, records=3).parts
    assert [list(dict(part)) for part in parts] == [[1, 2, 3], [4, 5, 6], [7]]


@pytest.mark.parametrize("numbers", [range(0), range(1), range(1000), range(50, -999, -7)])
@pytest.mark.parametrize("records", [None, 90])
def test_a_range_is_cut_without_loss(numbers, records):
    splits = cut(ALONE, numbers, records=records)[0].splits
    assert [n for split in splits if split.numbers for n in range(*split.numbers)] == list(numbers)


def test_a_vast_range_makes_few_maps_unless_told_otherwise():
    assert len(cut(ALONE, range(10**15))[0].splits) == 1024
    with pytest.raises(BitdewError, match="use larger ones"):
        cut(ALONE, range(10**15), records=1)


@pytest.mark.parametrize("order", ["sorted", "reversed", "shuffled"])
@pytest.mark.parametrize("form", ["plain", "packed", "by records", "many files"])
def test_a_sort_has_even_partitions(tmp_path, monkeypatch, order, form):
    monkeypatch.setattr(limits, "PIECES_PER_SPLIT", 100)
    expected = [f"{n:09}" for n in range(20_000)]
    lines = [f"{line}\n" for line in expected[:: -1 if order == "reversed" else 1]]
    if order == "shuffled":
        random.Random(1).shuffle(lines)
    if form == "packed":
        (tmp_path / "in.gz").write_bytes(gzip.compress("".join(lines).encode()))
    else:
        step = 100 if form == "many files" else len(lines)
        for start in range(0, len(lines), step):
            (tmp_path / f"{start:05}").write_text("".join(lines[start : start + step]))
    run = Run(SORT, tmp_path, records=5000 if form == "by records" else None)
    assert [key for key, _ in run.pairs] == expected
    assert all(3000 < len(part) < 7000 for part in run.parts), list(map(len, run.parts))


def test_a_sorted_range_has_even_partitions():
    assert all(4500 < len(part) < 5500 for part in Run(SORT, range(20_000)).parts)


def planned(maps, slots, **options):
    return planning.make_plan(Job(map=print, **options), maps, 0, slots)


@pytest.mark.parametrize("maps", [1, 2, 64, 256])
@pytest.mark.parametrize("slots", [0, 3, 200])
def test_data_that_does_not_shrink_is_passed_over_once_if_it_can_be(maps, slots):
    assert planned(maps, slots, sort=True).widths() == [maps, 1]


def test_a_combiner_gets_a_second_level_only_where_it_pays():
    assert planned(12, 2, combine=sum).widths() == [12, 1]
    assert planned(256, 3, combine=sum).widths() == [256, 6, 1]


def test_folds_get_narrower_as_there_are_more_slots_to_run_them_side_by_side():
    fan_ins = [planned(1000, slots, combine=sum, partitions=1).fan_in for slots in (1, 8, 64)]
    assert fan_ins[0] > fan_ins[1] > fan_ins[2]


@pytest.mark.parametrize("options", [{"combine": sum}, {"sort": True}])
def test_a_thousand_maps_by_a_thousand_partitions_have_no_more_folds_than_maps(options):
    assert planned(1000, 2, partitions=1000, **options).widths() == [1000, 1]
