"""Runs another program on the master, for a bounded time."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence

from bitdew.errors import printable, shorten
from master.burst.providers.base import ProviderError
from master.core.sites import Trouble


def run(
    what: str,
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    seconds: float,
    diagnose: Callable[[int, str], Trouble],
    given: str = "",
) -> str:
    """Its standard output. `diagnose` gets a failure's exit status and standard error."""
    # Files, unlike pipes, do not make us wait for what the program leaves in the background.
    with contextlib.ExitStack() as stack:
        try:
            stdin, stdout, stderr = (stack.enter_context(tempfile.TemporaryFile()) for _ in "ioe")
            stdin.write(given.encode())
            stdin.seek(0)
            child = subprocess.Popen(
                command, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
            )
        except OSError as error:
            raise ProviderError(Trouble.CONFIG, f"cannot run {what}: {error}") from None
        try:
            status = child.wait(seconds)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            raise ProviderError(Trouble.UNKNOWN, f"{what} took over {seconds:g} s") from None
        said = stderr if status else stdout
        said.seek(0)
        text = said.read().decode("utf-8-sig", errors="replace")
    if status:
        words = shorten(printable(" ".join(text.split())), 600)
        raise ProviderError(diagnose(status, text), f"{what} ended with status {status}: {words}")
    return text
