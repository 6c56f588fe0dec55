"""Opens, measures and removes folders that a task or a wheel fills, and that may be changing."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from io import FileIO
from itertools import count
from pathlib import Path
from secrets import token_hex

from bitdew.errors import BitdewError

MOST_FILES = 200_000
DEEPEST = 100
LEAST_BYTES = 4096  # that a file or a folder takes

if sys.platform != "win32":
    _FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Unruly(BitdewError):
    """A folder is not what it should be."""


def open_regular(root: Path, name: str) -> FileIO:
    """Follows no link below `root`, and does not wait on a FIFO."""
    refusal = Unruly(f"{name} is not a regular file")
    try:
        descriptor = _open_below(root, name)
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR, errno.ENXIO, errno.EACCES):
            raise refusal from None
        raise
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise refusal
    return FileIO(descriptor)


def _open_below(root: Path, name: str) -> int:
    if sys.platform == "win32":
        if (root / name).resolve() != root / name:
            raise OSError(errno.ELOOP, "a link")
        return os.open(root / name, os.O_RDONLY | os.O_BINARY)
    *folders, last = name.split("/")
    with ExitStack() as stack:
        parent = None
        for folder in str(root), *folders:
            parent = os.open(folder, _FOLDER, dir_fd=parent)
            stack.callback(os.close, parent)
        return os.open(last, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)


def allocated(status: os.stat_result) -> int:
    return max(LEAST_BYTES, status.st_size if sys.platform == "win32" else 512 * status.st_blocks)


def usage(root: Path) -> int:
    """Raises Unruly if the folder could hide something, or takes too long to measure."""
    total = 0
    try:
        for number, status in enumerate(walk(root)):
            if number >= MOST_FILES:
                raise Unruly(f"it made more than {MOST_FILES:,} files")
            total += allocated(status)
    except PermissionError:
        raise Unruly("it made a folder that cannot be read") from None
    return total


def walk(root: Path) -> Iterator[os.stat_result]:
    """Every file and folder below it. Raises Unruly if they lie too deep."""
    return _walk(str(root), None, 0)


def _walk(name: str, parent: int | None, depth: int) -> Iterator[os.stat_result]:
    if depth > DEEPEST:
        raise Unruly(f"it nested folders more than {DEEPEST} deep")
    with ExitStack() as stack:
        try:
            folder = None if sys.platform == "win32" else os.open(name, _FOLDER, dir_fd=parent)
            if folder is not None:
                stack.callback(os.close, folder)
            entries = stack.enter_context(os.scandir(name if folder is None else folder))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):  # it was just replaced
                return
            raise
        for entry in entries:
            with suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=False)
                yield status
                if stat.S_ISDIR(status.st_mode) and not getattr(status, "st_reparse_tag", 0):
                    yield from _walk(entry.path, folder, depth + 1)


def remove(root: Path) -> None:
    """Whatever its modes and depth."""
    if sys.platform == "win32":
        shutil.rmtree(root, onerror=_remove_read_only)
        return
    # Folders are first moved up into the root, so that no path grows too long and nothing recurses.
    prefix, numbers, pending = token_hex(8), count(), [root]
    while pending:
        folder = pending.pop()
        with suppress(OSError):
            if folder != root and folder.is_symlink():  # it took a folder's place as that moved
                folder.unlink()
                continue
            for path in list(folder.iterdir()):
                with suppress(OSError):
                    if stat.S_ISDIR(path.lstat().st_mode):
                        path.chmod(
                            0o700, follow_symlinks=os.chmod not in os.supports_follow_symlinks
                        )
                        pending.append(path.rename(root / f"{prefix}{next(numbers)}"))
                    else:
                        path.unlink()
            folder.rmdir()
    with suppress(OSError):
        root.rmdir()


def _remove_read_only(_: object, name: str, __: object) -> None:
    with suppress(OSError):
        Path(name).chmod(stat.S_IWRITE)
        Path(name).unlink()
