"""Where state lives, and which grid this user is logged in to."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from bitdew.errors import BitdewError

if TYPE_CHECKING:
    from bitdew.wire.credentials import Login

OPERATOR_FILE = "operator.json"
LOGIN_FILE = "login.json"


def _home(variable: str, application: str) -> Path:
    from platformdirs import user_data_path

    chosen = os.environ.get(variable)
    return Path(chosen).expanduser().absolute() if chosen else user_data_path(application, False)


def home() -> Path:
    return _home("BITDEW_HOME", "bitdew")


def volunteer_home() -> Path:
    return _home("BITDEW_VOLUNTEER_HOME", "bitdew-volunteer")


def current_login(*, prefer_operator: bool = False) -> "Login":
    """The login that `bitdew serve` or `bitdew login` left, whichever ran last."""
    from bitdew.wire import credentials

    found = [path for name in (OPERATOR_FILE, LOGIN_FILE) if (path := home() / name).exists()]
    if not found:
        raise BitdewError(
            "no grid is set up here: start one with `bitdew serve`, or use `bitdew login INVITE`"
        )
    path = found[0] if prefer_operator else max(found, key=lambda path: path.stat().st_mtime_ns)
    return credentials.load(path, credentials.Login)
