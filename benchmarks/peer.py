"""bitdew's side of each yardstick workload. `compare.py` runs it."""

import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from functools import cached_property
from pathlib import Path
from typing import Any

import harness
import work

from bitdew import BitdewError, Grid, Job
from bitdew.client import homes
from bitdew.wire.api import Invited, InviteRequest
from bitdew.wire.credentials import Invite

BITDEW = [sys.executable, "-m", "master"]
AGENT = (
    'BITDEW_VOLUNTEER_HOME="$1" exec "$0" -m volunteer run --invite "$(cat "$1.invite")" '
    '--slots 1 --always --env "YARDSTICK_SLOWDOWN=$YARDSTICK_SLOWDOWN"'
)
# Set by `sandbox.py`, to "off" or "on". A private grid has no sandbox, so then a master is served.
SANDBOX = os.environ.get("BENCHMARK_SANDBOX")
CONFINEMENT = ["--no-sandbox"] if SANDBOX == "off" else []


def count_text(text: str) -> Iterable[tuple[str, int]]:
    return Counter(text.split()).items()


def add_up(counts: list[int]) -> int:
    return sum(counts)


def line_as_key(line: bytes) -> Iterator[tuple[bytes, None]]:
    yield line, None


def slow_blocks(number: int) -> Iterable[tuple[int, bytes]]:
    return enumerate(work.slow_map(number))


def digest_blocks(key: int, blocks: Iterator[bytes]) -> Iterator[tuple[int, str]]:
    yield key, work.digest(blocks)


class Bitdew(harness.Peer):
    """With --alt, the hosts are strangers, and every task is voted on."""

    def start_local(self) -> None:
        if SANDBOX:
            self.serve(harness.SLOTS)
        elif self.alt:
            self.grid = Grid.local(volunteers=harness.SLOTS)
        else:
            self.grid = Grid.local(harness.SLOTS)

    def serve(self, slots: int) -> None:
        os.environ["BITDEW_HOME"] = str(self.scratch / "master")
        subprocess.Popen(
            [*BITDEW, "serve", "--listen", "127.0.0.1:0", f"--slots={slots}", *CONFINEMENT]
        )
        for _ in range(600):
            try:
                self.grid = Grid()
                break
            except BitdewError:
                time.sleep(0.05)

    def start_coordinator(self) -> list[str]:
        self.serve(0)
        pin = homes.current_login().pin
        for number in range(100):
            request = InviteRequest(f"desk{number}", trusted=not self.alt)
            invited = self.grid.api.call("POST", "/invites", Invited, request)
            invite = Invite(invited.address, pin, invited.secret)
            (self.scratch / f"desk{number}.invite").write_text(str(invite))
        return ["sh", "-c", " ".join([AGENT, *CONFINEMENT]), sys.executable, "{dir}"]

    def worker_count(self) -> int:
        return sum(host.state == "online" for host in self.grid.hosts())

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterable[Any]:
        listed = list(items)
        job = Job(lambda number: [(number, function(listed[number]))])
        result = self.grid.run(job, range(len(listed)), chunk_records=1, progress=False)
        return (value for _, value in result)

    def wordcount_record(self, path: Path) -> dict[str, int]:
        combine = add_up if "BENCHMARK_OWN_COMBINER" in os.environ else sum
        return dict(self.grid.run(Job(work.pairs, combine=combine), path, progress=False))

    def wordcount_chunk(self, path: Path) -> dict[str, int]:
        return dict(self.grid.run(Job(count_text, combine=sum, read="text"), path, progress=False))

    def sort(self, path: Path, out: Path) -> None:
        job = Job(line_as_key, read="byte_lines", sort=True)
        self.grid.run(job, path, progress=False).save(out, "tsv")

    def hostile(self) -> Iterable[str]:
        job = Job(slow_blocks, reduce=digest_blocks)
        result = self.grid.run(job, range(work.MAP_TASKS), chunk_records=1, progress=False)
        print(f"backups: {result.status.backups / result.status.runs}", file=sys.stderr, flush=True)
        return [digest for _, digest in result]


class WithExecutor(Bitdew):
    """For single tasks. Other workloads warm up with a job, as they then run one."""

    @cached_property
    def executor(self) -> Executor:
        return self.grid.executor()

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterable[Any]:
        submitted = [self.executor.submit(function, item) for item in items]
        return (future.result() for future in submitted)


if __name__ == "__main__":
    harness.main(WithExecutor if sys.argv[1] == "tiny" else Bitdew)
