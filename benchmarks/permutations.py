"""Times the imaging-genetics example on two trusted slots, beside nilearn's `permuted_ols`.

bitdew's time runs from submission to the table of p-values, on a grid that is up and has built the
job's libraries. nilearn's is the call alone, on arrays in memory and with warm workers, in each way
of using two cores. It runs in a loopback-only namespace, which needs root.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
from bed_reader import open_bed

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
sys.path.insert(0, str(ROOT / "examples" / "imaging_genetics"))

from cohort import Cohort, read_confounds  # noqa: E402
from study import permutation_test  # noqa: E402

from bitdew import Grid  # noqa: E402

CORES = 2
FILES = "genotypes.bed", "images.nii.gz", "mask.nii.gz", "confounds.csv"

Test = Callable[[int], float]  # runs so many permutations, and gives the largest |t|


def timed(test: Test, permutations: int) -> tuple[float, float]:
    test(2 * CORES)
    began = time.perf_counter()
    largest = test(permutations)
    return time.perf_counter() - began, largest


def ours(grid: Grid, cohort: Cohort, permutations: int) -> float:
    hits, _ = permutation_test(grid, cohort, permutations, certify="trusted", progress=False)
    return float(hits.t.abs().max())


def peer(cohort: Cohort, confounds: Path, jobs: int) -> Test:
    from nilearn.mass_univariate import permuted_ols

    with open_bed(cohort.bed) as bed:
        calls, ids = bed.read(dtype="float64"), bed.iid
    dosages = np.where(np.isnan(calls), np.nanmean(calls, axis=0), calls)
    voxels = nibabel.load(cohort.images).get_fdata()[tuple(cohort.voxels.T)].T
    table = read_confounds(confounds, ids).to_numpy(float)
    test = partial(permuted_ols, dosages[:, dosages.std(axis=0) > 0], voxels, table, n_jobs=jobs)
    return lambda count: float(np.abs(test(n_perm=count, random_state=0, verbose=0)["t"]).max())


def peer_in_isolation(options: argparse.Namespace, jobs: int) -> tuple[float, float]:
    threads = (f"{name}_NUM_THREADS={CORES // jobs}" for name in ("OMP", "OPENBLAS", "MKL"))
    command = [options.yardstick / "isolated.sh", "env", f"PYTHONPATH={ROOT}", *threads]
    command += [sys.executable, __file__, *sys.argv[1:], f"--peer={jobs}"]
    seconds, largest = json.loads(subprocess.check_output(command))
    return seconds, largest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohort", type=Path, default=SHARED / "data" / "cohort")
    parser.add_argument("--yardstick", type=Path, default=SHARED / "yardstick")
    parser.add_argument("--permutations", type=int, default=1000)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--peer", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    paths = [options.cohort / name for name in FILES]
    cohort = Cohort(*paths)
    if options.peer:
        print(json.dumps(timed(peer(cohort, paths[-1], options.peer), options.permutations)))
        return
    times, scores = defaultdict(list), []
    with Grid.local(slots=CORES) as grid:
        runs = {"bitdew": partial(timed, partial(ours, grid, cohort), options.permutations)}
        for jobs in CORES, 1:
            name = f"nilearn, n_jobs={jobs}, BLAS threads {CORES // jobs}"
            runs[name] = partial(peer_in_isolation, options, jobs)
        for name, run in list(runs.items()) * options.repeat:
            seconds, largest = run()
            times[name].append(seconds)
            scores.append(largest)
            print(f"{name}: {seconds:.2f} s", file=sys.stderr)
    if np.ptp(scores) > 1e-8:
        sys.exit("the t-scores differ")
    print(f"{os.cpu_count()} cores, median of {options.repeat}")
    medians = {name: statistics.median(each) for name, each in times.items()}
    for name, seconds in medians.items():
        print(f"{name:35}{seconds:6.2f} s   {seconds / medians['bitdew']:.2f}x")


if __name__ == "__main__":
    main()
