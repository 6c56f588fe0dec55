"""Copies what is still wanted out of chunks that are small, mostly dead, or partly more secret.

Only a file's latest version gets a new tree, with the same number and the same bytes. The old
chunks go when the older versions do. Small chunks are merged with others of about their size, so a
byte is copied only a few times on its way from a small write to a large chunk.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from twisted.internet.threads import deferToThread

from bitdew import limits
from bitdew.blobs.tree import Extent
from bitdew.data.names import DataChunk
from master.catalog.folders import Row
from master.catalog.memberships import Member
from master.catalog.versions import Splice
from master.core.hosts import MASTER
from master.storage import chunks
from master.storage.catalog import FileCatalog
from master.storage.leases import hold

if TYPE_CHECKING:
    from master.hub import Hub

_LARGE_ENOUGH = limits.MIB
_TIER_BITS = 4
_MERGED_AT = 1 << _TIER_BITS
_STEP_BYTES = 32 * limits.MIB
_STEP_CHUNKS = 2000
_LINGER_SECONDS = 20.0  # for a client that has just been told of the old chunks


def is_small(size: int, chunk_size: int) -> bool:
    return size < min(chunk_size // 2, _LARGE_ENOUGH)


@dataclass
class _Run:
    """A range of a file that is to become one extent."""

    file: Row
    start: int
    old: list[Extent]
    length: int


@dataclass
class _Pack:
    runs: list[_Run] = field(default_factory=list)
    size: int = 0


def choose(loose: list[Member]) -> list[DataChunk]:
    due = [member for member in loose if member.mixed or member.sparse]
    tiers = defaultdict[int, list[Member]](list)
    for member in loose:
        if not (member.mixed or member.sparse):
            tiers[member.chunk.size.bit_length() // _TIER_BITS].append(member)
    # Lower tiers come along: they are cheap, and often lie between the chunks of a higher one.
    top = max((tier for tier, members in tiers.items() if len(members) >= _MERGED_AT), default=-1)
    due += [member for tier in sorted(tiers) if tier <= top for member in tiers[tier]]
    chosen, total = [], 0
    for member in due[:_STEP_CHUNKS]:
        if total < _STEP_BYTES:
            chosen.append(member.chunk)
            total += member.live
    return chosen


async def repack(hub: "Hub", number: int) -> bool:
    """One step for one dataset. Says whether there was anything to do."""
    catalog, dataset = hub.datasets.catalog, hub.datasets.get(number)
    chosen = choose(catalog.memberships.loose(number)) if dataset else []
    if not dataset or not chosen:
        return False
    key, upload = f"repacked/{secrets.token_hex(8)}", f"repacking/{number}"
    hold(hub, key, dataset.owner, chosen, None)
    try:
        for pack in await catalog.survey(lambda reader: _plan(reader, number, chosen)):
            old = [extent for run in pack.runs for extent in run.old]
            content = await chunks.read(hub, dataset.owner, old)
            chunk = await deferToThread(DataChunk.of, content)
            await chunks.store(hub, upload, dataset.owner, {chunk: [content]})
            await hub.sync([chunk])
            hub.placement.stored(MASTER, chunk.id)
            if hub.datasets.get(number):
                with hub.datasets.changing():
                    _adopt(catalog, number, pack, chunk)
    finally:
        hold(hub, key, dataset.owner, (), _LINGER_SECONDS)
        hub.placement.drop(upload)
        hub.poke()
    return True


def _plan(catalog: FileCatalog, dataset: int, chosen: list[DataChunk]) -> list[_Pack]:
    ranges = defaultdict[int, list[tuple[int, int]]](list)
    for chunk in chosen:
        for file, low, high in catalog.versions.users(dataset, chunk.id):
            row = catalog.folders.get(file)
            assert row
            found = [
                (offset, offset + extent.length)
                for offset, extent in catalog.versions.extents(row, low, high)
                if extent.chunk == chunk
            ]
            # What was written over parts of a large chunk comes along, which heals the fragments.
            low, high = found[0][0], found[-1][1]
            ranges[file] += [(low, high)] if high - low <= chunk.size else found
    packs = [_Pack()]
    rows = filter(None, map(catalog.folders.get, ranges))
    for row in sorted(rows, key=lambda row: (row.chunk_size, row.parent or 0, row.name)):
        for start, end in _merged(ranges[row.id], row.chunk_size):
            crowded = len(packs[-1].runs) >= limits.PIECES_PER_SPLIT
            if crowded or packs[-1].size + end - start > row.chunk_size:
                packs.append(_Pack())
            packs[-1].runs.append(_Run(row, start, _extents(catalog, row, start, end), end - start))
            packs[-1].size += end - start
    return [pack for pack in packs if pack.runs]


def _merged(ranges: list[tuple[int, int]], longest: int) -> Iterator[tuple[int, int]]:
    merged: list[list[int]] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    for start, end in merged:
        yield from ((at, min(at + longest, end)) for at in range(start, end, longest))


def _adopt(catalog: FileCatalog, dataset: int, pack: _Pack, chunk: DataChunk) -> None:
    """Point the files to the new chunk, wherever nobody has written to them meanwhile."""
    by_file = defaultdict[int, list[tuple[_Run, Extent]]](list)
    offset = 0
    for run in pack.runs:
        by_file[run.file.id].append((run, Extent(chunk, offset, run.length, run.old[0].line)))
        offset += run.length
    rows = list(filter(None, map(catalog.folders.get, by_file)))
    if any(row.dataset != dataset for row in rows):
        return  # one may have become private
    for row in rows:
        splices = [
            Splice(run.start, run.start + run.length, [new])
            for run, new in by_file[row.id]
            if run.old == _extents(catalog, row, run.start, run.start + run.length)
        ]
        text = row.text and all(splice.end - splice.start == row.size for splice in splices)
        row = catalog.versions.rewrite(row, row._replace(text=text), splices)
        catalog.versions.prune_unused(row)
    catalog.memberships.settle()
    small = is_small(chunk.size, pack.runs[0].file.chunk_size)
    catalog.memberships.repacked(dataset, chunk.id, len(pack.runs), small=small)


def _extents(catalog: FileCatalog, row: Row, start: int, end: int) -> list[Extent]:
    return [extent for _, extent in catalog.versions.extents(row, start, end)]
