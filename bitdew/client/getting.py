"""Writes named data back out as files. They appear under their name only when whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from bitdew.client.results import check_new_folder
from bitdew.client.transport import Transport
from bitdew.data.manifests import Entry, Manifest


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
    contents, rest = transport.read_ahead(manifest.chunks), memoryview(b"")
    for entry in manifest.entries:
        rest = _write_file(root, entry, rest, contents)


def _write_file(
    root: bytes, entry: Entry, rest: memoryview, contents: Iterator[bytes]
) -> memoryview:
    mode, left = 0o777 if entry.executable else 0o666, entry.size
    with open(
        root + entry.path, "xb", opener=lambda path, flags: os.open(path, flags, mode)
    ) as file:
        while left:
            rest = rest or memoryview(next(contents))
            written = file.write(rest[:left])
            rest, left = rest[written:], left - written
    return rest
