"""k-means as a chain of jobs, against plain NumPy."""

import importlib
import io

import cloudpickle
import numpy as np
import psutil
import pytest

from support import EXAMPLES
from support.examples import is_picture, script

pytestmark = pytest.mark.full


@pytest.fixture
def csv_file(tmp_path):
    made = script("kmeans/simulate.py", "--points=120000", "-k=3")
    (tmp_path / "points.csv").write_bytes(made.stdout)
    return tmp_path / "points.csv"


def lloyd(csv_file, centres):
    points = np.loadtxt(csv_file, delimiter=",", skiprows=1)
    nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
    return [points[nearest == n].mean(axis=0) for n in range(len(centres))], np.bincount(nearest)


def test_the_script_ends_at_a_fixed_point(pool, csv_file, tmp_path):
    options = "--columns", "X", "y", "-k=3", "--grid", "--plot", tmp_path / "k.png"
    done = script("kmeans/kmeans.py", csv_file, *options)
    found = np.loadtxt(io.BytesIO(done.stdout), skiprows=1)
    centres, sizes = lloyd(csv_file, found[:, 1:])
    np.testing.assert_allclose(found, np.column_stack([sizes, centres]), rtol=1e-12)
    assert all(39_000 < size < 41_000 for size in sizes) and is_picture(tmp_path / "k.png")


def test_the_points_stay_where_they_are_between_rounds(pool, csv_file, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "kmeans")
    cloudpickle.register_pickle_by_value(kmeans := importlib.import_module("kmeans"))
    grid = pool.grid
    points = kmeans.load(grid, csv_file, ["x", "y"])
    parts = {chunk.id: chunk.size for chunk in grid.job(points.status.id).outcome()[1].chunks}
    daemons = pool.master, *pool.agents

    def stored_and_written():
        """Whatever is uploaded or transferred is written to its receiver's disk."""
        held = sum(parts.get(path.name, 0) for daemon in daemons for path in daemon.stored())
        agents = (psutil.Process(agent.process.pid) for agent in pool.agents)
        return np.array([held, sum(agent.io_counters().write_chars for agent in agents)])

    centres = kmeans.sample_of(grid, points)[:4]
    assert stored_and_written()[0] > sum(parts.values())
    for _ in range(3):
        expected, before = lloyd(csv_file, centres), stored_and_written()
        centres, sizes = kmeans.improve(grid, points, centres)
        np.testing.assert_allclose(centres, expected[0], rtol=1e-12)
        assert sizes.tolist() == expected[1].tolist()
        # A host may get a part that it never had, but none is dropped or sent again.
        gained, written = stored_and_written() - before
        print(f"parts of {min(parts.values())} bytes or more: {gained} gained, {written} written")
        assert gained >= 0 and written - gained < min(parts.values())
