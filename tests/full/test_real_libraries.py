"""Public libraries, from this machine's package index, for a submitter who has none of them."""

import sys

import pytest

from support import ROOT
from support.cluster import command, pairs
from support.sandboxes import need_any

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

JOB = """
# /// script
# dependencies = ["gemmi", "numpy<2.4", "msgspec==0.19.0"]
# ///
import gemmi, msgspec, numpy

def weigh(number):
    yield (numpy.__version__ < "2.4", msgspec.__version__), numpy.full(2, gemmi.Element(6).weight)

job = Job(map=weigh, combine=sum)
"""
WEIGHTS = [([True, "0.19.0"], pytest.approx([48.04] * 2, abs=0.01))]


def test_a_bare_installation_runs_a_job_with_real_libraries(cluster, tmp_path, monkeypatch):
    need_any()
    monkeypatch.setenv("BITDEW_CACHE", str(tmp_path / "cache"))
    uv, bare = [sys.executable, "-m", "uv"], tmp_path / "bare"
    command([*uv, "venv", "--python", sys.executable, bare])
    command([*uv, "pip", "install", "--python", bare, ROOT])
    bitdew, job = bare / "bin" / "bitdew", cluster.job_file(JOB)
    assert pairs(command([bitdew, "run", job, "--range", 4])) == WEIGHTS
    offline = {"UV_OFFLINE": "1"}
    assert pairs(command([bitdew, "run", job, "--range", 4], env=offline)) == WEIGHTS

    cluster.sandbox = True
    cluster.serve(slots=0)
    for owner in "ada", "bob":
        cluster.volunteer(owner, env={"BITDEW_INDEX": "none"})
    assert pairs(command([bitdew, "submit", job, "--range", 4])) == WEIGHTS
