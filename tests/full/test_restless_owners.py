"""Owners who come and go all the time, under a job that is voted on."""

import hashlib
import random
import time

import pytest

from bitdew import Job
from support import until
from volunteer import control
from volunteer.control import Mode

pytestmark = pytest.mark.full


def blocks(n):
    return [(key, random.Random(n + key).randbytes(60_000)) for key in range(8)]


def digest(key, found):
    return [(key, hashlib.sha256(b"".join(found)).digest())]


@pytest.mark.parametrize("seed", range(3))
def test_no_honest_host_is_blamed_for_its_suspensions(cluster, seed):
    def slowly(n):
        time.sleep(0.3)
        return blocks(n)

    cluster.serve(slots=0)
    rng, maps = random.Random(seed), 60
    options = ["--no-listen"], ["--set", "download=4MB/s"], ["--set", "upload=4MB/s"], []
    agents = [cluster.volunteer(name, *each) for name, each in zip("abcd", options, strict=True)]
    job = Job(slowly, reduce=digest, fan_in=4)
    handle = cluster.grid.submit(job, range(maps), chunk_records=1)

    def meddle():
        mode = rng.choice([Mode.PAUSED, Mode.AUTO, Mode.AUTO])
        control.change_wish(rng.choice(agents).home, mode=mode)
        time.sleep(0.2)
        return handle.status().state != "running"

    until(meddle, 150)
    assert dict(handle.result(60)) == {
        key: digest(key, [dict(blocks(n))[key] for n in range(maps)])[0][1] for key in range(8)
    }
    status = handle.status()
    print(f"{status.runs} runs of {status.tasks} tasks")
    assert (status.disputes, status.expelled) == (0, [])
    assert sum(agent.said().count("paused by its owner") for agent in agents) >= 4
    assert all(agent.said().count("connected as") == 1 for agent in agents)
