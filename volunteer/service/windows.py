"""A Windows scheduled task, and the process that it starts.

Task Scheduler restarts only what failed to start, and shows a console program's window. So the
task runs this module without a console, and this module keeps the agent going in a hidden one.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from xml.sax.saxutils import escape

import psutil

from bitdew.errors import BitdewError
from volunteer.service.launching import NO_RESTART
from volunteer.service.manager import (
    DESCRIPTION,
    NAME,
    RESTART_SECONDS,
    call,
    complaint,
    python,
)

_MODULE = "volunteer.service.windows"
_CREATE_NO_WINDOW = 0x08000000
_LONGEST_COMMAND = 260


def task(user: str, executable: str, home: str) -> bytes:
    """Task Scheduler expands %NAME% and $(NAME), and has no escape for them."""
    command = f'"{executable}"'
    if re.search(r"%.+%|\$\(.*\)", executable) or len(command) > _LONGEST_COMMAND:
        raise BitdewError(
            f"Windows cannot schedule {executable}: "
            "move bitdew to a short path with no % or $ in it"
        )
    arguments = " ".join([*python(_MODULE)[1:], os.fsencode(home).hex()])
    # By default a task ends after three days, and on battery.
    return f"""\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.3" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>{DESCRIPTION}</Description></RegistrationInfo>
  <Triggers>
    <LogonTrigger><UserId>{escape(user)}</UserId></LogonTrigger>
  </Triggers>
  <Principals>
    <Principal id="Owner">
      <UserId>{escape(user)}</UserId>
      <LogonType>InteractiveToken</LogonType>
      <RunLevel>LeastPrivilege</RunLevel>
    </Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
  </Settings>
  <Actions Context="Owner">
    <Exec>
      <Command>{escape(command)}</Command>
      <Arguments>{arguments}</Arguments>
    </Exec>
  </Actions>
</Task>
""".encode("utf-16")


class TaskScheduler:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._user = psutil.Process().username()  # with its domain
        # All of a machine's users share one folder of tasks.
        self._name = NAME + "-" + re.sub(r"\W", "-", self._user)

    def _task(self) -> bytes:
        windowless = Path(sys.executable).with_name("pythonw.exe")
        return task(self._user, str(windowless), str(self._home))

    def check(self) -> None:
        self._task()

    def is_installed(self) -> bool:
        return not complaint("schtasks", "/Query", "/TN", self._name)

    def install(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "task.xml"
            path.write_bytes(self._task())
            call("schtasks", "/Create", "/TN", self._name, "/XML", str(path), "/F")
        call("schtasks", "/Run", "/TN", self._name)

    def stop(self) -> None:
        """`schtasks /End` would end the task's first process alone."""
        family: list[psutil.Process] = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cmdline()[-2:-1] == [_MODULE] and process.username() == self._user:
                    family += [process, *process.children(recursive=True)]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(family, RESTART_SECONDS)

    def remove(self) -> None:
        call("schtasks", "/Delete", "/TN", self._name, "/F")


def _keep_going(home: str) -> None:
    argv = [*python("volunteer.service", str(Path(sys.executable).with_name("python.exe"))), home]
    while subprocess.call(argv, creationflags=_CREATE_NO_WINDOW) not in (0, NO_RESTART):
        time.sleep(RESTART_SECONDS)


if __name__ == "__main__":
    _keep_going(os.fsdecode(bytes.fromhex(sys.argv[1])))
