"""The permutation test against reference values, with its libraries installed from the index."""

import gzip
import importlib
import shutil

import numpy as np
import pytest

from support import EXAMPLES, shared_data
from support.cluster import one_line
from support.examples import is_picture, script

pytestmark = pytest.mark.full

bed_reader, nibabel, pd = map(pytest.importorskip, ("bed_reader", "nibabel", "pandas"))

NAMES = "genotypes.bed", "images.nii.gz", "mask.nii.gz", "confounds.csv"
IDS = np.array(["007", "b", "c"])


@pytest.fixture
def data():
    return shared_data("cohort")


@pytest.fixture
def cohort(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "imaging_genetics")
    return importlib.import_module("cohort")


def study(bed, images, mask, confounds, output, *options, check=True):
    arguments = bed, images, mask, "--confounds", confounds, "-o", output, *options
    return script("imaging_genetics/study.py", *arguments, "--grid", check=check)


def table(path):
    return pd.read_csv(path, sep="\t")


def check_against_reference(output, data, permutations):
    hits, expected = table(output / "hits.tsv"), table(data / "expected_top100.tsv")
    exact = ["snp", "snp_index", "voxel_index", "i", "j", "k"]
    assert hits[exact].equals(expected[exact])
    null = table(output / "null.tsv").max_abs_t
    for found, wanted in (hits.t, expected.t), (null, table(data / "expected_null.tsv").max_abs_t):
        np.testing.assert_allclose(found, wanted[: len(found)], rtol=0, atol=1e-8)
    assert len(null) == permutations
    return hits, expected


def test_the_reference_cohort_with_voting(pool, data, tmp_path):
    options = "--orders", data / "permutations.npy", "--certify", "vote"
    done = study(*(data / name for name in NAMES), tmp_path / "out", *options)
    hits, expected = check_against_reference(tmp_path / "out", data, 1000)
    np.testing.assert_allclose(hits.p_fwe, expected.p_fwe, rtol=0, atol=1e-8)
    assert "SNPs left out as constant: 1\n" in done.errors
    assert is_picture(tmp_path / "out" / "study.png")
    status = pool.grid.jobs()[-1]
    assert status.disputes == 0 and status.runs > status.tasks


def test_the_same_cohort_as_people_have_it_stays_on_trusted_hosts(pool, data, tmp_path):
    for name in "genotypes.bed", "genotypes.bim", "genotypes.fam", "images.nii.gz":
        shutil.copy(data / name, tmp_path / f"V1.2 {name.upper()}")
    (tmp_path / "mask.NII").write_bytes(gzip.decompress((data / "mask.nii.gz").read_bytes()))
    confounds = pd.read_csv(data / "confounds.csv").sample(frac=1, random_state=0)
    confounds = confounds.assign(sex=confounds.sex.map({1: "M", 2: "F"}), months=confounds.age * 12)
    confounds = confounds.rename(columns=str.upper).assign(site="Rennes")
    spelling = {"sep": ";", "decimal": ",", "encoding": "utf-8-sig", "lineterminator": "\r\n"}
    confounds.to_csv(tmp_path / "C.CSV.GZ", index=False, **spelling)
    np.save(tmp_path / "orders.npy", np.load(data / "permutations.npy")[:10])
    names = "V1.2 GENOTYPES", "V1.2 IMAGES.NII.GZ", "mask.NII", "C.CSV.GZ", "out"
    study(*(tmp_path / name for name in names), "--orders", tmp_path / "orders.npy")
    check_against_reference(tmp_path / "out", data, 10)
    assert pool.grid.jobs()[-1].certify == "trusted"


def least_squares_t(dosage, voxel, confounds):
    design = np.column_stack([dosage, confounds])
    beta, (squares,), rank, _ = np.linalg.lstsq(design, voxel)
    return beta[0] / np.sqrt(squares / (len(voxel) - rank) * np.linalg.inv(design.T @ design)[0, 0])


def test_a_made_up_cohort_with_gaps_agrees_with_least_squares(pool, tmp_path):
    made = script(
        "imaging_genetics/simulate.py", folder := tmp_path / "c", "--snps=40", "--width=7"
    )
    planted = {line.split("\t")[0] for line in made.stdout.decode().splitlines()}
    bed, images, mask, confounds = (folder / name for name in NAMES)
    rows = pd.read_csv(confounds)
    rows.loc[5, "age"] = np.nan
    rows.drop(index=9).to_csv(confounds, index=False)
    volumes = nibabel.load(images).get_fdata(dtype="f4").copy()
    volumes[3, 3, 0], volumes[3, 3, 6, 20] = 1.1, np.nan
    nibabel.save(nibabel.Nifti1Image(volumes, np.eye(4)), images)

    done = study(bed, images, mask, confounds, tmp_path / "out", "--permutations=199", "--top=60")
    assert "lack of confounds: sub-0005, sub-0009\n" in done.errors
    assert "constant or not finite: 2\n" in done.errors
    hits, rows = table(tmp_path / "out" / "hits.tsv"), rows.drop(index=[5, 9])
    assert set(hits.snp[hits.p_fwe <= 0.005]) == planted
    calls = pd.DataFrame(bed_reader.open_bed(bed).read(dtype="float64")).loc[rows.index]
    design = np.column_stack([np.ones(len(rows)), rows.age, rows.sex == "M"])
    for hit in hits.itertuples():
        dosage = calls[hit.snp_index].fillna(calls[hit.snp_index].mean())
        voxel = volumes[hit.i, hit.j, hit.k, rows.index].astype(float)
        assert hit.t == pytest.approx(least_squares_t(dosage, voxel, design), abs=1e-8)


@pytest.mark.parametrize(
    "text",
    [
        "iid,age\n007,1.5\nb,20\nc,-3\n",
        "#FID\tIID\tAge\nf\tc\t-3\nf\tb\t20\nf\tx\t9\nf\t007\t1.5\n",
        "FID IID   age\n0 007   1.5\n0 b      20\n0 c      -3\n",
        'participant_id; age ;\n"b";20;\n007 ; 1,5;\n;;\nc;-3;\n',
    ],
)
def test_confounds_are_matched_by_id_however_they_are_typed(cohort, tmp_path, text):
    (tmp_path / "table").write_text(text)
    assert cohort.read_confounds(tmp_path / "table", IDS).to_dict("list") == {"age": [1.5, 20, -3]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("iid,age\n007,1\nb,4o\nc,3\n", "b has '4o', which is not a plain number"),
        ("iid;volume\n007;1,234\nb;999\nc;3\n", "007 has '1,234'"),
        ("iid,age\n007,1\nb,2\nb,3\n", "the subject b is there twice"),
        ("iid,age\nx,1\n", "none of the .fam file's subjects"),
        ("007,1\nb,2\nc,3\n", "headings, with IID"),
        ("", "not a UTF-8 table"),
    ],
)
def test_confounds_that_are_in_doubt_are_refused(cohort, tmp_path, text, cause):
    (tmp_path / "table").write_text(text)
    with pytest.raises(ValueError, match=cause):
        cohort.read_confounds(tmp_path / "table", IDS)


def test_files_that_do_not_belong_together_are_refused_before_any_work(cohort, data, tmp_path):
    bed, images, mask, confounds = (data / name for name in NAMES)
    original = nibabel.load(mask)
    flipped = nibabel.Nifti1Image(original.get_fdata(), original.affine * [-1, 1, 1, 1])
    nibabel.save(flipped, tmp_path / "flipped.nii")
    with pytest.raises(ValueError, match="is not on the grid of"):
        cohort.Cohort(bed, images, tmp_path / "flipped.nii")
    assert "not one volume for each" in one_line(
        study(bed, mask, images, confounds, tmp_path / "out", check=False)
    )
    for ending in ".bim", ".fam":
        shutil.copy(bed.with_suffix(ending), tmp_path)
    (tmp_path / bed.name).write_bytes(bed.read_bytes()[:-50])
    with pytest.raises(ValueError, match="Ill-formed BED file"):
        cohort.Cohort(tmp_path / bed.name, images, mask)
