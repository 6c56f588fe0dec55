"""How users' desktops tell a system service, which cannot see them, of their idle time.

Each user keeps a file named for their user id in a folder that all can write to. Its modification
time is when they last reported, its access time is their last input, and it is empty unless the
idle time could not be read. So the agent never opens what a user has put there, and the file's
owner says whose report it is.
"""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from volunteer.policy.deciding import Presence

VARIABLE = "BITDEW_ACTIVITY_DIR"
_FRESH_SECONDS = 5
_REPORT_SECONDS = 0.4
_MOST_FILES = 256


def read(folder: Path, expected: Iterable[int]) -> dict[int, Presence]:
    """By user id. The folder need not be listable, if those users are `expected`."""
    names, reports = set(map(str, expected)), {}
    with suppress(OSError), os.scandir(folder) as entries:
        names.update(entry.name for entry in islice(entries, _MOST_FILES))
    for name in names:
        with suppress(OSError):
            found = (folder / name).lstat()
            genuine = stat.S_ISREG(found.st_mode) and name == str(found.st_uid)
            if genuine and abs(time.time() - found.st_mtime) < _FRESH_SECONDS:
                reports[found.st_uid] = (
                    Presence.unknown(f"the idle time of user {name} cannot be read")
                    if found.st_size
                    else Presence.since(found.st_mtime - found.st_atime)
                )
    return reports


def write(folder: Path, presence: Presence) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    file, now = os.open(folder / str(os.getuid()), flags, 0o600), time.time()
    try:
        if os.fstat(file).st_size != bool(presence.doubt):
            os.ftruncate(file, bool(presence.doubt))
        os.utime(file, (now - presence.idle, now))
    finally:
        os.close(file)


def keep_reporting(folder: Path) -> None:
    """Until the desktop ends. If it hangs, so does this, and the report goes stale."""
    from volunteer.sensing.desktops import Desktop

    desktop = Desktop()
    while presence := desktop.presence():
        with suppress(OSError):  # the service may be stopped, and its folder gone
            write(folder, presence)
        time.sleep(_FRESH_SECONDS / 2 if presence.doubt else _REPORT_SECONDS)
