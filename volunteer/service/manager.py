"""What each system's service manager has to do."""

import subprocess
import sys
from typing import Protocol

from bitdew.errors import BitdewError

NAME = "bitdew-volunteer"
DESCRIPTION = "Lends this machine to a bitdew grid"
RESTART_SECONDS = 30
_CALL_SECONDS = 120


class Manager(Protocol):
    def check(self) -> None:
        """Refuse if this user can have no service here."""

    def is_installed(self) -> bool: ...

    def install(self) -> None:
        """Start now, and at each login."""

    def stop(self) -> None:
        """Return once the agent has ended. It may have done so already."""

    def remove(self) -> None: ...


def python(module: str, executable: str | None = None) -> list[str]:
    """Runs a module with this interpreter, kept as far from the user's settings as it is now."""
    return [executable or sys.executable, "-I" if sys.flags.isolated else "-P", "-m", module]


def complaint(*argv: str) -> str | None:
    """Run a manager's own command, and say what went wrong."""
    try:
        done = subprocess.run(
            argv,
            input="",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="oem" if sys.platform == "win32" else None,
            errors="replace",
            timeout=_CALL_SECONDS,
        )
    except FileNotFoundError:
        return f"there is no {argv[0]}"
    except subprocess.TimeoutExpired:
        return f"{argv[0]} does not answer"
    if not done.returncode:
        return None
    return f"{argv[0]}: {' '.join(done.stdout.split()) or f'status {done.returncode}'}"


def call(*argv: str) -> None:
    if problem := complaint(*argv):
        raise BitdewError(problem)


def require(what: str, *probe: str) -> None:
    if problem := complaint(*probe):
        raise BitdewError(
            f"this user has no {what} here ({problem}): install from a desktop login and without "
            f"sudo, or use `{NAME} join INVITE` and have something else start `{NAME} run`"
        )
