"""Writes and reads many files with few calls. Small ones share chunks."""

import os
import stat
from collections.abc import Iterator, Sequence
from functools import partial

from bitdew import limits
from bitdew.blobs.files import Files, file_path, normal
from bitdew.blobs.tree import joined
from bitdew.client.getting import Contents
from bitdew.client.putting import ManifestBuilder
from bitdew.data.errors import Missing, Unreadable
from bitdew.wire.files import PAGE, FileInfo, Mode

Source = bytes | str  # the content, or a local file or folder

_GROUP_BYTES = 64 * limits.MIB


def write(
    files: Files, sources: Sequence[tuple[str, Source]], mode: Mode, chunk_size: int | None
) -> None:
    """Each page of them appears at once."""
    for first in range(0, len(sources), PAGE):
        files.publish(mode, partial(_fill, sources[first : first + PAGE]), chunk_size=chunk_size)


def _fill(page: Sequence[tuple[str, Source]], builder: ManifestBuilder) -> list[bytes]:
    folders = []
    for path, source in page:
        if isinstance(source, bytes):
            builder.write(source)
            builder.end_file(file_path(path))
        elif stat.S_ISDIR((status := os.stat(source)).st_mode):  # noqa: PTH116 - a Path costs more
            folders.append(normal(path))
        else:
            executable = bool(status.st_mode & stat.S_IXUSR)
            with open(source, "rb") as file:  # noqa: PTH123
                builder.add(file_path(path), file.read, status.st_size, executable)
    return list(filter(None, folders))


def read_small(files: Files, wanted: Sequence[str]) -> Iterator[tuple[str, bytes | None]]:
    """Each path with its content; or with none, if it has to be read by itself."""
    for first in range(0, len(wanted), PAGE):
        page = list(wanted[first : first + PAGE])
        group: list[tuple[str, FileInfo]] = []
        size = 0
        for path, info in zip(page, files.infos(page), strict=True):
            if not info or not info.root or info.root.height or info.size > limits.CHUNK_BYTES:
                yield path, None
                continue
            if size + info.size > _GROUP_BYTES:
                yield from _read_group(files, group)
                group, size = [], 0
            group.append((path, info))
            size += info.size
        yield from _read_group(files, group)


def _read_group(files: Files, group: list[tuple[str, FileInfo]]) -> list[tuple[str, bytes | None]]:
    extents = joined(extent for _, info in group if info.root for extent in info.root.entries)
    contents = Contents(files.transport.read(extents))
    try:
        return [(path, b"".join(contents.take(info.size))) for path, info in group]
    except (Missing, Unreadable):  # of one of them
        return [(path, None) for path, _ in group]
