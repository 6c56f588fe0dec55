"""The bodies of the API's calls that sum up the grid, or list it a page at a time."""

from enum import StrEnum
from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct

from bitdew.wire.api import HostStatus, Name, OwnerStatus

T = TypeVar("T")


class PageQuery(Struct):
    search: Name = ""
    sort: Name = ""  # a field; with "-" before it, descending
    offset: Annotated[int, Meta(ge=0, le=1 << 40)] = 0
    limit: Annotated[int, Meta(ge=1, le=500)] = 50


class Page(Struct, Generic[T]):
    total: int  # rows that match the search
    rows: list[T]


class Doing(StrEnum):
    WORKING = "working"
    IDLE = "idle"
    PAUSED = "paused"
    BANNED = "banned"
    OFFLINE = "offline"


class Standing(StrEnum):
    TRUSTED = "trusted"
    PROVEN = "proven"
    UNPROVEN = "unproven"
    REFUTED = "refuted"
    BANNED = "banned"


class HostRow(HostStatus, kw_only=True):
    doing: Doing
    standing: Standing


class OwnerRow(OwnerStatus, kw_only=True):
    standing: Standing


class Overview(Struct):
    account: str
    operator: bool
    hosts: dict[Doing, int]
    routes: dict[str, int]
    slots: int
    busy_slots: int
    jobs: dict[str, int]  # the caller's, by state
