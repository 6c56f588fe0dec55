"""Named data as a job's input: used where it lies if its chunks suit the job, else cut anew."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from bitdew import limits
from bitdew.client import getting, planning
from bitdew.client.inputs import Source, is_hidden, is_plain_name
from bitdew.client.packing import Keep, Packer
from bitdew.client.splitting import Chunking, Cut
from bitdew.client.transport import Transport
from bitdew.data.manifests import SCHEME, Entry, Manifest
from bitdew.data.names import DataChunk
from bitdew.errors import printable
from bitdew.jobs.cutting import count_lines
from bitdew.jobs.job import Job
from bitdew.jobs.spec import Piece, Split

_SAMPLED_SPLITS = 24
_SAMPLES_PER_CHUNK = 8
_SAMPLE_SHARE = 50
_SAMPLE_PIECE_BYTES = 8 * limits.KIB

Stored = list[tuple[str, Manifest]]


def _label(name: str, manifest: Manifest, entry: Entry) -> str:
    path = os.fsdecode(entry.path)
    named = manifest.folders is None and name.rpartition("/")[2] == path
    return printable(f"{SCHEME}{name}" if named else f"{SCHEME}{name}/{path}")


def _is_input(manifest: Manifest, entry: Entry) -> bool:
    return manifest.folders is None or not is_hidden(os.fsdecode(entry.path))


def download(transport: Transport, name: str, manifest: Manifest, folder: Path) -> list[Source]:
    folder.mkdir()
    getting.unpack(transport, manifest, folder)
    return [
        Source(
            folder / os.fsdecode(entry.path),
            entry.size,
            entry.executable,
            _label(name, manifest, entry),
        )
        for entry in manifest.entries
        if _is_input(manifest, entry)
    ]


def _layout(manifest: Manifest) -> list[tuple[DataChunk, int]] | None:
    """The chunks and their first lines, if end to end they are the files and nothing else."""
    layout: list[tuple[DataChunk, int]] = []
    left = 0  # of the last chunk
    for entry in manifest.entries:
        for extent in manifest.extents(entry):
            if extent.chunk and not left and not extent.start:
                layout.append((extent.chunk, extent.line))
                left = extent.chunk.size
            if not left or extent.chunk != layout[-1][0]:
                return None
            in_place = extent.start == layout[-1][0].size - left
            if not in_place or (len(entry.parts) > 1 and not extent.whole):
                return None
            left -= extent.length
    return None if left else layout


def suits(job: Job, stored: Stored, chunking: Chunking) -> bool:
    manifests = [manifest for _, manifest in stored]
    layouts = [_layout(manifest) for manifest in manifests]
    if None in layouts:
        return False
    size, chunks = sum(m.size for m in manifests), sum(len(each or ()) for each in layouts)
    if chunking.size or chunking.records or 2 * chunks < planning.wanted_maps(size, chunking.slots):
        return False
    if job.read == "files":
        return not job.sort and all(
            _is_input(m, e) or not e.size for m in manifests for e in m.entries
        )
    sizes = (entry.size for manifest in manifests for entry in manifest.entries if entry.size)
    if any(job.keeps_whole(each, size, compressed=False) for each in sizes):
        return False
    as_is = job.read == "byte_lines" or (job.read != "csv" and job.encoding == "utf-8")
    files = (entry for manifest in manifests for entry in manifest.entries if entry.parts)
    return as_is and all(e.text and is_plain_name(os.fsdecode(e.path)) for e in files)


def _units(name: str, manifest: Manifest, *, whole_files: bool) -> Iterator[Split]:
    """The smallest runs of chunks that hold whole records."""
    entries = deque((e, e.size) for e in manifest.entries if e.parts or whole_files)
    chunks: list[DataChunk] = []
    pieces: list[Piece] = []
    used = 0  # of the first entry
    for chunk, line in _layout(manifest) or ():
        goes_on = used > 0 and (whole_files or not line)
        if chunks and not goes_on:
            yield Split(tuple(chunks), tuple(pieces))
            chunks, pieces = [], []
        chunks.append(chunk)
        left = chunk.size
        while entries and (left or not entries[0][1]):
            entry, size = entries[0]
            taken = min(left, size - used)
            if goes_on:
                last, goes_on = pieces.pop(), False
                pieces.append(
                    Piece(last.source, last.length + taken, last.line, 0, last.executable)
                )
            elif _is_input(manifest, entry):
                pieces.append(
                    Piece(
                        _label(name, manifest, entry),
                        taken,
                        (line or 1) if used else 1,
                        0,
                        entry.executable,
                    )
                )
            left, used = left - taken, used + taken
            if used == size:
                entries.popleft()
                used = 0
    pieces += (Piece(_label(name, manifest, e), 0) for e, _ in entries if _is_input(manifest, e))
    if pieces:
        yield Split(tuple(chunks), tuple(pieces))


def cut(job: Job, stored: Stored, slots: int, transport: Transport, keep: Keep) -> Cut:
    size, whole_files = sum(manifest.size for _, manifest in stored), job.read == "files"
    target = size // max(
        planning.wanted_maps(size, slots), planning.wanted_maps(0, slots) * whole_files
    )
    splits: list[Split] = []
    filled = target
    for name, manifest in stored:
        for unit in _units(name, manifest, whole_files=whole_files):
            if filled >= target or len(splits[-1].pieces) >= limits.PIECES_PER_SPLIT:
                splits.append(Split())
                filled = 0
            splits[-1] = Split(splits[-1].chunks + unit.chunks, splits[-1].pieces + unit.pieces)
            filled += sum(chunk.size for chunk in unit.chunks)
    return Cut(splits, _sample(splits, transport, keep) if job.sort else None, size)


def _sample(splits: list[Split], transport: Transport, keep: Keep) -> Split:
    """A few lines from several places in the first chunk of some of the splits."""
    chosen, packer = splits[:: -(-len(splits) // _SAMPLED_SPLITS)], Packer(keep)
    for split, content in zip(
        chosen, transport.read_ahead([s.chunks[0] for s in chosen]), strict=True
    ):
        step, start = len(content) // _SAMPLES_PER_CHUNK + 1, 0
        length, due = min(_SAMPLE_PIECE_BYTES, step // _SAMPLE_SHARE), 0
        for piece in split.pieces:
            text = content[start : start + piece.length]
            whole = len(text) == piece.length
            while due < start + len(text):
                first = text.rfind(b"\n", 0, max(0, due - start)) + 1
                end = text.find(b"\n", first + length) + 1 or (len(text) if whole else 0)
                if end:
                    packer.write(text[first:end])
                    packer.end_piece(piece.source, piece.line + count_lines(text[:first]))
                due += step
            start += piece.length
    return packer.finish()
