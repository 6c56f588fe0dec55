"""A certificate's file. No byte of it can change unnoticed.

a line that names the format, the statement's length: u64, the statement, its signature,
and then the chunks that the statement lists, end to end
"""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from bitdew.data.names import DataChunk
from bitdew.store.spans import Span, open_spans
from bitdew.wire.api import Certificate

_NAME = b"bitdew certificate "
_HEADING = _NAME + b"1\n"
_LENGTH_BYTES = 8
_SIGNATURE_BYTES = 64


def write(
    path: Path, issued: Certificate, opened: Callable[[DataChunk], AbstractContextManager[Span]]
) -> None:
    with path.open("xb") as file:
        length = len(issued.statement).to_bytes(_LENGTH_BYTES)
        file.writelines([_HEADING, length, issued.statement, issued.signature])
        for chunk in issued.chunks:
            with opened(chunk) as span, open_spans(span) as content:
                shutil.copyfileobj(content, file)


def read(path: Path) -> tuple[bytes, bytes, Span]:
    """The statement, its signature, and where the chunks lie."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if (heading := file.read(len(_HEADING))) != _HEADING:
            newer = heading.startswith(_NAME)
            raise ValueError("it needs a newer bitdew" if newer else "it does not begin like one")
        length = int.from_bytes(file.read(_LENGTH_BYTES))
        if length > size:
            raise ValueError("it is cut off")
        statement, signature = file.read(length), file.read(_SIGNATURE_BYTES)
        return statement, signature, Span(str(path), file.tell(), size - file.tell())
