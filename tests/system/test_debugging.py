import os
import subprocess
import sys
from pathlib import Path

import pytest

from bitdew import BitdewError, Job, run_here, task
from support import until
from support.cluster import BITDEW, one_line, pairs

FAILING = """
import helper

def numbers(line):
    number = int(line)
    for key in range(helper.KEYS):
        yield key, number

def total(key, values):
    seen = sum(values)
    if key == int(task.params["bad"]):
        raise KeyError(open("side.txt").read())
    yield key, seen

job = Job(map=numbers, reduce=total)
"""


def debug(cluster, *arguments, typed="", home=None):
    done = subprocess.run(
        [*BITDEW, "debug", *map(str, arguments)],
        input=typed,
        env=os.environ | {"BITDEW_HOME": str(home or cluster.home)},
        cwd=cluster.folder,
        capture_output=True,
        text=True,
        timeout=100,
    )
    done.errors = done.stderr
    return done


def prepare(cluster):
    (cluster.folder / "helper.py").write_text("KEYS = 40\n")
    (cluster.folder / "side.txt").write_text("from the side")
    (cluster.folder / "good.txt").write_text("".join(f"{n}\n" for n in range(4000)))
    (cluster.folder / "bad.txt").write_text("1\n2\nthree\n4\n")
    cluster.job_file(FAILING)
    return ["--file", "side.txt", "--param", "bad=7", "--chunk-size", "6000"]


def test_the_task_that_failed_runs_again_here_even_after_a_restart(cluster):
    options = prepare(cluster)
    cluster.serve(slots=0)
    volunteers = [cluster.volunteer(owner) for owner in ("ada", "bob")]
    home, jobs = cluster.submitter("sam"), []
    for data, failed in ("good.txt", "fold 1.0 of partition"), ("bad.txt", "map 0"):
        done = cluster.bitdew("submit", "job.py", data, *options, home=home, check=False)
        hint = done.errors.splitlines()[-1]
        assert hint.startswith(f"To run {failed}")
        jobs.append(hint.partition("bitdew debug ")[2])
    fold, mapping = jobs

    for daemon in *volunteers, cluster.master:
        daemon.kill()
    cluster.serve(slots=0, listen=f"127.0.0.1:{cluster.login.address.port}")
    for name in "helper.py", "side.txt", "good.txt", "bad.txt", "job.py":
        (cluster.folder / name).unlink()

    done = debug(cluster, fold, typed="p key, seen\nlist\n", home=home)
    assert done.returncode == 1
    assert "KeyError: 'from the side'\nreduce failed on the key 7" in done.errors
    assert f"(7, {sum(range(4000))})" in done.errors
    assert "seen = sum(values)" in done.errors
    done = debug(cluster, mapping.upper(), typed="p line.upper()\n", home=home)
    assert "map failed on bad.txt, line 3" in done.errors
    assert "'THREE'" in done.errors

    mended = "job = Job(map=lambda line: [(line, open('side.txt').read())], reduce=zip)"
    cluster.job_file(mended, "mended.py")
    done = debug(cluster, mapping, "--code", "mended.py", home=home)
    assert sorted(pairs(done)) == [(line, "from the side") for line in ("1", "2", "4", "three")]

    assert "is sam's, and its code would run" in one_line(debug(cluster, fold))
    assert debug(cluster, fold, "--unpack", "seen").returncode == 0
    assert (cluster.folder / "seen/code/helper.py").read_text() == "KEYS = 40\n"
    assert "KeyError" in debug(cluster, fold, "--trust-code").errors
    assert "there is no job" in one_line(debug(cluster, fold, home=cluster.submitter("eve")))

    for job in jobs:
        cluster.grid.job(job).forget()
    until(lambda: not cluster.master.stored())


def test_a_job_file_runs_under_pdb_with_no_grid(cluster):
    options = prepare(cluster)
    done = debug(cluster, "job.py", "bad.txt", *options, typed="p line * 2\n")
    assert done.returncode == 1
    assert f'File "{cluster.folder / "job.py"}", line 6, in numbers' in done.errors
    assert "'threethree'" in done.errors

    source = "def look(n):\n    breakpoint()\n    yield n, n\njob = Job(map=look, skip_bad=5)"
    cluster.job_file(source)
    done = debug(cluster, "job.py", "--range", 2, typed="p n + 100\nc\np n + 100\nc\n")
    assert (done.returncode, pairs(done)) == (0, [(0, 0), (1, 1)])
    assert "100\n" in done.errors and "101\n" in done.errors
    done = debug(cluster, "job.py", "--range", 2, typed="quit\n")
    assert (done.returncode, done.stdout) == (130, "")
    assert "--trust-code goes with" in one_line(debug(cluster, "job.py", "x", "--trust-code"))


def test_run_here_gives_what_a_grid_gives(grid):
    def digits(number):
        task.count("records")
        if number == 77:
            raise ValueError("bad")
        yield str(number)[::-1][:2], number * task.params["scale"]

    shapes = {}, {"sort": True}, {"combine": sum, "fan_in": 2}, {"reduce": lambda k, v: [(k, [*v])]}
    for shape in shapes:
        job = Job(map=digits, skip_bad=1, **shape)
        options = {"params": {"scale": 0.1}, "chunk_records": 100}
        here, there = run_here(job, range(500), **options), grid.run(job, range(500), **options)
        assert here == list(there)
        assert (here.counters, here.skipped) == (there.counters, there.skipped)


def test_run_here_raises_the_jobs_own_exception_and_leaves_no_trace(tmp_path):
    class Mine(Exception):
        pass

    def fail(*_):
        try:
            {}[0]
        finally:
            raise Mine

    before = Path.cwd(), list(sys.path), task.params
    for job, note in (
        (Job(map=fail), "map failed on record 0"),
        (Job(map=lambda n: [("k", n)], combine=fail), "combine failed on the key 'k'"),
        (Job(map=lambda n: [("k", n)], reduce=fail), "reduce failed on the key 'k'"),
    ):
        with pytest.raises(Mine) as raised:
            run_here(job, range(3), params={"a": 1})
        assert raised.value.__notes__ == [note]
        assert raised.traceback[-1].name == "fail"
        assert isinstance(raised.value.__context__, KeyError)
        assert not raised.value.__suppress_context__
    with pytest.raises(BitdewError, match="more than skip_bad=2 bad records; record 2"):
        run_here(Job(map=fail, skip_bad=2), range(3))

    path = tmp_path / "job.py"
    path.write_text(
        "from bitdew import Job\n"
        "def late(n):\n    import lazily\n    yield n, lazily.VALUE\n"
        "job = Job(map=late)"
    )
    for value in 1, 22:
        (tmp_path / "lazily.py").write_text(f"VALUE = {value}")
        assert run_here(path, range(1)) == [(0, value)]
    assert (Path.cwd(), sys.path, task.params) == before
