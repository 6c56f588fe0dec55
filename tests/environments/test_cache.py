import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bitdew.client import side_files
from bitdew.data.names import DataChunk
from bitdew.environments.cache import Cache, NoRoom, key_of
from bitdew.folders import Unruly
from bitdew.jobs import bundles
from bitdew.limits import MIB


def use(cache, name, size=MIB):
    """Whether it had to be made."""
    made = []
    with closing(cache.lease([key_of("test", name)])) as lease:
        lease.entries[0].fill(lambda e: made.append((e.files / "data").write_bytes(bytes(size))))
    return bool(made)


def test_the_least_recently_used_goes_first(tmp_path):
    cache = Cache(tmp_path / "kept", lambda: 3.5 * MIB)
    assert [use(cache, name) for name in "abcadab"] == [1, 1, 1, 0, 1, 0, 1]
    with pytest.raises(NoRoom, match="owner's disk limit"):
        use(cache, "huge", 4 * MIB)
    assert cache.keys() == [key_of("test", name) for name in "dab"]


def test_what_another_process_uses_stays_until_it_dies(tmp_path):
    cache = Cache(tmp_path / "kept", lambda: 1.5 * MIB)
    use(cache, "a")
    holder = f"""if True:
        import pathlib, bitdew.environments.cache as c
        lease = c.Cache(pathlib.Path({str(cache.root)!r})).lease([c.key_of("test", "a")])
        input("held\\n")
    """
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", holder], stdin=pipe, stdout=pipe) as process:
        assert process.stdout.readline() == b"held\n"
        with pytest.raises(NoRoom):
            use(cache, "b")
        process.kill()
    assert use(cache, "b")
    assert cache.keys() == [key_of("test", "b")]


def test_two_links_to_a_file_take_the_room_of_one(tmp_path):
    def make(entry):
        (entry.files / "a").write_bytes(bytes(MIB))
        (entry.files / "b").hardlink_to(entry.files / "a")

    cache = Cache(tmp_path / "kept", lambda: 1.5 * MIB)
    with closing(cache.lease([key_of("test")])) as lease:
        lease.entries[0].fill(make)
    assert MIB <= cache.size < 1.1 * MIB


def test_an_entry_that_lost_a_part_is_made_again(tmp_path):
    cache = Cache(tmp_path / "kept")
    use(cache, "a")
    next(cache.root.glob("*/files/data")).write_bytes(b"")
    assert [use(cache, "a"), use(cache, "a")] == [True, False]


def test_folders_too_deep_for_recursion_do_not_break_the_cache(tmp_path):
    def make(entry):
        subprocess.run(["mkdir", "-p", "d/" * 1100], cwd=entry.files, check=True)

    cache = Cache(tmp_path / "kept")
    with closing(cache.lease([key_of("test")])) as lease, pytest.raises(Unruly):
        lease.entries[0].fill(make)
    assert use(cache, "a")
    assert cache.keys() == [key_of("test", "a")]


@settings(max_examples=40)
@given(st.dictionaries(st.text("abc", min_size=1), st.binary(max_size=16), min_size=1), st.data())
def test_a_side_file_keeps_its_chunks_when_another_changes(contents, data):
    def packed():
        for name, content in contents.items():
            Path(folder, name).write_bytes(content)
        return side_files.pack({name: Path(folder, name) for name in contents}, keep, 8)

    def keep(content):
        kept[DataChunk.of(content)] = content
        return DataChunk.of(content)

    kept = {}
    with tempfile.TemporaryDirectory() as folder:
        before = packed()
        contents[changed := data.draw(st.sampled_from(sorted(contents)))] += b"more"
        after = packed()
    large = {name for name, content in contents.items() if len(content) >= 8} - {changed}
    assert all(bundles.by_name(before)[name] == bundles.by_name(after)[name] for name in large)
    rest = bundles.without(after, [n for n, p in enumerate(after.pieces) if p.source in large])
    assert {piece.source for piece in rest.pieces} == contents.keys() - large
    assert b"".join(map(kept.get, rest.chunks)) == b"".join(contents[p.source] for p in rest.pieces)
