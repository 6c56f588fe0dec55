from collections import Counter, OrderedDict, defaultdict, namedtuple
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from bitdew import BitdewError, limits
from bitdew.jobs import blocks, codec
from bitdew.jobs.codec import Kind
from bitdew.jobs.values import snapshot
from bitdew.store.spans import Span

HASHABLE = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from([2**63, 2**64 - 1, 2**64, -(2**63), -(2**63) - 1, 10**40, "\udc80é"])
    | st.floats(allow_nan=False)
    | st.text(max_size=4)
    | st.binary(max_size=4)
    | st.sampled_from([Decimal("1.50"), Decimal("-Inf"), Fraction(-1, 3), 2 - 1j]),
    lambda inner: st.lists(inner, max_size=3).map(tuple) | st.frozensets(inner, max_size=3),
    max_leaves=4,
)
VALUES = st.recursive(
    HASHABLE | st.just(float("nan")) | st.binary(max_size=3).map(bytearray),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.sets(HASHABLE, max_size=3)
        | st.dictionaries(HASHABLE, inner, max_size=3)
        | st.lists(HASHABLE, max_size=3).map(Counter)
    ),
    max_leaves=6,
)


def typed(value):
    """Equal only for values of the same types throughout."""
    if isinstance(value, dict):
        return type(value), tuple(map(typed, value.items()))
    if isinstance(value, set | frozenset):
        return type(value), frozenset(map(typed, value))
    if isinstance(value, list | tuple):
        return type(value), tuple(map(typed, value))
    return type(value), repr(value)


def again(value):
    return codec.decode(codec.encode([value]))[0]


def nested(depth, wrap):
    value = 1
    for _ in range(depth):
        value = wrap([value])
    return value


@given(st.lists(VALUES, max_size=4))
def test_a_round_trip_keeps_types_and_bytes(column):
    content = codec.encode(column)
    assert typed(codec.decode(content)) == typed(column)
    assert codec.encode(codec.decode(content)) == content
    assert typed(snapshot(column)) == typed(column)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype=">i2").reshape(2, 3),
        np.arange(6.0).reshape(2, 3).T,
        np.arange(9)[::2],
        np.empty((0, 3)),
        np.array(2.5),
        np.array(["a", "éé"]),
        np.array(["2024-01-02"], "M8[D]"),
        np.float32(0.1),
        np.bool_(True),
        np.str_(""),
        np.bytes_(b""),
    ],
    ids=repr,
)
def test_numpy_values_keep_dtype_and_shape(array):
    back = again(array)
    assert (type(back), back.dtype, back.shape) == (type(array), array.dtype, array.shape)
    assert np.array_equal(back, array)
    assert not isinstance(back, np.ndarray) or back.flags.writeable


def test_subclasses_of_tuple_and_dict_come_back_plain():
    given_values = [namedtuple("Point", "x y")(1, 2), defaultdict(list, a=[]), OrderedDict(b=1)]
    assert typed(again(given_values)) == typed([(1, 2), {"a": []}, {"b": 1}])


@pytest.mark.parametrize("members", [[0, 8, 16, 24], [0, 8.0, 16, None, "a", (1,)]])
def test_a_set_has_one_encoding_however_it_was_built(members):
    assert codec.encode([set(members)]) == codec.encode([{*members[::-1]}])


def test_the_bytes_are_fixed():
    assert codec.encode([1, "a", None]).hex() == "92009301a161c0"
    assert codec.encode([(1, 2.0)]).hex() == "9303910292009201cb4000000000000000"


@pytest.mark.parametrize("wrap", [list, tuple, frozenset])
def test_nesting_has_a_limit(wrap):
    deepest = nested(limits.NESTING, wrap)
    assert again(deepest) == snapshot(deepest) == deepest
    for depth in limits.NESTING + 1, 2000:
        with pytest.raises(BitdewError, match="nested more than 32"):
            codec.encode([nested(depth, wrap)])


@pytest.mark.parametrize("value", [object(), range(3), print, np.array([None]), np.ma.array([1])])
def test_other_types_are_refused(value):
    with pytest.raises(BitdewError, match="cannot encode"):
        codec.encode([{"inside": [value]}])


@pytest.mark.parametrize(
    "packed",
    [
        None,
        [99, []],
        [Kind.PLAIN, "text"],
        [Kind.PLAIN, [[1]]],
        [Kind.LIST, [2**40], [Kind.PLAIN, [1]]],
        [Kind.LIST, [-1, 2], [Kind.PLAIN, [1]]],
        [Kind.MIXED, b"\0\0", [Kind.PLAIN, [1]]],
        [Kind.SET, [1], [Kind.LIST, [0], [Kind.PLAIN, []]]],
        [Kind.BYTEARRAY, [2**40]],
        [Kind.ARRAY, [["O", [1], bytes(8)]]],
        [Kind.ARRAY, [["<f8", [2**40], b""]]],
        nested(40, lambda inner: [Kind.LIST, [1], *inner]),
    ],
)
def test_impossible_columns_are_malformed(packed):
    with pytest.raises(BitdewError, match="malformed"):
        codec.decode(msgpack.encode(packed))


@given(st.lists(VALUES, max_size=3), st.integers(0, 255))
def test_damaged_bytes_raise_nothing_but_our_error(column, byte):
    content = codec.encode(column)
    for at in range(min(len(content), 100)):
        with pytest.raises(BitdewError):
            codec.decode(content[:at])
        try:
            assert type(codec.decode(content[:at] + bytes([byte]) + content[at + 1 :])) is list
        except BitdewError as error:
            assert "malformed" in str(error)


def test_a_cut_off_block_is_malformed(tmp_path):
    path = tmp_path / "blocks"
    with path.open("wb") as file:
        blocks.write_blocks(file.write, ["a", "b"], [1, [2]])
    size = path.stat().st_size
    assert list(blocks.read_blocks(Span(str(path), 0, size))) == [(["a", "b"], [1, [2]])]
    for length in range(1, size):
        with pytest.raises(BitdewError, match="malformed"):
            list(blocks.read_blocks(Span(str(path), 0, length)))
