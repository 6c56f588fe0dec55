"""backup and restore to a folder, on real masters and volunteers."""

import json
import shutil
import signal

import pytest

from bitdew import BitdewError
from bitdew.wire.renting import Rentals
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
def place(tmp_path, monkeypatch):
    monkeypatch.setenv("BITDEW_BACKUP_PASSPHRASE", PHRASE)
    return tmp_path / "place"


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
