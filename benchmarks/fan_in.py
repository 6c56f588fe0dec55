"""Sweeps the fan-in of a job whose maps each emit one large array, all under one key.

The grid is a master and three sandboxed volunteers on this machine, with voting.
"""

import argparse
import contextlib
import io
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from bitdew import Grid, Job, task
from bitdew.client import planning
from bitdew.combiners import array_sum
from support.cluster import Cluster

VOLUNTEERS = 3
_salts = itertools.count()  # no run may find the data of an earlier one in place


def one_array(number: int) -> Iterator[tuple[str, np.ndarray]]:
    yield "total", np.arange(task.params["length"], dtype=float) + task.params["first"] + number


def measure(grid: Grid, job: Job, maps: int, length: int) -> tuple[float, int]:
    """The seconds from submission to the checked result, and the number of tasks."""
    first = next(_salts) * maps
    began = time.perf_counter()
    handle = grid.submit(
        job, range(maps), chunk_records=1, params={"length": length, "first": first}
    )
    [(_, total)] = result = handle.result(progress=False)
    seconds = time.perf_counter() - began
    if not np.array_equal(total, maps * np.arange(length) + sum(range(first, first + maps))):
        sys.exit("the sum is wrong")
    handle.forget()
    return seconds, result.status.tasks


@contextlib.contextmanager
def voting_grid() -> Iterator[Grid]:
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder))
        cluster.sandbox, os.environ["BITDEW_HOME"] = True, str(cluster.home)
        try:
            cluster.serve()
            for number in range(VOLUNTEERS):
                cluster.volunteer(f"owner{number}")
            yield cluster.grid
        finally:
            with contextlib.redirect_stdout(io.StringIO()):
                cluster.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fan_ins", nargs="*", type=int, default=[2, 4, 8, 16, 32, 64, 256])
    parser.add_argument("--maps", type=int, default=256)
    parser.add_argument("--mebibytes", type=float, default=2, help="of each array")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--partitions", type=int, nargs="*", default=[], help="to try as well")
    options = parser.parse_args()
    length = int(options.mebibytes * (1 << 20)) // 8
    settings = {"automatic": {}} | {f"fan_in={n}": {"fan_in": n} for n in options.fan_ins}
    settings |= {f"partitions={n}": {"partitions": n} for n in options.partitions}
    times, tasks = defaultdict(list), {}
    with voting_grid() as grid:
        measure(grid, Job(one_array, combine=array_sum), 32, length)
        for turn in range(options.repeat):
            for name in list(settings)[:: -1 if turn % 2 else 1]:
                job = Job(one_array, combine=array_sum, **settings[name])
                seconds, tasks[name] = measure(grid, job, options.maps, length)
                times[name].append(seconds)
                print(f"{name}: {seconds:.2f} s", file=sys.stderr)
    medians = {name: statistics.median(each) for name, each in times.items()}
    best = min(seconds for name, seconds in medians.items() if "partitions" not in name)
    plan = planning.make_plan(Job(one_array, combine=array_sum), options.maps, 0, VOLUNTEERS)
    print(f"{os.cpu_count()} cores, median of {options.repeat}; automatic is {plan}")
    print("| Setting | Tasks | Seconds | Range | Over the best fan-in |")
    for name, seconds in medians.items():
        spread = f"{min(times[name]):.2f} to {max(times[name]):.2f}"
        print(f"| {name} | {tasks[name]} | {seconds:.2f} | {spread} | {seconds / best:.2f} |")


if __name__ == "__main__":
    main()
