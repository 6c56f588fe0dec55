"""Lays pieces end to end in chunks, and hands each chunk on as it fills."""

import io
from collections.abc import Callable

from bitdew import limits
from bitdew.client.inputs import Source, open_raw
from bitdew.data.names import DataChunk
from bitdew.jobs.spec import CsvLayout, Piece, Split

Keep = Callable[[bytes], DataChunk]


class Packer:
    def __init__(self, keep: Keep) -> None:
        self._keep = keep
        self._reset()

    def _reset(self) -> None:
        self.size = 0
        self.pieces: list[Piece] = []
        self._chunks: list[DataChunk] = []
        self._layouts: dict[CsvLayout, int] = {}
        self._buffer = io.BytesIO()  # which hands its bytes over without a copy
        self._piece_start = 0

    def write(self, content: bytes) -> None:
        self.size += len(content)
        while len(content) >= (room := limits.CHUNK_BYTES - self._buffer.tell()):
            self._buffer.write(content[:room])
            self._flush()
            content = content[room:]
        self._buffer.write(content)

    def end_piece(
        self, source: str, line: int = 1, layout: CsvLayout | None = None, executable: bool = False
    ) -> None:
        number = self._layouts.setdefault(layout, len(self._layouts)) if layout else 0
        self.pieces.append(Piece(source, self.size - self._piece_start, line, number, executable))
        self._piece_start = self.size

    def add_file(self, source: Source, name: str) -> None:
        with open_raw(source) as file:
            while content := file.read(limits.MIB):
                self.write(content)
        self.end_piece(name, executable=source.executable)

    def finish(self) -> Split:
        self._flush()
        split = Split(tuple(self._chunks), tuple(self.pieces), tuple(self._layouts))
        self._reset()
        return split

    def _flush(self) -> None:
        if self._buffer.tell():
            content, self._buffer = self._buffer.getvalue(), io.BytesIO()
            self._chunks.append(self._keep(content))
