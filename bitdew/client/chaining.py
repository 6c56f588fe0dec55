"""Makes splits of earlier jobs' outputs, which stay in the grid."""

import math
from typing import NamedTuple

from msgspec import structs

from bitdew import limits
from bitdew.client import planning
from bitdew.client.splitting import Chunking, Cut
from bitdew.data.names import DataChunk, DataCollection
from bitdew.errors import BitdewError
from bitdew.jobs.bulk import BulkJob
from bitdew.jobs.job import Job
from bitdew.jobs.spec import Grain, Piece, Split
from bitdew.wire.api import JobStatus

SCHEME = "job://"
_COPIED_BYTES = 64 * limits.MIB  # each map that shares a part fetches all of it
_SAMPLED_PARTS = 16
_SAMPLE_STRIDE = 53


class Earlier(NamedTuple):
    status: JobStatus
    output: DataCollection


def grain_of(inputs: list[Earlier], chunking: Chunking) -> Grain:
    size = sum(chunk.size for each in inputs for chunk in each.output.chunks)
    maps = planning.wanted_maps(size, chunking.slots)
    return Grain(chunking.size or max(1, math.ceil(size / maps)), 1)


def cut(job: Job, inputs: list[Earlier], chunking: Chunking, grain: Grain, *, pack: bool) -> Cut:
    """With `pack`, small parts share a map."""
    if isinstance(job, BulkJob):
        raise BitdewError("commands read lines: save the earlier job's output, and give them that")
    if job.read != "lines":
        raise BitdewError(f"read={job.read!r} is for files: an earlier job's records are its pairs")
    if chunking.records:
        raise BitdewError("an earlier job's output is cut by size, not by a number of records")
    parts = [(e.status.name, chunk) for e in inputs for chunk in e.output.chunks if chunk.size]
    splits: list[Split] = []
    waiting: list[tuple[str, DataChunk]] = []
    weight = 0
    for name, chunk in parts:
        shares = max(1, round(chunk.size / grain.size))
        shares = shares if chunking.size else min(shares, max(1, _COPIED_BYTES // chunk.size))
        full = weight + chunk.size > grain.size or len(waiting) >= limits.PIECES_PER_SPLIT
        if waiting and (full or not pack):
            splits.append(_split(waiting))
            waiting, weight = [], 0
        if len(splits) + shares > limits.MAPS:
            raise BitdewError(f"the input makes more than {limits.MAPS:,} chunks: use larger ones")
        if shares > 1:
            splits += (_split([(name, chunk)], share, shares) for share in range(shares))
        else:
            waiting.append((name, chunk))
            weight += chunk.size
    splits += [_split(waiting)] if waiting else []
    some = _split(parts[:: len(parts) // _SAMPLED_PARTS + 1])
    sample = structs.replace(some, stride=_SAMPLE_STRIDE) if job.sort else None
    return Cut(splits or [Split()], sample, sum(chunk.size for _, chunk in parts), grain)


def _split(parts: list[tuple[str, DataChunk]], share: int = 0, shares: int = 1) -> Split:
    pieces = tuple(Piece(name, chunk.size) for name, chunk in parts)
    return Split(tuple(chunk for _, chunk in parts), pieces, share=(share, shares))
