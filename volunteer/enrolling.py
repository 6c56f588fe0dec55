"""Joining a grid, and leaving it without taking anything along."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec import Struct, structs

from bitdew import commands
from bitdew.errors import BitdewError
from bitdew.wire import credentials
from volunteer import control, showing
from volunteer.control import Parting
from volunteer.policy.file import PolicyFile
from volunteer.service import launching

_LOOK_SECONDS = 0.1
_PROGRESS_SECONDS = 5
_UNREACHABLE_SECONDS = 5
_SILENT_SECONDS = 30
_STOP_SECONDS = 15
_ADMISSION_FILE = "admission.json"
# A home may have been pointed at a folder with other things in it, so only these are removed.
_OF_THE_GRID = (
    credentials.MEMBERSHIP_FILE,
    control.STATUS_FILE,
    control.WISH_FILE,
    "cache",
    "store",
    "tasks",
)
_OF_THE_OWNER = (control.POLICY_FILE, control.GOOD_POLICY_FILE, control.LOG_FILE, _ADMISSION_FILE)


class _Admission(Struct):
    invite: credentials.Invite
    name: str
    membership: credentials.Membership


class _NoFarewell(Exception):
    pass


def has_joined(home: Path) -> bool:
    return (home / credentials.MEMBERSHIP_FILE).exists()


def join(home: Path, invite: str, replace: bool = False, force: bool = False) -> str:
    """Returns the host's name. With `replace`, it leaves its grid as `leave(home, force)` would."""
    parsed, path = credentials.Invite.parse(invite), home / credentials.MEMBERSHIP_FILE
    if path.exists() and not replace:
        current, known = credentials.load(path, credentials.Membership), control.read_status(home)
        if current.pin != parsed.pin:
            raise BitdewError(
                f"this machine belongs to {current.address}: add --replace to leave it"
            )
        # Under a second key it would be two hosts, and each of its copies would count twice.
        if known.member and current.address == parsed.address:
            raise BitdewError(
                f"this machine has joined that grid already, as {known.name}: "
                "add --replace to leave it and join afresh"
            )
        if known.member:  # the master has moved
            credentials.save(path, structs.replace(current, address=parsed.address))
            control.amend_status(home, master=str(parsed.address))
            return known.name or socket.gethostname()
    PolicyFile(home).create()  # before the invite is spent
    admission = _admission(home / _ADMISSION_FILE, parsed)
    if path.exists() and replace:
        _part(home, force, "`bitdew-volunteer join --replace --force INVITE`")
        _remove(home, _OF_THE_GRID)
    credentials.save(path, admission.membership)
    (home / _ADMISSION_FILE).unlink()
    control.amend_status(
        home, name=admission.name, master=str(parsed.address), reason=None, member=True
    )
    return admission.name


def _admission(path: Path, invite: credentials.Invite) -> _Admission:
    """It is kept until it is used: no grid is left for a bad invite, and no invite is wasted."""
    from bitdew.client.api import Api
    from bitdew.wire.api import Admitted, Redemption
    from certify.keys import Identity

    if path.exists() and (kept := credentials.load(path, _Admission)).invite == invite:
        return kept
    identity = Identity()
    redemption = Redemption(invite.secret, identity.public, socket.gethostname())
    admitted = Api(invite.address, invite.pin).call("POST", "/join", Admitted, redemption)
    membership = credentials.Membership(
        invite.address, invite.pin, admitted.master_key, identity.seed
    )
    credentials.save(path, admission := _Admission(invite, admitted.name, membership))
    return admission


def leave(home: Path, force: bool = False) -> None:
    """Hand over what only this host has, be forgotten by the master, and remove all state.

    A running agent does the first two and exits; else one is started for them. If they fail, and
    there is data here, this raises BitdewError and changes nothing. `force` hands over nothing.
    """
    if has_joined(home):
        _part(home, force, "`bitdew-volunteer leave --force`")
    _remove(home, (*_OF_THE_GRID, *_OF_THE_OWNER, launching.LAUNCH_FILE, launching.FAILURE_FILE))
    (home / control.LOCK_FILE).unlink(missing_ok=True)
    with suppress(OSError):
        home.rmdir()


def _part(home: Path, force: bool, forcing: str) -> None:
    try:
        _see_agent_off(home, Parting.LEAVE_AT_ONCE if force else Parting.LEAVE)
    except _NoFarewell as error:
        if not force and any(path.is_file() for path in home.glob("store/??/*")):
            raise BitdewError(
                f"{error}. This machine may hold the only copy of some data: try again later, or "
                f"use {forcing} to go without handing it over"
            ) from None
        commands.tell(f"The master was not told, and will list this machine as offline: {error}.")
        _stop_agent(home)


def _see_agent_off(home: Path, parting: Parting) -> None:
    began = heard = moved = told = time.monotonic()
    child, progress, ticket = None, None, control.change_wish(home, parting=parting).ticket
    with ExitStack() as endings:
        endings.callback(control.change_wish, home, parting=None)
        while True:
            ended = child is not None and child.poll() is not None
            running, status = control.is_running(home), control.read_status(home)
            now, current = time.monotonic(), status.ticket == ticket
            if not running and current and not status.member:
                return
            if not running and ended:
                raise _NoFarewell((current and status.reason) or "the agent could not be started")
            if not running and not child:
                child = endings.enter_context(_departing_agent(home))
            if control.read_wish(home).parting is None:  # a service has restarted the agent
                ticket = control.change_wish(home, parting=parting).ticket
            if current and status.connected:
                heard = now
            if (seen := (status.to_hand_over, status.contributed.uploaded)) != progress:
                progress, moved = seen, now
            if now - heard > (
                _UNREACHABLE_SECONDS if current and status.trouble else _SILENT_SECONDS
            ):
                why = (current and status.trouble) or "no answer"
                raise _NoFarewell(f"cannot reach the master at {status.master}: {why}")
            if now - moved > control.STALLED_SECONDS:
                raise _NoFarewell("the grid has stopped taking this machine's data")
            if (
                current
                and status.to_hand_over
                and (told == began or now - told > _PROGRESS_SECONDS)
            ):
                commands.tell(f"Handing over {showing.size(status.to_hand_over)} that is only here")
                told = now
            time.sleep(_LOOK_SECONDS)


def _departing_agent(home: Path) -> "subprocess.Popen[bytes]":
    """It ends when its standard input is closed."""
    command = [sys.executable, "-P", "-m", "volunteer", "depart", str(home)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)


def _stop_agent(home: Path) -> None:
    control.change_wish(home, parting=Parting.QUIT)
    deadline = time.monotonic() + _STOP_SECONDS
    while control.is_running(home):
        if time.monotonic() > deadline:
            raise BitdewError("the running agent does not answer: stop it, and try again")
        time.sleep(_LOOK_SECONDS)


def _remove(home: Path, names: tuple[str, ...]) -> None:
    for name in names:
        if (path := home / name).is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            for each in path, *home.glob(f"{name}.[0-9a-f]*"):  # old logs, and unfinished writes
                each.unlink(missing_ok=True)
