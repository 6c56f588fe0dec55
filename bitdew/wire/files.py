"""The bodies of the calls about folders, files and their versions."""

from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, Struct

from bitdew import limits
from bitdew.blobs.tree import Node, Size
from bitdew.data.manifests import Manifest

DEFAULT_CHUNK_BYTES = limits.CHUNK_BYTES
FILE_BYTES = 1 << 50
PAGE = 2000
"""The most files, nodes or ranges in one call."""
LEASE_SECONDS = 600.0

Token = Annotated[str, Meta(max_length=64)]
Number = Annotated[int, Meta(ge=-(1 << 62), le=1 << 62)]


class Attempt(Struct, frozen=True, array_like=True):
    """A writer numbers its changes, and has one under way at a time. Each is applied once."""

    writer: Token
    number: Size


class Mode(StrEnum):
    CREATE = "create"  # nothing of that name may exist
    ENSURE = "ensure"  # what exists is left as it is
    REPLACE = "replace"
    APPEND = "append"
    OVERWRITE = "overwrite"  # from `offset` on
    TRUNCATE = "truncate"  # at `offset`


class Write(Struct):
    """One atomic change. The manifest's paths start at the user's root."""

    attempt: Attempt
    mode: Mode
    manifest: Manifest
    offset: Size = 0
    upload: Token = ""  # which holds the chunks, and ends with this
    contents: Annotated[list[bytes], Meta(max_length=PAGE)] = []  # small chunks ride along


class Written(Struct, frozen=True):
    version: int = 0
    offset: int = 0  # where the bytes went
    size: int = 0  # of the file afterwards


class Move(Struct):
    attempt: Attempt
    source: bytes
    target: bytes
    replace: bool


class Removal(Struct):
    attempt: Attempt
    path: bytes
    recursive: bool


class Touch(Struct):
    path: bytes
    modified: Annotated[float, Meta(ge=0, le=1e11)]


class Lookup(Struct):
    path: bytes
    version: Number | None = None
    lease: Token = ""  # keeps the version until it is given back, or is not renewed


class Lease(Struct, frozen=True):
    name: Token
    file: Number
    version: int


class Listing(Struct):
    path: bytes
    after: bytes = b""


class FileInfo(Struct, array_like=True):
    """For a folder, `version` is 0, and `size` and `files` count all that is below it."""

    id: int
    path: bytes
    size: int
    files: int
    modified: float
    version: int
    chunk_size: int
    executable: bool
    root: Node | None = None


class VersionInfo(Struct, frozen=True):
    version: int
    size: int
    modified: float


class NodesWanted(Struct):
    file: Number
    names: Annotated[list[str], Meta(max_length=PAGE)]


class Naming(Struct):
    name: str
    attributes: dict[str, Any]  # those not given are its folder's
    manifest: Manifest


class Change(Struct):
    path: bytes
    attributes: dict[str, Any]
