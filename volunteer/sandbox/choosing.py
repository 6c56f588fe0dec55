"""Which sandbox this machine gets."""

import compileall
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import bitdew.jobs
from bitdew.client import homes
from bitdew.errors import BitdewError
from volunteer.sandbox import canary, view
from volunteer.sandbox.base import Sandbox

VARIABLE = "BITDEW_SANDBOX"
_REMEDIES = {
    "linux": "Install the packages bubblewrap and libseccomp2 (libseccomp on Fedora and Arch)",
    "darwin": "It needs /usr/bin/sandbox-exec, and cannot be started from within another sandbox",
    "win32": "It needs Windows 10 or newer, and a Python that this user installed on NTFS",
}

Kind = Callable[[view.Runtime, list[Path]], Sandbox]


def choose(folder: Path, trying: Callable[[Sandbox], None] = lambda _: None) -> Sandbox:
    """The first kind that passes its trial. `folder` is where tasks will have their own.

    `trying` is told of each kind as its trial begins.
    """
    # A task cannot write compiled modules, and would compile them again at every start.
    compileall.compile_dir(Path(bitdew.jobs.__file__).parent, quiet=2)
    runtime = view.installed(folder / "packages")
    private = [folder.parent, homes.home(), homes.volunteer_home(), Path("~").expanduser()]
    complaints = []
    for name, kind in _kinds().items():
        try:
            sandbox = kind(runtime, private)
            trying(sandbox)
            canary.try_out(sandbox, folder)
        except (BitdewError, OSError) as error:
            complaints.append(f"{name}: {error}")
        else:
            return sandbox
    remedy = _REMEDIES.get(sys.platform, "There is none for this system")
    raise BitdewError(
        f"no sandbox works here, so no task will run ({'; '.join(complaints)}). {remedy}; "
        "or pass --no-sandbox to let tasks do whatever this user may do"
    )


def _kinds() -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    forced = os.environ.get(VARIABLE, "").strip().lower()
    if sys.platform == "win32":
        from volunteer.sandbox.windows import AppContainer

        kinds = {AppContainer.name: AppContainer}
    elif sys.platform == "darwin":
        from volunteer.sandbox.posix import Seatbelt

        kinds = {Seatbelt.name: Seatbelt}
    elif sys.platform == "linux":
        from volunteer.sandbox.posix import Bubblewrap, Landlock

        kinds = {Bubblewrap.name: Bubblewrap, Landlock.name: Landlock}
        name, _, version = forced.partition("-")
        if name == Landlock.name and version.isdecimal():
            return {forced: partial(Landlock, newest=int(version))}
    if forced and forced not in kinds:
        raise BitdewError(f"{VARIABLE} is {forced!r}, but must be one of: {', '.join(kinds)}")
    return {forced: kinds[forced]} if forced else kinds
