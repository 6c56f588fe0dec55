"""Reads a job's output, on a machine that may lack the NumPy that the job used."""

from collections.abc import Iterator
from itertools import islice

from bitdew.errors import BitdewError
from bitdew.jobs import blocks
from bitdew.jobs.keys import Columns
from bitdew.store.spans import Span


def read_blocks(span: Span) -> Iterator[Columns]:
    done = 0
    try:
        for block in blocks.read_blocks(span):
            yield block
            done += 1
    except ModuleNotFoundError as error:
        from bitdew.client.libraries import lend

        if error.name != "numpy":
            raise
        if not lend("numpy"):
            raise BitdewError("this output holds NumPy arrays: install numpy to read it") from None
        yield from islice(blocks.read_blocks(span), done, None)
