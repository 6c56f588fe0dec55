"""Writes the pieces of a split back out as files."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import BinaryIO

from bitdew import limits
from bitdew.data.manifests import check_relative
from bitdew.data.names import DataChunk
from bitdew.jobs.spec import Piece, Split
from bitdew.store.spans import Span, open_spans


def extract(stream: BinaryIO, piece: Piece, folder: Path, name: str) -> Path:
    """Write the stream's next piece to `name`, which has to stay inside `folder`."""
    check_relative(name)
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = 0o777 if piece.executable else 0o666  # a sandbox may ignore chmod
    with open(path, "wb", opener=partial(os.open, mode=mode)) as file:
        for start in range(0, piece.length, limits.MIB):
            file.write(stream.read(min(limits.MIB, piece.length - start)))
    return path


def unpack(bundle: Split, spans: Mapping[str, Span], folder: Path) -> None:
    with open_spans(*(spans[chunk.id] for chunk in bundle.chunks)) as stream:
        for piece in bundle.pieces:
            extract(stream, piece, folder, piece.source)


def join(spans: Iterable[Span], path: Path) -> None:
    with open_spans(*spans) as stream, path.open("wb") as file:
        shutil.copyfileobj(stream, file, limits.MIB)


def in_own_chunks(split: Split) -> dict[int, tuple[DataChunk, ...]]:
    """The pieces, by number, that share no chunk with another."""
    return {number: split.chunks[run.start : run.stop] for number, run in _runs(split)}


def by_name(split: Split) -> dict[str, tuple[DataChunk, ...]]:
    return {split.pieces[number].source: run for number, run in in_own_chunks(split).items()}


def without(split: Split, pieces: Collection[int]) -> Split:
    """These pieces must be in chunks of their own."""
    gone = {chunk for number, run in _runs(split) if number in pieces for chunk in run}
    return Split(
        tuple(chunk for number, chunk in enumerate(split.chunks) if number not in gone),
        tuple(piece for number, piece in enumerate(split.pieces) if number not in pieces),
    )


def _runs(split: Split) -> Iterator[tuple[int, range]]:
    edges = accumulate((chunk.size for chunk in split.chunks), initial=0)
    chunk_at = {offset: number for number, offset in enumerate(edges)}
    offsets = accumulate((piece.length for piece in split.pieces), initial=0)
    for number, (start, end) in enumerate(pairwise(offsets)):
        if start < end and start in chunk_at and end in chunk_at:
            yield number, range(chunk_at[start], chunk_at[end])
