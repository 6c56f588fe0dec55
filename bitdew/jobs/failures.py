"""Tells a job's faults from a host's, and shows the user only their own frames."""

import errno
import os
import shutil
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path

HOST_TROUBLE = (ImportError, MemoryError)
_HOST_ERRNOS = {
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EFBIG,
    errno.EIO,
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOMEM,
}
_FULL_DISK_BYTES = 1 << 20
_OURS = (f"{Path(__file__).parents[1]}{os.sep}", "<frozen importlib")


_oversized_writes: list[int] = []


def watch_file_size() -> None:
    """From now on. A library may hit the owner's limit on a file, and report it with no errno."""
    _oversized_writes.clear()
    if sys.platform != "win32":
        signal.signal(signal.SIGXFSZ, lambda number, _: _oversized_writes.append(number))


class BadRecord(Exception):
    """Stands in for a record that does not parse, so that `skip_bad` can skip it in its turn."""


def is_host_trouble(error: BaseException) -> bool:
    """Whether another host might well succeed."""
    if error.__cause__ and type(error).__module__.startswith("bitdew."):
        error = error.__cause__
    if isinstance(error, HOST_TROUBLE) or getattr(error, "errno", None) in _HOST_ERRNOS:
        return True
    if _oversized_writes:
        return True
    # Libraries report a full disk in words of their own, so the disk itself is asked.
    with suppress(OSError):
        return shutil.disk_usage(".").free < _FULL_DISK_BYTES
    return False


def is_out_of_memory(error: BaseException) -> bool:
    if error.__cause__ and type(error).__module__.startswith("bitdew."):
        error = error.__cause__
    return isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM


def user_traceback(error: BaseException) -> str:
    # A generator turns a stray StopIteration into a RuntimeError that points at us.
    if isinstance(error, RuntimeError) and isinstance(error.__cause__, StopIteration):
        error = error.__cause__
    report = traceback.TracebackException.from_exception(error)
    pending = [report]
    while pending:
        link = pending.pop()
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_OURS)]
        pending += filter(None, (link.__cause__, link.__context__, *(link.exceptions or ())))
    return "".join(report.format()).rstrip()
