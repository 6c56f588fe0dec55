import sys
import tarfile

import pytest

from bitdew import BitdewError
from bitdew.client import shipping
from bitdew.data.names import DataChunk
from bitdew.environments import choosing
from support.wheels import make_wheel, serve_index

MINOR = sys.version_info.minor
NEWER, WINDOWS = (3, MINOR + 1), "win32 amd64"


def pin(tmp_path, *requirements, header=""):
    (job := tmp_path / "job.py").write_text(header)
    return shipping.pin(requirements, job)


def wheels(libraries, python, family):
    target = choosing.elsewhere(python, family)
    return [wheel.name for wheel in choosing.wheels_for(libraries.environment, target)]


def test_hosts_of_every_kind_get_the_same_version(tmp_path, shelf, index):
    make_wheel(shelf, "lens", "1.0", needs=["paint; sys_platform == 'win32'"])
    make_wheel(shelf, "lens", "2.0", python=f">=3.{MINOR + 1}")
    make_wheel(shelf, "paint", "1.0")
    libraries = pin(tmp_path, "lens")
    assert wheels(libraries, NEWER, "linux x86_64 avx2") == ["lens-1.0-py3-none-any.whl"]
    assert wheels(libraries, NEWER, WINDOWS)[1:] == ["paint-1.0-py3-none-any.whl"]


def test_a_host_that_would_need_another_version_is_left_out(tmp_path, shelf, index):
    for version in "1.0", "2.0":
        make_wheel(shelf, "lens", version)
    libraries = pin(tmp_path, "lens<2; sys_platform != 'win32'", "lens>=2; sys_platform == 'win32'")
    assert wheels(libraries, NEWER, "darwin arm64") == ["lens-1.0-py3-none-any.whl"]
    with pytest.raises(BitdewError, match=r"would need lens==2\.0, unlike the other hosts"):
        wheels(libraries, NEWER, WINDOWS)


def test_a_release_for_other_machines_only_is_passed_over(tmp_path, shelf, index):
    make_wheel(shelf, "lens", "1.0")
    make_wheel(shelf, "lens", "2.0", tag="py3-none-win_amd64")
    assert list(map(str, pin(tmp_path, "lens").environment.pins)) == ["lens==1.0"]


def test_only_the_wheels_that_the_pool_needs_are_carried(tmp_path, shelf, index):
    cp = f"cp3{MINOR + 1}"
    wanted = [f"{cp}-{cp}-manylinux2014_aarch64", "cp38-abi3-win_amd64", "py3-none-any"]
    others = [f"{cp}-{cp}-{p}" for p in ("manylinux_2_28_aarch64", "musllinux_1_1_aarch64")]
    others += [f"{cp}-{cp}t-manylinux1_aarch64", f"{cp}-{cp}-macosx_11_0_arm64"]
    for tag in wanted + others:
        make_wheel(shelf, "lens", "1.0", tag=tag)
    pool = [(NEWER, "linux aarch64"), (NEWER, WINDOWS), ((3, 10**9), "linux ("), (NEWER, "")]
    carried = pin(tmp_path, "lens").carry(pool, DataChunk.of)
    assert {piece.source for piece in carried.pieces} == {f"lens-1.0-{tag}.whl" for tag in wanted}
    assert len(carried.chunks) == 3


def test_nothing_is_built_from_source(tmp_path, shelf, index):
    (source := tmp_path / "lens-1.0").mkdir()
    (source / "setup.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with tarfile.open(shelf / "lens-1.0.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)
    with pytest.raises(BitdewError, match=r"cannot be met: .*no usable wheels"):
        pin(tmp_path, "lens")
    assert not (tmp_path / "ran").exists()


def test_what_is_impossible_is_said_in_one_line(tmp_path, shelf, index, monkeypatch):
    make_wheel(shelf, "msgspec", "0.1")
    with pytest.raises(BitdewError, match=r"cannot be met: .*msgspec>=.*unsatisfiable\.$"):
        pin(tmp_path, "msgspec==0.1")  # too old for bitdew, which shares the job's processes
    with pytest.raises(BitdewError, match=r"requires Python >=4, not 3\."):
        pin(tmp_path, header='# /// script\n# requires-python = ">=4"\n# ///')
    with serve_index(shelf, "me:right") as private:
        monkeypatch.setenv("UV_DEFAULT_INDEX", private.url.replace("//", "//me:wrong@"))
        with pytest.raises(BitdewError, match="401") as caught:
            pin(tmp_path, "lens")
    assert "wrong" not in str(caught.value) and "\n" not in str(caught.value)


def test_a_wheel_that_changed_after_it_was_pinned_is_refused(tmp_path, shelf, index):
    make_wheel(shelf, "lens", "1.0")
    libraries = pin(tmp_path, "lens")
    make_wheel(shelf, "lens", "1.0", {"lens.py": "other"})
    with pytest.raises(BitdewError, match="does not have the hash"):
        libraries.carry([], DataChunk.of)


def test_a_job_file_is_described_from_its_own_environment(tmp_path, shelf, monkeypatch):
    wheel = make_wheel(shelf, "lens", "1.0")
    (tmp_path / "helper.py").write_text("import lens")
    (job := tmp_path / "job.py").write_text(
        "import helper\nfrom bitdew import Grid, Job\n"
        "job = Job(lambda _: 0, read='csv', combine=sum)"
    )
    parcel = shipping.prepare(job, [], {}, [f"lens @ {wheel.as_uri()}"])
    assert (parcel.job.read, parcel.job.combine, parcel.job.reduce) == ("csv", sum, None)
    assert set(parcel.modules) == {"job.py", "helper.py"}
    job.write_text("import pytest")
    with pytest.raises(BitdewError, match=r"No module named 'pytest' \(job.py, line 1\).*header"):
        shipping.prepare(job, [], {}, [f"lens @ {wheel.as_uri()}"])
