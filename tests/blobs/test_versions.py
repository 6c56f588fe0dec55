"""Blobs on a real master: their versions, their readers, and the space that they take."""

import io
import random
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from bitdew.blobs.tree import Extent, Node
from bitdew.data.names import DataChunk
from bitdew.errors import Unreachable
from bitdew.fs import BitdewFileSystem
from bitdew.wire.api import Offer
from support import until
from support.storing import check_books, count

CHANGES = st.tuples(
    st.sampled_from(["write", "write", "append", "truncate", "replace"]),
    st.floats(0, 1.1),
    st.sampled_from([0, 1, 7, 1023, 1024, 1025, 5000, 70_000]),
    st.integers(0, 3),
)


@pytest.fixture
def name():
    return f"versions/{secrets.token_hex(4)}"


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def kept(blob):
    return [each.version for each in blob.versions()]


@settings(max_examples=25)
@given(changes=st.lists(CHANGES, min_size=3, max_size=14), rng=st.randoms(use_true_random=True))
def test_every_version_matches_a_byte_array(grid, changes, rng):
    blob = grid.create_blob(f"versions/{secrets.token_hex(4)}", chunk_size=1024)
    model, history = bytearray(), {1: b""}
    for kind, where, size, seed in changes:
        offset = round(where * len(model))
        content = [noise(size), noise(size, offset), bytes(size), (b"a line\n" * size)[:size]][seed]
        if kind == "append":
            assert blob.append(content).offset == len(model)
            model += content
        elif kind == "replace":
            grid.fs.pipe(blob.path, content)
            model[:] = content
        elif kind == "truncate":
            blob.truncate(offset)
            model[:] = model[:offset].ljust(offset, b"\0")
        else:
            blob.write(offset, content)
            model[:] = model.ljust(offset if content else 0, b"\0")
            model[offset : offset + size] = content
        history[len(history) + 1] = bytes(model)
    assert [(v.version, v.size) for v in blob.versions()] == [
        (v, len(c)) for v, c in history.items()
    ]
    for version, content in history.items():
        start, end = sorted(rng.randint(0, len(content)) for _ in range(2))
        assert blob.read(version=version) == content
        assert blob.read(start, end - start, version) == content[start:end]
    grid.rm(blob.path)


def test_bad_input_gets_the_usual_exceptions(grid, name):
    blob, fs = grid.create_blob(name), grid.fs
    blob.append(b"12345")
    for error, message, call in [
        (ValueError, "has 5 bytes", lambda: blob.read(3, 3)),
        (ValueError, "has 5 bytes", lambda: blob.read(6)),
        (ValueError, "offset must", lambda: blob.write(-1, b"x")),
        (ValueError, "larger than 1 PiB", lambda: blob.write(1 << 50, b"x")),
        (ValueError, "chunk_size must", lambda: grid.create_blob(name + "x", chunk_size=10)),
        (ValueError, "too long", lambda: fs.pipe("x" * 300, b"")),
        (ValueError, "not a safe", lambda: fs.pipe("a/../b", b"")),
        (ValueError, "names a version", lambda: fs.pipe(f"{name}@v1", b"")),
        (ValueError, "mode", lambda: fs.open(name, "qb")),
        (TypeError, "bytes-like", lambda: blob.append("text")),
        (FileNotFoundError, "no version 3, only versions 1 to 2", lambda: blob.read(version=3)),
        (FileNotFoundError, "no version 0", lambda: fs.open(f"{name}@v0")),
        (FileNotFoundError, "no data named", lambda: grid.blob("absent")),
        (FileExistsError, "already", lambda: grid.create_blob(name)),
        (IsADirectoryError, "folder", lambda: fs.open("versions")),
        (IsADirectoryError, "folder", lambda: fs.pipe("versions", b"")),
        (NotADirectoryError, "a file", lambda: fs.pipe(f"{name}/below", b"")),
        (OSError, "not empty", lambda: fs.rm("versions")),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert fs.cat_file(name, 3, 99) == b"45" and kept(blob) == [1, 2]


def test_a_change_whose_answer_is_lost_happens_once(grid, name, monkeypatch):
    blob, fs = grid.create_blob(name), grid.fs
    transport, call, calls = fs.files.transport, fs.files.transport.api.call, []

    def first_answer_lost(method, path, *rest):
        answer = call(method, path, *rest)
        if path in ("/files/write", "/files/move", "/files/remove"):
            calls.append(path)
            if len(calls) % 2:
                raise Unreachable("the connection broke")
        return answer

    monkeypatch.setattr(transport, "_patience", 60)
    monkeypatch.setattr(transport.api, "call", first_answer_lost)
    assert [blob.append(part).offset for part in (b"one", noise(300_000))] == [0, 3]
    fs.pipe_file(f"{name}.new", b"", mode="create")
    fs.mv(name, f"{name}.moved")
    assert fs.cat(f"{name}.moved") == b"one" + noise(300_000)
    fs.rm(f"{name}.moved")
    assert len(calls) == 10


def test_small_appends_from_threads_end_up_in_few_chunks(grid, name):
    blob = grid.create_blob(name, keep_versions=1)
    records = [noise(100, number) for number in range(300)]
    with ThreadPoolExecutor(4) as pool, grid.fs.open(name) as empty:
        offsets = [written.offset for written in pool.map(blob.append, records[:150])]
        assert empty.read() == b""
    with grid.fs.open(name) as early:  # whose chunks are about to be replaced
        offsets += [blob.append(record).offset for record in records[150:]]
        content = b"".join(record for _, record in sorted(zip(offsets, records, strict=True)))
        assert early.read() == content[:15_000]
    until(lambda: grid.stat(name).chunks < 32 and len(blob.locations()) < 32)
    assert blob.read() == content and kept(blob) == [301]
    check_books(grid.transport.login)


def test_retention_by_count_and_by_age_spares_what_is_being_read(grid, name):
    blob = grid.create_blob(name, chunk_size=1024, keep_versions=2)
    blob.write(0, noise(100_000))
    with grid.fs.open(name) as reader:
        for seed in 1, 2, 3:
            blob.write(0, noise(100_000, seed))
        until(lambda: kept(blob) == [2, 3, 4, 5])
        assert reader.read() == noise(100_000)
    until(lambda: kept(blob) == [4, 5])
    assert grid.stat(name).chunks == 2 * 98
    grid.set(name, keep_versions=None, keep_for=0.01)
    until(lambda: kept(blob) == [5])
    assert grid.stat(name).chunks == 98 and blob.read() == noise(100_000, 3)
    file = grid.fs.info(name)["id"]
    assert count(grid.transport.login, f"branches WHERE file = {file}") == 4


@pytest.mark.parametrize("attributes", [{}, {"keep_versions": 1}])
def test_a_removed_file_lasts_until_its_reader_closes_it(grid, name, attributes):
    content, login = noise(50_000, name), grid.transport.login
    grid.create_blob(f"{name}/file", chunk_size=1024, **attributes).append(content)
    chunk = grid.manifest(name).chunks[0]
    folder, file = (grid.fs.info(path)["id"] for path in (name, f"{name}/file"))
    with grid.fs.open(f"{name}/file") as reader:
        grid.rm(name)
        until(lambda: not count(login, f"files WHERE id = {folder}"))
        assert reader.read() == content
    until(lambda: not grid.transport.store.has(chunk.id))
    until(lambda: not count(login, f"branches WHERE file = {file}"))


def test_the_space_of_overwritten_ranges_and_of_removed_small_files_comes_back(grid, name):
    def stored(path):
        return sum(chunk.size for chunk in grid.manifest(path).chunks)

    blob = grid.create_blob(f"{name}/large", keep_versions=1)
    blob.append(noise(1_000_000))
    blob.truncate(100_000)
    files = {f"{name}/small/{number:03}": noise(1000, number) for number in range(100)}
    grid.fs.pipe(files)
    assert grid.stat(f"{name}/small").chunks == 1
    grid.fs.rm(list(files)[20:])
    until(lambda: stored(blob.path) == 100_000 and grid.stat(blob.path).chunks == 1)
    until(lambda: stored(f"{name}/small") < 100_000)
    assert blob.read() == noise(1_000_000)[:100_000]
    assert grid.fs.cat(f"{name}/small/*") == dict(list(files.items())[:20])
    check_books(grid.transport.login)


def test_file_objects_behave_like_files(grid, name):
    fs, model, rng = grid.fs, io.BytesIO(content := noise(3_000_000)), random.Random(1)
    with fs.open(name, "wb", chunk_size=400_000) as file:
        file.writelines(content[at : at + 999] for at in range(0, len(content), 999))
        assert not fs.exists(name)
    with fs.open(name, "r+b") as file:
        for _ in range(40):
            at, size = rng.randrange(len(content) + 99), rng.choice([1, 5000, 900_000])
            assert file.seek(at) == model.seek(at)
            assert (file.read(size), file.readline()) == (model.read(size), model.readline())
            if rng.random() < 0.2:
                assert file.write(b"patch") == model.write(b"patch")
    with fs.open(name, "a") as log:
        log.write("one")
        log.flush()
        assert fs.tail(name, 3) == b"one"
        log.write("two")
    with pytest.raises(KeyError), fs.open(name, "wb") as file:
        file.write(noise(5_000_000))
        raise KeyError
    with fs.open(name) as file:
        assert b"".join(file) == model.getvalue() + b"onetwo"
    assert fs.cat(f"{name}@v1") == content


@pytest.mark.parametrize("by_file", [True, False])
def test_a_long_read_has_its_holes_and_patches_in_place(grid, name, by_file):
    blob = grid.create_blob(name, chunk_size=500_000)
    blob.write(20_000_000, noise(2_200_000))
    blob.write(20_700_000, b"patch")
    model = bytearray(bytes(20_000_000) + noise(2_200_000))
    model[20_700_000:20_700_005] = b"patch"
    login = grid.transport.login if by_file else structs.replace(grid.transport.login, store=None)
    assert BitdewFileSystem(login).blob(name).read(7) == model[7:]


def test_a_long_read_goes_on_where_repacking_has_put_its_bytes(grid, name):
    blob = grid.create_blob(name, chunk_size=1 << 20, keep_versions=1)
    blob.write(40_000_000, noise(500_000, name))
    with grid.fs.open(name) as file:
        snapshot = file.raw.snapshot
        hole, part = snapshot._root.entries
        gone = Extent(DataChunk.of(b"repacked" * 70_000), 1, part.length)
        snapshot._root = Node(0, (hole, gone))
        assert file.read() == bytes(40_000_000) + noise(500_000, name)


def test_a_file_that_stays_open_keeps_its_upload_alive(grid, name, monkeypatch):
    monkeypatch.setattr("bitdew.client.transport._RENEWAL_SECONDS", 0.01)
    api, bodies, before = grid.fs.files.transport.api, [], set(threading.enumerate())
    call = api.call
    monkeypatch.setattr(api, "call", lambda *given: bodies.append(given[-1]) or call(*given))
    with grid.fs.open(name, "wb", chunk_size=1 << 20) as file:
        file.write(noise(6_000_000))
        until(lambda: sum(isinstance(body, Offer) and not body.chunks for body in bodies) > 1)
    until(lambda: set(threading.enumerate()) <= before)
    assert grid.fs.cat(name) == noise(6_000_000)


def test_small_reads_are_prefetched(grid, name, monkeypatch):
    grid.fs.pipe(name, noise(2_000_000))
    api, calls = grid.fs.files.transport.api, []
    call = api.call
    monkeypatch.setattr(api, "call", lambda *given: calls.append(given[1]) or call(*given))
    with grid.fs.open(name) as file:
        assert b"".join(iter(lambda: file.read(100), b"")) == noise(2_000_000)
    assert calls.count("/ranges") == 2
