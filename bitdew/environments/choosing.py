"""Which of a job's wheels an interpreter needs. No I/O.

Among the wheels that fit, all choose the one that fits the oldest systems. So a submitter knows
which a host will want, without knowing the version of its C library.
"""

import platform
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename

from bitdew.errors import BitdewError
from bitdew.jobs.pins import Environment, Wheel
from packaging import tags

_OLD_NAMES = {"manylinux1": "2_5", "manylinux2010": "2_12", "manylinux2014": "2_17"}
_SYSTEMS = {  # the markers, and the wheels' platforms
    "linux": ("posix", "Linux", r"(manylinux[\d_]+|linux)_{}"),
    "darwin": ("posix", "Darwin", r"macosx[\d_]+_({}|universal2)"),
    "win32": ("nt", "Windows", "win_{}"),
}


class Target(NamedTuple):
    markers: dict[str, str]
    accepts: Callable[[tags.Tag], bool]

    def __str__(self) -> str:
        return "Python {python_version} on {sys_platform} {platform_machine}".format(**self.markers)


@cache
def here() -> Target:
    from packaging.markers import default_environment

    markers = {name: str(value) for name, value in default_environment().items()}
    markers["python_full_version"] = platform.python_version().removesuffix("+")
    return Target(markers, frozenset(tags.sys_tags()).__contains__)


def elsewhere(python: tuple[int, int], family: str) -> Target | None:
    """`family` begins with the system and the architecture, by a host's own word."""
    system, machine, *_ = *family.split(), "", ""
    if system not in _SYSTEMS or python[0] != 3 or not 0 < python[1] < 100:
        return None
    os_name, system_name, pattern = _SYSTEMS[system]
    version, interpreter = "{}.{}".format(*python), "cp{}{}".format(*python)
    markers = {
        "os_name": os_name,
        "sys_platform": system,
        "platform_system": system_name,
        "platform_machine": machine.upper() if system == "win32" else machine,
        "python_version": version,
        "python_full_version": f"{version}.99",
    }
    kinds = {
        (tag.interpreter, tag.abi)
        for tag in (
            *tags.cpython_tags(python, [interpreter], ["any"]),
            *tags.compatible_tags(python, interpreter, ["any"]),
        )
    }
    fits = re.compile(f"any|{pattern.format(re.escape(machine))}").fullmatch
    return Target(markers, lambda t: (t.interpreter, t.abi) in kinds and bool(fits(t.platform)))


def wheels_for(environment: Environment, target: Target) -> list[Wheel]:
    """Raises a BitdewError that says why the target cannot have this environment."""
    version, chosen = target.markers["python_full_version"], []
    try:
        if not SpecifierSet(environment.python).contains(version, prereleases=True):
            raise BitdewError(f"the job requires Python {environment.python}, not {version}")
        for pin in environment.pins:
            if pin.marker and not Marker(pin.marker).evaluate(target.markers):
                continue
            if not pin.wheels:
                raise BitdewError(f"{target} would need {pin}, unlike the other hosts")
            fitting = [wheel for wheel in pin.wheels if any(map(target.accepts, _tags(wheel)))]
            if not fitting:
                raise BitdewError(f"{pin} has no wheel for {target}")
            chosen.append(min(fitting, key=_rank))
    except (ValueError, KeyError) as error:
        raise BitdewError(f"the job's environment is malformed: {error}") from None
    return chosen


def _tags(wheel: Wheel) -> Iterable[tags.Tag]:
    return parse_wheel_filename(wheel.name)[3]


def _rank(wheel: Wheel) -> tuple[bool, bool, list[int], int, str]:
    _, _, build, supported = parse_wheel_filename(wheel.name)
    names = [tag.platform for tag in supported]
    ages = (re.search(r"(\d+)_(\d+)", _OLD_NAMES.get(n.partition("_")[0], n)) for n in names)
    oldest = min([int(age[1]), int(age[2])] if age else [] for age in ages)
    return "any" in names, "musl" in min(names), oldest, -build[0] if build else 0, wheel.name
