"""Turns what a job asks for into one version of each library, for every kind of host."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from bitdew.environments import choosing, uv
from bitdew.environments.header import Wishes
from bitdew.errors import BitdewError
from bitdew.jobs.pins import Environment, Pin, Wheel

_OLDEST_MINOR = 11
_OF_TASK_PROCESSES = ("blake3", "cloudpickle", "msgspec", "pynacl")


class Resolution(NamedTuple):
    environment: Environment
    urls: dict[Wheel, str]  # these stay on the submitter's machine


def resolve(wishes: Wishes, *, only_this_python: bool) -> Resolution:
    """For as many versions of Python as it can, as long as the result works on this machine."""
    bare = Environment(wishes.python, ())
    choosing.wheels_for(bare, choosing.here())
    if not wishes.requirements:
        return Resolution(bare, {})
    minors = [sys.version_info.minor] if only_this_python else list(_minors(wishes.python))
    ours, local = list(_our_needs()), None
    for minor in minors:
        with suppress(BitdewError):
            return _universal(wishes, ours, minor)
        local = local or _local(wishes, ours)
    # The newest release of something has wheels only for other machines.
    assert local
    try:
        return _universal(wishes, [*ours, *map(str, local.pins)], sys.version_info.minor)
    except BitdewError as error:
        raise BitdewError(
            f"the job's requirements cannot be met on other systems: {error}. Limit them with a "
            f"marker, as in \"NAME; sys_platform == '{sys.platform}'\""
        ) from None


def _local(wishes: Wishes, constraints: list[str]) -> uv.Lock:
    try:
        return _lock(wishes, constraints)
    except BitdewError as error:
        raise BitdewError(f"the job's requirements cannot be met: {error}") from None


def _universal(wishes: Wishes, constraints: list[str], minor: int) -> Resolution:
    options = "--universal", "--fork-strategy=fewest", f"--python-version=3.{minor}"
    pins, urls = _lock(wishes, constraints, *options)
    python = SpecifierSet(wishes.python) & SpecifierSet(f">=3.{minor}")
    environment = Environment(str(python), _one_version_each(pins))
    choosing.wheels_for(environment, choosing.here())
    return Resolution(environment, urls)


def _lock(wishes: Wishes, constraints: list[str], *options: str) -> uv.Lock:
    newer = [f"--exclude-newer={wishes.exclude_newer}"] if wishes.exclude_newer else []
    with tempfile.TemporaryDirectory(prefix="bitdew-") as folder:
        (path := Path(folder, "needed-by-bitdew.txt")).write_text("\n".join(constraints), "utf-8")
        return uv.lock(wishes.requirements, "--constraints", path.as_uri(), *newer, *options)


def _minors(python: str) -> Iterator[int]:
    allowed, own = SpecifierSet(python), sys.version_info.minor
    yield from (n for n in range(_OLDEST_MINOR, own) if f"3.{n}.99" in allowed)
    yield own


def _our_needs() -> Iterator[str]:
    """A job's version of these also serves bitdew, in the job's processes."""
    needs = metadata.requires("bitdew") or []
    return (need for need in needs if Requirement(need).name in _OF_TASK_PROCESSES)


def _one_version_each(pins: list[Pin]) -> tuple[Pin, ...]:
    """Hosts that would need another version than this machine's have to step aside."""
    versions: dict[str, str] = {}
    for pin in pins:
        if pin.name not in versions or not pin.marker or Marker(pin.marker).evaluate():
            versions[pin.name] = pin.version
    return tuple(p if p.version == versions[p.name] else replace(p, wheels=()) for p in pins)
