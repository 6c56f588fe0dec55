"""A note of the record being mapped, in a file that outlives a crash of the process."""

from typing import BinaryIO

from msgspec import Struct, msgpack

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


def noted(file: BinaryIO) -> Suspect | None:
    try:
        file.seek(0)
        length = int.from_bytes(file.read(LENGTH_BYTES))
        return msgpack.decode(file.read(min(length, _MAX_BYTES)), type=Suspect)
    except (OSError, ValueError, RecursionError):
        return None
