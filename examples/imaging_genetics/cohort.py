"""Reads and checks a cohort on the submitter's machine, so that a mistake shows at once."""

import csv
import sys
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from bed_reader import open_bed

ID_HEADINGS = ("iid", "participant_id")


class Cohort:
    def __init__(self, genotypes, images, mask, confounds=None):
        self.bed, bim, fam = (plink_file(Path(genotypes), end) for end in (".bed", ".bim", ".fam"))
        self.images, self.mask = Path(images), Path(mask)
        with open_bed(self.bed, fam_location=fam, bim_location=bim) as bed:
            ids, self.bed_shape = bed.iid, bed.shape
            columns = {"snp": bed.sid, "chromosome": bed.chromosome, "position": bed.bp_position}
            self.snps = pd.DataFrame(columns)
            bed.read(np.s_[:, -1:])  # fails if the three files are not of one size

        volumes, inside = nibabel.load(images), nibabel.load(mask)
        if volumes.shape[3:] != (len(ids),):
            raise ValueError(f"{images} is {volumes.shape}, not one volume for each row of {fam}")
        if inside.shape != volumes.shape[:3] or not np.allclose(
            inside.affine, volumes.affine, atol=1e-3
        ):
            raise ValueError(f"{mask} is not on the grid of {images}: resample it")
        self.voxels = np.argwhere(np.asarray(inside.dataobj) > 0)
        if not len(self.voxels):
            raise ValueError(f"{mask} has no voxel above 0")

        table = read_confounds(confounds, ids) if confounds else pd.DataFrame(index=ids)
        complete = table.notna().all(axis=1).to_numpy()
        if not complete.all():
            print(f"left out for lack of confounds: {', '.join(ids[~complete])}", file=sys.stderr)
        self.subjects = np.flatnonzero(complete)
        self.confounds = orthonormal(table[complete])


def plink_file(given, ending):
    """`given` is any of the three files, or their common prefix."""
    prefix = given.stem if given.suffix.lower() in (".bed", ".bim", ".fam") else given.name
    for path in sorted(given.parent.iterdir()):
        if path.stem == prefix and path.suffix.lower() == ending:
            return path
    raise ValueError(f"there is no {given.with_name(prefix + ending)}")


def read_confounds(path, ids):
    """A row for each of `ids`, in their order. A column is all numbers, or all labels."""
    try:
        table = pd.read_csv(
            path, sep=None, engine="python", dtype=str, skipinitialspace=True, encoding="utf-8-sig"
        )
    except (csv.Error, EOFError, ValueError) as error:
        raise ValueError(f"{path} is not a UTF-8 table with its headings first: {error}") from None
    table = table.dropna(how="all").rename(columns=lambda name: name.strip().lstrip("#").lower())
    table = table.dropna(how="all", axis=1).apply(lambda column: column.str.strip())
    heading = next((name for name in ID_HEADINGS if name in table), None)
    if not heading:
        raise ValueError(f"{path}: the first line must hold the headings, with IID among them")
    table = table.set_index(heading).drop(columns="fid", errors="ignore")
    table = table[table.index.isin(ids)]
    for names in table.index, pd.Index(ids):
        if names.has_duplicates:
            raise ValueError(f"{path}: the subject {names[names.duplicated()][0]} is there twice")
    if not len(table):
        raise ValueError(f"{path} has none of the .fam file's subjects, such as {ids[0]}")
    table = table.mask(table.isin(["", "-9"]))  # -9 is PLINK's mark of a missing value
    for name, column in table.items():
        if column.str.match(r"[-+.,\d]", na=False).any():
            table[name] = numbers(column.dropna(), f"{path}, column {name}")
    return table.reindex(ids)


def numbers(column, where):
    # Commas are decimal ones if no value has a point, and not all could mark thousands.
    commas = column[column.str.contains(",")]
    if not column.str.contains(r"\.").any() and not commas.str.contains(r",\d{3}$").all():
        column = column.str.replace(",", ".")
    values = pd.to_numeric(column, errors="coerce").astype(float)
    for subject, text in column[~np.isfinite(values)].items():
        raise ValueError(f"{where}: {subject} has {text!r}, which is not a plain number")
    return values


def orthonormal(table):
    """A basis of the intercept and the confounds, whatever their units and however redundant."""
    design = pd.get_dummies(table.assign(_intercept=1)).to_numpy(float)
    lengths = np.linalg.norm(design, axis=0)
    basis, weights, _ = np.linalg.svd(design / np.where(lengths, lengths, 1), full_matrices=False)
    basis = basis[:, weights > 1e-10]
    if len(basis) < basis.shape[1] + 2:
        raise ValueError(f"{len(basis)} subjects are too few for the confounds {list(table)}")
    return basis
