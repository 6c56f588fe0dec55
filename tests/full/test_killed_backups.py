"""Backups while they, or their master, are killed."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from random import Random

import psutil
import pytest

from support import until
from support.backups import PHRASE, destroy, in_background

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]


def record(number):
    return Random(number).randbytes(20_000)


def test_every_backup_that_is_listed_is_one_whole_instant(cluster, monkeypatch):
    monkeypatch.setenv("BITDEW_BACKUP_PASSPHRASE", PHRASE)
    place, rng, done = cluster.folder / "place", Random(0), threading.Event()
    master, written, floors = cluster.serve(slots=0), [], {}
    fs = cluster.grid.fs

    def write():
        for number in count():
            with fs.open("log", "ab") as log:
                log.write(record(number))
            written.append(number)
            fs.pipe_file(f"brief/{number}", record(-number - 1_000_000) * 20)
            if number:
                fs.rm(f"brief/{number - 1}")
            if done.wait(0.02):
                return

    def objects():
        return set(place.glob("data/*/*"))

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            for _ in range(5):
                for _ in range(3):
                    before = objects()
                    backup = in_background(cluster, "backup", place, "--keep", 5)
                    until(lambda: objects() - before or backup.process.poll())  # noqa: B023
                    time.sleep(rng.uniform(0, 0.1))
                    backup.kill()
                floor = len(written)
                floors[cluster.bitdew("backup", place).errors.split()[1]] = floor
        finally:
            done.set()
        writer.result()

    destroy(master)
    listed = cluster.json("backups", place)
    assert len(listed) >= 5
    for each in listed:
        assert each["state"] == "complete"
        cluster.bitdew("restore", place, "--backup", each["number"])
        master, fs = cluster.serve(slots=0), cluster.grid.fs
        log = fs.cat_file("log")
        records = len(log) // 20_000
        assert log == b"".join(map(record, range(records)))
        assert records >= floors.get(str(each["number"]), 0)
        brief = {int(path.rpartition("/")[2]): fs.cat_file(path) for path in fs.find("brief")}
        assert brief
        assert brief.keys() <= {records - 2, records - 1}
        assert all(content == record(-n - 1_000_000) * 20 for n, content in brief.items())
        destroy(master)


def test_a_continuous_backup_outlasts_its_master(cluster, monkeypatch):
    monkeypatch.setenv("BITDEW_BACKUP_PASSPHRASE", PHRASE)
    place, master = cluster.folder / "place", cluster.serve(slots=0)
    backup = in_background(cluster, "backup", place, "--every", "1s", "--keep", 1)
    process = psutil.Process(backup.process.pid)
    until(lambda: process.nice() == 19)
    with contextlib.suppress(psutil.AccessDenied):
        process.nice(0)  # or other trials would starve it
    until(lambda: "backup 1 of" in backup.said())
    master.kill()
    until(lambda: "will try again" in backup.said())
    master = cluster.serve(slots=0)
    cluster.grid.fs.pipe_file("later", record(0))
    finished = backup.said().count("is complete")
    until(lambda: backup.said().count("is complete") > finished + 1)
    backup.kill()
    destroy(master)
    assert len(cluster.json("backups", place)) <= 2
    cluster.bitdew("restore", place)
    cluster.serve(slots=0)
    assert cluster.grid.fs.cat_file("later") == record(0)
