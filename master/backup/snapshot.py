"""What the master and `bitdew backup` say to each other."""

from msgspec import Struct

from bitdew.data.names import DataChunk
from bitdew.wire.addresses import Address

PIN_SECONDS = 3600.0


class Snapshot(Struct):
    """The grid at one instant."""

    taken: float
    address: Address
    lineage: list[str]
    catalog: str
    """The path of a copy, which the caller is to remove."""
    contents: dict[str, list[DataChunk]]
    """All that the catalog refers to, by what it belongs to."""
