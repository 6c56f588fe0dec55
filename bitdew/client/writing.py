"""Writes a file on one core while its content is made on another."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO

from bitdew import limits

_BATCH_BYTES = 2 * limits.MIB


def write_behind(file: BinaryIO, contents: Iterable[bytes]) -> None:
    """As `file.writelines`. It holds two batches at most. Less than one needs no thread."""
    batch: list[bytes] = []
    size = 0
    writing: Future[None] | None = None
    with ThreadPoolExecutor(1) as writer:
        for content in contents:
            batch.append(content)
            if (size := size + len(content)) >= _BATCH_BYTES:
                if writing:
                    writing.result()
                writing, batch, size = writer.submit(file.writelines, batch), [], 0
    if writing:
        writing.result()
    file.writelines(batch)
