"""Sets up and removes the service."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from bitdew.commands import tell
from bitdew.errors import BitdewError
from bitdew.wire import credentials
from volunteer import control, enrolling
from volunteer.service.launching import FAILURE_FILE, LAUNCH_FILE, Launch, network_variables
from volunteer.service.manager import NAME, Manager

_START_SECONDS = 60


def _manager(home: Path) -> Manager:
    if sys.platform == "win32":
        from volunteer.service.windows import TaskScheduler as Here
    elif sys.platform == "darwin":
        from volunteer.service.launchd import Launchd as Here
    else:
        from volunteer.service.systemd import Systemd as Here
    return Here(home)


def install(
    home: Path, invite: str | None, options: list[str], *, replace: bool, force: bool
) -> None:
    """Returns once the agent runs. If it cannot, the machine has joined but has no service."""
    if not invite and not enrolling.has_joined(home):
        raise BitdewError(f"this machine has not joined a grid: run `{NAME} install INVITE`")
    manager = _manager(home)
    manager.check()  # before the invite is spent
    if invite:
        _join(home, invite, replace, force)
    if manager.is_installed():
        manager.stop()
    try:
        if control.is_running(home):
            raise BitdewError(f"an agent was started by hand: end it with `{NAME} finish` first")
        (home / FAILURE_FILE).unlink(missing_ok=True)
        credentials.save(home / LAUNCH_FILE, Launch(options, network_variables()))
        ticket = control.change_wish(home, parting=None).ticket
        manager.install()
        _await_agent(home, ticket)
    except BitdewError:
        with suppress(BitdewError):
            _remove(manager, home)
        raise


def _join(home: Path, invite: str, replace: bool, force: bool) -> None:
    grid = credentials.Invite.parse(invite)
    try:
        tell(f"Joined {grid.address} as {enrolling.join(home, invite, replace, force)}.")
    except BitdewError:
        # The same line is pasted again after a failure or an upgrade, when its invite is spent.
        path = home / credentials.MEMBERSHIP_FILE
        same = path.exists() and credentials.load(path, credentials.Membership).pin == grid.pin
        if replace or not same or not control.read_status(home).member:
            raise


def _await_agent(home: Path, ticket: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not (home / FAILURE_FILE).exists():
        status = control.read_status(home)
        if status.ticket == ticket and status.connected:
            return
        if status.ticket == ticket and status.trouble:
            tell(f"The agent cannot reach its master, and keeps trying: {status.trouble}")
            return
        if time.monotonic() > deadline:
            raise BitdewError(f"the service did not start: `{NAME} run` may show why")
        time.sleep(0.1)
    raise BitdewError((home / FAILURE_FILE).read_text("utf-8"))


def uninstall(home: Path, force: bool = False) -> None:
    """If the handover fails, nothing has changed."""
    manager = _manager(home)
    if manager.is_installed():
        manager.check()  # before the grid is left
    with suppress(OSError, BitdewError):
        saved = credentials.load(home / LAUNCH_FILE, Launch).variables
        os.environ.update(saved | network_variables())
    enrolling.leave(home, force)
    _remove(manager, home)
    with suppress(OSError):  # it holds something of the owner's
        home.rmdir()


def _remove(manager: Manager, home: Path) -> None:
    if manager.is_installed():
        manager.stop()
        manager.remove()
    for name in LAUNCH_FILE, FAILURE_FILE:
        (home / name).unlink(missing_ok=True)
