"""Compiles an environment's modules once, since tasks may not write to it.

The compiler reads strangers' files, so it runs in the sandbox, and cannot write there either.
"""

import os
import shutil
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from bitdew import folders
from bitdew.environments.cache import Entry, NoRoom
from bitdew.environments.guest import PACKAGES
from bitdew.jobs import orders
from bitdew.jobs.orders import Answer
from volunteer.peers.sockets import in_background
from volunteer.processes import ProcessPool
from volunteer.sandbox.watching import Exceeded
from volunteer.task_process import Crashed, TimedOut

_SECONDS = 600
_COMPILER = f"""
import os, py_compile, sys, warnings
warnings.simplefilter("ignore")
for number, source in enumerate(sys.stdin.buffer.readline().rstrip(b"\\n").split(b"\\0")):
    try:
        py_compile.compile(os.fsdecode(source), os.path.abspath(f"{{number}}.pyc"), quiet=2)
    except OSError:
        pass
sys.stdout.buffer.write({orders.frame(Answer())!r})
sys.stdout.flush()
sys.stdin.read()
"""


async def add(entry: Entry, pool: ProcessPool) -> None:
    """If it fails, the job's processes are only slower to start."""
    if (done := entry.folder / "compiled").exists():
        return
    if sources := await in_background(pool.reactor, _sources, entry.files / PACKAGES):
        # Without `site`, nothing of the environment is imported.
        process = pool.start_chore(entry.files, ["-I", "-S", "-c", _COMPILER])
        try:
            with suppress(TimedOut, Exceeded):  # these would only happen again
                await process.ask(b"\0".join(map(os.fsencode, sources)) + b"\n", _SECONDS)
                await in_background(pool.reactor, _take, process.cell.home, sources, entry)
        except (Crashed, NoRoom, OSError):
            return
        finally:
            process.kill()
    done.touch()


def _sources(packages: Path) -> list[Path]:
    found = (path.relative_to(packages) for path in packages.rglob("*.py"))
    return [packages / p for p in found if "tests" not in p.parts and str(p).isprintable()]


def _take(home: Path, sources: list[Path], entry: Entry) -> None:
    try:
        entry.claim(folders.usage(home))
        for number, source in enumerate(sources):
            target = Path(cache_from_source(source, optimization=""))
            with suppress(FileNotFoundError), folders.open_regular(home, f"{number}.pyc") as file:
                target.parent.mkdir(exist_ok=True)
                with (passing := entry.folder / "passing").open("wb") as copy:
                    shutil.copyfileobj(file, copy)
                passing.replace(target)
    except folders.Unruly:
        pass
    finally:
        entry.claim()
