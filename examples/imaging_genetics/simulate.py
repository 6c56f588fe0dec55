"""Makes up a cohort in a new folder, with three links between a SNP and a spot in the brain."""

import argparse
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from bed_reader import to_bed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--subjects", type=int, default=200)
parser.add_argument("--snps", type=int, default=500)
parser.add_argument("--width", type=int, default=17, help="of a volume, in voxels")
parser.add_argument("--seed", type=int, default=0)
given = parser.parse_args()
if given.folder.exists():
    parser.error(f"{given.folder} already exists")
given.folder.mkdir(parents=True)

random = np.random.default_rng(given.seed)
ids = [f"sub-{number:04}" for number in range(given.subjects)]
names = [f"snp{number}" for number in range(given.snps)]
age, sex = random.uniform(20, 80, len(ids)).round(1), random.choice(["F", "M"], len(ids))
dosages = random.binomial(2, random.uniform(0.2, 0.5, len(names)), (len(ids), len(names)))

places = np.moveaxis(np.indices([given.width] * 3), 0, -1)
mask = np.linalg.norm(places - (given.width - 1) / 2, axis=-1) <= given.width / 2
images = random.normal(size=(*mask.shape, len(ids))) - 0.02 * age + 0.3 * (sex == "M")
for snp in random.choice(len(names), 3, replace=False):
    centre = random.choice(places[mask])
    spot = np.exp(-((places - centre) ** 2).sum(axis=-1) / 3)
    images += 1.2 * spot[..., None] * dosages[:, snp]
    print(names[snp], *centre, sep="\t")

calls = np.where(random.random(dosages.shape) < 0.005, np.nan, dosages)
to_bed(given.folder / "genotypes.bed", calls, {"iid": ids, "sid": names})
for name, array in ("images", images.astype("f4")), ("mask", mask.astype("u1")):
    nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), given.folder / f"{name}.nii.gz")
confounds = pd.DataFrame({"iid": ids, "age": age, "sex": sex})
confounds.to_csv(given.folder / "confounds.csv", index=False)
