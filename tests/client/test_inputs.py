import bz2
import gzip
import importlib
import lzma
import os
import threading
from pathlib import Path

import pytest
from jobs.inprocess import read

from bitdew import BitdewError
from bitdew.client import inputs

PACKERS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": importlib.import_module(inputs._ZSTD).compress,
}
LINES = [f"line {n}" for n in range(40)]
TEXT = "\n".join([*LINES, ""]).encode()


@pytest.fixture(params=PACKERS)
def path(request, tmp_path):
    return tmp_path / f"in.txt{request.param}"


def test_a_compressed_file_reads_as_its_text(path):
    pack = PACKERS[path.suffix]
    for content in pack(TEXT), pack(TEXT[:99]) + pack(b"") + pack(TEXT[99:]):
        path.write_bytes(content)
        assert read(path) == read(path, 1) == LINES
    path.write_bytes(
        pack(TEXT.decode().encode("utf-16") + TEXT.decode().encode("utf-16")[2:] * 999)
    )
    assert read(path, encoding="utf-16") == LINES * 1000


def test_an_empty_compressed_file_has_no_records(path):
    for content in b"", PACKERS[path.suffix](b""):
        path.write_bytes(content)
        assert read(path) == read(path, read="csv") == []


def test_a_file_cut_off_anywhere_is_an_error(path):
    stream = PACKERS[path.suffix](TEXT)
    for length in set(range(1, 2 * len(stream))) - {len(stream)}:
        path.write_bytes((stream * 2)[:length])
        with pytest.raises(BitdewError, match=rf"{path.name}: .*(cut off|damaged)"):
            read(path)


def test_a_damaged_later_stream_is_an_error(path):
    stream = PACKERS[path.suffix](TEXT)
    path.write_bytes(stream + b"?" + stream[1:])
    with pytest.raises(BitdewError, match=f"{path.name}: damaged"):
        read(path)


def test_padding_between_xz_streams_hides_nothing(tmp_path):
    (tmp_path / "in.xz").write_bytes((lzma.compress(TEXT) + bytes(100_000)) * 2)
    assert read(tmp_path / "in.xz") == LINES * 2


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_compressed_pipe(path):
    os.mkfifo(path)
    content = PACKERS[path.suffix](TEXT)
    threading.Thread(target=path.write_bytes, args=(content,), daemon=True).start()
    assert read(path) == LINES


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "a.XLSX"])
def test_an_archive_is_not_read_as_text(tmp_path, name):
    (tmp_path / name).write_text("x")
    with pytest.raises(BitdewError, match=f"{name} is an archive or a workbook"):
        read(tmp_path / name)


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = "d/b.txt d/a.txt d/s/c.txt d/_SUCCESS d/.hidden d/_tmp/e.txt d/_r.csv x[1].txt ~draft"
    for file in map(Path, names.split()):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(file.name)
    Path("d/s/loop").symlink_to("..")
    Path("empty").mkdir()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("d", "a.txt b.txt c.txt"),
        ("d/b.txt d/a.txt d/b.txt", "b.txt a.txt b.txt"),
        ("d/*.txt", "a.txt b.txt"),
        ("d/*/*.txt", "c.txt"),
        ("d/_*.csv", "_r.csv"),
        ("d/_tmp/*", "e.txt"),
        ("*/_tmp/*", "e.txt"),
        ("d/_SUCCESS x[1].txt ~draft", "_SUCCESS x[1].txt ~draft"),
        ("empty", ""),
    ],
)
def test_files_folders_and_globs(tree, given, expected):
    assert read(given.split()) == expected.split()


def test_a_recursive_glob_counts_each_file_once(tree):
    Path("d/s/loop").unlink()
    assert read("d/**") == read("d/**/*.txt") == ["a.txt", "b.txt", "c.txt"]


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ("gone.txt", "gone.txt: No such file"),
        ("d/*.dat", r"d/\*.dat: no file matches"),
        ("d/*.csv", "no file matches"),
        ("x" * 300, "name too long"),
        ("", "name is empty"),
    ],
    ids=["missing", "no match", "only hidden", "long", "empty"],
)
def test_a_missing_input_is_named(tree, given, complaint):
    with pytest.raises(BitdewError, match=complaint):
        read(given)
