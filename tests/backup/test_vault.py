"""The format of a backup, in a folder."""

import codecs
import shutil
from io import BytesIO
from itertools import count
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from bitdew import BitdewError
from bitdew.data.names import DataChunk
from bitdew.wire.addresses import Address
from master.backup import passphrases, restoring, sealing
from master.backup import vault as format
from master.backup.places import Place
from master.backup.sealing import Damaged
from master.backup.vault import Record, Vault

GRID, OTHER = "a" * 16, "b" * 16
PHRASE = "corrèct horse battery"


@pytest.fixture(autouse=True)
def cheap(monkeypatch):
    monkeypatch.setattr(sealing, "_MEMORY", 8192)
    monkeypatch.setattr(format, "SEGMENT_BYTES", 100)


def opened(folder, grid=GRID, phrase=PHRASE, place=Place):
    vault = Vault(place(str(folder)), lambda new: phrase, grid)
    vault.survey()
    return vault


def save(vault, *contents, missing=0):
    chunks = list(map(DataChunk.of, contents))
    for chunk, content in zip(chunks, contents, strict=True):
        if not vault.has(chunk):
            vault.write(chunk.id, BytesIO(content))
    inventory = vault.write_pieces(BytesIO(msgpack.encode(chunks)))
    return vault.commit(Record(0, Address("h", 1), [], b"", [], inventory, 0, 0, missing))


def load(vault, number=None):
    chunks = vault.inventory(restoring.choose(vault, number, skip_damaged=False)[1])
    return [b"".join(vault.read(chunk)) for chunk in chunks]


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@settings(max_examples=15)
@given(
    st.lists(
        st.lists(st.sampled_from([0, 1, 99, 100, 101, 200]), max_size=3), min_size=1, max_size=4
    )
)
def test_pruning_keeps_just_what_the_kept_backups_need(tmp_path_factory, sizes):
    history = [[Random(size).randbytes(size) for size in each] for each in sizes]
    pruned, fresh = tmp_path_factory.mktemp("pruned"), tmp_path_factory.mktemp("fresh")
    for contents in history:
        save(vault := opened(pruned), *contents)
        vault.prune(2)
    for contents in history[-2:]:
        save(opened(fresh), *contents)
    assert [load(vault, number) for number in vault.numbers()] == history[-2:]
    assert len(files(pruned)) == len(files(fresh))


def test_a_backup_and_a_prune_may_be_cut_off_after_any_step(tmp_path):
    old, new = [b"kept", b"o" * 150], [b"kept", b"n" * 150]

    class Failing(Place):
        steps = 0

        def _trying(self, verb):
            Failing.steps -= 1
            if Failing.steps < 0:
                raise KeyboardInterrupt
            return super()._trying(verb)

    seen = []
    for steps in count():
        folder, Failing.steps = tmp_path / str(steps), steps
        save(opened(folder), *old)
        try:
            save(vault := opened(folder, place=Failing), *new)
            vault.prune(1)
            break
        except KeyboardInterrupt:
            vault = opened(folder)
            seen.append([load(vault, number) for number in vault.numbers()])
    assert all(each in ([old], [old, new], [new]) for each in seen)
    assert all(state in seen for state in ([old], [old, new], [new]))


def test_a_changed_shortened_swapped_or_lost_file_is_noticed(tmp_path):
    save(opened(tmp_path), b"a" * 150, b"b" * 150)
    paths = files(tmp_path)
    for path, other in zip(paths, paths[1:] + paths[:1], strict=True):
        good = path.read_bytes()
        for bad in (
            good[:-1],
            b"",
            good[:30] + bytes([good[30] ^ 1]) + good[31:],
            other.read_bytes(),
        ):
            path.write_bytes(bad)
            with pytest.raises(Damaged, match="damaged"):
                load(opened(tmp_path, None))
        path.unlink()
        with pytest.raises(BitdewError, match=r"missing|ever finished"):
            load(opened(tmp_path, None))
        path.write_bytes(good)


def test_an_incomplete_backup_neither_passes_for_nor_displaces_a_complete_one(tmp_path):
    save(vault := opened(tmp_path), b"whole")
    for _ in range(3):
        save(vault, b"part", missing=2)
        vault.prune(1)
    assert vault.numbers() == [1, 4]
    with pytest.raises(BitdewError, match=r"lacks 2 chunks: --backup 4 .*--backup 1 takes"):
        load(vault)
    assert (load(vault, 1), load(vault, 4)) == ([b"whole"], [b"part"])


def states(vault):
    vault.survey()
    return [vault.state(record) for record in vault.records().values()]


def test_a_backup_that_has_lost_objects_is_not_complete_and_displaces_none(tmp_path):
    save(vault := opened(tmp_path), b"old")
    for content in b"l" * 70, b"m" * 80:
        save(vault, b"salvage", content)
        sealed = len(content) + sealing.OVERHEAD
        next(path for path in files(tmp_path) if path.stat().st_size == sealed).unlink()
    assert states(vault) == ["complete", "damaged", "damaged"]
    with pytest.raises(Damaged, match=r"cut off: --skip-damaged .*--backup 1 takes"):
        load(vault)
    vault.prune(1)
    assert (vault.numbers(), load(vault, 1)) == ([1, 3], [b"old"])
    salvage = vault.inventory(restoring.choose(vault, None, skip_damaged=True)[1])[0]
    assert b"".join(vault.read(salvage)) == b"salvage"


def test_a_scrub_finds_rot_in_any_backup_and_a_prune_is_not_stopped_by_it(tmp_path):
    save(vault := opened(tmp_path), b"old")
    rotten = files(tmp_path / "data")
    save(vault, b"new")
    for path in rotten:
        path.write_bytes(bytes(path.stat().st_size))
    assert vault.scrub(2) == len(rotten)
    assert states(vault) == ["damaged", "complete"]
    assert vault.prune(2) == 0
    save(vault, b"old")
    assert states(vault) == ["complete"] * 3
    assert vault.scrub(2) == 0


@pytest.mark.parametrize("swapped", [False, True])
def test_a_disk_that_was_unmounted_or_swapped_is_left_alone(tmp_path, swapped):
    save(vault := opened(disk := tmp_path / "disk"), b"ours")
    record = vault.newest()
    shutil.rmtree(disk)
    if swapped:
        save(opened(disk), b"under another key")
    before = files(tmp_path)
    for step in vault.survey, lambda: vault.commit(record), lambda: vault.prune(1):
        with pytest.raises(BitdewError, match="right disk"):
            step()
    assert files(tmp_path) == before


def test_a_place_serves_one_grid_and_nothing_else(tmp_path):
    def meanwhile(new):
        opened(tmp_path / "raced", OTHER)
        return PHRASE

    with pytest.raises(BitdewError, match="another grid"):
        Vault(Place(str(tmp_path / "raced")), meanwhile, GRID)
    assert opened(tmp_path / "raced", OTHER).numbers() == []
    with pytest.raises(BitdewError, match="another grid"):
        opened(tmp_path / "raced", GRID)
    with pytest.raises(BitdewError, match="is not empty"):
        opened(tmp_path)
    (tmp_path / "backups").mkdir()
    with pytest.raises(BitdewError, match="holds no backup"):
        opened(tmp_path, None)
    (tmp_path / "disk" / "lost+found").mkdir(parents=True)
    assert save(opened(f"FILE://{tmp_path}/disk/")) == 1
    assert opened(tmp_path / "disk").numbers() == [1]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "name a folder"),
        ("https://example.org/x", "not to https://"),
        ("me@nas:/backups", "folder on this machine"),
        ("s3:bucket/grid", "folder on this machine"),
        ("S3//bucket/grid", "folder on this machine"),
        ("s3://", "BUCKET/PREFIX"),
        ("s3://key:hunter2@bucket/x", "from the environment"),
        ("az://container/x?sig=hunter2", "from the environment"),
    ],
)
def test_bad_urls(url, cause):
    with pytest.raises(BitdewError, match=cause) as raised:
        Place(url)
    assert "hunter2" not in str(raised.value)


def test_passphrases(tmp_path):
    with pytest.raises(BitdewError, match="at least 12"):
        opened(tmp_path / "place", phrase="short")
    opened(tmp_path / "place")
    with pytest.raises(BitdewError, match="not the passphrase"):
        opened(tmp_path / "place", phrase=PHRASE.upper())
    path = tmp_path / "phrase"
    for content in (
        codecs.BOM_UTF8 + f"{PHRASE} \r\n\r\n".encode(),
        f"{PHRASE}\r\n".encode("utf-16"),
        PHRASE.replace("è", "e\u0300").replace(" ", "\xa0").encode(),
    ):
        path.write_bytes(content)
        opened(tmp_path / "place", phrase=passphrases.ask(path, False))
    for content in b"", b"two\nlines", PHRASE.encode("latin-1"), b"x" * 5000:
        path.write_bytes(content)
        with pytest.raises(BitdewError, match=str(path)):
            passphrases.ask(path, False)
