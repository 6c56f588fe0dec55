"""A note of the record being mapped, in a file that outlives a crash of the process."""

from pathlib import Path
from typing import BinaryIO

from msgspec import DecodeError, Struct, msgpack

from bitdew.jobs.orders import LENGTH_BYTES

_MAX_BYTES = 1 << 16


class Suspect(Struct, frozen=True, array_like=True):
    position: int
    description: str


def note(file: BinaryIO, suspect: Suspect | None) -> None:
    """`file` must be unbuffered."""
    body = msgpack.encode(suspect)
    file.seek(0)
    file.write(len(body).to_bytes(LENGTH_BYTES) + body)


def noted(path: Path) -> Suspect | None:
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(LENGTH_BYTES))
            return msgpack.decode(file.read(min(length, _MAX_BYTES)), type=Suspect)
    except (OSError, DecodeError):
        return None
