"""What a path stands for."""

from collections.abc import Iterator
from functools import cache

from bitdew.blobs import tree
from bitdew.data import paths
from bitdew.data.errors import IsAFolder, Missing
from bitdew.data.manifests import Entry, Manifest, Part
from bitdew.data.names import DataChunk
from bitdew.wire.files import FileInfo
from master.catalog.folders import Row
from master.storage.catalog import FileCatalog


def resolve(catalog: FileCatalog, home: Row, path: bytes, version: int | None = None) -> Row:
    """`PATH@vN` is a version, unless something has that very name."""
    names = paths.split(path)
    row = catalog.folders.look_up(home, names)
    if row is None and version is None and (versioned := paths.without_version(path)):
        path, version = versioned
        names = paths.split(path)
    row = row or catalog.folders.find(home, names)
    if version is not None and row.is_folder:
        raise IsAFolder(f"{paths.show(path)} is a folder: only files have versions")
    return row if version is None else catalog.versions.at(row, version)


def resolve_all(catalog: FileCatalog, home: Row, wanted: list[bytes]) -> Iterator[Row | None]:
    folder = cache(lambda path: catalog.folders.look_up(home, paths.split(path)))
    for path in wanted:
        above, _, name = path.rpartition(b"/")
        try:
            parent = folder(above)
            row = parent and catalog.folders.child(parent.id, name)
            yield row or resolve(catalog, home, path)
        except Missing:
            yield None


def describe(row: Row, path: bytes, *, with_root: bool = True) -> FileInfo:
    root = tree.decode(row.root) if with_root and row.root else None
    sums = row.size, row.files, row.modified
    return FileInfo(row.id, path, *sums, row.version, row.chunk_size, bool(row.executable), root)


def manifest(catalog: FileCatalog, top: Row, filename: bytes) -> Manifest:
    numbers: dict[DataChunk, int] = {}

    def number(chunk: DataChunk | None) -> int | None:
        return numbers.setdefault(chunk, len(numbers)) if chunk else None

    entries, folders = [], []
    for path, row in catalog.folders.walk(top.id) if top.is_folder else [(filename, top)]:
        if row.is_folder:
            folders.append(path)
            continue
        parts = tuple(
            Part(number(e.chunk), e.start, e.length, e.line)
            for _, e in catalog.versions.extents(row)
        )
        entries.append(Entry(path, parts, bool(row.executable), bool(row.text)))
    return Manifest(tuple(numbers), tuple(entries), tuple(folders) if top.is_folder else None)
