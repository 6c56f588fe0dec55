"""One run of a command: fed by one thread, its standard error read by another."""

import errno
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO, cast

from bitdew import limits
from bitdew.errors import BitdewError, printable
from bitdew.jobs.context import task
from bitdew.jobs.cutting import Cutter
from certify.receipts import MAX_COUNTERS

_TEXT_BYTES = 256 * limits.KIB
_LAST_WORDS_BYTES = 4 * limits.KIB
_NOT_RUNNABLE = (errno.ENOENT, errno.EACCES, errno.ENOEXEC)
_SHELL_FOUND_NONE = (126, 127)
_SEND_IT = "; one of your own needs -file"
_SIGNALLED = 128  # a shell adds the number of its child's signal to this
_COUNTER = re.compile(rb"reporter:counter:\s*([^,]*,[^,]*),([+-]?\d{1,19})\s*")
# A shell's pipeline ends well even if a program in its middle dies. So these count whatever the
# exit code, but only as a line's beginning: a command may also log records that hold such words.
_LACKS = re.compile(
    r"\S+: (line )?\d+: \S+: (command )?not found$|\S*env: \S+: No such file or directory$"
    r"|\S+: (line \d+: )?\S+: (\S+: bad interpreter|cannot execute: required file not found)"
    r"|\S+: (error while loading shared libraries: |\S+: version \S+ not found)"
    r"|(ModuleNotFound|Import)Error: |Can't locate \S+ in @INC|Error: Cannot find module "
    r"|(Error .*| +)there is no package called|\S+:\d+:in .*\(LoadError\)$"
    r"|(sort|tee|cat|OSError): .*(No space left on device|Disk quota exceeded)"
)
_STARVED = re.compile(
    r"[\w.]*MemoryError\b|Out of memory(!| in perl)|Error: cannot allocate "
    r"|(sort|[gm]?awk): .*(memory exhausted|out of memory|[Cc]annot allocate)"
    r"|Killed$|\S+: line \d+: +\d+ Killed | +what\(\): +std::bad_alloc"
)
# These count anywhere in the last words of a command that has failed.
_NO_DISK = re.compile(r"No space left on device|Disk quota exceeded")
_NO_MEMORY = re.compile(
    r"MemoryError|bad_alloc|cannot allocate memory|out of memory|memory exhausted", re.IGNORECASE
)


class Unfit(BitdewError, ImportError):
    """As with a missing package, the host steps aside and another is tried."""


class Starved(BitdewError, MemoryError):
    pass


class Command:
    def __init__(self, role: str, words: Sequence[str], *, exit_fails: bool) -> None:
        self._title = f"the {role} `{shlex.join(words)}`"
        self._words = words
        self._exit_fails = exit_fails

    def run(
        self, texts: Iterator[bytes], folder: Path, env: dict[str, str], subject: str
    ) -> Iterator[bytes]:
        """Its output in whole lines, cut at places that do not depend on timing."""
        process = self._start(folder, env)
        assert process.stdin and process.stdout and process.stderr
        remarks = _Remarks()
        try:
            feeder = _Helper(partial(_feed, process.stdin, texts), process)
            listener = _Helper(partial(remarks.read, process.stderr), process)
            yield from self._lines(cast(BinaryIO, process.stdout))
            status = process.wait()
        finally:
            process.kill()
            process.stdout.close()
            process.wait()
        feeder.finish()
        listener.finish()
        self._judge(status, remarks, subject)
        for name, amount in remarks.counters.items():
            task.count(name, amount)

    def _start(self, folder: Path, env: dict[str, str]) -> "subprocess.Popen[bytes]":
        name, pipe = self._words[0], subprocess.PIPE
        shipped = folder / name
        program = str(shipped) if shipped.is_file() else shutil.which(name, path=env.get("PATH"))
        if program is None:
            raise Unfit(f"{self._title} cannot start: there is no program {name}{_SEND_IT}")
        try:
            argv = [program, *self._words[1:]]
            return subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, env=env)
        except OSError as error:
            if error.errno not in _NOT_RUNNABLE:
                raise
            why = "its interpreter is missing" if error.errno == errno.ENOENT else error.strerror
            raise Unfit(f"{self._title} cannot start: {why}") from None

    def _lines(self, output: BinaryIO) -> Iterator[bytes]:
        try:
            yield from iter(partial(Cutter(output, "").take, _TEXT_BYTES), b"")
        except BitdewError:
            most = limits.RECORD_BYTES // limits.MIB
            raise BitdewError(f"{self._title} printed a line of more than {most} MiB") from None

    def _judge(self, status: int, remarks: "_Remarks", subject: str) -> None:
        """What depends on the host must not be voted on: its owner would lose."""
        if remarks.lacking:
            raise Unfit(f"{self._title} cannot run here: {remarks.lacking}")
        if remarks.starving:
            raise Starved(f"{self._title} ran out of memory: {remarks.starving}")
        if not status:
            return
        how = f"exited with {status}"
        if status < 0:
            how = f"was killed by a signal ({signal.strsignal(-status)})"
        words = remarks.last_words.decode(errors="replace").rstrip()
        message = f"{self._title} {how} on {subject}\n{words}".rstrip()
        if sys.platform != "win32":
            signals = {-status, status - _SIGNALLED}
            if signal.SIGKILL in signals:
                raise Starved(message)
            if signals & {signal.SIGXFSZ, signal.SIGILL}:  # a full disk, or an older CPU
                raise Unfit(message)
        if _NO_MEMORY.search(words):
            raise Starved(message)
        if status in _SHELL_FOUND_NONE or _NO_DISK.search(words):
            raise Unfit(message)
        if self._exit_fails:
            raise BitdewError(message)


class _Helper(threading.Thread):
    """If it fails, it ends the process, which would otherwise wait for it for ever."""

    def __init__(self, work: Callable[[], None], process: "subprocess.Popen[bytes]") -> None:
        super().__init__(daemon=True)
        self._work, self._process = work, process
        self._error: BaseException | None = None
        self.start()

    def run(self) -> None:
        try:
            self._work()
        except BaseException as error:
            self._error = error
            self._process.kill()

    def finish(self) -> None:
        self.join()
        if self._error:
            raise self._error


def _feed(pipe: IO[bytes], texts: Iterator[bytes]) -> None:
    """A command may stop reading early, as `head` does."""
    try:
        for text in texts:
            try:
                pipe.write(text)
            except OSError:  # a broken pipe, which Windows calls an invalid argument
                return
    finally:
        with suppress(OSError):
            pipe.close()


class _Remarks:
    """What a command says on standard error: counters, and lines for the task's log."""

    def __init__(self) -> None:
        self.counters = Counter[str]()
        self.last_words = b""
        self.lacking = self.starving = ""

    def read(self, pipe: IO[bytes]) -> None:
        with pipe:
            while line := pipe.readline(_LAST_WORDS_BYTES):
                if counter := _COUNTER.fullmatch(line):
                    name = counter[1].decode(errors="replace")
                    if len(self.counters) <= MAX_COUNTERS:  # with one more, the task fails
                        self.counters[name] += int(counter[2])
                elif not line.startswith(b"reporter:status:"):
                    text = line.decode(errors="replace")
                    sys.stderr.write(printable(text))
                    self.last_words = (self.last_words + line)[-_LAST_WORDS_BYTES:]
                    if _LACKS.match(text.rstrip()):
                        self.lacking = text.strip()
                    elif _STARVED.match(text.rstrip()):
                        self.starving = text.strip()
