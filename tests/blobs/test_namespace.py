"""One namespace for `put`, fsspec and jobs."""

import pickle
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from bitdew import BitdewError, Job
from bitdew.client import putting
from bitdew.data.manifests import Entry, Manifest
from support import until
from support.storing import check_books, count

TEXT = b"".join(b"line %d\n" % number for number in range(30_000))
LINES = Job(lambda line: [("lines", 1)], combine=sum)


@pytest.fixture
def top(grid):
    yield f"top-{secrets.token_hex(4)}"
    check_books(grid.transport.login)


def test_put_and_fsspec_see_the_same_files(grid, top, tmp_path):
    (tmp_path / "in" / "sub").mkdir(parents=True)
    (tmp_path / "in" / "sub" / "a").write_bytes(b"put")
    grid.put(tmp_path / "in", f"{top}/data")
    fs = pickle.loads(pickle.dumps(grid.fs))
    fs.blob(f"bitdew://{top}/data/sub/a").append(b" and appended")
    fs.pipe(f"{top}/data/b", b"piped")
    assert fs.find(top) == [f"{top}/data/b", f"{top}/data/sub/a"]
    assert {top, f"{top}/data"} <= {status.name for status in grid.ls()}
    listed = [(status.name, status.size, status.chunks) for status in grid.ls(f"{top}/data")]
    assert listed == [(f"{top}/data/b", 5, 1), (f"{top}/data/sub", 16, 2)]
    grid.get(top, tmp_path / "out")
    assert (tmp_path / "out/data/sub/a").read_bytes() == b"put and appended"
    assert grid.get(f"{top}/data/sub/a@v1", tmp_path).read_bytes() == b"put"
    number = fs.info(f"{top}/data/b")["id"]
    grid.rm(top)
    assert not fs.exists(f"{top}/data/b") and not any(top in each.name for each in grid.ls())
    until(lambda: not count(grid.transport.login, f"files WHERE id = {number}"))


def test_more_files_than_one_call_takes(grid, top, tmp_path):
    files = {f"{top}/{number:04}": b"%d" % number for number in range(2100)}
    grid.fs.pipe(files)
    assert grid.fs.ls(top, detail=False) == list(files) and grid.stat(top).chunks == 2
    grid.fs.get(top, str(tmp_path / "out"), recursive=True)
    grid.put(tmp_path / "out", f"{top}-again")
    assert list(grid.fs.cat(f"{top}-again/*").values()) == list(files.values())
    grid.fs.rm([top, f"{top}-again"], recursive=True)


@pytest.mark.parametrize("names", [(b"a", b"a"), (b"a", b"a/b"), (b"a" * 256,)])
def test_a_folder_that_no_disk_could_hold_is_refused(grid, top, names):
    with pytest.raises(ValueError, match=r"twice|too long"):
        putting.put(grid.transport, top, {}, lambda _: Manifest((), tuple(map(Entry, names))))
    assert not grid.fs.exists(top)


def test_packs_that_are_full_of_tiny_files_are_left_alone(grid, top):
    grid.fs.pipe({f"{top}/{number}": top.encode() for number in range(1000)})
    (chunk,) = grid.manifest(top).chunks
    assert count(grid.transport.login, f"members WHERE chunk = '{chunk.id}' AND NOT small") == 1
    grid.rm(top)


def test_a_rename_is_atomic_and_takes_attributes_along(grid, top):
    fs = grid.fs
    fs.pipe({f"{top}/a/{number}": b"x" for number in range(5)} | {f"{top}/leaving": b""})
    grid.set(f"{top}/leaving", lifetime=f"{top}/a/0")
    grid.set(f"{top}/a", keep_versions=3)

    def shuttle():
        for _ in range(10):
            fs.mv(f"{top}/a", f"{top}/b")
            fs.mv(f"{top}/b", f"{top}/a")

    with ThreadPoolExecutor(1) as pool:
        moving = pool.submit(shuttle)
        while not moving.done():
            assert sorted(each["files"] for each in fs.ls(top)) == [1, 5]
        moving.result()
    grid.mv(f"{top}/a", f"{top}/c/d")
    assert grid.stat(f"{top}/c/d/1").attributes.keep_versions == 3
    assert grid.stat(f"{top}/leaving").attributes.lifetime == f"{top}/c/d/0"
    with pytest.raises(OSError, match="into itself"):
        grid.mv(f"{top}/c", f"{top}/c/d/e")
    with pytest.raises(FileExistsError):
        grid.mv(f"{top}/c/d/1", f"{top}/c/d/2")
    fs.pipe(f"{top}/new", b"y")
    fs.mv(f"{top}/new", f"{top}/c/d/1")
    assert (fs.cat(f"{top}/c/d/1"), fs.cat(f"{top}/c/d/1@v1")) == (b"y", b"x")
    grid.mv(f"{top}/c/d/2", f"{top}/out")
    assert grid.stat(f"{top}/out").attributes.keep_versions is None
    grid.set(f"{top}/c", lifetime=0.01)
    until(lambda: fs.ls(top, detail=False) == [f"{top}/out"])
    assert fs.cat(f"{top}/out") == b"x"


@pytest.mark.parametrize(
    ("source", "target", "after"),
    [
        ("d/*", "d/old/", "d/old/a d/old/b d/old/s/a"),
        ("d/", "d/old", "d/old/a d/old/b d/old/s/a"),
        ("d/*", "d/", "d/a d/b d/s/a"),
        ("d/", "e", "e/a e/b e/s/a"),
        ("d/**/a", "e", "d/b e/a e/s/a"),
        (["d/a", "d/b"], "d/s", "d/s/a d/s/b"),
        ("d/", "d/new", None),
        (["d/a", "d/s/a"], "e/", None),
        (["d/a", "d/b"], ["d/b", "d/a"], None),
    ],
)
def test_a_move_of_many_files_loses_none(grid, top, source, target, after):
    def below(given):
        return list(map(below, given)) if isinstance(given, list) else f"{top}/{given}"

    fs = grid.fs
    for content in b"1", b"2":
        fs.pipe(dict.fromkeys(below(["d/a", "d/b", "d/s/a"]), content))
    fs.mkdir(below("d/old"))
    with nullcontext() if after else pytest.raises(ValueError, match=r"into itself|would be lost"):
        fs.mv(below(source), below(target), recursive=True)
    assert fs.find(top) == below((after or "d/a d/b d/s/a").split())
    assert {fs.cat(f"{path}@v1") for path in fs.find(top)} == {b"1"}


def test_a_move_onto_a_file_takes_no_other_data_with_it(grid, top):
    grid.fs.pipe({f"{top}/{name}": b"x" for name in "abc"})
    grid.set(f"{top}/b", lifetime=f"{top}/a")
    with pytest.raises(BitdewError, match="lives only as long as"):
        grid.fs.mv(f"{top}/a", f"{top}/c")
    assert len(grid.fs.ls(top)) == 3


def test_a_closing_slash_means_into_the_folder(grid, top, tmp_path):
    (tmp_path / "a").write_bytes(b"x")
    grid.put(tmp_path / "a", f"{top}/in/")
    grid.mv(f"{top}/in/a", f"{top}/out/")
    grid.mv(f"{top}/out/", f"{top}/renamed/")
    grid.mv(f"{top}/renamed", f"{top}/in/")
    assert grid.fs.find(top) == [f"{top}/in/renamed/a"]


def test_an_odd_name_stands_for_itself_alone(grid, top):
    fs, odd = grid.fs, [f"{top}/{name}" for name in ("r[1]", "a\nb", "x\udcff")]
    alike = [f"{top}/{name}" for name in ("a\\nb", "r1", "x\\udcff")]
    fs.pipe(dict.fromkeys(odd, b"odd") | dict.fromkeys(alike, b"alike"))
    for name in alike:
        grid.set(name, keep_versions=5)
    with pytest.raises(ValueError, match="printable"):
        grid.set(odd[2], private=True)
    with pytest.raises(ValueError, match="names a version"):
        fs.mkdir(f"{top}/r1@v1")
    for name in odd:
        assert fs.cat(name) == b"odd" and grid.stat(name).size == grid.manifest(name).size == 3
        fs.rm(name)
    assert fs.find(top) == alike


def test_what_is_private_stays_so(grid, top):
    fs, secret = grid.fs, f"{top}/secret"
    fs.pipe({f"{secret}/a": TEXT, f"{top}/open/b": b"b\n"})
    grid.set(f"{secret}/a", keep_versions=1)
    grid.set(secret, private=True)
    fs.pipe(f"{secret}/later", b"x\n")
    for call in (
        lambda: fs.mv(f"{secret}/later", f"{top}/open"),
        lambda: fs.mv(f"{secret}/a", f"{top}/open/b"),
        lambda: fs.cp(f"{secret}/a", f"{top}/open"),
        lambda: grid.set(f"{secret}/a", private=False),
    ):
        with pytest.raises(PermissionError, match="is private"):
            call()
    grid.set(f"{top}/open", keep_versions=1)
    grid.mv(f"{top}/open", f"{secret}/open")
    assert all(status.attributes.private for status in grid.ls(secret))
    result = grid.run(LINES, f"bitdew://{top}")
    assert result.status.certify == "trusted" and dict(result) == {"lines": 30_002}
    result.save(f"bitdew://{top}/out")
    assert grid.stat(f"{top}/out").attributes.private


def test_a_job_reads_a_version_and_writes_to_the_grid(grid, top):
    fs = grid.fs
    with fs.open(f"{top}/text", "wb", chunk_size=4096) as file:
        file.write(TEXT)
    fs.blob(f"{top}/text").append(b"one more\n")
    assert dict(grid.run(LINES, f"bitdew://{top}/text")) == {"lines": 30_001}
    result = grid.run(Job(lambda line: [(line, None)]), f"bitdew://{top}/text@v1")
    result.save(f"bitdew://{top}/out", format="tsv")
    assert b"".join(fs.cat(f"{top}/out/part-*").values()) == TEXT
    assert fs.exists(f"{top}/out/_SUCCESS")
    assert dict(grid.run(LINES, f"bitdew://{top}/out")) == {"lines": 30_000}
    with pytest.raises(FileExistsError):
        result.save(f"bitdew://{top}/out")
    with pytest.raises(BitdewError, match="no version 9"):
        grid.run(LINES, f"bitdew://{top}/text@v9")


def test_a_job_gets_no_byte_of_a_neighbour_in_the_same_chunk(grid, top):
    grid.fs.pipe({f"{top}/a": b"a\n", f"{top}/b": b"b\nb\n", f"{top}/c": b"c\n"})
    for name, lines in ("a", 1), ("b", 2):
        assert dict(grid.run(LINES, f"bitdew://{top}/{name}")) == {"lines": lines}


def test_a_transaction_shows_its_files_at_its_end(grid, top):
    fs = grid.fs
    with fs.transaction:
        fs.pipe(f"{top}/kept", b"x")
        assert not fs.exists(top)
    with pytest.raises(KeyError), fs.transaction:
        fs.pipe(f"{top}/dropped", b"x")
        raise KeyError
    assert fs.find(top) == [f"{top}/kept"]
