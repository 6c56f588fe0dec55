"""One real master under a crowd of volunteers, with voting: its rate, memory, answers, restart."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import psutil
import volunteers

from bitdew import BitdewError, Grid, Job
from bitdew.wire.api import PoolStatus

PATIENCE_SECONDS = 600


def seconds_until(condition: Callable[[], bool]) -> float:
    began = time.monotonic()
    while time.monotonic() < began + PATIENCE_SECONDS:
        try:
            if condition():
                return time.monotonic() - began
        except BitdewError:  # the master is not up yet
            pass
        time.sleep(0.25)
    raise TimeoutError


def start(stack: ExitStack, *arguments: object) -> psutil.Popen:
    process = psutil.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.DEVNULL)
    stack.enter_context(process)
    stack.callback(lambda: process.poll() is None and process.kill())
    return process


def online() -> int:
    with Grid() as grid:
        return grid.api.call("GET", "/pool", PoolStatus).slots


def run_job(master: psutil.Process, tasks: int) -> None:
    """The rate is that between a fifth and four fifths of the job."""
    handle = Grid().submit(Job(lambda number: None), range(tasks), chunk_records=1)
    marks, answers, memory = [], [], 0
    while True:
        asked = time.monotonic()
        status = handle.status()
        answers.append(time.monotonic() - asked)
        memory = max(memory, master.memory_info().rss)
        if status.state != "running":
            break
        if tasks / 5 <= status.certified <= 4 * tasks / 5:
            marks.append((time.monotonic(), status.certified, sum(master.cpu_times()[:2])))
        time.sleep(0.2)
    seconds, certified, cpu = (
        last - first for first, last in zip(marks[0], marks[-1], strict=True)
    )
    print(f"job {status.state} in {status.seconds:.1f} s, {status.runs / tasks:.2f} runs a task")
    print(f"{certified / seconds:,.0f} certified tasks a second")
    print(f"{1e6 * cpu / certified:.0f} us of the master's CPU for each; {memory / 1e6:.0f} MB")
    median, worst = 1000 * statistics.median(answers), 1000 * max(answers)
    print(f"status in {median:.0f} ms (median), {worst:.0f} ms (worst)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--tasks", type=int, default=60_000)
    parser.add_argument("--task-seconds", type=float, default=2.0)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()), "master")
        os.environ["BITDEW_HOME"] = str(home)
        volunteers.enrol(home, options.hosts)
        serve = "-m", "master", "serve", "--slots=0", "--listen"
        master = start(stack, *serve, "127.0.0.1:0")
        seconds_until(lambda: online() == 0)
        address = Grid().login.address
        start(stack, volunteers.__file__, home, options.hosts, options.task_seconds)
        seconds_until(lambda: online() == options.hosts)
        print(
            f"{options.hosts:,} hosts online; {master.memory_info().rss / 1e6:.0f} MB", flush=True
        )
        run_job(master, options.tasks)
        master.kill()
        master.wait()
        start(stack, *serve, address)
        print(f"all back {seconds_until(lambda: online() == options.hosts):.0f} s after a restart")


if __name__ == "__main__":
    main()
