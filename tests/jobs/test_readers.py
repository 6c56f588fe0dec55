import codecs
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jobs.inprocess import Run, placed, read

from bitdew import BitdewError, Job, limits
from bitdew.jobs import cutting, records

LINES = ["één", "", " two\x0b\x0c\x1c\x85\u2028words ", "", "last"]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("bom", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("ended", [False, True])
def test_line_ends_and_a_bom_at_every_chunk_size(tmp_path, end, bom, ended):
    path = tmp_path / "in.txt"
    length = path.write_bytes(bom + (end.join(LINES) + end * ended).encode())
    for size in range(1, length + 2):
        assert placed(path, size) == [(f"{path}, line {n}", x) for n, x in enumerate(LINES, 1)]
        assert read(path, size, read="byte_lines") == [line.encode() for line in LINES]
        chunks = read(path, size, read="text")
        assert "".join(chunks) == "\n".join(LINES) + "\n" * ended
        assert all(chunk.endswith("\n") for chunk in chunks[:-1])


@given(st.text("a\r\n", max_size=30), st.integers(1, 30))
def test_mixed_line_ends_across_the_edges_of_buffers(tmp_path, monkeypatch, text, size):
    monkeypatch.setattr(cutting, "_READ_AHEAD", 1)
    monkeypatch.setattr(records, "_BATCH_BYTES", 3)
    path = tmp_path / "in.txt"
    path.write_bytes(text.encode())
    expected = [(f"{path}, line {n}", line) for n, line in enumerate(text.splitlines(), 1)]
    assert placed(path, size) == expected


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "utf-8-sig", "cp1252", "gb18030"])
def test_other_encodings(tmp_path, encoding):
    path = tmp_path / "in.txt"
    path.write_bytes("näme\tcost\r\ncafé\t5 €\r\n".encode(encoding))
    for size in range(1, 30):
        assert read(path, size, encoding=encoding) == ["näme\tcost", "café\t5 €"]
        assert read(path, size, read="csv", encoding=encoding) == [{"näme": "café", "cost": "5 €"}]


@pytest.mark.parametrize("reader", ["lines", "text", "csv", "jsonl"])
@pytest.mark.parametrize(
    ("written", "named"),
    [("latin-1", "utf-8"), ("utf-16", "utf-8"), ("utf-8", "utf-16"), ("utf-8", "ascii")],
)
def test_the_wrong_encoding_names_the_file_and_the_option(tmp_path, reader, written, named):
    path = tmp_path / "in.txt"
    path.write_bytes('"a"\n"café"\n'.encode(written))
    with pytest.raises(BitdewError, match=rf"in\.txt.*: not {named} text.*encoding="):
        read(path, read=reader, encoding=named)


def test_byte_lines_decodes_nothing(tmp_path):
    (tmp_path / "in").write_bytes(b"caf\xe9\n\xff\0\n")
    assert read(tmp_path / "in", read="byte_lines") == [b"caf\xe9", b"\xff\0"]


def test_jsonl_skips_blank_lines_and_knows_its_place(tmp_path):
    values = [{"a": "x\u2028y"}, None, [1.5], "s"]
    path = tmp_path / "in.jsonl"
    text = "\r\n \r\n".join(json.dumps(value, ensure_ascii=False) for value in values)
    for size in range(1, path.write_bytes(text.encode("utf-8-sig")) + 1):
        expected = [(f"{path}, line {2 * n + 1}", value) for n, value in enumerate(values)]
        assert placed(path, size, read="jsonl") == expected


@pytest.mark.parametrize("line", ['{"a": 1', "1 2", "[" * 100_000], ids=["cut", "two", "deep"])
def test_bad_json_names_its_line(tmp_path, line):
    (tmp_path / "in.jsonl").write_text(f"1\n\n{line}\n")
    with pytest.raises(BitdewError, match=r"in\.jsonl, line 3: not one JSON value"):
        read(tmp_path / "in.jsonl", read="jsonl")


def test_files_arrive_whole_under_their_own_names(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 100)
    files = {"a/x.bin": bytes(range(256)), "b/x.bin": b"", "c é.gz": b"\xef\xbb\xbfraw\r\n"}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    job = Job(map=lambda path: [(path.name, path.read_bytes())], read="files")
    for count in None, 2:
        found = Run(job, tmp_path, records=count).pairs
        assert found == [(name.split("/")[-1], content) for name, content in files.items()]


@pytest.mark.parametrize(
    ("reader", "start", "hint"), [("lines", "", 'read="files"'), ("csv", '"', "quote left open")]
)
def test_a_record_has_a_limit(tmp_path, monkeypatch, reader, start, hint):
    monkeypatch.setattr(limits, "RECORD_BYTES", limits.MIB)
    path = tmp_path / "long.txt"
    path.write_text("a\n" + "x" * 1_000_000 + "\nb\n")
    assert len(read(path, read=reader)) == (2 if reader == "csv" else 3)
    path.write_text("a\n" + start + "x" * 2_000_000 + "\nb\n")
    with pytest.raises(BitdewError, match=rf"long\.txt: a record is longer than 1 MiB.*{hint}"):
        read(path, read=reader)


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_a_line_end_is_found_at_any_distance(end):
    for length in range(1400):
        line = b"x" * length + end
        assert cutting.Cutter(io.BytesIO(line + b"y\rz\n"), "in").take(1) == line


@pytest.mark.parametrize(
    "text",
    ["NaN", "1e999", "-0", "-0.0", "19999999999999999999", r'"\ud800"', '{"a": 1, "a": 2.0}'],
)
def test_json_is_read_as_the_standard_library_reads_it(tmp_path, text):
    (path := tmp_path / "in.jsonl").write_text(f"1\n{text}\n")
    assert repr(read(path, 100, read="jsonl")) == repr([1, json.loads(text)])
