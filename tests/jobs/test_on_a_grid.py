"""Each kind of job on a real grid. Functions are local, so that they travel by value."""

import time
from collections import Counter
from itertools import chain

import numpy as np
import pytest

from bitdew import Job, JobFailed, task


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text("".join(f"w{n % 7} w{n % 11} all\n" for n in range(300)))
    return path


@pytest.mark.parametrize("kind", ["combine", "reduce", "both", "sort"])
def test_word_count(grid, text, kind):
    job = Job(
        map=lambda line: ((word, 1) for word in line.split()),
        combine=None if kind == "reduce" else sum,
        reduce=(lambda word, counts: [(word, sum(counts))]) if kind in ("reduce", "both") else None,
        sort=kind == "sort",
        fan_in=3,
    )
    found = list(grid.run(job, text, chunk_size=400))
    assert (found if kind == "sort" else sorted(found)) == sorted(
        Counter(text.read_text().split()).items()
    )


def test_values_reach_reduce_in_input_order_through_folds(grid):
    job = Job(
        map=lambda n: [(n % 3, [n])],
        combine=lambda lists: list(chain(*lists)),
        reduce=lambda key, lists: [(key, list(chain(*lists)))],
        fan_in=2,
    )
    found = dict(grid.run(job, range(90), chunk_records=10))
    assert found == {key: list(range(key, 90, 3)) for key in range(3)}


def test_a_map_alone_keeps_input_order_and_types(grid):
    job = Job(map=lambda n: [(-n, (n, {n}, b"x")), ("same", [n])] if n % 2 else None)
    expected = [pair for n in range(1, 200, 2) for pair in job.map(n)]
    assert list(grid.run(job, range(200))) == expected


def test_arrays_add_up(grid):
    job = Job(map=lambda n: [(None, np.full(2, n, "i4"))], combine=sum)
    ((key, total),) = grid.run(job, range(10), chunk_records=4)
    assert (key, total.dtype, total.tolist()) == (None, "i4", [45, 45])


def test_a_sum_has_the_same_bits_whichever_map_ends_last(grid):
    def term(n):
        time.sleep(0.1 * (n == task.params["slow"]))
        yield "total", [1e16, 1.0, -1e16][n]

    for slow in range(3):
        found = grid.run(Job(map=term, combine=sum), range(3), params={"slow": slow})
        assert list(found) == [("total", 0.0)]


@pytest.mark.parametrize("options", [{}, {"combine": sum, "partitions": 9}, {"sort": True}])
def test_empty_inputs_and_more_partitions_than_keys(grid, tmp_path, options):
    job, folder = Job(map=lambda line: [(line, 1)], **options), tmp_path / "in"
    folder.mkdir()
    assert list(grid.run(job, folder)) == list(grid.run(job, range(0))) == []
    (folder / "a.txt").touch()
    (folder / "b.gz").touch()
    assert list(grid.run(job, folder)) == []
    (folder / "c.txt").write_text("one")
    assert list(grid.run(job, folder)) == [("one", 1)]


@pytest.mark.parametrize("reader", ["lines", "byte_lines", "text", "csv", "jsonl", "files"])
def test_every_reader_knows_its_source(grid, tmp_path, reader):
    def describe(record):
        yield task.source, record.read_text() if reader == "files" else record

    paths = [tmp_path / "b", tmp_path / "a"]
    for path in paths:
        path.write_text("x\n1\n" if reader == "csv" else "1\n")
    record = {"lines": "1", "byte_lines": b"1", "csv": {"x": "1"}, "jsonl": 1}.get(reader, "1\n")
    found = grid.run(Job(map=describe, read=reader), paths, chunk_size=100)
    assert list(found) == [(str(path), record) for path in paths]


def test_counters_count_each_record_once_despite_the_sample(grid, text):
    def lines(line):
        task.count("lines")
        task.count("bytes", len(line) + 1)
        yield line, None

    job = Job(map=lines, reduce=lambda *_: task.count("keys"), sort=True)
    result = grid.run(job, text, chunk_size=500)
    assert result.counters == {"lines": 300, "bytes": text.stat().st_size, "keys": 77}


def test_skip_bad_is_a_budget_for_the_whole_job(grid, tmp_path):
    def parse(line):
        task.count("seen")
        yield "records", 1
        yield "total", int(line)

    path = tmp_path / "in"
    path.write_text("x\n1\n2\ny\n3\n")
    result = grid.run(Job(map=parse, combine=sum, sort=True, skip_bad=2), path)
    assert (dict(result), result.counters) == ({"records": 3, "total": 6}, {"seen": 3})
    assert [where for where, _ in result.skipped] == [f"{path}, line 1", f"{path}, line 4"]
    with pytest.raises(JobFailed, match="more than skip_bad=1"):
        grid.run(Job(map=parse, combine=sum, skip_bad=1), path)
