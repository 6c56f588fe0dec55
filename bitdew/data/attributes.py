"""Attributes say where a collection should be, and for how long."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

EVERY_HOST = -1


class Protocol(StrEnum):
    PEERS = "peers"
    MASTER = "master"
    HTTP = "http"
    FTP = "ftp"
    S3 = "s3"

    @property
    def from_source(self) -> bool:
        return self not in (Protocol.PEERS, Protocol.MASTER)


class Attributes(Struct, frozen=True, kw_only=True):
    replica: Annotated[int, Meta(ge=EVERY_HOST, le=1_000_000)] = 0
    """Copies to keep on volunteers, of different owners where possible."""

    fault_tolerant: bool = True
    """Replace copies that are lost."""

    affinity: str | None = None
    """Be wherever this other collection is, and move when it does."""

    pin: str | None = None
    """Be on this host. An empty collection with a pin is a token for others to follow."""

    distrib: Annotated[int, Meta(ge=1)] | None = None
    """At most this many of the chunks on any one host."""

    lifetime: str | Annotated[float, Meta(gt=0, le=1e10)] | None = None
    """Live as long as this other collection, or for this many seconds."""

    private: bool = False
    """Reach trusted hosts only."""

    protocol: Protocol = Protocol.PEERS

    master_copy: bool = False

    slices: tuple[str, int] | None = None
    """Consist of this partition's slice of every item in this other collection."""
