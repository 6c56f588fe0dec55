"""The layout of items, and the proofs that let one slice be checked without the others.

item    slices, then for each (end offset: u64, hash), then their count: u32
slice   the item's count: u32, the sibling hashes from leaf to root, then the slice's bytes
"""

import struct
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from blake3 import blake3

from bitdew import limits
from bitdew.data import names
from bitdew.store.spans import Span, hash_span

_COUNT = struct.Struct(">I")
_ENTRY = struct.Struct(">Q32s")
_HASH_BYTES = 32


class CorruptError(ValueError):
    """Bytes are not what their name says."""


def _node(content: bytes) -> bytes:
    # A context of its own keeps any chunk from passing as a node of the tree.
    return blake3(content, derive_key_context="bitdew item tree 1").digest()


def _depth(count: int) -> int:
    return (count - 1).bit_length()


def _tree(leaves: list[bytes]) -> list[list[bytes]]:
    level = leaves + [bytes(_HASH_BYTES)] * ((1 << _depth(len(leaves))) - len(leaves))
    levels = [level]
    while len(level) > 1:
        level = [_node(left + right) for left, right in zip(level[::2], level[1::2], strict=True)]
        levels.append(level)
    return levels


def _name(count: int, top: bytes) -> str:
    return f"{_node(_COUNT.pack(count) + top).hex()}.x"


def _read_count(file: BinaryIO) -> int:
    count = int.from_bytes(file.read(_COUNT.size))
    if not 0 < count <= limits.PARTITIONS:
        raise CorruptError("impossible number of slices")
    return count


class Writer:
    """Writes a chunk, or an item if `end_slice` is called, and names it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._hasher = blake3()
        self._index: list[tuple[int, bytes]] = []

    def write(self, content: bytes) -> None:
        self._file.write(content)
        self._hasher.update(content)

    def end_slice(self) -> None:
        self._index.append((self._file.tell(), self._hasher.digest()))
        self._hasher = blake3()

    def finish(self) -> names.DataChunk:
        if not self._index:
            return names.DataChunk(self._hasher.hexdigest(), self._file.tell())
        self._file.writelines(_ENTRY.pack(*entry) for entry in self._index)
        self._file.write(_COUNT.pack(len(self._index)))
        top = _tree([leaf for _, leaf in self._index])[-1][0]
        return names.DataChunk(_name(len(self._index), top), self._file.tell())


class Index:
    def __init__(self, path: Path) -> None:
        self._path = str(path)
        size = path.stat().st_size
        with path.open("rb") as file:
            file.seek(max(0, size - _COUNT.size))
            self.count = _read_count(file)
            body = size - _COUNT.size - self.count * _ENTRY.size
            if body < 0:
                raise CorruptError("the index is cut off")
            file.seek(body)
            entries = list(_ENTRY.iter_unpack(file.read(self.count * _ENTRY.size)))
        self._offsets = [0, *(end for end, _ in entries)]
        if self._offsets != sorted(self._offsets) or self._offsets[-1] != body:
            raise CorruptError("the index does not fit the slices")
        self._levels = _tree([leaf for _, leaf in entries])

    def span(self, part: int) -> Span:
        if part >= self.count:
            raise CorruptError(f"there is no slice {part}")
        return Span(self._path, self._offsets[part], self._offsets[part + 1] - self._offsets[part])

    def proof(self, part: int) -> bytes:
        siblings = (level[(part >> up) ^ 1] for up, level in enumerate(self._levels[:-1]))
        return _COUNT.pack(self.count) + b"".join(siblings)

    def identify(self) -> str:
        if any(hash_span(self.span(n)) != self._levels[0][n] for n in range(self.count)):
            raise CorruptError("a slice does not match the index")
        return _name(self.count, self._levels[-1][0])


cached_index = lru_cache(maxsize=256)(Index)


def split_slice(path: Path) -> tuple[bytes, Span]:
    """The proof and the bytes of a slice that is stored by itself."""
    with path.open("rb") as file:
        length = _COUNT.size + _depth(_read_count(file)) * _HASH_BYTES
        file.seek(0)
        proof = file.read(length)
    if len(proof) < length:
        raise CorruptError("the proof is cut off")
    return proof, Span(str(path), length, path.stat().st_size - length)


def _identify_slice(path: Path, part: int) -> str:
    proof, span = split_slice(path)
    count = int.from_bytes(proof[: _COUNT.size])
    if part >= count:
        raise CorruptError(f"there is no slice {part}")
    node = hash_span(span)
    for up, start in enumerate(range(_COUNT.size, len(proof), _HASH_BYTES)):
        sibling = proof[start : start + _HASH_BYTES]
        node = _node(sibling + node if part >> up & 1 else node + sibling)
    return _name(count, node)


def verify(path: Path, data_id: str) -> None:
    if names.is_item(data_id):
        found = Index(path).identify()
    elif (part := names.part_of(data_id)) is not None:
        found = _identify_slice(path, part)
    else:
        found = hash_span(Span(str(path), 0, path.stat().st_size)).hex()
    if found != names.whole(data_id):
        raise CorruptError(f"the bytes do not match {data_id}")
