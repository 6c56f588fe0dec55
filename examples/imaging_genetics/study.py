"""Links SNPs to voxels by a permutation test, with family-wise error control over all pairs.

Writes hits.tsv, null.tsv and study.png into a new folder.
"""

import argparse
import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from cohort import Cohort
from matplotlib.figure import Figure
from nibabel.filebasedimages import ImageFileError

from bitdew import BitdewError, Grid

BLOCK = (256, 1024, 125)  # SNPs, voxels and permutations of one record: its products fit a cache
MAX_MAPS = 10_000
ALPHA = 0.05


def permutation_test(grid, cohort, permutations=1000, orders=None, seed=0, top=100, **options):
    """The `top` strongest pairs, and each permutation's largest |t| over all pairs."""
    if orders:
        given = np.load(orders)
        every = np.arange(len(cohort.subjects))
        if (
            given.dtype.kind not in "iu"
            or given.shape[1:] != every.shape
            or (np.sort(given) != every).any()
        ):
            raise ValueError(f"each row of {orders} must be an order of 0 to {every[-1]}")
        permutations = len(given)
    if permutations < 1:
        raise ValueError("a test needs at least one permutation")
    sizes = len(cohort.snps), len(cohort.voxels), permutations
    starts = [[*range(0, size, step), size] for size, step in zip(sizes, BLOCK, strict=True)]
    records = math.prod(len(axis) - 1 for axis in starts)
    files = {"bed": cohort.bed, "images": cohort.images, "mask": cohort.mask, "orders": orders}
    params = {role: path and Path(path).name for role, path in files.items()}
    params |= {"subjects": cohort.subjects, "confounds": cohort.confounds, "starts": starts}
    params |= {"bed_shape": cohort.bed_shape, "seed": seed, "top": top}
    result = grid.run(
        Path(__file__).with_name("permute.py"),
        range(records),
        files=filter(None, files.values()),
        params=params,
        chunk_records=math.ceil(records / MAX_MAPS),
        **options,
    )
    for what, count in result.counters.items():
        print(f"{what}: {count}", file=sys.stderr)
    [(_, (null, pairs))] = result
    if not pairs:
        raise ValueError("no pair could be tested")
    hits = pd.DataFrame(pairs, columns=["t", "snp_index", "voxel_index"])
    hits = hits.join(cohort.snps, on="snp_index")
    hits[["i", "j", "k"]] = cohort.voxels[hits.voxel_index]
    as_large = len(null) - np.searchsorted(np.sort(null), hits.t.abs())
    return hits.assign(p_fwe=(1 + as_large) / (1 + len(null))), null


def plot(hits, null, snps):
    figure = Figure((9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(1, 3))
    left.hist(null, 30, orientation="horizontal", color="grey")
    left.set(xlabel="Permutations", ylabel="|t|", title="Largest by chance")
    colours = np.where(hits.p_fwe <= ALPHA, "tab:red", "grey")
    right.scatter(hits.snp_index, hits.t.abs(), 12, colours)
    right.set(xlabel="SNP", xlim=(0, snps), title=f"The {len(hits)} strongest pairs")
    for axes in left, right:
        axes.axhline(np.quantile(null, 1 - ALPHA), color="k", linestyle=":", label=f"p = {ALPHA}")
    right.legend(title="Family-wise")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("genotypes", help="a PLINK .bed file, with its .bim and .fam")
    parser.add_argument("images", help="a NIfTI file with a volume for each row of the .fam file")
    parser.add_argument("mask", help="a NIfTI volume: the voxels above 0 are tested")
    parser.add_argument("--confounds", help="a table with a column IID")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--permutations", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--orders", help="a .npy file with a permutation in each row, to use instead"
    )
    parser.add_argument("--top", type=int, default=100, help="how many pairs to list")
    parser.add_argument("--grid", action="store_true", help="use the grid you are logged in to")
    parser.add_argument("--certify", default="trusted", help="`vote` shows the data to volunteers")
    given = parser.parse_args()
    if given.output.exists():
        parser.error(f"{given.output} already exists")
    try:
        cohort = Cohort(given.genotypes, given.images, given.mask, given.confounds)
        with Grid() if given.grid else Grid.local() as grid:
            settings = given.permutations, given.orders, given.seed, given.top
            hits, null = permutation_test(grid, cohort, *settings, certify=given.certify)
    except (BitdewError, ImageFileError, OSError, ValueError) as error:
        sys.exit(str(error))
    given.output.mkdir(parents=True)
    hits.to_csv(given.output / "hits.tsv", sep="\t", index=False)
    maxima = pd.Series(null, name="max_abs_t").rename_axis("permutation")
    maxima.to_csv(given.output / "null.tsv", sep="\t")
    plot(hits, null, len(cohort.snps)).savefig(given.output / "study.png")
    significant = (hits.p_fwe <= ALPHA).sum()
    print(f"{significant} of the {len(hits)} strongest pairs have a family-wise p <= {ALPHA}")


if __name__ == "__main__":
    main()
