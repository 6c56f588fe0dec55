"""CPU priority on POSIX systems."""

import os
import sys

LOWEST = 19
_DARWIN_PROCESS, _DARWIN_BACKGROUND = 4, 0x1000  # which also throttles I/O


def lower(pid: int, niceness: int) -> None:
    if sys.platform != "win32":
        os.setpriority(os.PRIO_PROCESS, pid, max(niceness, os.getpriority(os.PRIO_PROCESS, pid)))
    if sys.platform == "linux" and niceness == LOWEST:
        os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))
    if sys.platform == "darwin" and niceness == LOWEST:
        os.setpriority(_DARWIN_PROCESS, pid, _DARWIN_BACKGROUND)
