"""`as_nobody.py FOLDER COMMAND...` lets root run a command as an ordinary user.

Python, the checkout and the test's folder may lie below folders that only root can enter. In a
mount namespace of the command's own, those are replaced with ones that hold nothing else.
"""

import ctypes
import os
import sys
from pathlib import Path

NOBODY = 65534
_CLONE_NEWNS, _MS_BIND, _MS_REC, _MS_PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000
_libc = ctypes.CDLL(None, use_errno=True)


def _mount(source, target, kind, flags):
    failed = _libc.mount(source.encode(), bytes(target), kind, ctypes.c_ulong(flags), None)
    assert not failed, os.strerror(ctypes.get_errno())


def main():
    folder, *command = sys.argv[1:]
    assert not _libc.unshare(_CLONE_NEWNS), os.strerror(ctypes.get_errno())
    _mount("none", Path("/"), None, _MS_REC | _MS_PRIVATE)
    needed = [sys.base_prefix, sys.prefix, Path(__file__).parents[2], folder]
    handles = {Path(path).resolve(): os.open(path, os.O_PATH) for path in needed}
    os.umask(0o022)
    for path, handle in sorted(handles.items()):
        for parent in reversed(path.parents):
            if parent.exists() and not parent.stat().st_mode & 0o001:
                _mount("tmpfs", parent, b"tmpfs", 0)
        if not path.exists():
            path.mkdir(parents=True)
            _mount(f"/proc/self/fd/{handle}", path, None, _MS_BIND | _MS_REC)
    os.chdir(folder)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    os.execvpe(command[0], command, os.environ | {"HOME": folder})


if __name__ == "__main__":
    main()
