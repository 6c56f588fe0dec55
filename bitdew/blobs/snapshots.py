"""Reads one version of a file, which no writer can change or hold up."""

import ctypes
import io
import secrets
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import NamedTuple

from bitdew import limits
from bitdew.blobs import tree
from bitdew.blobs.files import Files
from bitdew.blobs.tree import Extent, Node
from bitdew.data import paths
from bitdew.data.errors import IsAFolder, Missing
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError
from bitdew.wire.files import LEASE_SECONDS, PAGE, FileInfo, Lease, NodesWanted

_CACHED_NODES = 4096

_nodes: dict[str, Node] = {}  # by their hash, so that they serve every version and never go stale


class Location(NamedTuple):
    offset: int
    length: int
    hosts: list[str]  # the online volunteers that have these bytes
    at_master: bool


class Snapshot:
    def __init__(self, files: Files, info: FileInfo, lease: str = "") -> None:
        if not info.version:
            raise IsAFolder(f"{paths.show(info.path)} is a folder")
        self.info, self.size = info, info.size
        self._files = files
        self._root = info.root or Node()
        self._lease = Lease(lease, info.id, info.version)
        self._renewed = time.monotonic()

    @classmethod
    def open(cls, files: Files, path: str, version: int | None = None) -> "Snapshot":
        """The version stays until `close`, even if it expires or the file is removed."""
        lease = secrets.token_hex(8)
        return cls(files, files.info(path, version, lease), lease)

    @classmethod
    def glance(cls, files: Files, path: str, version: int | None = None) -> "Snapshot":
        """For a short read, which is not worth the call that would end a lease."""
        return cls(files, files.info(path, version))

    def close(self) -> None:
        lease, self._lease = self._lease, Lease("", self.info.id, self.info.version)
        if lease.name:
            with suppress(BitdewError):  # it ends by itself
                self._files.transport.api.send("DELETE", "/files/leases", lease)

    def extents(self, start: int, end: int) -> Iterator[Extent]:
        return (extent for _, extent in tree.extents(self._root, start, end, self._load))

    def stream(self, start: int, end: int) -> Generator[bytes, None, None]:
        while start < min(end, self.size):
            try:
                self._renew_if_due()
                for piece in self._files.transport.read(self.extents(start, end)):
                    start += len(piece)
                    yield piece
                    self._renew_if_due()
                return
            except Missing:
                if not self._renew():
                    raise

    def read(self, start: int, end: int) -> bytes:
        size = min(end, self.size) - start
        if size <= limits.CHUNK_BYTES:
            return b"".join(self.stream(start, end))
        # Unlike a slice assignment, memmove lets the fetching threads run while it copies.
        whole, filled = io.BytesIO(bytes(size)), 0
        address = ctypes.addressof(ctypes.c_char.from_buffer(whole.getbuffer()))
        for piece in self.stream(start, end):
            if filled + len(piece) > size:
                raise BitdewError("the master sent more bytes than were asked for")
            ctypes.memmove(address + filled, piece, len(piece))
            filled += len(piece)
        return whole.getvalue()

    def locations(self, start: int, end: int) -> list[Location]:
        try:
            extents = list(self.extents(start, end))
            names = list({extent.chunk.id for extent in extents if extent.chunk})
            holders: list[tuple[list[str], bool]] = []
            for first in range(0, len(names), PAGE):
                holders += self._files.transport.call(
                    "POST", "/holders", list[tuple[list[str], bool]], names[first : first + PAGE]
                )
        except Missing:
            if not self._renew():
                raise
            return self.locations(start, end)
        places = dict(zip(names, holders, strict=True))
        return [
            Location(offset, e.length, *(places[e.chunk.id] if e.chunk else ([], True)))
            for offset, e in tree.placed(extents, start)
        ]

    def _renew_if_due(self) -> None:
        if self._lease.name and time.monotonic() > self._renewed + LEASE_SECONDS / 20:
            self._renew()

    def _renew(self) -> bool:
        """Says whether the same bytes now lie in other chunks."""
        info = self._files.transport.call("POST", "/files/leases", FileInfo, self._lease)
        before, self._root, self._renewed = self._root, info.root or Node(), time.monotonic()
        return self._root != before

    def _load(self, names: list[str]) -> list[Node]:
        found = {name: node for name in names if (node := _nodes.get(name))}
        if lacking := [name for name in dict.fromkeys(names) if name not in found]:
            wanted = NodesWanted(self.info.id, lacking)
            bodies = self._files.transport.call("POST", "/files/nodes", list[bytes], wanted)
            if len(_nodes) > _CACHED_NODES:
                _nodes.clear()
            for name, body in zip(lacking, bodies, strict=True):
                if DataChunk.of(body).id != name:
                    raise BitdewError(f"the master sent wrong bytes for the node {name}")
                found[name] = _nodes[name] = tree.decode(body)
        return [found[name] for name in names]
