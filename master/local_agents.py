"""The agents that a master runs on its own machine: its slots, and rehearsal volunteers."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from bitdew.wire.credentials import Membership

_STOP_SECONDS = 10


class LocalAgent:
    """Starts at once, so that its imports overlap the master's, and is told later where to dial."""

    def __init__(self, name: str, home: Path, slots: int, options: list[str]) -> None:
        self.name = name
        self.slots = slots
        self._command = [
            *(sys.executable, "-P", "-m", "volunteer", "attach", str(home), f"--slots={slots}"),
            *options,
        ]
        self._membership: Membership | None = None
        self._process = self._spawn()

    def attach(self, membership: Membership) -> None:
        self._membership = membership
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `revive` will find it dead
            self._process.stdin.write(msgspec.json.encode(membership) + b"\n")

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def revive(self) -> None:
        if not self.alive and self._membership:
            self.dismiss()
            self._process = self._spawn()
            self.attach(self._membership)

    def dismiss(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def wait(self) -> None:
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _spawn(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            self._command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True
        )


@contextmanager
def running(
    home: Path, slots: dict[str, int], env: dict[str, str], *, sandbox: bool
) -> Iterator[list[LocalAgent]]:
    options = [f"--env={key}={value}" for key, value in env.items()]
    options += [] if sandbox else ["--no-sandbox"]
    with ExitStack() as waits, ExitStack() as dismissals:
        agents = []
        for name, count in slots.items():
            agent = LocalAgent(name, home / "agents" / name, count, options)
            waits.callback(agent.wait)
            dismissals.callback(agent.dismiss)
            agents.append(agent)
        yield agents
