"""A job's libraries, as they were resolved at submission. No address or login is among them."""

from typing import Annotated

from msgspec import Meta, Struct

Text = Annotated[str, Meta(max_length=10_000)]


class Wheel(Struct, frozen=True, array_like=True):
    name: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_.+!-]{0,240}\.whl\Z")]
    sha256: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class Pin(Struct, frozen=True, array_like=True):
    name: Text
    version: Text
    marker: Text  # which hosts need it; all, if it is empty
    wheels: tuple[Wheel, ...]  # none for a version that differs from the other hosts'

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"


class Environment(Struct, frozen=True):
    python: Text  # a version specifier
    pins: tuple[Pin, ...]
