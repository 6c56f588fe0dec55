"""What a job asks for, in its file's PEP 723 header or as `requirements=`."""

import re
import tomllib
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from bitdew.errors import BitdewError

_OPENING = re.compile(r"#\s*///\s*script", re.IGNORECASE)
_CLOSING = re.compile(r"#\s*///")
_KINDS: dict[type, str] = {list: "a list", str: "a string in quotes", dict: "a table"}


class Wishes(NamedTuple):
    requirements: tuple[str, ...] = ()
    python: str = ""
    exclude_newer: str = ""

    def extended(self, requirements: Iterable[str]) -> "Wishes":
        return self._replace(requirements=(*self.requirements, *_requirements(requirements)))


def read(source: str) -> Wishes:
    """`source` has no BOM, and its lines end with LF."""
    lines = [line.rstrip() for line in source.split("\n")]
    blocks = [_block(lines[n + 1 :]) for n, line in enumerate(lines) if _OPENING.fullmatch(line)]
    if len(blocks) > 1:
        raise BitdewError("there are two `# /// script` headers")
    try:
        table = tomllib.loads("".join(blocks))
    except tomllib.TOMLDecodeError as error:
        raise BitdewError(f"its header is not valid TOML: {error}") from None
    if unknown := table.keys() - {"dependencies", "requires-python", "tool"}:
        raise BitdewError(
            f"its header has {min(unknown)!r}: the keys are dependencies and requires-python"
        )
    dependencies = _field(table, "dependencies", list)
    wishes = Wishes((), _python(_field(table, "requires-python", str)), _exclude_newer(table))
    return wishes.extended(dependencies)


def _block(lines: list[str]) -> str:
    for number, line in enumerate(lines):
        if _CLOSING.fullmatch(line):
            return "".join(f"{content[1:]}\n" for content in lines[:number])
        if line[:1] not in ("", "#"):
            break
    raise BitdewError("each line of its header must begin with `#`, and the last must be `# ///`")


def _field(table: dict[str, Any], key: str, kind: type) -> Any:
    if not isinstance(value := table.get(key, kind()), kind):
        raise BitdewError(f"{key} in its header must be {_KINDS[kind]}")
    return value


def _python(text: str) -> str:
    try:
        return str(SpecifierSet(text))
    except InvalidSpecifier:
        raise BitdewError(f'requires-python must be like ">=3.11", not {text!r}') from None


def _exclude_newer(table: dict[str, Any]) -> str:
    settings = _field(_field(table, "tool", dict), "uv", dict)
    if unknown := settings.keys() - {"exclude-newer"}:
        raise BitdewError(
            f"tool.uv.{min(unknown)} is not supported in a header, which volunteers can read: "
            "put uv's settings in uv.toml or in its variables, such as UV_INDEX"
        )
    return str(settings.get("exclude-newer", ""))


def _requirements(given: Iterable[str]) -> list[str]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise BitdewError(f'requirements are a list, such as ["numpy>=2"], not {given!r}')
    parsed = map(_requirement, given)
    # Each host has its own, and an index's package of that name could be anybody's.
    return [str(each) for each in parsed if canonicalize_name(each.name) != "bitdew"]


def _requirement(text: str) -> Requirement:
    try:
        if not isinstance(text, str) or not text.strip().isprintable():
            raise InvalidRequirement
        requirement = Requirement(text.strip())
        url = urlsplit(requirement.url or "")
    except ValueError:
        raise BitdewError(f'{text!r} is not a requirement, such as "numpy>=2"') from None
    if "@" in url.netloc or url.query:
        raise BitdewError(
            f"the address of {requirement.name} has a login or a query, which volunteers must not "
            "see: put the login in ~/.netrc"
        )
    if requirement.url and (url.scheme.startswith("git") or not url.path.endswith(".whl")):
        raise BitdewError(f"{text!r} is not a wheel, and nothing is built from source")
    return requirement
