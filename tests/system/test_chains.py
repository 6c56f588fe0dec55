"""One job's output as the next one's input, and input that stays on its hosts between rounds."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bitdew import BitdewError, Grid, Job, JobFailed, task
from support import until
from support.cluster import pairs

SQUARES = Job(lambda number: [(number, (number * number, "x" * (number % 50)))])


@settings(max_examples=8)
@given(st.integers(0, 9000), st.integers(1, 5000), st.none() | st.integers(3000, 10**6))
def test_each_pair_arrives_once_and_in_order(grid, count, records, size):
    first = grid.run(SQUARES, range(count), chunk_records=max(records, count // 9 + 1))
    assert list(grid.run(Job(lambda pair: [pair]), first, chunk_size=size)) == list(first)


def test_handles_are_waited_for_and_joined_and_sorted(grid):
    def halves(number):
        yield number, -number

    def tagged(pair):
        yield -pair[0], task.source

    handles = [grid.submit(job, range(500)) for job in (SQUARES, Job(halves))]
    job = Job(tagged, reduce=lambda key, names: [(key, list(names))], sort=True)
    assert list(grid.run(job, handles)) == [(n, ["<lambda>", "halves"]) for n in range(-499, 1)]


def test_mistakes_are_named(grid, tmp_path):
    first, same = grid.run(SQUARES, range(10)), Job(lambda pair: [pair])
    with pytest.raises(JobFailed, match=r"the key 3 of <lambda>(.|\n)*ZeroDivisionError"):
        grid.run(Job(lambda pair: [(0, 1 / (pair[0] - 3))]), first)
    with pytest.raises(JobFailed, match="ZeroDivisionError"):
        grid.run(same, grid.submit(Job(lambda n: [(0, 1 / n)]), range(1)))
    with pytest.raises(BitdewError, match="not both"):
        grid.run(same, first, tmp_path)
    with pytest.raises(BitdewError, match="is for files"):
        grid.run(Job(print, read="csv"), first)
    with pytest.raises(BitdewError, match="there is no job"):
        grid.run(same, "job://0123456789")


def test_on_a_grid_data_stays_put_and_private_stays_private(cluster, tmp_path):
    cluster.serve()
    agent = cluster.volunteer("ada")
    os.environ["BITDEW_HOME"] = str(home := cluster.submitter("sam"))
    grid = Grid()
    secret = grid.run(SQUARES, range(20), certify="trusted")
    job = cluster.job_file("job = Job(lambda pair: [(0, pair[1][0])], combine=sum)")
    done = cluster.bitdew("submit", job, f"job://{secret.status.id}", home=home)
    assert pairs(done) == [(0, 2470)] and grid.jobs()[-1].certify == "trusted"
    assert not agent.stored()

    (points := tmp_path / "points").write_text("".join(f"{n}\n" for n in range(5000)))

    def one_round(factor):
        job = Job(lambda line: [(0, int(line) * task.params["factor"])], combine=sum)
        result = grid.run(job, points, params={"factor": factor}, chunk_size=4000)
        assert dict(result) == {0: factor * 12_497_500}
        # Its intermediate data goes, and with voting the host has had some of the input.
        until(lambda: not [path for path in agent.stored() if ".x" in path.name])
        text = points.read_bytes()
        return {p: p.stat().st_mtime_ns for p in agent.stored() if p.read_bytes() in text}

    held = one_round(1)
    assert held and held.items() <= one_round(2).items()
