import os
import shutil
import time

import pytest

from bitdew import Job
from support import chaos, until

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]


@pytest.mark.parametrize("seed", [2, 3, 4, 5])
def test_fifty_rounds_of_random_kills(cluster, seed):
    chaos.run_rounds(cluster, 50, seed)


def test_a_minute_of_work_destroyed_at_fifty_seconds_is_not_begun_again(cluster):
    cluster.serve(slots=0)
    doomed, folder = cluster.volunteer("ada", trusted=True), cluster.folder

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
