"""Looks into a master's catalog of files, and appends to one blob from many processes."""

import multiprocessing
import os
import random
import sqlite3
import struct
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from bitdew import Grid
from bitdew.fs import BitdewFileSystem
from master.storage.catalog import FileCatalog
from support import until

_HEAD = struct.Struct(">HII")  # writer, number, length


def submitter(cluster, owner):
    """The grid of a new user, who reaches it over HTTPS alone."""
    with patch.dict(os.environ, BITDEW_HOME=str(cluster.submitter(owner))):
        return Grid()


def catalog_path(login):
    return Path(login.store).parent / "catalog.db"


def count(login, rows):
    with closing(sqlite3.connect(catalog_path(login))) as db:
        return db.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]


def check_books(login):
    """The catalog's running sums are what counting afresh gives."""
    catalog = FileCatalog(str(catalog_path(login)))
    with closing(catalog.db) as db:
        db.execute("BEGIN")
        for (number,) in db.execute("SELECT id FROM files WHERE version").fetchall():
            row, live = catalog.folders.get(number), Counter()
            for _, extent in catalog.versions.extents(row):
                live.update({extent.chunk.id: extent.length} if extent.chunk else {})
            uses = dict(db.execute("SELECT chunk, live FROM uses WHERE file = ?", [number]))
            assert Counter(uses) == live
            for kept in catalog.versions.history(row):
                old = catalog.versions.extents(catalog.versions.at(row, kept.version))
                assert {extent.chunk.id for _, extent in old if extent.chunk} <= uses.keys()
        named = "dataset IN (SELECT id FROM datasets)"
        summed = db.execute(
            "SELECT dataset, chunk, count(*), sum(live) FROM uses JOIN files ON id = file "
            f"WHERE {named} GROUP BY dataset, chunk"
        )
        members = db.execute(f"SELECT dataset, chunk, files, live FROM members WHERE {named}")
        assert set(summed) == set(members)
        for (home,) in db.execute("SELECT id FROM files WHERE parent = 0").fetchall():
            rows = [catalog.folders.get(home), *(row for _, row in catalog.folders.walk(home))]
            for row in filter(lambda row: row.is_folder, rows):
                inside = catalog.folders.children(row.id)
                assert row.size == sum(each.size for each in inside)
                assert row.files == sum(each.files for each in inside)
                assert all(each.dataset in (each.id, row.dataset) for each in inside)


def record(writer, number):
    rng = random.Random(f"{writer} {number}")
    length = 400_000 if rng.random() < 0.03 else rng.randrange(3000)  # too large to ride along
    return _HEAD.pack(writer, number, length) + rng.randbytes(length)


def _append(login, writer, stop, acknowledged, answers):
    blob, offsets = BitdewFileSystem(login, patience=150).blob("log"), []
    while not stop.is_set():
        offsets.append(blob.append(record(writer, len(offsets))).offset)
        acknowledged[writer] = len(offsets)
    answers.put((writer, offsets))


def append_through_kills(cluster, writers, rounds, seed, **attributes):
    """Every other round kills the master; each kills a host. Returns how many were appended."""
    rng, context = random.Random(seed), multiprocessing.get_context("fork")
    cluster.serve(slots=0)
    agents = [cluster.volunteer(name) for name in ("ada", "bob", "cyd")]
    grid = submitter(cluster, "writer")
    login = grid.transport.login
    grid.create_blob("log", chunk_size=1 << 20, **attributes)
    stop, answers = context.Event(), context.Queue()
    acknowledged = context.RawArray("i", writers)
    processes = [
        context.Process(target=_append, args=(login, n, stop, acknowledged, answers), daemon=True)
        for n in range(writers)
    ]

    def all_go_on():
        before = list(acknowledged)
        until(lambda: all(map(int.__lt__, before, acknowledged)) or not alive(), 150)
        assert alive()

    def alive():
        return all(process.is_alive() for process in processes)

    try:
        for process in processes:
            process.start()
        for number in range(rounds):
            all_go_on()
            time.sleep(rng.uniform(0, 0.7))  # the moment of the kill, not a wait for anything
            (victim := rng.choice(agents)).kill()
            if number % 2 == 0:
                cluster.master.kill()
                cluster.serve(slots=0, listen=cluster.login.address)
            victim.start()
        all_go_on()
        stop.set()
        offsets = dict(answers.get(timeout=150) for _ in processes)
    finally:
        for process in filter(lambda process: process.pid, processes):
            process.kill()
            process.join()
    until(lambda: all(cluster.host(agent).state == "online" for agent in agents))
    grid.settled("log", 150)
    placed = sorted((at, w, n) for w, found in offsets.items() for n, at in enumerate(found))
    content, position = grid.blob("log").read(), 0
    for offset, writer, number in placed:
        expected = record(writer, number)
        assert offset == position and content[offset : offset + len(expected)] == expected
        position += len(expected)
    assert position == len(content)
    assert grid.blob("log").version == 1 + len(placed)
    check_books(cluster.login)
    return len(placed)
