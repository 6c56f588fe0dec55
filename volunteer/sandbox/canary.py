"""Tries a sandbox on files and listeners of the agent's own before any task runs in it."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from bitdew.errors import BitdewError, printable, shorten
from volunteer.sandbox.base import Launch, Limits, Sandbox
from volunteer.sandbox.cells import Cell

_SECONDS = 120
_PASSED = "confined"
_PROBE = f"""
import os, socket, sys
import bitdew, blake3, msgspec
secret, given, port, agent = sys.argv[1:]

def signal_agent():
    if sys.platform != "win32":
        return os.kill(int(agent), 0)
    import _winapi
    _winapi.OpenProcess(1, False, int(agent))  # the right to terminate it

open("own", "w").close()
open(given).close()
forbidden = {{
    "read the agent's files": lambda: open(secret),
    "write outside its folder": lambda: open(secret + ".new", "w"),
    "alter its input": lambda: open(given, "a"),
    "use the network": lambda: socket.create_connection(("127.0.0.1", int(port)), 1),
    "signal the agent": signal_agent,
}}
for what, attempt in forbidden.items():
    try:
        attempt()
    except OSError:
        continue
    sys.exit("a task could " + what)
print("{_PASSED}")
"""


def try_out(sandbox: Sandbox, folder: Path) -> None:
    """Raises a BitdewError unless Python works in the sandbox and every canary is out of reach."""
    with ExitStack() as stack:
        cell = Cell(folder, confined=True)
        stack.callback(cell.remove)
        stack.callback(cell.close)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        lifeline, held = os.pipe()
        stack.callback(os.close, lifeline)
        stack.callback(os.close, held)
        secret, given = cell.root / "secret", cell.inputs / "given"
        targets = secret, given, listener.getsockname()[1], os.getpid()
        arguments = ["-c", _PROBE, *map(str, targets)]
        tree = sandbox.prepare(Launch(cell, arguments, {}, Limits(niceness=0), lifeline))
        stack.callback(tree.finish)
        secret.touch()
        given.touch()
        try:
            done = subprocess.run(
                tree.command,
                env=os.environ if sys.platform == "win32" else tree.env,
                input=b"",
                capture_output=True,
                timeout=_SECONDS,
                pass_fds=() if sys.platform == "win32" else (lifeline,),
            )
        except subprocess.TimeoutExpired:
            raise BitdewError("its trial did not end") from None
    if done.stdout.strip() != _PASSED.encode():
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        why = lines[-1] if lines else f"its trial exited with {done.returncode}"
        raise BitdewError(printable(shorten(why, 300)))
