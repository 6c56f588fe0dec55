"""Starts a plan's command in a process group of its own, and stops, continues and ends that group.

The agent's orders come on a pipe, the lifeline. The group dies when that closes.
"""

import _thread
import marshal
import os
import resource
import select
import sys
from signal import SIGCONT, SIGKILL, SIGSTOP

from volunteer.sandbox.warden import priority

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

STOP, CONTINUE = b"s", b"c"
_CANNOT_START = 126
_RETRY_SECONDS = 0.1


def main() -> None:
    with open(sys.argv[1], "rb") as file:  # noqa: PTH123
        plan = marshal.load(file)
    os.setsid()  # away from the owner's terminal; the agent finds the tree by this session
    os.set_inheritable(plan["lifeline"], False)
    if sys.platform == "linux":
        from volunteer.sandbox.warden import linux

        linux.adopt_orphans()
    started, starting = os.pipe()
    group = os.fork()
    if not group:
        _become(plan)
    os.close(starting)
    os.read(started, 1)  # ends at the child's exec, by when it is confined and leads its group
    _thread.start_new_thread(_obey, (plan, group))
    while (ended := os.wait())[0] != group:
        pass
    _signal(group, SIGKILL)
    try:
        while True:
            os.wait()
    except ChildProcessError:
        code = os.waitstatus_to_exitcode(ended[1])
        os._exit(code if code >= 0 else 128 - code)


def _become(plan: "dict[str, Any]") -> "NoReturn":
    try:
        os.setpgid(0, 0)
        os.chdir(plan["home"])
        priority.lower(0, plan["niceness"])
        for name, limit in plan["rlimits"].items():
            _, hard = resource.getrlimit(getattr(resource, name))
            limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
            resource.setrlimit(getattr(resource, name), (limit, limit))
        if sys.platform == "linux":
            from volunteer.sandbox.warden import linux

            linux.confine(plan)
        os.execve(plan["command"][0], plan["command"], plan["env"])
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(_CANNOT_START)


def _obey(plan: "dict[str, Any]", group: int) -> None:
    lifeline = plan["lifeline"]
    lowered = plan["niceness"] < priority.LOWEST
    while True:
        lowered = lowered or _lower_session()
        if select.select([lifeline], [], [], None if lowered else _RETRY_SECONDS)[0]:
            order = os.read(lifeline, 1)
            _signal(group, {STOP: SIGSTOP, CONTINUE: SIGCONT}.get(order, SIGKILL))
            if not order:
                return


def _lower_session() -> bool:
    """With autogroups, Linux shares the CPU between sessions first. False if it must be retried."""
    try:
        with open("/proc/self/autogroup", "wb", buffering=0) as file:  # noqa: PTH123
            return file.write(b"%d" % priority.LOWEST) is not None  # ten a second are allowed
    except OSError:
        return True


def _signal(group: int, number: int) -> None:
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):  # it is gone, or only zombies are left
        return
