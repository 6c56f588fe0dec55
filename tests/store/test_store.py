import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitdew.data.names import DataChunk
from bitdew.store.disk import Store
from bitdew.store.items import CorruptError, Writer
from bitdew.store.spans import open_spans


def add_item(store, slices):
    path = store.temporary()
    with path.open("wb") as file:
        writer = Writer(file)
        for content in slices:
            writer.write(content)
            writer.end_slice()
        item = writer.finish()
    store.admit(path, item.id)
    return item


def read(span):
    with open_spans(span) as stream:
        return stream.read()


def exported(store, data_id):
    proof, span = store.export(data_id)
    return proof + read(span)


@given(st.lists(st.binary(max_size=20), min_size=1, max_size=9))
def test_each_slice_travels_alone_and_can_travel_on(tmp_path_factory, slices):
    first, second, third = (Store(tmp_path_factory.mktemp("store")) for _ in range(3))
    item = add_item(first, slices)
    for part, content in enumerate(slices):
        name = item.slice(part).id
        second.put(exported(first, name), name)
        third.put(exported(second, name), name)
        assert read(third.locate(name)) == content
    assert not third.has(item.id)
    third.remove(item.id)
    assert not third.has(item.slice(0).id)


def test_no_changed_byte_is_admitted(tmp_path):
    source, target = Store(tmp_path / "a"), Store(tmp_path / "b")
    item, chunk = add_item(source, [b"one", b"two", b"three"]), DataChunk.of(b"plain")
    source.put(b"plain", chunk.id)
    for name in chunk.id, item.id, item.slice(1).id:
        good = exported(source, name)
        flipped = [good[:n] + bytes([good[n] ^ 1]) + good[n + 1 :] for n in range(len(good))]
        for bad in *flipped, good[:-1], good + b"!", b"":
            with pytest.raises(CorruptError):
                target.put(bad, name)
    assert not [path for path in target.root.rglob("*") if path.is_file()]


def test_a_slice_does_not_pass_as_its_neighbour(tmp_path):
    store = Store(tmp_path)
    item = add_item(store, [b"one", b"two", b"three"])
    for other in 1, 2, 3, 4:
        with pytest.raises(CorruptError):
            store.put(exported(store, item.slice(0).id), item.slice(other).id)


@pytest.mark.parametrize(
    "name", ["../secrets.json", "/etc/passwd", "0" * 64 + "/..", "0" * 64 + "\n"]
)
def test_a_name_cannot_leave_the_store(tmp_path, name):
    with pytest.raises(CorruptError):
        Store(tmp_path).path(name)
