"""What a task may read: the system's programs and one Python, and nothing that lies beside them."""

import os
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

_OUR_PACKAGES = ("bitdew", "certify")
_DEPENDENCIES = ("blake3", "cloudpickle", "msgspec")
_MOST_LINKS = 40
# Landlock does not hide files, and a library that finds its settings must be able to open them.
_SYSTEM = {
    "linux": """
        /usr /bin /sbin /lib /lib32 /lib64 /nix/store /etc/alternatives /etc/ld.so.cache
        /sys/devices/system/cpu /etc/mime.types /etc/httpd/conf/mime.types /etc/apache2/mime.types
        /etc/matplotlibrc /etc/fonts
    """,
    "darwin": """
        /usr /bin /sbin /System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes
        /Library/Apple /opt/homebrew/Cellar /opt/homebrew/opt /opt/homebrew/lib
        /private/var/db/dyld /private/var/db/timezone /private/var/select
        /private/etc/apache2/mime.types
    """,
}


@dataclass(frozen=True)
class Runtime:
    """An interpreter, the folders that it imports from, and all that it has to read."""

    python: Path
    imports: tuple[Path, ...]
    readable: tuple[Path, ...] = ()


def inherited() -> Runtime:
    """For tasks without a sandbox: all that this process can import."""
    return Runtime(Path(sys.executable), tuple(Path(entry) for entry in sys.path if entry))


def installed(shelf: Path) -> Runtime:
    """This Python and its installed packages.

    The rest of `sys.path` may be a home or a checkout. If our own packages lie in such a place,
    tasks import them through `shelf`, a new folder.
    """
    libraries = {
        *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
        *map(Path, site.getsitepackages()),
        *(_package(name).parent for name in _DEPENDENCIES),
    }
    if site.ENABLE_USER_SITE:
        libraries.add(Path(site.getusersitepackages()))
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.base_exec_prefix)}
    libraries -= prefixes  # Windows counts them as site folders
    parts = ("bin", "lib", "lib64", "pyvenv.cfg", "Python", "Resources")
    readable = {Path(sys.executable), *libraries, *(top / p for top in prefixes for p in parts)}
    if sys.platform == "win32":
        readable |= {Path(sys.base_prefix), Path(sys.executable).parent}
    imports = [path for path in inherited().imports if path in libraries]
    if apart := [path for path in map(_package, _OUR_PACKAGES) if path.parent not in libraries]:
        shelf.mkdir(parents=True)
        for package in apart:
            if sys.platform == "win32":  # where a link takes a privilege
                shutil.copytree(package, shelf / package.name)
            else:
                (shelf / package.name).symlink_to(package)
                readable.add(package)
        readable.add(shelf)
        imports.insert(0, shelf)
    return Runtime(Path(sys.executable), tuple(imports), tuple(sorted(readable)))


def _package(name: str) -> Path:
    spec = find_spec(name)
    assert spec and spec.origin
    return Path(spec.origin).absolute().parent


@dataclass(frozen=True)
class View:
    paths: list[Path]  # real, and none within another
    links: dict[Path, str]  # the symbolic links outside them that lead to them


def view_of(runtime: Runtime, private: Iterable[Path]) -> View:
    """A readable folder that holds a `private` one gives way to its other entries."""
    wanted = [*map(Path, _SYSTEM.get(sys.platform, "").split()), *runtime.readable]
    wanted = [path for path in wanted if os.access(path, os.F_OK)]
    hidden = {path.resolve() for path in private}
    entries = {entry for path in wanted for entry in _around(path.resolve(), hidden)}
    real = {entry for entry in entries if not entry.is_symlink()}
    links = {link: str(link.readlink()) for link in entries - real}
    for path in wanted:
        links |= _links_to(path)
    return View(
        sorted(path for path in real if real.isdisjoint(path.parents)),
        {link: target for link, target in links.items() if real.isdisjoint(link.parents)},
    )


def _around(path: Path, hidden: set[Path]) -> Iterator[Path]:
    if any(path in secret.parents for secret in hidden) and path.is_dir():
        for entry in path.iterdir():
            if entry not in hidden:
                yield from _around(entry, hidden)
    else:
        yield path


def _links_to(path: Path) -> dict[Path, str]:
    links: dict[Path, str] = {}
    reached, pending = Path(), list(path.absolute().parts)
    while pending and len(links) < _MOST_LINKS:
        step = Path(os.path.normpath(reached / pending.pop(0)))
        if step.is_symlink():
            links[step] = str(step.readlink())
            pending[:0] = step.readlink().parts
        else:
            reached = step
    return links
