"""A task's output on its way to the agent."""

import io
from pathlib import Path
from typing import Any, BinaryIO

from bitdew import limits


class Spool(io.BytesIO):
    """Keeps a small output in memory, to go with the answer, and puts a larger one at `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None

    def write(self, content: Any) -> int:
        if not self._file:
            if self.tell() + len(content) <= limits.INLINE_BYTES:
                return super().write(content)
            self._file = self._path.open("wb")
            self._file.write(self.getvalue())
        return self._file.write(content)

    def writelines(self, lines: Any) -> None:
        self.write(b"".join(lines))

    def tell(self) -> int:
        return self._file.tell() if self._file else super().tell()

    def small(self) -> bytes | None:
        return None if self._file else self.getvalue()

    def close(self) -> None:
        super().close()
        if self._file:
            self._file.close()
