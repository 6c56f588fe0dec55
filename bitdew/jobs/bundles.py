"""Writes the pieces of a split back out as files."""

import os
from functools import partial
from pathlib import Path
from typing import BinaryIO

from bitdew import limits
from bitdew.data.manifests import check_relative
from bitdew.jobs.spec import Piece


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
