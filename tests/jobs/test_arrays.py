"""Large arrays on their way from `yield` to the result: intact, seldom copied, never piled up."""

import io
import struct
import tracemalloc

import numpy as np
import pytest
from jobs.inprocess import Run

from bitdew import BitdewError, Job, limits
from bitdew.combiners import array_sum
from bitdew.jobs import blocks, codec, emitting, mapping, merging
from bitdew.store.spans import Span

ARRAY = np.ones(4 * limits.MIB // 8)


def peak(action):
    """The most memory in use at once, in arrays."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1] / ARRAY.nbytes
    finally:
        tracemalloc.stop()


def stored(path, keys, values):
    with path.open("wb") as file:
        blocks.write_blocks(file.write, keys, values)
    return Span(str(path), 0, path.stat().st_size)


class Discarding:
    def write(self, content):
        pass

    def end_slice(self):
        pass


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6000, dtype=">i2").reshape(2, -1),
        np.arange(6000.0).reshape(2, -1).T,
        np.arange(9000)[::-2],
        np.broadcast_to(np.float32(3), (70, 70)),
        np.arange(5000) % 3 == 0,
        np.arange(5000).astype("M8[D]"),
        np.array("é" * 5000),
    ],
    ids=lambda array: f"{array.dtype}{array.strides}",
)
def test_large_arrays_come_back_whole_from_anywhere_in_a_value(tmp_path, array):
    other = np.arange(5001, dtype="u1")
    values = [{"a": other, "b": [array, 2**70]}, array, (other[:9], other[::-1])]
    [(_, from_block)] = blocks.read_blocks(stored(tmp_path / "run", [1, 2, 3], values))
    for found in from_block, codec.decode(codec.encode(values)):
        assert codec.encode(found) == codec.encode(values)
        for back in found[0]["b"][0], found[1]:
            assert back.dtype == array.dtype and np.array_equal(back, array)
            assert back.flags.writeable and back.flags.aligned


@pytest.mark.parametrize(("claimed", "present"), [(8000, 7999), (7999, 8000), (8001, 8001), (0, 0)])
def test_a_block_whose_arrays_do_not_fit_is_malformed(tmp_path, claimed, present):
    blocks.write_blocks((good := io.BytesIO()).write, [0], [np.ones(1000)])
    content = bytearray(good.getvalue()[:-8000] + bytes(present))
    struct.pack_into(">I", content, 10, claimed)
    (tmp_path / "run").write_bytes(content)
    with pytest.raises(BitdewError, match="malformed"):
        list(blocks.read_blocks(Span(str(tmp_path / "run"), 0, len(content))))


def test_writing_copies_nothing_and_reading_fills_the_array_itself(tmp_path):
    assert peak(lambda: stored(tmp_path / "run", [0], [ARRAY])) < 0.1
    span = stored(tmp_path / "run", [0], [ARRAY])
    assert 1 <= peak(lambda: list(blocks.read_blocks(span))) < 1.1


def test_output_that_is_not_shuffled_is_written_from_the_yielded_array():
    def write():
        for batch in emitting.passing(((n, ARRAY) for n in range(20)), "map"):
            blocks.write_blocks(len, *batch)

    assert peak(write) < 0.1


@pytest.mark.parametrize("size", [1000, len(ARRAY) // 2 - 1, len(ARRAY) // 2])
def test_a_reused_buffer_is_taken_as_it_was_when_yielded(size):
    def reusing(_):
        buffer = np.empty(size)
        for number in range(6):
            buffer[:] = number
            yield number, buffer

    found = [(key, a.min(), a.max()) for key, a in Run(Job(map=reusing), range(1)).pairs]
    assert found == [(n, n, n) for n in range(6)]


def shuffled(pairs, scratch, **options):
    job = Job(map=print, **options)
    return peak(lambda: mapping.Shuffler(job, 2, None, scratch).run(iter(pairs), Discarding()))


def test_a_ready_combiner_holds_one_array_a_key(tmp_path):
    assert shuffled([(0, ARRAY)] * 30, tmp_path, combine=array_sum) < 1.2


@pytest.mark.parametrize("combine", [None, sum, array_sum, lambda values: values[0]])
def test_a_map_of_many_large_arrays_stays_in_bounded_memory(tmp_path, monkeypatch, combine):
    monkeypatch.setattr(mapping, "SPILL_WEIGHT", 3 * ARRAY.nbytes)
    # What comes first makes it seem safe to take many pairs at a time.
    lull = [("same", ARRAY)] * 60 if combine is sum else [(-1, np.ones(1))] * 300
    pairs = lull + [(n, ARRAY) for n in range(30)]
    assert shuffled(pairs, tmp_path, combine=combine, reduce=print) < 14


@pytest.mark.parametrize(
    ("combine", "most"), [(array_sum, 2.2), (sum, 3.2), (None, 2.2), (lambda v: sum(v), 13)]
)
def test_a_wide_fold_reads_its_arrays_one_by_one_in_a_single_pass(tmp_path, combine, most):
    runs, totals = [stored(tmp_path / "run", [0], [ARRAY])] * 40, []

    def fold():
        for _, values in merging.merge(runs, combine, tmp_path / "no scratch"):
            totals.append(values[0][-1])

    assert peak(fold) < most
    assert totals == ([40] if combine else [1] * 40)
