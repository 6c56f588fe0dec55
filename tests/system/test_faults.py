"""Real hosts that sleep, lag and die."""

import os
import signal
import sys
import time

import pytest

from bitdew import Job, task
from support import ROOT, chaos, until

JUMPING = [sys.executable, ROOT / "tests" / "support" / "jumping.py"]


def marking(folder):
    """A job whose maps leave a mark each time they start, and wait for the file `go`."""

    def mark(n):
        (folder / f"started-{n}-{os.getpid()}-{time.monotonic_ns()}").touch()
        while not (folder / "go").exists():
            time.sleep(0.01)
        yield n, n

    return Job(mark)


def starts(folder):
    return len(list(folder.glob("started-*")))


def test_a_laptop_that_sleeps_through_its_lease_rejoins_and_its_result_counts_once(cluster):
    cluster.serve("--lease", "1s", slots=0)
    laptop = cluster.volunteer("ada", trusted=True)
    handle = cluster.grid.submit(marking(cluster.folder), range(1))
    until(lambda: starts(cluster.folder))
    laptop.signal(signal.SIGSTOP)
    until(lambda: cluster.host(laptop).state == "offline")
    (cluster.folder / "go").touch()
    laptop.signal(signal.SIGCONT)
    assert list(handle.result(60)) == [(0, 0)]
    assert starts(cluster.folder) == handle.status().runs == 1


def test_agents_compute_on_while_the_master_is_dead(cluster):
    cluster.serve(slots=0)
    agent = cluster.volunteer("ada", "--slots", 2, trusted=True)
    handle = cluster.grid.submit(marking(cluster.folder), range(2))
    until(lambda: starts(cluster.folder) == 2)
    stored = len(agent.stored())
    cluster.master.kill()
    (cluster.folder / "go").touch()
    until(lambda: len(agent.stored()) == stored + 2)
    cluster.serve(slots=0, listen=cluster.login.address)
    assert list(handle.result(60)) == [(0, 0), (1, 1)] and starts(cluster.folder) == 2


@pytest.mark.parametrize("fault", ["frozen", "stuck"])
def test_a_job_does_not_wait_for_a_host_that_stops_making_progress(cluster, fault):
    cluster.serve("--lease", "1h", slots=0)
    victim = cluster.volunteer("ada", "--env", "VICTIM=1", trusted=True)
    cluster.volunteer("bob", trusted=True)
    folder = cluster.folder

    def work(n):
        if "VICTIM" in os.environ and n >= 10:
            (folder / "stuck").touch()
            time.sleep(3600)
        time.sleep(0.03)
        yield n % 4, bytes(100_000)

    handle = cluster.grid.submit(Job(work, reduce=lambda k, v: [(k, len(list(v)))]), range(40))
    until((folder / "stuck").exists)
    if fault == "frozen":
        victim.signal(signal.SIGSTOP)
    assert dict(handle.result(60)) == dict.fromkeys(range(4), 10)
    assert fault == "frozen" or handle.status().backups >= 1


def test_a_long_map_goes_on_elsewhere_from_its_checkpoint(cluster):
    cluster.serve(slots=0)
    often = "--env", "BITDEW_CHECKPOINT_SECONDS=0.05"
    doomed, folder = cluster.volunteer("ada", *often, trusted=True), cluster.folder

    def slow(n):
        (folder / f"seen-{os.environ.get('WHO', 'ada')}-{n}").touch()
        time.sleep(0.03)
        task.count("records")
        yield n % 3, n

    handle = cluster.grid.submit(Job(slow, combine=sum), range(150), chunk_records=150)
    until((folder / "seen-ada-80").exists)
    doomed.kill()
    cluster.volunteer("bob", "--env", "WHO=bob", trusted=True)
    result = handle.result(60)
    assert dict(result) == {key: sum(range(key, 150, 3)) for key in range(3)}
    assert result.counters == {"records": 150} and not (folder / "seen-bob-10").exists()


def test_a_task_moves_to_the_host_with_enough_memory(cluster):
    cluster.serve(slots=0)
    small = cluster.volunteer("ada", "--memory", "200MB", trusted=True)
    cluster.join(cluster.invite("absent"), "absent")  # or the job would fail, not wait
    handle = cluster.grid.submit(Job(lambda n: [(n, len(bytearray(400_000_000)))]), range(1))
    until(lambda: "more memory" in (handle.status().waiting or ""))
    cluster.volunteer("bob", "--memory", "2GB", trusted=True)
    assert list(handle.result(60)) == [(0, 400_000_000)] and "gave up" in small.said()


def test_the_clock_jumps_thirty_days_and_back_on_both_sides(cluster):
    cluster.serve("--lease", "4s", slots=0, program=[*JUMPING, "master"])
    agent = cluster.volunteer("ada", trusted=True, program=[*JUMPING, "volunteer"])
    (cluster.folder / "data").write_bytes(b"kept")
    cluster.grid.put(cluster.folder / "data", "d", replica=1, lifetime=3600, wait=True)
    for _ in "forth", "back":
        for daemon in cluster.master, agent:
            daemon.process.send_signal(signal.SIGUSR1)
        result = cluster.grid.run(Job(lambda n: time.sleep(0.4) or [(n, n)]), range(4))
        assert len(list(result)) == result.status.runs == 4
    assert cluster.grid.stat("d").replicas == 1 and agent.said().count("connected as") == 1


def test_random_kills_never_change_a_result(cluster):
    chaos.run_rounds(cluster, 8, seed=1)
