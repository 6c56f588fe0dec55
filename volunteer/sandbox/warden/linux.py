"""What a process does to itself on Linux before it becomes a task process."""

import ctypes
import os
import stat
import struct
from signal import SIGKILL

from volunteer.sandbox.warden import priority, seccomp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OLDEST_LANDLOCK = 3  # before it, a task could truncate any of the owner's files
FILTER_DESCRIPTORS = (20, 21)  # where bubblewrap finds the seccomp filters

_libc = ctypes.CDLL(None, use_errno=True)
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
_CAPABILITY_VERSION_3 = 0x20080522
_IOPRIO_WHO_PROCESS, _IOPRIO_IDLE = 1, 3 << 13

# These have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_CHAR, _MAKE_BLOCK, _TRUNCATE, _IOCTL_DEV = 1 << 6, 1 << 11, 1 << 14, 1 << 15
_ON_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_TO_READ = _EXECUTE | _READ_FILE | _READ_DIR
_UP_TO_TRUNCATE = 2 * _TRUNCATE - 1
_TO_WRITE = _UP_TO_TRUNCATE & ~(_MAKE_CHAR | _MAKE_BLOCK)
_IOCTL_ABI, _SCOPES_ABI = 5, 6
_SCOPE_SOCKETS_AND_SIGNALS = 3


def landlock_version() -> int:
    """0 if the kernel has none."""
    try:
        return _call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)
    except OSError:
        return 0


def adopt_orphans() -> None:
    _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def confine(plan: "dict[str, Any]") -> None:
    _call("prctl", _PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0)
    with open("/proc/self/oom_score_adj", "wb") as file:  # noqa: PTH123
        file.write(b"1000")  # when memory runs out, tasks go before anything of the owner's
    if plan["niceness"] == priority.LOWEST:
        _call("syscall", seccomp.number("ioprio_set"), _IOPRIO_WHO_PROCESS, 0, _IOPRIO_IDLE)
    if version := plan["landlock"]:
        filters = seccomp.filters(metadata=False, only_signal_self=version < _SCOPES_ABI)
        _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _restrict(version, plan["readable"], plan["writable"])
        _call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
        for one in filters:
            one.load()
        return
    # Root owns the device files that bubblewrap shares with the host.
    filters = seccomp.filters(metadata=os.geteuid() != 0, only_signal_self=False)
    for one, descriptor in zip(filters, FILTER_DESCRIPTORS, strict=True):
        # Not os.memfd_create, which a Python built for old systems lacks.
        os.dup2(_call("syscall", seccomp.number("memfd_create"), b"filter", 0), descriptor)
        one.export(descriptor)
        os.lseek(descriptor, 0, os.SEEK_SET)


def _restrict(version: int, readable: list[str], writable: list[str]) -> None:
    handled = _UP_TO_TRUNCATE | (_IOCTL_DEV if version >= _IOCTL_ABI else 0)
    scopes = _SCOPE_SOCKETS_AND_SIGNALS if version >= _SCOPES_ABI else 0
    attributes = struct.pack("QQQ", handled, 0, scopes)  # seccomp sees to the network
    ruleset = _call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for paths, rights in (readable, _TO_READ), (writable, _TO_WRITE):
        for path in paths:
            try:
                target = os.open(path, os.O_PATH)
            except (FileNotFoundError, PermissionError):
                continue
            allowed = rights if stat.S_ISDIR(os.fstat(target).st_mode) else rights & _ON_FILES
            rule = struct.pack("=Qi", allowed, target)
            _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
            os.close(target)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)


def _call(function: str, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(one) if isinstance(one, int) else one for one in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        error = ctypes.get_errno()
        raise OSError(error, f"{function}({arguments[0]!r}): {os.strerror(error)}")
    return result
