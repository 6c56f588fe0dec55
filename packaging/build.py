"""Builds what installs on a machine without Python. Needs micromamba and uv on PATH.

    python3 packaging/build.py archive [--platform win-64]
    python3 packaging/build.py deb

Both hold a whole interpreter from conda-forge, not a frozen program: a job may import any module.
"""

import argparse
import platform
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
NAME = "bitdew-volunteer"
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]


class Target(NamedTuple):
    system: str
    wheels: str  # uv's name for it
    debian: str | None = None


TARGETS = {
    "linux-64": Target("linux", "x86_64-manylinux_2_28", "amd64"),
    "linux-aarch64": Target("linux", "aarch64-manylinux_2_28", "arm64"),
    "osx-64": Target("darwin", "x86_64-apple-darwin"),
    "osx-arm64": Target("darwin", "aarch64-apple-darwin"),
    "win-64": Target("win32", "x86_64-pc-windows-msvc"),
}
THIS_PLATFORM = {
    ("linux", "x86_64"): "linux-64",
    ("linux", "aarch64"): "linux-aarch64",
    ("darwin", "x86_64"): "osx-64",
    ("darwin", "arm64"): "osx-arm64",
    ("win32", "AMD64"): "win-64",
}.get((sys.platform, platform.machine()))

# OpenSSL reads its settings from the prefix that is written into it. This must never be the
# folder of the build, which any user of another machine could create.
PREFIX = Path("/opt") / NAME
UNUSED = ["conda-meta", "etc", "include", "libs", "man", "share/doc", "share/info", "share/man"]
UNUSED_ANYWHERE = ["*.a", "*.pdb", "__pycache__", "direct_url.json"]


def call(*argv: object) -> None:
    if subprocess.run(list(map(str, argv)), stdout=sys.stderr).returncode:
        sys.exit(f"{argv[0]} failed")


def remove(*paths: Path) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def bundle(folder: Path, conda_platform: str, version: str, libraries: Sequence[str]) -> None:
    """A folder that runs from anywhere: the launcher, and beside it python/."""
    target, python = TARGETS[conda_platform], folder / "python"
    windows = target.system == "win32"
    call(
        *("micromamba", "create", "--yes", "--quiet", "--no-rc", "--always-copy", "--no-pyc"),
        *("--prefix", python, "--relocate-prefix", PREFIX / "python"),
        *("--channel", "conda-forge", "--platform", conda_platform, f"python={version}"),
    )
    standard = python / ("Lib" if windows else f"lib/python{version}")
    site = standard / "site-packages"
    remove(site, standard / "test", standard / "idlelib", *(python / name for name in UNUSED))
    if windows:  # pip, which a build on another system also leaves in folders of that system's
        remove(*(path for path in python.iterdir() if path.name in ("bin", "lib", "Scripts")))
    else:
        remove(*(path for path in python.glob("bin/*") if not path.name.startswith("python3")))
        remove(*python.glob("bin/*-config"), *python.glob("lib/libpython*"))  # for embedding
        remove(*python.glob("*-conda-*"), *python.glob("**/*compiler_compat"))
        (python / "bin" / "python").symlink_to("python3")
    call(
        *("uv", "pip", "install", "--quiet", "--link-mode", "copy", "--target", site),
        *("--python", sys.executable, "--python-version", version),
        *("--python-platform", target.wheels, "--only-binary", ":all:"),
        *(wheel(folder.parent), "tzdata", *libraries),  # conda's own zones do not move
    )
    remove(*(path for path in site.glob("bin/*") if path.stem != "uv"))  # it builds jobs' libraries
    remove(site / ".lock", *site.glob("twisted/**/test"))
    for pattern in UNUSED_ANYWHERE:
        remove(*python.rglob(pattern))
    launcher = f"{NAME}.cmd" if windows else NAME
    newline = "\r\n" if windows else "\n"
    (folder / launcher).write_text((HERE / launcher).read_text(), newline=newline)
    (folder / launcher).chmod(0o755)
    if conda_platform == THIS_PLATFORM:
        # Whoever runs it may be unable to write here. As in pip, what does not compile is skipped.
        interpreter = python / ("python.exe" if windows else "bin/python3")
        options = "-qq", "-f", "--invalidation-mode", "unchecked-hash", "-s", folder
        subprocess.run([interpreter, "-I", "-m", "compileall", *options, standard])
        call(folder / launcher, "--version")


def wheel(scratch: Path) -> Path:
    call("uv", "build", "--quiet", "--wheel", "--python", sys.executable, "-o", scratch, ROOT)
    (built,) = scratch.glob("*.whl")
    return built


def archive(folder: Path, conda_platform: str, output: Path) -> Path:
    kind = "zip" if TARGETS[conda_platform].system == "win32" else "gztar"
    stem = output / f"{NAME}-{VERSION}-{conda_platform}"
    return Path(
        shutil.make_archive(str(stem), kind, folder.parent, NAME, owner="root", group="root")
    )


def deb(folder: Path, architecture: str, maintainer: str, output: Path) -> Path:
    tree = Path(shutil.copytree(HERE / "deb", folder.parent / "tree"))
    (tree / "opt").mkdir()
    folder.rename(tree / "opt" / NAME)
    size = 0
    for path in [tree, *tree.rglob("*")]:
        if not path.is_symlink():  # whatever the builder's umask
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
            size += path.stat().st_size
    control = tree / "DEBIAN" / "control"
    control.write_text(
        control.read_text().format(
            version=VERSION, architecture=architecture, maintainer=maintainer, size=size // 1024
        )
    )
    package = output / f"{NAME}_{VERSION}_{architecture}.deb"
    call("dpkg-deb", "--root-owner-group", "-Zzstd", "-z9", "--build", tree, package)
    return package


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    option = parser.add_argument
    option("kind", choices=["archive", "deb"])
    option("--platform", choices=TARGETS, default=THIS_PLATFORM, required=not THIS_PLATFORM)
    option("--python", choices=["3.11", "3.12", "3.13", "3.14"], default="3.13")
    option("--with", dest="libraries", action="append", default=[], metavar="REQUIREMENT")
    option("--maintainer", default="root <root@localhost>", help="of the .deb")
    option("-o", "--output", type=Path, default=ROOT / "dist", metavar="DIR")
    chosen = parser.parse_args()
    target, output = TARGETS[chosen.platform], chosen.output.absolute()
    if chosen.kind == "deb" and not target.debian:
        parser.error(f"a .deb is for Linux, not for {chosen.platform}")
    if target.system == "darwin" and sys.platform != "darwin":
        parser.error("build for macOS on a Mac, which has to sign the libraries again")
    if not chosen.maintainer.isprintable():
        parser.error("the maintainer has to be one line of text")
    tools = ["micromamba", "uv", *(["dpkg-deb"] if chosen.kind == "deb" else [])]
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        sys.exit(f"Install {' and '.join(missing)} first.")

    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / NAME
        bundle(folder, chosen.platform, chosen.python, chosen.libraries)
        if chosen.kind == "deb":
            assert target.debian
            print(deb(folder, target.debian, chosen.maintainer, output))
        else:
            print(archive(folder, chosen.platform, output))


if __name__ == "__main__":
    main()
