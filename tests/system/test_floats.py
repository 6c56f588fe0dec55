"""Hosts whose floats differ in the last bits are honest; one that is off by a thousandth is not."""

import os
import time

import numpy
import pytest

from bitdew import Job, task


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
