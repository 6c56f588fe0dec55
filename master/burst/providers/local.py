"""Nodes that are processes on the master's machine. Like real ones, they outlive its crash."""

import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from master.burst import boot
from master.burst.config import SiteConfig
from master.burst.providers import processes
from master.burst.providers.base import Launch, ProviderError, label_prefix
from master.core.sites import Listed, Presence, Trouble

_LOGS_KEPT = 100
_INHERITED = ("PATH", "HOME", "LANG", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH")


class Provider:
    def __init__(self, config: SiteConfig, grid: str, folder: Path) -> None:
        self._config = config
        self._prefix = label_prefix(grid, config.site.name)
        self._folder = folder
        self._children: dict[str, int] = {}  # a process that is just starting shows no arguments

    def start(self, launch: Launch) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for old in sorted(self._folder.glob("*.log"), key=os.path.getmtime)[:-_LOGS_KEPT]:
                old.unlink(missing_ok=True)
            log = self._folder / f"{launch.name}.log"
            with tempfile.TemporaryFile(buffering=0) as program, log.open("ab") as output:
                program.write(boot.local_program(self._config, launch).encode())
                program.seek(0)
                child = subprocess.Popen(
                    boot.watchdog_command(self._prefix + launch.name, sys.executable),
                    env={name: os.environ[name] for name in _INHERITED if name in os.environ},
                    stdin=program,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
        except OSError as error:
            raise ProviderError(Trouble.NO_CAPACITY, str(error)) from None
        self._children[launch.name] = child.pid
        threading.Thread(target=self._reap, args=(launch.name, child), daemon=True).start()

    def list(self) -> dict[str, Listed]:
        running = self._children | processes.running(self._prefix)
        return {name: Listed(str(pid), Presence.RUNNING) for name, pid in running.items()}

    def stop(self, name: str) -> None:
        processes.terminate(self._prefix, name)

    def _reap(self, name: str, child: "subprocess.Popen[bytes]") -> None:
        child.wait()
        self._children.pop(name, None)
