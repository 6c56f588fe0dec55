"""A task process: `python -m bitdew.jobs.worker [MEMORY]`, started in a folder of its own.

It serves one job. Orders come on standard input and answers go to standard output; user code
sees neither, and what it prints goes to the log file.
"""

import faulthandler
import gc
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO

from msgspec import msgpack, structs

from bitdew.errors import BitdewError, printable
from bitdew.jobs import bundles, codec, comparing, orders
from bitdew.jobs.clearing import clear
from bitdew.jobs.context import task
from bitdew.jobs.execution import Execution
from bitdew.jobs.failures import is_out_of_memory, watch_file_size
from bitdew.jobs.job import Job
from bitdew.jobs.loading import load_job_file
from bitdew.jobs.orders import Answer, Order
from bitdew.jobs.saving import Saving
from bitdew.jobs.spec import Checkpoint, JobSpec
from bitdew.jobs.spool import Spool
from bitdew.store.spans import Span

# Collections that walk millions of live pairs are wasted; cycles are still freed, only later.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


class Worker:
    def __init__(self, home: Path, announce: Callable[[Checkpoint], None]) -> None:
        self._announce = announce
        self._home = home
        self._code = home / "code"
        self._work = home / orders.WORK_FOLDER
        self._scratch = home / "scratch"
        self._loaded: tuple[Job, JobSpec] | None = None
        for folder in self._code, self._work, self._scratch:
            folder.mkdir()

    def answer(self, order: Order) -> Answer:
        try:
            os.chdir(self._work)
            if order.job:
                self._link(order.shared)
                self._loaded = self.load(order.job, order.spans), order.job
            assert self._loaded
            job, spec = self._loaded
            if order.compare:
                return Answer(alike=comparing.alike(*order.compare, job.tolerance))
            began = time.perf_counter()
            folder, suspect = (
                self._home / orders.CHECKPOINT_FOLDER,
                self._home / orders.SUSPECT_FILE,
            )
            saving = Saving(folder, self._announce, order.resume) if order.saving else None
            with suspect.open("wb", buffering=0) if order.careful else nullcontext() as notes:
                execution = Execution(
                    job,
                    spec.plan,
                    order.task,
                    order.spans,
                    self._scratch,
                    saving,
                    notes,
                    order.crashers,
                )
                with Spool(self._home / orders.OUTPUT_FILE) as spool:
                    outcome = execution.run(spool)
                    small = spool.small()
        except Exception as error:
            cause = error if isinstance(error, BitdewError) else f"{type(error).__name__}: {error}"
            if isinstance(error, OSError) and not error.filename:
                cause = f"{self._home}: {error.strerror or error}"  # a failed write names no file
            declined = printable(str(cause).replace(f"{self._code}{os.sep}", ""))
            return Answer(declined=declined, out_of_memory=is_out_of_memory(error))
        finally:
            if not self._scratch.exists() or any(self._scratch.iterdir()):
                clear(self._scratch)
        if outcome.failed:
            failure = outcome.failure.replace(f"{self._code}{os.sep}", "")
            outcome = structs.replace(outcome, failure=failure)
        seconds = time.perf_counter() - began
        return Answer(outcome, seconds, resumed=execution.resumed, output=small)

    def _link(self, shared: dict[str, str]) -> None:
        for name, path in shared.items():
            (self._work / name).parent.mkdir(parents=True, exist_ok=True)
            (self._work / name).symlink_to(path)

    def load(self, spec: JobSpec, spans: dict[str, Span]) -> Job:
        code = spec.code
        for bundle, folder in (code.modules, self._code), (code.side_files, self._work):
            bundles.unpack(bundle, spans, folder)
        sys.path[:0] = [str(self._code), str(self._work)]
        task.params = codec.decode(spec.params)[0]
        entry = self._code / code.entry
        # The submitter's own code, which the master signed: never a volunteer's bytes.
        job: Job = (
            pickle.loads(entry.read_bytes()) if code.python else load_job_file(entry, code.entry)
        )
        gc.freeze()
        return job


def _listen(source: BinaryIO, inbox: SimpleQueue[bytes]) -> None:
    while length := source.read(orders.LENGTH_BYTES):
        inbox.put(source.read(int.from_bytes(length)))
    # The agent is gone. Take along whatever the task started.
    if sys.platform != "win32":
        with suppress(PermissionError):  # in a sandbox, its warden does
            os.killpg(0, signal.SIGKILL)
    os._exit(0)


def _cap_memory(size: int) -> None:
    """Unlike a cap on address space, this one leaves out libraries and mapped files."""
    if sys.platform != "win32":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        size = size if hard == resource.RLIM_INFINITY else min(size, hard)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_DATA, (size, size))


def main() -> None:
    if sys.platform != "win32":
        # Not a session: if the agent dies, the kernel wakes a suspended group only within one.
        os.setpgid(0, 0)
    else:
        for name in [name for name, value in os.environ.items() if not value]:
            del os.environ[name]  # one of the agent's, which it can only blank
    home = Path.cwd()
    source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    log = os.open(orders.LOG_FILE, os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0))
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.stdout = sys.stderr  # one buffer, so that lines keep their order
    faulthandler.enable(all_threads=False)
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)

    inbox: SimpleQueue[bytes] = SimpleQueue()

    def announce(checkpoint: Checkpoint) -> None:
        sink.write(orders.frame(Answer(saved=checkpoint)))
        sink.flush()
        inbox.get()

    worker, decoder = Worker(home, announce), msgpack.Decoder(Order)
    threading.Thread(target=_listen, args=(source, inbox), daemon=True).start()
    if sys.argv[1:]:
        _cap_memory(int(sys.argv[1]))
    printed = sys.stderr
    while True:
        watch_file_size()
        answer = worker.answer(decoder.decode(inbox.get()))
        with suppress(OSError, ValueError):  # the disk is full, or the task closed it
            printed.flush()
        sink.write(orders.frame(answer))
        sink.flush()


if __name__ == "__main__":
    main()
