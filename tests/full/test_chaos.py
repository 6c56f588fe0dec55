import os
import shutil
import time

import numpy
import pytest

from bitdew import Job, task
from support import chaos, until
from support.cluster import VOLUNTEER

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]


@pytest.mark.parametrize("seed", [2, 3, 4, 5])
def test_fifty_rounds_of_random_kills(cluster, seed):
    chaos.run_rounds(cluster, 50, seed)


def test_a_minute_of_work_destroyed_at_fifty_seconds_is_not_begun_again(cluster):
    cluster.serve(slots=0)
    doomed, folder = cluster.volunteer("ada", trusted=True), cluster.folder / "marks"
    folder.mkdir()

    def second(n):
        (folder / f"{os.environ.get('WHO', 'ada')}-{n}").touch()
        time.sleep(1)
        yield "seconds", 1

    handle = cluster.grid.submit(Job(second, combine=sum), range(60), chunk_records=60)
    until((folder / "ada-0").exists)
    cluster.volunteer("bob", "--env", "WHO=bob", trusted=True)
    until((folder / "ada-50").exists)
    doomed.kill()
    shutil.rmtree(doomed.home)
    destroyed = time.monotonic()
    assert dict(handle.result(120)) == {"seconds": 60}
    print(f"finished {time.monotonic() - destroyed:.1f} s after the host was destroyed")
    assert len(list(folder.glob("bob-*"))) <= 16


def test_a_full_disk_moves_the_task_and_blames_nobody(cluster):
    if os.geteuid():
        pytest.skip("mounting a small disk needs root")
    cluster.serve(slots=0)
    home = cluster.folder / "cramped"
    home.mkdir()
    script = 'mount -t tmpfs -o size=3m none "$0" && exec "$@"'
    argv = ["unshare", "-m", "sh", "-c", script, home, *VOLUNTEER, "run", "--slots", 1]
    env = {"BITDEW_VOLUNTEER_HOME": str(home)}
    cramped = cluster.start([*argv, "--invite", cluster.invite("ada")], home, env)

    def hungry(n):
        numpy.save(task.scratch / "big", numpy.zeros(1_000_000))  # its error has no errno
        yield n, n

    handle = cluster.grid.submit(Job(hungry, skip_bad=4), range(4))
    until(lambda: str(home) in (handle.status().waiting or ""))
    for name in "bob", "cyd":
        cluster.volunteer(name)
    result = handle.result(60)
    assert dict(result) == {n: n for n in range(4)} and not result.status.expelled
    assert shutil.disk_usage(f"/proc/{cramped.process.pid}/root{home}").used < 1_000_000
