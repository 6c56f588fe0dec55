"""Jobs with libraries, from the command line or from Python to their results."""

import os
import sys
import time

import pytest

from bitdew import Grid, Job, cached
from bitdew.data.names import DataChunk
from support.cluster import BITDEW, command, one_line, pairs
from support.sandboxes import need_any
from support.wheels import make_wheel, serve_index

JOB = """\
# /// script
# requires-python = ">=3.11"
# dependencies = ["bitdew", "lens", "tqdm==0.1"]
# ///
import importlib.util, subprocess
import glass, lens, tqdm
from bitdew import Job, cached

@cached
def child():
    return subprocess.check_output(["python3", "-c", "import lens; print(lens.VERSION)"]).decode()

def versions(_):
    yield "lens", lens.VERSION
    yield "glass", glass.VERSION
    yield "tqdm", tqdm.VERSION
    yield "child", child().strip()
    yield "pytest", bool(importlib.util.find_spec("pytest"))

job = Job(map=versions, combine=lambda values: values[0])
"""
VERSIONS = {"lens": "1.0", "glass": "2.0", "tqdm": "0.1", "child": "1.0", "pytest": False}


def stock(shelf):
    make_wheel(shelf, "lens", "1.0", needs=["glass<3"])
    make_wheel(shelf, "tqdm", "0.1")
    for version in "2.0", "3.0":
        make_wheel(shelf, "glass", version)


@pytest.mark.full
def test_a_private_grid_builds_once_and_the_pins_win(tmp_path, shelf, index):
    stock(shelf)
    (job := tmp_path / "job.py").write_text(JOB)
    run = [*BITDEW, "run", job, "--range", 2, "--slots", 1]
    assert dict(pairs(command(run))) == VERSIONS
    (ready,) = tmp_path.glob("cache/env*/ready")
    built = ready.stat().st_mtime_ns
    assert dict(pairs(command(run))) == VERSIONS
    assert [path.stat().st_mtime_ns for path in tmp_path.glob("cache/env*/ready")] == [built]

    job.write_text(JOB.replace('"lens"', '"lens>4"'))
    assert "only lens==1.0 is available and you require lens>4" in one_line(
        command(run, check=False)
    )


def test_volunteers_get_a_private_index_s_wheels_but_not_its_login(cluster, shelf, monkeypatch):
    need_any()
    stock(shelf)
    cluster.sandbox = True
    cluster.serve(slots=0)
    volunteers = [cluster.volunteer(owner) for owner in ("ada", "bob")]
    (job := cluster.folder / "job.py").write_text(JOB)
    with serve_index(shelf, "me:open/sesame") as private:
        monkeypatch.setenv("UV_DEFAULT_INDEX", private.url.replace("//", "//me:open%2Fsesame@"))
        handle = cluster.grid.submit(job, range(2))
    assert dict(handle.result()) == VERSIONS
    assert "lens" not in sys.modules
    assert (handle.result().status.disputes, len(volunteers[0].said().split("building"))) == (0, 2)
    for home in cluster.home, *(agent.home for agent in volunteers):
        held = b"".join(path.read_bytes() for path in home.glob("**/*") if _is_plain(path))
        assert b"lens-1.0" in held
        assert b"sesame" not in held
        assert private.url.split("/")[2].encode() not in held


def _is_plain(path):
    return "tasks" not in path.parts and path.is_file() and not path.is_symlink()


def test_a_notebook_s_job_names_its_requirements(shelf, index):
    stock(shelf)
    loads, stamp = [], cached(lambda: time.perf_counter_ns())

    @cached
    def version():
        import glass

        loads.append(1)
        return glass.VERSION

    job = Job(map=lambda number: [(version(), len(loads))])
    with Grid.local(slots=1) as grid:
        found = grid.run(job, range(3), chunk_records=1, requirements=["glass<3"])
        assert list(found) == [("2.0", 1)] * 3
        with grid.executor(requirements=["glass"]) as executor:
            calls = (executor.submit(lambda: (version(), stamp())) for _ in range(3))
            ((glass, *_),) = {call.result() for call in calls}
        assert glass == "3.0"


def test_an_unchanged_side_file_is_neither_sent_nor_fetched_again(cluster, monkeypatch):
    cluster.serve(slots=0)
    agent, folder = cluster.volunteer("ada", trusted=True), cluster.folder / "ref"
    folder.mkdir()
    (folder / "genome").write_bytes(genome := os.urandom(300_000))
    job = cluster.job_file("job = Job(lambda _: [(open('ref/a-note').read(), 1)])")
    grid = Grid()
    grid.transport.store, sent, upload = None, [], grid.api.upload  # as from another machine
    monkeypatch.setattr(grid.api, "upload", lambda n, c: sent.extend(c) or upload(n, c))

    def run(note):
        (folder / "a-note").write_text(note)
        assert list(grid.run(job, range(1), files=folder)) == [(note, 1)]
        return next(agent.home.glob(f"store/*/{DataChunk.of(genome).id}")).stat().st_mtime_ns

    fetched = run("first")
    cluster.bitdew("jobs")  # by when the first job's data has been released
    assert run("and second") == fetched
    assert sent.count(genome) == 1
