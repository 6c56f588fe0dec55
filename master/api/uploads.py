"""An upload's body, kept as the pieces in which it arrived so that nothing is copied.

body    for each chunk, its length: u32, and its bytes
"""

from collections import deque

from blake3 import blake3

from bitdew import limits
from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError

_LENGTH_BYTES = 4
_MAX_CHUNKS = 10_000


class UploadBody:
    """Stands in for the file in which twisted.web would keep the body."""

    def __init__(self) -> None:
        self._pieces: deque[memoryview] = deque()

    def write(self, content: bytes) -> None:
        if content:
            self._pieces.append(memoryview(content))

    def tell(self) -> int:
        return 0

    def seek(self, *_: int) -> None:
        pass

    def close(self) -> None:
        pass

    def chunks(self) -> dict[DataChunk, list[memoryview]]:
        found: dict[DataChunk, list[memoryview]] = {}
        for _ in range(_MAX_CHUNKS):
            if not self._pieces:
                return found
            size, hasher = int.from_bytes(b"".join(self._take(_LENGTH_BYTES))), blake3()
            if size > limits.CHUNK_BYTES:
                raise BitdewError(f"a chunk is larger than {limits.CHUNK_BYTES // limits.MIB} MiB")
            pieces = self._take(size)
            for piece in pieces:
                hasher.update(piece)
            found[DataChunk(hasher.hexdigest(), size)] = pieces
        raise BitdewError(f"an upload holds fewer than {_MAX_CHUNKS:,} chunks")

    def _take(self, size: int) -> list[memoryview]:
        taken = []
        while size:
            if not self._pieces:
                raise BitdewError("the upload is cut off")
            piece = self._pieces.popleft()
            if len(piece) > size:
                self._pieces.appendleft(piece[size:])
            taken.append(piece[:size])
            size -= len(taken[-1])
        return taken
