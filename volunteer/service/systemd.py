"""A systemd user unit."""

import os
from pathlib import Path

from platformdirs.unix import Unix

from volunteer.service.launching import NO_RESTART
from volunteer.service.manager import (
    DESCRIPTION,
    NAME,
    RESTART_SECONDS,
    call,
    complaint,
    python,
    require,
)

_UNIT = f"{NAME}.service"
_SYSTEMCTL = "systemctl", "--user"


def quote(word: str) -> str:
    """One word of a command line, with nothing in it for systemd to expand."""
    plain = (
        chr(byte) if 32 <= byte < 127 and byte not in b"\"'\\" else f"\\x{byte:02x}"
        for byte in os.fsencode(word)
    )
    return '"' + "".join(plain).replace("%", "%%").replace("$", "$$") + '"'


def unit(argv: list[str]) -> str:
    # systemd refuses a program with a quote in its path, but takes any argument.
    command = " ".join(map(quote, ["-c", 'exec "$@"', NAME, *argv]))
    return f"""\
# Written by `{NAME} install`, and removed by `{NAME} uninstall`.
[Unit]
Description={DESCRIPTION}

[Service]
ExecStart=/bin/sh {command}
SyslogIdentifier={NAME}
Restart=on-failure
RestartSec={RESTART_SECONDS}
RestartPreventExitStatus={NO_RESTART}
# The agent ends its own tasks, and outlives one that the kernel kills for its memory.
KillMode=mixed
OOMPolicy=continue
# Between units, a process's niceness counts for nothing.
Slice=background.slice
CPUWeight=1
IOWeight=1

[Install]
WantedBy=default.target
"""


class Systemd:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._path = Unix().user_config_path / "systemd" / "user" / _UNIT

    def check(self) -> None:
        require("systemd user manager", *_SYSTEMCTL, "show", "--property=Version")

    def is_installed(self) -> bool:
        return self._path.exists()

    def install(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_text(unit([*python("volunteer.service"), str(self._home)]))
        # By its path, since the manager may have another XDG_CONFIG_HOME than this shell.
        call(*_SYSTEMCTL, "enable", "--now", str(self._path))

    def stop(self) -> None:
        call(*_SYSTEMCTL, "daemon-reload")
        call(*_SYSTEMCTL, "stop", _UNIT)

    def remove(self) -> None:
        complaint(*_SYSTEMCTL, "reset-failed", _UNIT)  # it complains if the unit has not failed
        call(*_SYSTEMCTL, "disable", _UNIT)
        self._path.unlink(missing_ok=True)
        call(*_SYSTEMCTL, "daemon-reload")
