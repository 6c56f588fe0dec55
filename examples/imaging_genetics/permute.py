# /// script
# dependencies = ["bed-reader>=1.0", "nibabel>=5", "numpy"]
# ///
"""The job of study.py: voxel ~ dosage + confounds, for every SNP, voxel and permutation.

A record is a block of SNPs, a block of voxels and a batch of permutations. It yields only each
permutation's largest |t|, or for the unpermuted data its strongest pairs, all under one key.
"""

import nibabel
import numpy as np
from bed_reader import open_bed

import bitdew
from bitdew import Job, task
from bitdew.combiners import array_max, fields, top_k

study = task.params
SUBJECTS = study["subjects"]  # their rows in the .fam file, and their volumes
CONFOUNDS = study["confounds"]  # orthonormal columns, which span the intercept too
FREEDOM = len(SUBJECTS) - CONFOUNDS.shape[1] - 1
DECIMALS = 9  # pairs that tie, as SNPs in full linkage do, must not be ranked by rounding noise


@bitdew.cached
def images():
    """Voxels by subjects, read a volume at a time."""
    mask = np.asarray(nibabel.load(study["mask"]).dataobj) > 0
    volumes = nibabel.load(study["images"], keep_file_open=True).dataobj
    return np.stack([volumes[..., subject][mask] for subject in SUBJECTS], axis=1)


@bitdew.cached
def given_orders():
    return np.load(study["orders"])


def order(permutation):
    if study["orders"]:
        return given_orders()[permutation]
    return np.random.default_rng([study["seed"], permutation]).permutation(len(SUBJECTS))


def dosages(snps):
    """SNPs by subjects. A missing call takes its SNP's mean."""
    with open_bed(study["bed"], *study["bed_shape"], num_threads=1) as bed:
        calls = bed.read(np.s_[SUBJECTS, snps], "float64").T
    missing = np.isnan(calls)
    means = np.nansum(calls, axis=1) / np.maximum(1, (~missing).sum(axis=1))
    return np.where(missing, means[:, None], calls)


def residuals(rows):
    """Each row less the confounds, at length 1; all zero if it does not vary or is not finite."""
    rows = np.where(np.isfinite(rows).all(axis=1, keepdims=True), rows, 0).astype(float)
    left = rows - rows @ CONFOUNDS @ CONFOUNDS.T
    length = np.linalg.norm(left, axis=1, keepdims=True)
    varies = length > 1e-10 * np.linalg.norm(rows, axis=1, keepdims=True)
    return left / np.where(varies, length, np.inf)


def t_score(correlation):
    return correlation * np.sqrt(FREEDOM / np.maximum(1 - correlation**2, 1e-15))


def null_maxima(x, y, permutations):
    """|t| grows with the partial correlation, so only the largest of those is converted.

    Single precision, which is twice as fast, finds the voxels that may hold it.
    """
    rough_x, rough_y = x.astype("f4"), y.astype("f4")
    slack = len(SUBJECTS) * np.finfo("f4").eps  # bounds the error in a product of unit vectors
    for rows in map(order, permutations):
        spread = np.sqrt(np.maximum(1 - ((y @ CONFOUNDS[rows]) ** 2).sum(axis=1), 1e-15))
        products = rough_x[:, rows] @ rough_y.T
        rough = np.abs(products, out=products).max(axis=0)
        near = (rough + slack) / spread >= ((rough - slack) / spread).max()
        yield t_score((np.abs(x[:, rows] @ y[near].T) / spread[near]).max())


def strongest(t, first_snp, first_voxel):
    strength = np.abs(t).round(DECIMALS)
    bar = np.sort(strength, axis=None)[-study["top"] :][0]
    for snp, voxel in np.argwhere((strength >= bar) & (strength > 0)).tolist():
        yield float(t[snp, voxel]), first_snp + snp, first_voxel + voxel


def test(record):
    starts = study["starts"]  # of the blocks along each axis, and then its end
    place = np.unravel_index(record, [len(axis) - 1 for axis in starts])
    snps, voxels, batch = (slice(*axis[n : n + 2]) for axis, n in zip(starts, place, strict=True))
    x, y = residuals(dosages(snps)), residuals(images()[voxels])
    null, hits = np.zeros(starts[2][-1]), []
    null[batch] = list(null_maxima(x, y, range(len(null))[batch]))
    if batch.start == 0:
        hits = list(strongest(t_score(x @ y.T), snps.start, voxels.start))
        if voxels.start == 0:
            task.count("SNPs left out as constant", (~x.any(axis=1)).sum())
        if snps.start == 0:
            task.count("voxels left out as constant or not finite", (~y.any(axis=1)).sum())
    yield "study", (null, hits)


best = top_k(study["top"], key=lambda hit: round(abs(hit[0]), DECIMALS))
job = Job(map=test, combine=fields(array_max, best), partitions=1)
