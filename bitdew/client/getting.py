"""Writes named data back out as files. They appear under their name only when whole."""

import os
import secrets
import shutil
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from bitdew.blobs.tree import joined
from bitdew.client.results import check_new_folder
from bitdew.client.transport import Transport
from bitdew.data.manifests import Manifest
from bitdew.errors import BitdewError
from bitdew.wire.files import LEASE_SECONDS


def write_out(transport: Transport, manifest: Manifest, destination: Path) -> Path:
    manifest.check()
    if manifest.folders is None and destination.is_dir():
        destination /= os.fsdecode(manifest.entries[0].path)
    empty_folder = destination.is_dir() and not any(destination.iterdir())
    if not empty_folder:
        check_new_folder(destination)
    destination.parent.mkdir(parents=True, exist_ok=True)
    work = (destination if empty_folder else destination.parent) / f".bitdew-{secrets.token_hex(4)}"
    work.mkdir()
    try:
        unpack(transport, manifest, work)
        if manifest.folders is None:
            moves = [(work / os.fsdecode(manifest.entries[0].path), destination)]
        elif empty_folder:
            moves = [(child, destination / child.name) for child in work.iterdir()]
        else:
            moves = [(work, destination)]
        for source, target in moves:
            check_new_folder(target)
            source.rename(target)
    finally:
        shutil.rmtree(work, ignore_errors=True)
    return destination


def unpack(transport: Transport, manifest: Manifest, folder: Path) -> None:
    """The manifest must have been checked, and the folder be empty."""
    root = os.fsencode(folder) + b"/"
    for name in manifest.folders or ():
        Path(os.fsdecode(root + name)).mkdir(parents=True, exist_ok=True)
    with closing(_held(transport, manifest)) as pieces:
        contents = Contents(pieces)
        for entry in manifest.entries:
            opener = partial(os.open, mode=0o777 if entry.executable else 0o666)
            with open(root + entry.path, "xb", opener=opener) as file:
                file.writelines(contents.take(entry.size))


class Contents:
    """Divides bytes that come in pieces of any size among the files that they belong to."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")

    def take(self, size: int) -> Iterator[memoryview]:
        while size:
            rest = self._rest or memoryview(next(self._pieces))
            taken, self._rest = rest[:size], rest[size:]
            size -= len(taken)
            yield taken


def _held(transport: Transport, manifest: Manifest) -> Generator[bytes, None, None]:
    """The files' bytes, even if they are overwritten or removed meanwhile."""
    route, renewed = f"/holds/{secrets.token_hex(8)}", time.monotonic()
    transport.api.send("POST", route, manifest.chunks)
    try:
        extents = joined(e for entry in manifest.entries for e in manifest.extents(entry))
        for piece in transport.read(extents):
            yield piece
            if time.monotonic() > renewed + LEASE_SECONDS / 4:
                transport.api.send("POST", route, [])
                renewed = time.monotonic()
    finally:
        with suppress(BitdewError):
            transport.api.send("DELETE", route)
