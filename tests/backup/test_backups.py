"""backup and restore to a folder, on real masters and volunteers."""

import errno
import json
import shutil
import signal
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from bitdew import BitdewError
from bitdew.store.disk import Store
from bitdew.wire.operating import Scraper
from bitdew.wire.renting import Rentals
from master.backup.places import Place
from master.backup.snapshot import Snapshot
from master.cli import cli
from support import until
from support.backups import PHRASE, SECRET, destroy, got, in_background, put, round_trip
from support.cluster import one_line, pairs

GATED = """
import os, time

def gated(number):
    while number == 3 and not os.path.exists(task.params["gate"]):
        time.sleep(0.05)
    yield number % 2, number

job = Job(map=gated, combine=sum)
"""
BURST = """
budget = 10
[sites.lab]
provider = "local"
sandbox = false
price_per_hour = 0
slots = 1
max_nodes = 1
min_nodes = 1
"""


@pytest.fixture
def place(cluster, tmp_path, monkeypatch):
    """The commands about backups run in this process, which spares starting forty others."""

    def bitdew(*arguments, home=None, check=True, spawn=cluster.bitdew):
        if arguments[0] not in ("backup", "backups", "restore"):
            return spawn(*arguments, home=home, check=check)
        env = {"BITDEW_HOME": str(home or cluster.home)}
        done = CliRunner().invoke(cli, list(map(str, arguments)), env=env)
        if done.exception and (check or not isinstance(done.exception, BitdewError)):
            raise done.exception
        errors = done.stderr + (f"{done.exception}\n" if done.exception else "")
        return SimpleNamespace(returncode=done.exit_code, stdout=done.stdout_bytes, errors=errors)

    monkeypatch.setattr(cluster, "bitdew", bitdew)
    monkeypatch.setenv("BITDEW_BACKUP_PASSPHRASE", PHRASE)
    return tmp_path / "place"


def full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_destroyed_grid_comes_back_and_its_backup_shows_nothing(cluster, place):
    round_trip(cluster, place)
    keys = json.loads((cluster.home / "secrets.json").read_bytes())
    everything = b"".join(
        bytes(path) + path.read_bytes() for path in place.rglob("*") if path.is_file()
    )
    telltales = [
        *keys.values(),
        "SQLite",
        "records",
        *(p.name[2:40] for p in cluster.master.stored()),
    ]
    assert not any(text in everything for text in [SECRET[:20], *map(str.encode, telltales)])

    assert "never overwrites" in one_line(cluster.bitdew("restore", place, check=False))

    largest = max(place.glob("data/*/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(bytes(largest.stat().st_size))
    home = cluster.folder / "salvage"
    assert f"{largest} is missing or damaged" in one_line(
        cluster.bitdew("restore", place, home=home, check=False)
    )
    serve = "serve", "--listen", "127.0.0.1:0", "--slots", 0
    assert "did not finish" in one_line(cluster.bitdew(*serve, home=home, check=False))
    assert "lacks 1 chunks" in cluster.bitdew("restore", place, "--skip-damaged", home=home).errors
    assert "9.0 MB were new" in cluster.bitdew("backup", place, "--verify").errors


def test_all_that_jobs_leave_is_restored_and_a_drill_cannot_act_for_the_grid(cluster, place):
    master, source = cluster.serve(), cluster.folder / "in"
    source.mkdir()
    for name in "abc":
        (source / name).write_text(f"{name}\n")
    words = cluster.job_file("job = Job(map=lambda word: [(word, 1)], combine=sum)")
    counted = cluster.grid.submit(words, source, reuse=True, chunk_records=1)
    assert len(dict(counted.result())) == 3
    bad = cluster.job_file("job = Job(map=lambda n: [(n, n)], reduce=lambda k, v: 1 / 0)", "bad.py")
    failed = cluster.grid.submit(bad, range(4))
    until(lambda: cluster.status(failed.id).state == "failed")
    small = {f"small/{number}": b"%d" % number for number in range(50)}
    cluster.grid.fs.pipe(small)
    token = cluster.api.call("POST", "/scraper", Scraper).token
    cluster.bitdew("backup", place)
    cluster.home = cluster.folder / "drill"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BITDEW_HOME", str(cluster.home))
        assert "127.0.0.1:0" in cluster.bitdew("restore", place, "--drill").errors
        (burst := cluster.folder / "burst.toml").write_text(BURST)
        serve = "serve", "--listen", "127.0.0.1:0", "--slots", 0, "--burst", burst
        assert "real master's nodes" in cluster.bitdew(*serve, check=False).errors
        cluster.serve()
        assert "--drill" in one_line(cluster.bitdew("backup", place, check=False))

        assert cluster.api.call("GET", "/scraper", Scraper).token == token
        assert cluster.status(counted.id).retained.term == "fetched"
        assert {name: cluster.grid.fs.cat_file(name) for name in small} == small
        assert "ZeroDivisionError" in cluster.bitdew("debug", failed.id, check=False).errors
        (source / "d").write_text("d\n")
        again = cluster.grid.submit(words, source, reuse=True, chunk_records=1)
        assert dict(again.result()) == dict.fromkeys("abcd", 1)
    assert master.process.poll() is None


def test_full_disks_old_rot_and_a_stop_amid_routine_writes(cluster, place, monkeypatch):
    master = cluster.serve("--retain", "1s", slots=0)  # so that it sweeps often
    for size in 70_000, 80_000, 90_000:
        put(cluster, "passing", SECRET[:1] * size)
        cluster.bitdew("backup", place)
        cluster.grid.rm("passing")
    with monkeypatch.context() as patch:
        patch.setattr(Store, "admit", full_disk)
        home = cluster.folder / "small"
        complaint = one_line(cluster.bitdew("restore", place, "--drill", home=home, check=False))
        assert f"{home}: No space left" in complaint
        patch.setattr(type(Place(str(place))._fs), "pipe_file", full_disk)
        assert "No space" in one_line(cluster.bitdew("backup", place, "--keep", 2, check=False))
    assert [each["number"] for each in cluster.json("backups", place)] == [2, 3]

    (old,) = (path for path in place.glob("data/*/*") if path.stat().st_size // 1000 == 80)
    old.write_bytes(bytes(old.stat().st_size))
    verified = cluster.bitdew("backup", place, "--verify", check=False)
    assert (verified.returncode, verified.errors[-17:]) == (1, "no longer has: 2\n")

    def stops_after(event):
        cluster.api.call("POST", f"/snapshots/{'0' * 16}", Snapshot, [])
        event()
        return cluster.api.call("POST", f"/snapshots/{'0' * 16}/stop", bool)

    def sweep_and_health_check():
        with closing(sqlite3.connect(cluster.home / "catalog.db")) as db:
            age = db.execute(query := "SELECT value FROM facts WHERE name = 'age'").fetchall()
            until(lambda: db.execute(query).fetchall() != age)
        cluster.api.read("/health")

    assert not stops_after(lambda: cluster.invite("ada"))
    assert not stops_after(lambda: cluster.api.call("POST", "/scraper", Scraper))
    assert not stops_after(lambda: cluster.grid.fs.touch("late"))
    until(lambda: stops_after(sweep_and_health_check))
    assert master.process.wait() == 0


def test_a_backup_outlasts_removals_and_a_running_job_goes_on_after_it(cluster, place):
    master, gate = cluster.serve(), cluster.folder / "gate"
    content = bytes(range(251)) * 200
    put(cluster, "brief", content, chunk_size=1024)
    options = "--range", 4, "--chunk-records", 1, "--param", f"gate={gate}"
    job = cluster.detach(cluster.job_file(GATED), *options)
    until(lambda: cluster.status(job).certified >= 3)
    backup = in_background(cluster, "backup", place, "--rate", "25kB")
    until(lambda: any(place.glob("data/*/*")) or backup.process.poll())
    backup.signal(signal.SIGSTOP)
    assert not (place / "backups").exists()
    assert "under way" in one_line(cluster.bitdew("backup", place, check=False))
    cluster.grid.rm("brief")
    gate.touch()
    until(lambda: cluster.status(job).state == "done")
    before = len(master.stored())
    backup.signal(signal.SIGCONT)
    assert backup.process.wait() == 0, backup.said()
    until(lambda: len(master.stored()) <= before - 50)  # the hold has ended

    destroy(master)
    cluster.bitdew("restore", place)
    cluster.serve()
    assert got(cluster, "brief") == content
    assert sorted(pairs(cluster.bitdew("wait", job) and cluster.bitdew("fetch", job))) == [
        (0, 2),
        (1, 4),
    ]


def test_a_master_is_moved(cluster, place):
    master, ada = cluster.serve(slots=0), cluster.volunteer("ada", slots=0)
    put(cluster, "far", SECRET, replica=1, master_copy=False)
    cluster.submitter("sam")
    unused = cluster.invite("eve")
    ada.kill()
    complaint = one_line(cluster.bitdew("backup", place, "--stop", check=False))
    assert "incomplete: it lacks 1 chunks of operator's bitdew://far (no host" in complaint
    ada.start()
    until(lambda: cluster.grid.stat("far").replicas)
    cluster.bitdew("backup", place)
    old, new = cluster.folder / "old", cluster.folder / "new"
    assert "still runs" in one_line(cluster.bitdew("restore", place, home=new, check=False))
    cluster.bitdew("backup", place, "--stop")
    assert master.process.wait() == 0
    assert [each["state"] for each in cluster.json("backups", place)][:2] == [
        "incomplete",
        "complete",
    ]

    shutil.move(cluster.home, old)
    restored = cluster.bitdew("restore", place)
    assert "invites are void: 1" in restored.errors
    admitted = [line.split() for line in restored.stdout.decode().splitlines()[1:]]
    assert admitted == [["ada", "host", ada.name], ["sam", "submitter"]]
    cluster.serve(slots=0, listen=str(cluster.login.address))
    assert "expired" in one_line(cluster.join(unused, "eve", check=False))
    until(lambda: cluster.grid.stat("far").replicas)

    cluster.master.kill()
    cluster.serve(slots=0)  # at another address
    ada.kill()
    cluster.join(cluster.invite("ada"), ada.home.name)
    ada.start()
    until(lambda: cluster.host(ada).state == "online")

    cluster.bitdew("backup", place)
    cluster.home = old
    cluster.serve(slots=0)
    assert "has taken over" in one_line(cluster.bitdew("backup", place, check=False))


def test_nothing_is_rented_after_a_restore_until_the_bills_are_confirmed(cluster, place):
    def rentals():
        return cluster.api.call("GET", "/nodes", Rentals)

    master = cluster.serve(slots=0)
    cluster.bitdew("invite", "sam", "--submitter", "--allowance", 5)
    goal = "--max-cost", 4, "--task-time", "1m", "--param", f"gate={cluster.folder / 'shut'}"
    job = cluster.detach(cluster.job_file(GATED), "--range", 4, *goal)
    cluster.bitdew("backup", place)
    destroy(master)
    cluster.bitdew("restore", place)
    (burst := cluster.folder / "burst.toml").write_text(BURST)
    cluster.serve("--burst", burst, slots=0)
    sam = cluster.submitter("sam")
    assert "bitdew spent" in cluster.grid.plan(tasks=9, task_time=60, deadline=600).hindrance
    assert "only the operator" in one_line(cluster.bitdew("spent", 0, home=sam, check=False))
    assert rentals().nodes == []
    assert "bitdew spent" in rentals().troubles["all sites"]

    cluster.bitdew("spent", 3)
    assert cluster.grid.job(job).plan().money == 1
    cluster.grid.job(job).cancel()
    until(lambda: rentals().nodes)
    assert cluster.json("nodes", home=sam)["limit"] == 2
    burst.write_text(BURST.replace("min_nodes = 1", ""))
    until(lambda: rentals().nodes[0].state == "running")
    cluster.master.kill()
    cluster.serve("--burst", burst, slots=0, listen=str(cluster.login.address))
    assert (rentals().spent, rentals().troubles) == (3, {})
    with pytest.raises(BitdewError, match="nothing to confirm"):
        cluster.api.send("POST", "/spending", 0.0)
    until(lambda: rentals().nodes[0].state == "stopped")
