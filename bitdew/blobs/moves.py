"""Turns the arguments of fsspec's `mv` into renames, of which none undoes another."""

from collections import Counter
from glob import has_magic
from typing import TYPE_CHECKING, Any

from fsspec.utils import stringify_path

from bitdew.data import paths
from bitdew.data.errors import Invalid, Missing

if TYPE_CHECKING:
    from bitdew.fs import BitdewFileSystem


def plan(
    fs: "BitdewFileSystem", sources: Any, target: Any, *, recursive: bool
) -> list[tuple[str, str]]:
    if isinstance(target, list):
        if not isinstance(sources, list) or len(sources) != len(target):
            raise Invalid("a list of targets needs a list of as many sources")
        pairs = list(zip(fs._strip_protocol(sources), fs._strip_protocol(target), strict=True))
    else:
        pairs = _pairs(fs, sources, stringify_path(target), recursive)
    pairs = list(dict.fromkeys(pairs))
    claims = Counter(path for pair in pairs for path in set(pair))
    for path, count in claims.items():
        if count > 1:
            raise Invalid(f"{path} is in two of the moves, so a file would be lost: none was made")
    return pairs


def _pairs(
    fs: "BitdewFileSystem", given: Any, target: str, recursive: bool
) -> list[tuple[str, str]]:
    place = fs._strip_protocol(target)
    into = target.endswith("/") or fs.isdir(place)
    if isinstance(given, list):
        found = [each for one in given for each in _named(fs, one, place, recursive)]
        return [(path, _join(place, path.rpartition("/")[2])) for path, _ in found]
    source = fs._strip_protocol(given)
    if _is_pattern(fs, source):
        found = _named(fs, source, place, recursive)
        if len(found) == 1 and not into and fs.isfile(found[0][0]):
            return [(found[0][0], place)]
        return [(path, _join(place, relative)) for path, relative in found]
    if source == place or not into:
        return [(source, place)]
    if stringify_path(given).endswith("/") and fs.isdir(place) and fs.isdir(source):
        inside = [path for path in fs.ls(source, detail=False) if path != place]
        return [(path, _join(place, path.rpartition("/")[2])) for path in inside]
    if stringify_path(given).endswith("/") and not fs.isdir(place):
        return [(source, place)]
    return [(source, _join(place, source.rpartition("/")[2]))]


def _named(
    fs: "BitdewFileSystem", given: Any, place: str, recursive: bool
) -> list[tuple[str, str]]:
    """The paths, each also as seen from the pattern's fixed folder. The target is none of them."""
    pattern = fs._strip_protocol(given)
    if not _is_pattern(fs, pattern):
        return [(pattern, pattern.rpartition("/")[2])]
    if not (matches := fs.glob(pattern, detail=True)):
        raise Missing(f"nothing matches {pattern}")
    fixed = next(depth for depth, name in enumerate(pattern.split("/")) if has_magic(name))
    found: dict[str, str] = {}
    for path in sorted(matches):
        names = path.split("/")
        if matches[path]["type"] == "directory" and (not recursive or paths.within(place, path)):
            continue
        if len(names) > fixed and not any("/".join(names[:n]) in found for n in range(len(names))):
            found[path] = "/".join(names[fixed:])
    return list(found.items())


def _is_pattern(fs: "BitdewFileSystem", path: str) -> bool:
    return has_magic(path) and not fs.exists(path)


def _join(folder: str, name: str) -> str:
    return f"{folder}/{name}".lstrip("/")
