"""Attributes say where a collection should be, and for how long."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

EVERY_HOST = -1
EVERY_VERSION = -1

_USUAL_VERSIONS = 100
_USUAL_SECONDS = 7 * 86400.0
_NO_LIMIT = 1 << 60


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

    keep_versions: Annotated[int, Meta(ge=EVERY_VERSION, le=1_000_000_000)] | None = None
    """Keep so many versions of each file, the latest included."""

    keep_for: Annotated[float, Meta(gt=0, le=1e10)] | None = None
    """Keep a version for so many seconds after the next one was written."""

    @property
    def retention(self) -> tuple[int, float]:
        """Versions and seconds; a version goes when it is past either."""
        if self.keep_versions is None and self.keep_for is None:
            return _USUAL_VERSIONS, _USUAL_SECONDS
        count = _NO_LIMIT if self.keep_versions in (None, EVERY_VERSION) else self.keep_versions
        return count or 1, self.keep_for or float(_NO_LIMIT)
