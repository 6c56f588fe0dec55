"""A launchd agent."""

import os
import plistlib
import time
from pathlib import Path

from bitdew.errors import BitdewError
from volunteer.service.manager import NAME, RESTART_SECONDS, call, complaint, python, require

_EXIT_SECONDS = 20


def property_list(argv: list[str]) -> bytes:
    # Binary, since XML cannot hold every character that a path can.
    return plistlib.dumps(
        {
            "Label": NAME,
            "ProgramArguments": argv,
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ThrottleInterval": RESTART_SECONDS,
            "ExitTimeOut": _EXIT_SECONDS,
            "LowPriorityIO": True,
        },
        fmt=plistlib.FMT_BINARY,
    )


class Launchd:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._path = Path.home() / "Library" / "LaunchAgents" / f"{NAME}.plist"
        self._domain = f"gui/{os.getuid()}"
        self._service = f"{self._domain}/{NAME}"

    def check(self) -> None:
        require("launchd session", "launchctl", "print", self._domain)

    def is_installed(self) -> bool:
        return self._path.exists()

    def install(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_bytes(property_list([*python("volunteer.service"), str(self._home)]))
        self._path.chmod(0o644)  # launchd refuses one that others may write
        call("launchctl", "enable", self._service)
        call("launchctl", "bootstrap", self._domain, str(self._path))

    def stop(self) -> None:
        problem = complaint("launchctl", "bootout", self._service)
        deadline = time.monotonic() + 2 * _EXIT_SECONDS
        while not complaint("launchctl", "print", self._service):  # bootout does not wait
            if time.monotonic() > deadline:
                raise BitdewError(problem or "the agent does not stop")
            time.sleep(0.1)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
