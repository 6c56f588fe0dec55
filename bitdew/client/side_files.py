"""Packs files so that each keeps its chunks when the others change."""

from collections.abc import Mapping
from pathlib import Path
from zlib import crc32

from bitdew import limits
from bitdew.client.inputs import Source
from bitdew.client.packing import Keep, Packer
from bitdew.jobs.spec import Split

_SMALL_FILES_TOGETHER = 32  # on average


def pack(files: Mapping[str, Path], keep: Keep, together_below: int = 256 * limits.KIB) -> Split:
    """Small files share chunks, in runs whose ends depend on the names alone."""
    small, large, splits = Packer(keep), Packer(keep), []
    for name, path in sorted(files.items()):
        packer = small if path.stat().st_size < together_below else large
        packer.add_file(Source.at(path), name)
        if packer is large or not crc32(name.encode()) % _SMALL_FILES_TOGETHER:
            splits.append(packer.finish())
    splits.append(small.finish())
    return Split(
        tuple(chunk for split in splits for chunk in split.chunks),
        tuple(piece for split in splits for piece in split.pieces),
    )
