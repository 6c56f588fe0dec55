"""Paths in a user's namespace. They travel as bytes, since a file's name need not be text."""

import re

from bitdew.data.errors import Invalid
from bitdew.data.manifests import PATH_BYTES, SCHEME, check_relative
from bitdew.errors import printable, shorten

_NAME_BYTES = 255
_VERSIONED = re.compile(rb"(.*[^/])@v([0-9]{1,18})", re.DOTALL)


def encode(path: str) -> bytes:
    return path.removeprefix(SCHEME).encode(errors="surrogateescape")


def decode(path: bytes) -> str:
    return path.decode(errors="surrogateescape")


def show(path: bytes) -> str:
    return printable(decode(path)).replace("\n", "\\n") or "/"


def split(path: bytes) -> list[bytes]:
    """The names along a path; none for the root."""
    names = [name for name in path.split(b"/") if name not in (b"", b".")]
    check_length(path, names)
    if names:
        check_relative(decode(b"/".join(names)))
    return names


def check_length(path: bytes, names: list[bytes]) -> None:
    if len(path) > PATH_BYTES or max(map(len, names), default=0) > _NAME_BYTES:
        raise Invalid(
            f"{shorten(show(path), 80)} is too long: a name has up to {_NAME_BYTES} bytes, "
            f"and a path {PATH_BYTES:,}"
        )


def plain(path: bytes) -> str:
    """The one spelling by which a dataset at that path is known."""
    return decode(b"/".join(split(path)))


def without_version(path: bytes) -> tuple[bytes, int] | None:
    """The two halves of `PATH@vN`."""
    found = _VERSIONED.fullmatch(path)
    return (found[1], int(found[2])) if found else None


def within(name: str, folder: str) -> bool:
    return not folder or name == folder or name.startswith(folder + "/")


def overlap(given: str, name: str) -> bool:
    """Whether reading `given`, which may name a version, reads any of `name`."""
    versioned = without_version(encode(given))
    meanings = [given, decode(versioned[0])] if versioned else [given]
    return any(within(each, name) or within(name, each) for each in meanings)
