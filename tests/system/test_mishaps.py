"""Disks that fail, jobs that cannot be checked, and other ways to hang or mislead."""

import gc
import resource
import shutil

import pytest

from bitdew import Grid, Job, JobFailed, task
from support import until
from support.cluster import pairs


@pytest.mark.parametrize(
    "value", ["random.random()", "shared.random()"], ids=["unseeded", "state between records"]
)
def test_a_job_that_disagrees_with_itself_stops_and_blames_nobody(cluster, value):
    job = cluster.job_file(f"""
        import os, pathlib, random, time
        shared, marks = random.Random(1), pathlib.Path({str(cluster.folder)!r})
        def draw(n):
            # The trusted slot holds back, or it could finish before there is anything to check.
            if "STRANGER" in os.environ:
                (marks / f"mark-{{n}}").touch()
            while "STRANGER" not in os.environ and len(list(marks.glob("mark-*"))) < 8:
                time.sleep(0.01)
            return [(n, {value})]
        job = Job(draw)
    """)
    cluster.serve()
    cluster.volunteer("ada", "--env", "STRANGER=1")
    done = cluster.bitdew("submit", job, "--range", 40, check=False)
    assert done.returncode == 1 and "Seed random numbers" in done.errors
    assert cluster.json("jobs")[0]["expelled"] == []


def test_a_local_grid_that_cannot_go_on_fails_the_job():
    with Grid.local(slots=0, volunteers=1) as grid, pytest.raises(JobFailed, match="second owner"):
        grid.run(Job(lambda n: [(n, n)]), range(3))


def test_a_damaged_input_is_never_computed_on(cluster):
    cluster.serve(slots=0)
    (cluster.folder / "in.txt").write_text("apple apple")
    job_file = cluster.job_file("job = Job(lambda s: [(w, 1) for w in s.split()], combine=sum)")
    job = cluster.detach(job_file, "in.txt")
    (chunk,) = [path for path in cluster.master.stored() if path.read_bytes() == b"apple apple"]
    chunk.write_bytes(b"appla apple")
    cluster.volunteer("ada", trusted=True)
    assert "damaged" in cluster.bitdew("wait", job, check=False).errors
    assert pairs(cluster.bitdew("submit", job_file, "in.txt")) == [("apple", 2)]


def test_a_job_ends_once_the_masters_disk_works_again(cluster):
    master = cluster.serve(slots=0)
    job = cluster.detach(cluster.job_file("job = Job(lambda n: [(n, n)])"), "--range", 1)
    agent = cluster.volunteer("ada", trusted=True)
    cluster.bitdew("wait", job)
    agent.kill()
    job = cluster.detach("job.py", "--range", 2)
    unlimited = resource.prlimit(master.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(master.process.pid, resource.RLIMIT_FSIZE, (20_000, unlimited[1]))
    agent.start()
    until(lambda: "master's disk" in (cluster.status(job).waiting or ""))
    resource.prlimit(master.process.pid, resource.RLIMIT_FSIZE, unlimited)
    assert pairs(cluster.bitdew("fetch", job)) == [(0, 0), (1, 1)]


def test_an_agent_whose_scratch_folder_vanishes_works_on(cluster):
    cluster.serve(slots=0)
    agent = cluster.volunteer("ada", trusted=True)
    job = cluster.job_file("job = Job(lambda n: [(n, n)])")
    cluster.bitdew("submit", job, "--range", 1)
    shutil.rmtree(agent.home / "tasks")
    assert pairs(cluster.bitdew("submit", job, "--range", 1)) == [(0, 0)]


def test_a_counter_that_overflows_fails_its_job(grid):
    with pytest.raises(JobFailed, match="total of the counter 'ns'"):
        grid.run(Job(lambda n: task.count("ns", 1 << 62)), range(4))
    assert grid.jobs()[-1].state == "failed"


def test_a_result_keeps_its_local_grid_alive():
    result = Grid.local(slots=1).run(Job(lambda n: [(n, -n)]), range(2))
    gc.collect()
    assert dict(result) == {0: 0, 1: -1}
