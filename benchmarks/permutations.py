"""Times the imaging-genetics example on two trusted slots, beside nilearn's `permuted_ols`.

bitdew's time runs from submission to the table of p-values, on a grid that is already up. nilearn's
is the call alone, on arrays already in memory and with warm workers, in its best setting.
"""

import argparse
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import joblib
import nibabel
import numpy as np
from bed_reader import open_bed
from nilearn.mass_univariate import permuted_ols
from threadpoolctl import threadpool_limits

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "examples" / "imaging_genetics"))

from cohort import Cohort, read_confounds  # noqa: E402
from study import permutation_test  # noqa: E402

from bitdew import Grid  # noqa: E402

CORES = 2
PEER_SETTINGS = ((CORES, 1), (1, CORES))  # n_jobs, and BLAS threads in each

Test = Callable[[int], float]  # runs so many permutations, and gives the largest |t|


def ours(grid: Grid, cohort: Cohort, permutations: int) -> float:
    hits, _ = permutation_test(grid, cohort, permutations, certify="trusted", progress=False)
    return float(hits.t.abs().max())


def peer(arrays: tuple[np.ndarray, ...], jobs: int, threads: int, permutations: int) -> float:
    with threadpool_limits(threads), joblib.parallel_config("loky", inner_max_num_threads=threads):
        found = permuted_ols(*arrays, n_perm=permutations, random_state=0, n_jobs=jobs, verbose=0)
    return float(np.abs(found["t"]).max())


def arrays_for_peer(cohort: Cohort, confounds: Path) -> tuple[np.ndarray, ...]:
    with open_bed(cohort.bed) as bed:
        calls, ids = bed.read(dtype="float64"), bed.iid
    dosages = np.where(np.isnan(calls), np.nanmean(calls, axis=0), calls)
    voxels = nibabel.load(cohort.images).get_fdata()[tuple(cohort.voxels.T)].T
    table = read_confounds(confounds, ids).to_numpy(float)
    return dosages[:, dosages.std(axis=0) > 0], voxels, table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohort", type=Path, default=ROOT.parent / "shared" / "data" / "cohort")
    parser.add_argument("--permutations", type=int, default=1000)
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    names = "genotypes.bed", "images.nii.gz", "mask.nii.gz", "confounds.csv"
    paths = [options.cohort / name for name in names]
    cohort = Cohort(*paths)
    arrays = arrays_for_peer(cohort, paths[-1])
    times = defaultdict(list)
    with Grid.local(slots=CORES) as grid:
        tests: dict[str, Test] = {"bitdew": partial(ours, grid, cohort)}
        for jobs, threads in PEER_SETTINGS:
            tests[f"nilearn, n_jobs={jobs}, {threads} BLAS"] = partial(peer, arrays, jobs, threads)
        if np.ptp([test(2 * CORES) for test in tests.values()]) > 1e-8:
            sys.exit("the t-scores differ")
        for _ in range(options.repeat):
            for name, test in tests.items():
                began = time.perf_counter()
                test(options.permutations)
                times[name].append(time.perf_counter() - began)
                print(f"{name}: {times[name][-1]:.2f} s", file=sys.stderr)
    print(f"{os.cpu_count()} cores, median of {options.repeat}")
    medians = {name: statistics.median(each) for name, each in times.items()}
    for name, seconds in medians.items():
        print(f"{name:28}{seconds:6.2f} s   {seconds / medians['bitdew']:.2f}x")


if __name__ == "__main__":
    main()
