"""The bodies of the calls about retention, health and checkups."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from bitdew.wire.addresses import Address

CHECKUP = b"checkup\0"  # a host signs this and the master's pin, which is no channel's secret


class Term(StrEnum):
    """Why an ended job is still on the master."""

    UNFETCHED = "unfetched"
    FETCHED = "fetched"
    NO_OUTPUT = "no output"
    KEPT = "kept"


class Retained(Struct):
    term: Term
    until: float | None  # a Unix time; None for as long as nobody forgets the job


class Scraper(Struct):
    address: Address
    certificate: str
    server_name: str
    token: str


class Examination(Struct):
    """What only the running master knows of itself."""

    faults: dict[str, str]  # by the name of each failing health check
    advertised: Address
    listening: Address
    sandbox: bool
    slots: int
    enrolled: int
    online: int
    file_limit: int | None
    pythons: dict[str, int]  # hosts online, by version
    unfetched: int


class Checkup(Struct):
    key: Annotated[bytes, Meta(min_length=32, max_length=32)]
    signature: bytes
    second_port: bool = False


class Standing(StrEnum):
    UNKNOWN = "unknown"
    REVOKED = "revoked"
    BANNED = "banned"
    MEMBER = "member"


class Reflection(Struct):
    """How the master sees a caller."""

    seen_as: Address
    time: float
    version: str
    protocol: int
    standing: Standing = Standing.MEMBER
    second_port: int | None = None  # it tells whoever dials it their port, for a few seconds
