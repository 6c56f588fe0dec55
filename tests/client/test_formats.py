import io
import json
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitdew import BitdewError, Grid, Job
from bitdew.client import results, writing
from bitdew.client.formats import FORMATS


@pytest.mark.parametrize(
    ("key", "value", "jsonl", "tsv", "csv"),
    [
        ("é", 1, '["é", 1]', "é\t1", "é,1"),
        ("a\tb", None, r'["a\tb", null]', "a\tb", "a\tb"),
        ("a\tb", "c\n", r'["a\tb", "c\n"]', "a\\tb\tc\\n", 'a\tb,"c\n"'),
        ((1, "x"), (2.5, None), '[[1, "x"], [2.5, null]]', "1\tx\t2.5\t", "1,x,2.5,"),
        (b"ab", True, '[{"base64": "YWI="}, true]', "ab\ttrue", "ab,true"),
        (None, {3, 1}, "[null, [1, 3]]", "\t[1, 3]", ',"[1, 3]"'),
        (0, {"a": 1}, '[0, {"a": 1}]', '0\t{"a": 1}', '0,"{""a"": 1}"'),
        (0, np.arange(2), "[0, [0, 1]]", "0\t[0, 1]", '0,"[0, 1]"'),
        (0, float("nan"), '[0, "NaN"]', "0\tnan", "0,nan"),
        (Decimal("-1.50"), Fraction(1, 3), '["-1.50", "1/3"]', "-1.50\t1/3", "-1.50,1/3"),
        (0, np.datetime64("2024-01-02"), '[0, "2024-01-02"]', "0\t2024-01-02", "0,2024-01-02"),
    ],
)
def test_one_pair_in_each_format(key, value, jsonl, tsv, csv):
    written = [FORMATS[name]([key], [value]).decode() for name in ("jsonl", "tsv", "csv")]
    assert written == [jsonl + "\n", tsv + "\n", csv + "\r\n"]


def test_tsv_writes_bytes_raw():
    assert FORMATS["tsv"]([b"\xff\t", b""], [None, None]) == b"\xff\t\n\n"
    assert FORMATS["tsv"]([b"caf\xe9"], [3]) == b"caf\xe9\t3\n"


@pytest.mark.parametrize("name", FORMATS)
def test_an_integer_of_any_length_is_written(name):
    limit = sys.get_int_max_str_digits()
    for value in 10**5000, [10**5000]:
        assert b"1" + b"0" * 5000 in FORMATS[name](["n"], [value])
    assert sys.get_int_max_str_digits() == limit


CELLS = st.text('a\t\n\r"\\\udc80', max_size=2) | st.integers(0, 9) | st.none()


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4))
def test_a_line_does_not_depend_on_its_neighbours(pairs):
    keys, values = map(list, zip(*pairs, strict=True))
    for write in FORMATS.values():
        assert write(keys, values) == b"".join(write([key], [value]) for key, value in pairs)
    assert [tuple(json.loads(x)) for x in FORMATS["jsonl"](keys, values).splitlines()] == pairs


LEAVES = [CELLS, st.text("a=\t%", max_size=2), st.integers(), st.floats(), st.binary(max_size=2)]
SHAPES = [
    lambda leaf: leaf,
    lambda leaf: st.tuples(leaf, leaf),
    lambda leaf: st.lists(leaf, max_size=2),
    lambda leaf: st.fixed_dictionaries({"%s": leaf, 'é"': st.tuples(leaf)}),
    lambda leaf: st.dictionaries(st.sampled_from(["a", "b", 1]), leaf),
]


@given(st.sampled_from(LEAVES), st.sampled_from(SHAPES[:2]), st.sampled_from(SHAPES), st.data())
def test_a_uniform_column_is_written_as_a_mixed_one_is(leaf, key_shape, value_shape, data):
    pairs = data.draw(st.lists(st.tuples(key_shape(leaf), value_shape(leaf)), min_size=3))
    keys, values = map(list, zip(*pairs, strict=True))
    odd = [(Decimal(1),), Decimal(1)]
    for write in FORMATS.values():
        assert write(keys, values) + write(odd, odd) == write(keys + odd, values + odd)


def test_writing_behind_keeps_the_order_and_reports_a_failure(monkeypatch):
    monkeypatch.setattr(writing, "_BATCH_BYTES", 5)
    contents = [b"%d," % number for number in range(101)]
    writing.write_behind(file := io.BytesIO(), contents)
    assert file.getvalue() == b"".join(contents)

    class Full(io.BytesIO):
        def writelines(self, lines):
            if lines:
                raise OSError("no space")

    for batches in 1, 3:
        with pytest.raises(OSError, match="no space"):
            writing.write_behind(Full(), [b"12345"] * batches)


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\t=1"])
def test_csv_defuses_formulas_and_leaves_numbers(text):
    written = FORMATS["csv"]([(text, text.encode())], [(-1, "-2.5e3", "+3", float("-inf"))])
    assert written.decode() == f"'{text},'{text},-1,-2.5e3,+3,-inf\r\n"


@pytest.fixture(scope="module")
def squares(grid):
    return grid.run(Job(map=lambda n: [(n, n * n)]), range(4), chunk_records=2, progress=False)


def test_save_writes_parts_and_success_last(squares, tmp_path, monkeypatch):
    folder, tsv = tmp_path / "new" / "out", FORMATS["tsv"]

    def watching(keys, values):
        assert not (folder / "_SUCCESS").exists()
        return tsv(keys, values)

    monkeypatch.setitem(results.FORMATS, "tsv", watching)
    squares.save(folder, format="tsv")
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "part-00000": "0\t0\n1\t1\n",
        "part-00001": "2\t4\n3\t9\n",
        "_SUCCESS": "",
    }


def test_save_never_overwrites(squares, tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "folder").mkdir()
    (tmp_path / "link").symlink_to("nowhere")
    for name in "file", "folder", "link":
        with pytest.raises(BitdewError, match="already exists"):
            squares.save(tmp_path / name)
    with pytest.raises(BitdewError, match="not a writable folder"):
        squares.save(tmp_path / "file" / "out")
    assert (tmp_path / "file").read_text() == "mine" and not any((tmp_path / "folder").iterdir())


def test_a_failed_save_leaves_nothing(squares, tmp_path, monkeypatch):
    with pytest.raises(BitdewError, match="not one of jsonl, tsv, csv"):
        squares.save(tmp_path / "out", format="xml")
    monkeypatch.setitem(results.FORMATS, "jsonl", lambda keys, _: bytes(1 // (keys[0] - 2) + 1))
    with pytest.raises(ZeroDivisionError):
        squares.save(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_result_can_be_read_twice_and_outlives_its_grid():
    with Grid.local(slots=1) as grid:
        result = grid.run(Job(map=lambda n: [(n, -n)]), range(3), progress=False)
    assert list(result) == list(result) == [(0, 0), (1, -1), (2, -2)]
