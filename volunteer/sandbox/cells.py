"""The folder of one task process, and every way in which data enters or leaves it.

root     the agent's alone
inputs   the task may read it: hard links to the present task's data in the store,
         and to its job's large side files
home     the task's own, where nothing is what its name says until that is checked
"""

import errno
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from io import FileIO
from pathlib import Path, PurePosixPath

import psutil

from bitdew import folders, limits
from bitdew.data.manifests import check_relative
from bitdew.folders import Unruly
from bitdew.jobs import orders, suspects
from bitdew.store.spans import Span

_WORTH_MOVING_BYTES = 256 * limits.KIB
_SETTLING_SECONDS = 0.02


def reserve(total: int) -> int:
    """What tasks must leave free of a disk of this size."""
    return min(1024 * limits.MIB, total // 20)


class Cell:
    def __init__(self, parent: Path, *, confined: bool) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        self.root = Path(tempfile.mkdtemp(dir=parent)).resolve()
        self.home, self.inputs = self.root / "home", self.root / "inputs"
        self._confined = confined
        self._shown: dict[str, str] = {}
        try:
            self.home.mkdir()
            self.inputs.mkdir()
            # Held open from before the task starts, so that it does not matter what it puts there.
            self._log = FileIO(self.home / orders.LOG_FILE, "x+")
            self._suspect = FileIO(self.home / orders.SUSPECT_FILE, "x+")
        except OSError:
            self.remove()
            raise

    def show(self, spans: list[Span]) -> list[Span]:
        """The same bytes, at paths that the task can read until `withdraw`."""
        if not self._confined:
            return spans
        for path in {span.path for span in spans} - self._shown.keys():
            shown = self._shown[path] = f"{self.inputs}{os.sep}{len(self._shown)}"
            _share(path, shown)
        return [Span(self._shown[span.path], span.start, span.length) for span in spans]

    def share(self, files: dict[str, Path], neighbours: Iterable[str]) -> dict[str, str]:
        """Paths at which the task can read these side files, for as long as it lives.

        A program that follows a link to one of them finds the other side files beside it.
        """
        top = self.inputs / "side"
        for name, path in files.items():
            check_relative(name)
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            _share(str(path), str(top / name))
        parents = {str(parent) for name in files for parent in PurePosixPath(name).parents}
        for name in neighbours if files else ():
            check_relative(name)
            if str(PurePosixPath(name).parent) in parents:  # so it is below no link made here
                (top / name).symlink_to(self.home / orders.WORK_FOLDER / name)
        return {name: str(top / name) for name in files}

    def withdraw(self) -> None:
        while self._shown:
            with suppress(OSError):
                os.unlink(self._shown.popitem()[1])  # noqa: PTH108

    def take_log(self) -> bytes:
        """What was printed since the last call; of a long text, the start and the end."""
        log, half = self._log, limits.RUN_LOG_BYTES // 2 - 100
        if log.closed or not (size := log.seek(0, os.SEEK_END)):
            return b""
        log.seek(0)
        text = log.read(2 * half if size <= 2 * half else half)
        if size > 2 * half:
            log.seek(size - half)
            text += b"\n[%d bytes left out]\n%s" % (size - 2 * half, log.read(half))
        log.truncate(0)
        return text

    def suspect(self) -> suspects.Suspect | None:
        return suspects.noted(self._suspect)

    def copy_checkpoint_chunk(self, name: str, size: int, target: Path) -> None:
        with folders.open_regular(self.home, f"{orders.CHECKPOINT_FOLDER}/{name}") as source:
            _copy(source, size, target)

    def take_output(
        self, size: int, target: Path, members: Callable[[], list[psutil.Process]]
    ) -> None:
        """Afterwards the task has no way to change `target`. This may take long."""
        taken = self.root / orders.OUTPUT_FILE if self._confined else target
        try:
            (self.home / orders.OUTPUT_FILE).replace(taken)
        except (FileNotFoundError, PermissionError):
            raise Unruly(f"{orders.OUTPUT_FILE} is missing") from None
        if not self._confined:
            return
        with folders.open_regular(self.root, taken.name) as source:
            if size >= _WORTH_MOVING_BYTES and _is_ours_alone(source, members):
                _check_size(source, size)
                taken.chmod(0o600)
                taken.replace(target)
                return
            _copy(source, size, target)
        taken.unlink()

    def close(self) -> None:
        self._log.close()
        self._suspect.close()

    def remove(self) -> None:
        """This may take long."""
        folders.remove(self.root)


def _share(path: str, shown: str) -> None:
    if sys.platform != "win32":  # where a link would keep the store's permissions
        with suppress(OSError):  # another file system, or one without links
            os.link(path, shown)
            return
    shutil.copyfile(path, shown)


def _check_size(source: FileIO, size: int) -> None:
    if os.fstat(source.fileno()).st_size != size:
        raise Unruly("a file is not of the size that was announced")


def _copy(source: FileIO, size: int, target: Path) -> None:
    _check_size(source, size)
    disk = shutil.disk_usage(target.parent)
    if size > max(limits.MIB, disk.free - reserve(disk.total)):  # the source may be all holes
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(target.parent))
    with target.open("wb") as copy:
        while size and (block := source.read(min(size, limits.MIB))):
            size -= copy.write(block)


def _is_ours_alone(file: FileIO, members: Callable[[], list[psutil.Process]]) -> bool:
    """Whether a file that was just moved out of the task's reach can be kept without a copy."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        if not _have_all_slept(members()) or os.fstat(file.fileno()).st_nlink != 1:
            return False
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # SIGIO would kill us if it is opened now
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)  # refused if open or mapped elsewhere
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:
        return False
    return True


def _have_all_slept(members: list[psutil.Process]) -> bool:
    """A thread that is seen asleep is not half way through opening or linking the file."""
    awake = [path for one in members for path in Path(f"/proc/{one.pid}/task").iterdir()]
    deadline = time.monotonic() + _SETTLING_SECONDS
    while awake := [path for path in awake if _state(path) not in b"STZ"]:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.0005)
    return bool(members)


def _state(thread: Path) -> bytes:
    return (thread / "stat").read_bytes().rpartition(b")")[2][1:2]
