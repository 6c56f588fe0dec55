"""Builds a virtual environment from wheels, without running or compiling any of their code.

Each wheel is unpacked into a folder of its own, where there is no link for a file to be written
through, and which the environment's Python does not read. They are then merged in order: wheels
may have files of one name, and uv would keep whichever it happened to write last.
"""

import shutil
import sys
import sysconfig
import zipfile
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path

from blake3 import blake3

from bitdew import folders
from bitdew.environments import guest, installed, layout, uv
from bitdew.environments.cache import Entry, key_of
from bitdew.errors import BitdewError
from bitdew.jobs.pins import Wheel

_GUEST = "_bitdew_guest"


@cache
def kind() -> str:
    """The start of the keys of the environments that this installation can use."""
    ours = metadata.requires("bitdew"), Path(guest.__file__).read_bytes()
    terms = sys.version, str(Path(sys.executable).resolve()), sys.prefix, ours
    return f"env{blake3(repr(terms).encode()).hexdigest(4)}"


def key(wheels: list[Wheel], submitter: str = "") -> str:
    """A submitter who only knows the hash of another's private wheel must not get to read it."""
    return key_of(kind(), submitter, wheels)


def build(wheels: list[Wheel], put: Callable[[Entry, Path], None], entry: Entry) -> None:
    """`put` writes the wheels into a folder."""
    (work := entry.folder / "work").mkdir()
    put(entry, work)
    entry.claim(sum(_unpacked_size(work / wheel.name) for wheel in wheels))
    prefix, env = entry.files, uv.unconfigured() | {"UV_CACHE_DIR": str(work / "cache")}
    uv.run("venv", "--no-project", "--python", sys.executable, prefix, env=env, cwd=work)
    for number, wheel in enumerate(wheels):
        uv.run(
            *("pip", "install", "--python", layout.python(prefix), "--target", number),
            *("--offline", "--no-index", "--no-deps", "--no-build", "--no-installer-metadata"),
            *("--link-mode=hardlink", "--require-hashes", "--requirements", "-"),
            given=f"./{wheel.name} --hash=sha256:{wheel.sha256}",
            env=env,
            cwd=work,
            watch=entry.watch,
        )
    entry.claim()  # which also refuses folders that are too deep to merge
    for number in range(len(wheels)):
        _merge(work / str(number), prefix / guest.PACKAGES)
    folders.remove(work)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(prefix)}))
    shutil.copyfile(guest.__file__, site / f"{_GUEST}.py")
    call = f"{_GUEST}.enter({installed.importable_names()!a})"
    (site / f"{_GUEST}.pth").write_text(f"import {_GUEST}; {call}\n")


def _merge(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir():
        for path in list(source.iterdir()):
            _merge(path, target / path.name)
        return
    if target.is_dir():
        folders.remove(target)
    target.unlink(missing_ok=True)
    source.rename(target)


def _unpacked_size(wheel: Path) -> int:
    try:
        with zipfile.ZipFile(wheel) as archive:
            return sum(max(member.file_size, folders.LEAST_BYTES) for member in archive.infolist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise BitdewError(f"{wheel.name} is not a wheel: {error}") from None
