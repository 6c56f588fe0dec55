"""Sets up and removes the service."""

import os
import sys
from pathlib import Path

from bitdew.commands import tell
from bitdew.errors import BitdewError
from bitdew.wire import credentials
from volunteer.service.launching import LAUNCH_FILE, Launch
from volunteer.service.manager import Manager


def _manager(home: Path) -> Manager:
    if sys.platform == "win32":
        from volunteer.service.windows import TaskScheduler as Here
    elif sys.platform == "darwin":
        from volunteer.service.launchd import Launchd as Here
    else:
        from volunteer.service.systemd import Systemd as Here
    return Here(home)


def install(home: Path, invite: str | None, options: list[str], *, replace: bool) -> None:
    from volunteer.cli import join

    manager = _manager(home)
    manager.check()  # before the invite is spent
    if invite:
        assert join.callback
        join.callback(invite, replace)
    elif not (home / credentials.MEMBERSHIP_FILE).exists():
        raise BitdewError("this machine has not joined a grid: give `install` an invite")
    if manager.is_installed():
        manager.stop()
    proxies = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    credentials.save(home / LAUNCH_FILE, Launch(options, proxies))
    manager.install()


def uninstall(home: Path) -> None:
    manager = _manager(home)
    if manager.is_installed():
        manager.stop()
        manager.remove()
    tell("The agent no longer starts at login.")
