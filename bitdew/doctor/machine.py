"""Checks of this machine alone."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from bitdew.doctor.findings import Finding, fail, ok, skip, warn

_NEARLY_FULL = 0.05, 1 << 30  # less free than both this share and these bytes
_LOW = 0.10, 20 << 30
_FEW_INODES = 0.05, 10_000


def _below(free: int, total: int, mark: tuple[float, int]) -> bool:
    return free < min(mark[0] * total, mark[1])


def _room(folder: Path) -> str:
    total, _, free = shutil.disk_usage(folder)
    unit, size = ("GB", 1e9) if free >= 1e9 else ("MB", 1e6)
    return f"{free / size:,.1f} {unit} ({free / max(total, 1):.0%}) is free in {folder}"


def shortage(folder: Path) -> str | None:
    """Says so if the folder's disk is nearly full."""
    total, _, free = shutil.disk_usage(folder)
    if _below(free, total, _NEARLY_FULL):
        return f"only {_room(folder)}"
    if sys.platform != "win32":
        counts = os.statvfs(folder)
        if _below(counts.f_favail, counts.f_files, _FEW_INODES):
            return f"the disk of {folder} has room for only {counts.f_favail} more files"
    return None


def disk(home: Path, remedy: str) -> Finding:
    folder = next(path for path in (home, *home.parents) if os.path.exists(path))  # noqa: PTH110
    if short := shortage(folder):
        return fail("disk", short, remedy)
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        found = f"cannot write in {folder}: {error.strerror}"
        return fail("disk", found, "run this as the folder's owner, or mend its rights or mount")
    total, _, free = shutil.disk_usage(folder)
    if _below(free, total, _LOW):
        return warn("disk", f"only {_room(folder)}", remedy)
    return ok("disk", _room(folder))


def file_limit(*, highest: bool = False) -> int | None:
    """How many files this process may have open, or could allow itself. None for no limit."""
    if sys.platform == "win32":
        return None
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[highest]
    return None if limit == resource.RLIM_INFINITY else limit


def raise_file_limit() -> None:
    """The usual 1,024 is there for `select`, which the reactor does not use on Linux."""
    if sys.platform == "linux":
        import resource

        highest = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (highest, highest))


def files(limit: int | None, needed: int, use: str) -> Finding:
    if limit is None:
        return skip("files", "this system sets no limit on open files")
    if limit >= needed:
        return ok("files", f"{limit:,} may be open, which is enough for {use}")
    return warn(
        "files",
        f"only {limit:,} may be open, and {use} may need {needed:,}",
        "raise `ulimit -n`, systemd's LimitNOFILE or Docker's `--ulimit nofile`, and restart",
    )
