"""The protein search on real structures, with its libraries installed from the index."""

import csv
import gzip
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from bitdew import JobFailed
from support import EXAMPLES, shared_data
from support.examples import is_picture, script

pytestmark = pytest.mark.full

SEARCH = EXAMPLES / "proteins" / "search.py"


@pytest.fixture
def data():
    return shared_data("proteins")


@pytest.fixture
def expected(data):
    with (data / "expected.tsv").open() as file:
        return {row["file"]: row for row in csv.DictReader(file, delimiter="\t")}


def check_ranking(hits, expected, count):
    best = list(expected.values())[:count]
    assert [Path(file).name for file, _ in hits] == [row["file"] for row in best]
    for (_, (score, rmsd, chain, residues)), row in zip(hits, best, strict=True):
        assert float(score) == pytest.approx(float(row["tm_score"]), abs=1e-6)
        assert float(rmsd) == pytest.approx(float(row["rmsd"]), abs=1e-4)
        assert (chain, int(residues)) == (row["chain"], int(row["n_ca"]))


def test_the_top_ten_and_each_unreadable_file(pool, data, expected, tmp_path):
    inputs = data / "structures", data / "damaged"
    done = pool.bitdew("submit", SEARCH, *inputs, "--file", data / "query.pdb", "--format", "tsv")
    rows = [line.split("\t") for line in done.stdout.decode().splitlines()]
    check_ranking([(file, rest) for file, *rest in rows], expected, 10)
    named = [line for line in done.errors.splitlines() if "unreadable" in line]
    assert [Path(line.split(":")[0]).name for line in named] == [
        "pdb1gdr.ent.gz",
        "empty.cif",
        "truncated.cif.gz",
    ]
    status = pool.grid.jobs()[-1]
    assert status.disputes == 0 and status.runs > status.tasks
    assert status.counters == {"files without a protein chain": 3, "structures compared": 50}

    (tmp_path / "hits.tsv").write_bytes(done.stdout)
    script("proteins/plot.py", tmp_path / "hits.tsv", tmp_path / "hits.png")
    assert is_picture(tmp_path / "hits.png")


@pytest.mark.parametrize("first", [0, 3, 7])
def test_five_more_files_redo_under_a_quarter(pool, data, expected, tmp_path, monkeypatch, first):
    monkeypatch.chdir(tmp_path)
    folder = Path(f"structures-{first}")
    folder.mkdir()
    files = sorted((data / "structures").iterdir())
    later = files[first::11][:5]
    options = {"files": data / "query.pdb", "params": {"top": 50}, "reuse": True}
    for batch in set(files) - set(later), later:
        for file in batch:
            shutil.copy(file, folder)
        result = pool.grid.run(SEARCH, folder, progress=False, **options)
    check_ranking(list(result), expected, 50)
    assert [Path(where).name for where, _ in result.skipped] == ["pdb1gdr.ent.gz"]
    redone = result.status.tasks - result.status.reused
    print(f"{redone} of {result.status.tasks} tasks were redone")
    assert len(later) == 5 and 0 < redone < result.status.tasks / 4


def test_files_as_people_have_them(pool, data, expected, tmp_path):
    pdb, cif = ((data / "structures" / name).read_bytes() for name in ("1A8O.pdb", "1A8O.cif"))
    (folder := tmp_path / "my structures").mkdir()
    spellings = {
        "A.PDB": pdb.replace(b"\n", b"\r\n"),
        "B.CIF.GZ": gzip.compress(cif),
        "c.mmcif": cif.replace(b"\n", b"\r\n"),
        "d.pdb1.gz": gzip.compress(pdb),
        "e.pdb": cif,
    }
    others = {"README.txt": b"Structures.\n", "lost.pdb": b"<html>404 Not Found</html>\n"}
    others["unpacked.pdb.gz"] = pdb
    for name, content in (spellings | others).items():
        (folder / name).write_bytes(content)
    query = Path(shutil.copy(data / "query.pdb", tmp_path / "Sea hare.ENT"))
    result = pool.grid.run(SEARCH, folder, files=query, params={"query": str(query)})
    score = pytest.approx(float(expected["1A8O.pdb"]["tm_score"]), abs=1e-6)
    assert [(Path(file).name, hit[0]) for file, hit in result] == [(n, score) for n in spellings]
    assert [Path(where).name for where, _ in result.skipped] == list(others)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("absent.pdb", "there is no side file absent.pdb"),
        ("1bna.pdb.gz", "the query 1bna.pdb.gz has no protein chain"),
        ("pdb1gdr.ent.gz", "the query pdb1gdr.ent.gz is unreadable"),
    ],
)
def test_a_bad_query_fails_the_job_and_skips_nothing(pool, data, query, cause):
    files = list((data / "structures").glob(query))
    with pytest.raises(JobFailed, match=cause):
        pool.grid.run(SEARCH, data / "query.pdb", files=files, params={"query": query})


def test_fetching_keeps_what_it_gets_and_names_what_it_does_not(data, tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=data / "structures")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        fetch = "proteins/fetch.py", "--server", f"http://127.0.0.1:{server.server_port}", tmp_path
        try:
            done = script(*fetch, "4HHB,9zzz", "2d0f", check=False)
        finally:
            server.shutdown()
    assert done.returncode == 1 and done.errors.startswith("9zzz: 404")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["2d0f.cif.gz", "4hhb.cif.gz"]
    for path in tmp_path.iterdir():
        assert path.read_bytes() == (data / "structures" / path.name).read_bytes()
    script(*fetch, "4hhb")  # it is there already, so the server is not missed
    assert "not the id of an entry" in script(*fetch, "../x", check=False).errors
