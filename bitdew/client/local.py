"""A private master in a child process, which ends when this process does."""

import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from bitdew import limits
from bitdew.errors import BitdewError
from bitdew.jobs.job import check_whole

if TYPE_CHECKING:
    from bitdew.wire.credentials import Login

_STOP_SECONDS = 20
_MAX_VOLUNTEERS = 64
_NICENESS = "10"  # its user is waiting, so tasks give way to little but their agents


class LocalMaster:
    def __init__(
        self,
        slots: int | None,
        volunteers: int,
        env: dict[str, str],
        keep: "str | os.PathLike[str] | None" = None,
    ) -> None:
        check_whole("slots", slots, 0 if volunteers else 1, limits.SLOTS_PER_HOST)
        check_whole("volunteers", volunteers, 0, _MAX_VOLUNTEERS)
        if slots is None:
            slots = 1 if volunteers else os.cpu_count() or 1
        self.env = env
        home = (
            str(Path(keep, "grid").expanduser().absolute())
            if keep
            else tempfile.mkdtemp(prefix="bitdew-")
        )
        options = [f"--slots={slots}", f"--volunteers={volunteers}", "--listen=127.0.0.1:0"]
        options += (f"--env={name}={value}" for name, value in env.items())
        options += ["--keep"] if keep else []
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "master", "serve", f"--temporary={home}", *options],
            env={"BITDEW_TASK_NICENESS": _NICENESS, "BITDEW_PRIVATE_GRID": "1", **os.environ},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the user's program to handle
        )
        self.stop = weakref.finalize(
            self, _stop, self._process, None if keep else home, os.getpid()
        )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @cached_property
    def login(self) -> "Login":
        """Waits until the master and all of its agents are up."""
        import msgspec

        from bitdew.wire.credentials import Login

        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line:
            raise BitdewError("the local master did not start")
        return msgspec.json.decode(line, type=Login)


def _stop(process: "subprocess.Popen[bytes]", home: str | None, owner: int) -> None:
    if os.getpid() != owner:
        return
    try:
        # A forked child of ours may hold the pipe open, so its end is not the only signal.
        process.communicate(b"\n", _STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.communicate()
    if home:
        shutil.rmtree(home, ignore_errors=True)
