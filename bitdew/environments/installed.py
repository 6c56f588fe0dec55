"""What bitdew itself stands on, as it is installed here."""

from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def dependencies() -> dict[str, metadata.Distribution]:
    """Everything that bitdew needs, directly or not, without its extras."""
    found: dict[str, metadata.Distribution] = {}
    queue, seen = [("bitdew", "")], set()
    while queue:
        if (wanted := queue.pop()) in seen:
            continue
        seen.add(wanted)
        name, extra = wanted
        found[name] = metadata.distribution(name)
        for need in map(Requirement, found[name].requires or []):
            if not need.marker or need.marker.evaluate({"extra": extra}):
                queue += [(canonicalize_name(need.name), each) for each in ("", *need.extras)]
    del found["bitdew"]
    return dict(sorted(found.items()))


def importable_names() -> list[str]:
    files = (file for found in dependencies().values() for file in found.files or [])
    names = {file.parts[0].partition(".")[0] for file in files}
    return sorted(filter(str.isidentifier, names - {"__pycache__", "bin"}))
