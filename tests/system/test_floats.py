"""Hosts whose floats differ in the last bits are honest; one that is off by a thousandth is not."""

import os
import time

import numpy
import pytest
from numpy._core._multiarray_umath import __cpu_features__

from bitdew import Job, task
from master.certificates.checking import Verified
from support import until


@pytest.mark.parametrize("length", [10, 50_000], ids=["rides along", "stays on its host"])
def test_last_bits_cost_nobody_a_dispute_but_a_thousandth_does(cluster, length):
    cluster.serve("--env", "OFF=0")
    cluster.volunteer("ada", "--env", "OFF=2e-14")
    cluster.volunteer("bob", "--env", "OFF=-2e-14")

    folder = cluster.folder

    def wave(n):
        # Others hold back until the host named by the job has handed in a result.
        marks = f"done {task.params['slowest']}"
        if os.environ["OFF"] == task.params["slowest"]:
            (folder / (marks if (folder / f"one {marks}").exists() else f"one {marks}")).touch()
        while os.environ["OFF"] != task.params["slowest"] and not (folder / marks).exists():
            time.sleep(0.01)
        yield n % 2, numpy.sin(numpy.arange(length) + n) * (1 + float(os.environ["OFF"]))

    expected = [sum(numpy.sin(numpy.arange(length) + n) for n in range(k, 40, 2)) for k in (0, 1)]
    for slowest, expelled in ("2e-14", []), ("1e-3", ["eve"]):
        if expelled:
            cluster.volunteer("eve", "--env", f"OFF={slowest}")
        result = cluster.grid.run(Job(wave, combine=sum), range(40), params={"slowest": slowest})
        assert numpy.allclose([dict(result)[key] for key in (0, 1)], expected, rtol=0, atol=1e-9)
        assert result.status.expelled == expelled and bool(result.status.disputes) == bool(expelled)


KERNEL = """
    import numpy, os, time
    def solve(n):
        time.sleep(0 if "OPENBLAS_CORETYPE" in os.environ else 1)  # or the master would do it all
        matrix = numpy.random.default_rng(n).standard_normal((120, 120))
        yield n % 2, matrix @ matrix.T @ matrix
    job = Job(solve, combine=sum)
"""


@pytest.mark.skipif(not __cpu_features__.get("AVX2"), reason="needs three OpenBLAS kernels")
@pytest.mark.parametrize("slots", [1, 0], ids=["a trusted slot compares", "a third owner does"])
def test_hosts_with_different_blas_kernels_agree(cluster, slots):
    cluster.serve(slots=slots)
    for owner, kernel in ("ada", "Haswell"), ("bob", "Sandybridge"), ("cyd", "Prescott"):
        cluster.volunteer(owner, "--env", f"OPENBLAS_CORETYPE={kernel}")
    matrices = [numpy.random.default_rng(n).standard_normal((120, 120)) for n in range(16)]

    def bits_differed():
        result = cluster.grid.run(cluster.job_file(KERNEL), range(16))
        for key, value in result:
            assert numpy.allclose(value, sum(m @ m.T @ m for m in matrices[key::2]), atol=1e-9)
        assert (result.status.expelled, result.status.disputes) == ([], 0)
        return result.status.checks.rounded and result

    result = until(bits_differed)
    result.save_certificate(cluster.folder / "proof")
    assert Verified(cluster.folder / "proof").statement.status.checks.rounded
    assert not any(owner.lost or owner.excused for owner in cluster.grid.owners())
