"""The files through which the owner's commands and the agent talk.

Files work alike on every system, open no port, and keep a pause across a restart. Commands write
the wish and the agent writes its status. Both are replaced in one step.
"""

import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field, structs

POLICY_FILE = "policy.toml"
GOOD_POLICY_FILE = "last-good-policy.toml"
WISH_FILE = "wish.json"
STATUS_FILE = "status.json"
LOG_FILE = "agent.log"
LOCK_FILE = "lock"

STALLED_SECONDS = 180  # a handover that has moved nothing for so long is given up

_ATTEMPTS = 5
_PAUSE_SECONDS = 0.01

T = TypeVar("T")
S = TypeVar("S", bound=Struct)


class Mode(Enum):
    AUTO = "auto"
    PAUSED = "paused"
    ALWAYS = "always"


class Parting(Enum):
    FINISH = "finish"
    LEAVE = "leave"
    LEAVE_AT_ONCE = "leave at once"
    QUIT = "quit"  # leave, and tell nobody


class Wish(Struct, frozen=True):
    mode: Mode = Mode.AUTO
    until: float | None = None  # a Unix time, when the mode ends
    parting: Parting | None = None
    ticket: str = ""

    def mode_at(self, now: float) -> Mode:
        return self.mode if self.until is None or now < self.until else Mode.AUTO


class Work(Struct, frozen=True):
    job: str
    name: str
    submitter: str
    tasks: int


class Contribution(Struct):
    tasks: int = 0
    seconds: float = 0.0
    uploaded: int = 0
    downloaded: int = 0
    certified_tasks: int = 0  # this and the next are the master's, for all of the owner's hosts
    certified_seconds: float = 0.0


class Status(Struct, kw_only=True):
    state: str = "stopped"
    reason: str | None = None
    mode: Mode = Mode.AUTO
    until: float | None = None
    name: str | None = None
    master: str | None = None
    connected: bool = False
    trouble: str | None = None  # with the connection
    slots: int = 0
    work: list[Work] = field(default_factory=list)
    stored: int = 0
    to_hand_over: int | None = None
    sandbox: str | None = None
    policy: dict[str, Any] = field(default_factory=dict)
    overridden: list[str] = field(default_factory=list)  # the settings that options of `run` fix
    policy_mistake: str | None = None
    contributed: Contribution = field(default_factory=Contribution)
    member: bool = True
    ticket: str = ""  # of the wish that it has acted on


def stamp(path: Path) -> tuple[int, int, int] | None:
    """Changes whenever the file does."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns, found.st_size


def _patiently(action: Callable[[], T]) -> T:
    """Windows refuses to replace a file that is being read, and the other way round."""
    for _ in range(_ATTEMPTS):
        with suppress(PermissionError):
            return action()
        time.sleep(_PAUSE_SECONDS)
    return action()


def publish(path: Path, content: bytes) -> None:
    """Readable by all who can enter the home, since root may write for a service's user."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}")
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        with os.fdopen(os.open(partial, flags, 0o644), "wb") as file:
            file.write(content)
            if os.name == "posix":
                os.fchmod(file.fileno(), 0o644)
        _patiently(lambda: partial.replace(path))
    finally:
        partial.unlink(missing_ok=True)


def _load(path: Path, kind: type[S]) -> S:
    try:
        return msgspec.json.decode(_patiently(path.read_bytes), type=kind)
    except (FileNotFoundError, ValueError, msgspec.DecodeError):
        return kind()


def read_wish(home: Path) -> Wish:
    return _load(home / WISH_FILE, Wish)


def change_wish(home: Path, **changes: Any) -> Wish:
    wish = structs.replace(read_wish(home), ticket=secrets.token_hex(8), **changes)
    publish(home / WISH_FILE, msgspec.json.encode(wish))
    return wish


def read_status(home: Path) -> Status:
    """As the agent last wrote it, whether or not it still runs."""
    return _load(home / STATUS_FILE, Status)


def amend_status(home: Path, **changes: Any) -> None:
    status = structs.replace(read_status(home), **changes)
    with suppress(OSError):
        publish(home / STATUS_FILE, msgspec.json.encode(status))


def is_running(home: Path) -> bool:
    from filelock import FileLock, Timeout

    try:
        if (home / LOCK_FILE).exists():
            with FileLock(home / LOCK_FILE, timeout=0.05):  # another command may be looking too
                return False
    except Timeout:
        return True
    return False
