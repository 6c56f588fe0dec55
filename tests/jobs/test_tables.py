import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs.inprocess import placed, read

from bitdew import BitdewError
from bitdew.jobs import cutting, records
from support import shared_data

ROWS = [
    {"site": "Zürich", "depth": "1,5", "note": 'a "b"; c\nd'},
    {"site": "Oslo", "depth": "7", "note": ""},
]
CLEAN = 'site,depth,note\nZürich,"1,5","a ""b""; c\nd"\nOslo,7,\n'
SEMICOLONS = 'site;depth;note\r\nZürich;1,5;"a ""b""; c\nd"\r\nOslo;7;\r\n'
SAVED = {
    "clean": CLEAN,
    "spreadsheet": "\ufeff" + SEMICOLONS + ";;\r\n;;\r\n",
    "tabs": 'site\tdepth\tnote\rZürich\t1,5\t"a ""b""; c\nd"\rOslo\t7\t',
    "empty rows": "\n,,\n" + CLEAN.replace("Oslo", "\n , ,\nOslo") + "\n\n",
    "title": "Survey 2024\n" + CLEAN,
    "padded title": "Survey, 2024;;\r\n;;\r\n" + SEMICOLONS,
    "notes above": "Author,Ann\n\n" + CLEAN,
    "sep line": "\ufeffsep=;\r\n" + SEMICOLONS,
    "trailing separators": SEMICOLONS.replace("\r\n", ";;\r\n"),
    "trimmed rows": CLEAN.replace("7,", "7"),
    "spaced headings": CLEAN.replace("site,depth,note", "site ,depth ,note "),
    "spaces after commas": 'site, depth, note\nZürich, "1,5",  "a ""b""; c\nd"\nOslo, 7, \n',
    "all quoted and spaced": '"site", "depth", "note"\n"Zürich", "1,5", "a ""b""; c\nd"\nOslo, 7',
}


@pytest.fixture
def table(tmp_path):
    def save(text):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return tmp_path / "t.csv"

    return save


def test_csv_spectrum_at_every_chunk_size():
    folder = shared_data("csv-spectrum")
    paths = sorted((folder / "csvs").glob("*.csv"))
    assert paths
    for path in paths:
        expected = json.loads((folder / "json" / f"{path.stem}.json").read_bytes())
        for size in range(1, path.stat().st_size + 2):
            assert read(path, size, read="csv") == expected, (path.name, size)


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_equals_the_clean_one(table, form):
    path = table(SAVED[form])
    for size in range(1, 60):
        assert read(path, size, read="csv") == ROWS


@given(st.lists(st.tuples(*[st.text('a ,"\r\n', max_size=5)] * 2), max_size=6), st.integers(1, 40))
def test_quoted_line_ends_give_each_record_once(table, monkeypatch, rows, size):
    monkeypatch.setattr(cutting, "_READ_AHEAD", 1)
    monkeypatch.setattr(records, "_BATCH_BYTES", 5)
    text = io.StringIO()
    csv.writer(text).writerows([("x", "y"), *rows])
    expected = [{"x": x, "y": y} for x, y in rows if (x + y).strip()]
    assert read(table(text.getvalue()), size, read="csv") == expected


@settings(max_examples=500)
@given(st.sampled_from([",", ", "]), st.text('a ,"\r\n', max_size=16))
def test_the_cutter_ends_records_where_the_csv_module_does(delimiter, text):
    def parse(text):
        stream = io.StringIO(text, newline="")
        return list(csv.reader(stream, skipinitialspace=delimiter == ", "))

    cutter = cutting.Cutter(io.BytesIO(text.encode()), "t.csv")
    cutter.respect_quotes(delimiter)
    taken = iter(lambda: cutter.take(1), b"")
    assert [parse(record.decode()) for record in taken] == [[row] for row in parse(text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("a,b\n", []),
        ("name\nAnn\nBob; jr\n", [{"name": "Ann"}, {"name": "Bob; jr"}]),
        (",x\n0,5\n", [{"": "0", "x": "5"}]),
        ("a,b\n 1 , 2\n", [{"a": " 1 ", "b": " 2"}]),
        (
            'size,what\n5",nail\n6,"a\nb"\n',
            [{"size": '5"', "what": "nail"}, {"size": "6", "what": "a\nb"}],
        ),
        ("site,2023,2024\nx,1,2\n", [{"site": "x", "2023": "1", "2024": "2"}]),
        (
            "id,tags,note\n1,a|b\n2,c|d\n3,e|f\n4,g|h,x\n5,i|j,y\n",
            [
                {"id": str(number), "tags": tags, "note": note.strip()}
                for number, tags, note in zip(
                    range(1, 6), ["a|b", "c|d", "e|f", "g|h", "i|j"], "   xy", strict=True
                )
            ],
        ),
    ],
)
def test_odd_but_clear_tables(table, text, expected):
    for size in 1, 100:
        assert read(table(text), size, read="csv") == expected


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("a,b\n1,2\n3,4,5\n", "line 3: .* 3 fields and the header has 2"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3: .*quote is never closed"),
        ("a,b,a\n1,2,3\n", "line 1: .*'a' twice"),
        ("a,b;c\n1,2;3\n", "could be ',' or ';'.*delimiter="),
        ("Group,,,Other\na,b,c,d\n1,2,3,4\n", "line 2: .*no heading.*header_line="),
        ("By,Ann\nOn,Monday\nAt,Oslo\n\na,b,c\n1,2,3\n", "line 5: .*header_line="),
        ("1.5,2\n3,4\n", "line 1: .*only numbers.*header_line="),
        ("depth\n1,5\n2,5\n3,5\n", "line 2: .*only numbers.*delimiter="),
    ],
)
def test_a_doubtful_table_names_the_cause(table, text, complaint):
    with pytest.raises(BitdewError, match=rf"t\.csv.*{complaint}"):
        read(table(text), read="csv")


@pytest.mark.parametrize(
    ("text", "options", "row"),
    [
        ("a,b;c\n1,2;3\n", {"delimiter": ";"}, {"a,b": "1,2", "c": "3"}),
        ("depth\n1,5\n", {"delimiter": ";"}, {"depth": "1,5"}),
        ("Group,Other\na,b\n1,2\n", {"header_line": 2}, {"a": "1", "b": "2"}),
        ("2023,2024\n1,2\n", {"header_line": 1}, {"2023": "1", "2024": "2"}),
    ],
)
def test_options_settle_the_doubt(table, text, options, row):
    assert read(table(text), read="csv", **options) == [row]


def test_each_file_has_its_own_header_and_lines(tmp_path):
    (tmp_path / "a.csv").write_text('Title\nx,y\n"1\n",2\n\n3,4\n')
    (tmp_path / "b.csv").write_text("y;x\n6;5\n")
    for size in 1, 100:
        assert placed(tmp_path, size, read="csv") == [
            (f"{tmp_path / 'a.csv'}, line 3", {"x": "1\n", "y": "2"}),
            (f"{tmp_path / 'a.csv'}, line 6", {"x": "3", "y": "4"}),
            (f"{tmp_path / 'b.csv'}, line 2", {"x": "5", "y": "6"}),
        ]


def test_a_heading_is_found_in_any_case_and_spacing(table):
    (row,) = read(table("Sample Date,a,A\n1,2,3\n"), read="csv")
    assert (row["sample_date"], row.get("SAMPLE DATE"), row["a"], row["A"]) == ("1", "1", "2", "3")
    assert "sample date" in row and "other" not in row and row.get("other", 0) == 0
