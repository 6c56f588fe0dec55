"""Data is named by its BLAKE3 hash.

HEX     a chunk: plain bytes
HEX.x   an item: one slice for each partition, named by the root of a tree over the slices
HEX.N   slice N of that item
"""

import re
from typing import Annotated

from blake3 import blake3
from msgspec import Meta, Struct

_PATTERN = r"\A[0-9a-f]{64}(\.(x|0|[1-9][0-9]{0,5}))?\Z"
_VALID = re.compile(_PATTERN)

DataId = Annotated[str, Meta(pattern=_PATTERN)]


class DataChunk(Struct, frozen=True, array_like=True):
    """A name and a size. For a slice, the size is its item's: an upper bound."""

    id: DataId
    size: Annotated[int, Meta(ge=0)]

    @classmethod
    def of(cls, content: bytes | memoryview) -> "DataChunk":
        return cls(blake3(content).hexdigest(), len(content))

    def slice(self, part: int) -> "DataChunk":
        return DataChunk(f"{self.id[:64]}.{part}", self.size)


class DataCollection(Struct, frozen=True):
    chunks: tuple[DataChunk, ...] = ()


def is_valid(data_id: str) -> bool:
    return _VALID.match(data_id) is not None


def is_item(data_id: str) -> bool:
    return data_id.endswith(".x")


def part_of(data_id: str) -> int | None:
    """The partition that a slice belongs to; None for whole data."""
    return int(data_id[65:]) if len(data_id) > 64 and not is_item(data_id) else None


def whole(data_id: str) -> str:
    """The item that a slice comes from; whole data names itself."""
    return f"{data_id[:64]}.x" if len(data_id) > 64 else data_id
