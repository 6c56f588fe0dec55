"""What a master forgets, and what it must not."""

import signal
import sqlite3
import sys
import time
from contextlib import closing

import pytest
from msgspec import msgpack

from bitdew import Job
from bitdew.wire import credentials
from bitdew.wire.api import Admitted, JobStatus, Redemption
from bitdew.wire.renting import Rentals
from certify.keys import Identity
from master.catalog.schema import open_catalog
from master.core.renting.nodes import Node, State
from support import ROOT, until
from support.cluster import one_line
from support.renting import site

SQUARES = Job(lambda n: [(n, n * n)])


def rows(cluster, query):
    with closing(sqlite3.connect(cluster.home / "catalog.db")) as db:
        return [row[0] for row in db.execute(query)]


def jobs(cluster):
    return {status.id for status in cluster.api.call("GET", "/jobs", list[JobStatus])}


def test_a_job_goes_only_once_its_submitter_has_all_of_its_output(cluster):
    cluster.serve("--retain", "1s")
    grid, ada = cluster.grid, cluster.submitter("ada")
    source = cluster.job_file("job = Job(lambda n: [(n, 0)])")
    adas = cluster.detach(source, "--range", 3, home=ada)
    awaited, peeked, kept, read = (grid.submit(SQUARES, range(n)) for n in (4, 5, 6, 7))
    failed = grid.submit(Job(lambda pair: 1 / 0), awaited.result())  # which is not to read it
    next(iter(peeked.result()))
    assert len(list(grid.job(adas).result())) == 3  # by the operator
    kept.wait(), kept.keep(), list(kept.result()), failed.wait()
    assert len(list(read.result())) == 7

    until(lambda: jobs(cluster) == {adas, awaited.id, peeked.id, kept.id})
    assert "expires: not before it is fetched" in cluster.bitdew("status", adas).stdout.decode()
    assert f"{kept.id} " in (listed := cluster.bitdew("jobs").stdout.decode())
    assert listed.count("never") == 1
    cluster.bitdew("fetch", adas, "-o", "out", home=ada)
    until(lambda: jobs(cluster) == {awaited.id, peeked.id, kept.id})
    assert dict(awaited.result()) == {n: n * n for n in range(4)}


def test_the_catalog_and_the_store_shrink_back(cluster):
    cluster.serve("--retain-unfetched", "2s")

    def chatty(number):
        print(str(number) * 30_000)
        yield number, number

    (empty,) = rows(cluster, "PRAGMA page_count")
    handle = cluster.grid.submit(Job(chatty), range(40), chunk_records=1)
    assert handle.wait().retained.until == pytest.approx(time.time() + 2, abs=5)
    assert rows(cluster, "PRAGMA page_count")[0] > empty + 100
    until(lambda: rows(cluster, "PRAGMA page_count") == [empty])
    until(lambda: len(cluster.master.stored()) == 1)  # the upload of its code, for an hour
    tables = rows(cluster, "SELECT name FROM sqlite_master WHERE type = 'table'")
    filled = {table for table in tables if rows(cluster, f"SELECT 1 FROM {table}")}
    assert filled <= {"facts", "owners"}


def test_neither_a_jump_of_the_clock_nor_a_restart_moves_a_term(cluster):
    jumping = [sys.executable, ROOT / "tests/support/jumping.py", "master"]
    cluster.serve("--retain", "1h", "--retain-members", "1s", program=jumping)
    result = cluster.grid.run(SQUARES, range(3))
    list(result)
    cluster.master.process.send_signal(signal.SIGUSR1)
    (began,) = until(lambda: rows(cluster, "SELECT since FROM terms"))
    until(lambda: rows(cluster, f"SELECT 1 FROM facts WHERE name = 'age' AND value > {began + 1}"))
    cluster.master.kill()
    cluster.serve("--retain", "1h", slots=0)
    left = cluster.status(result.status.id).retained.until - time.time()
    assert 3400 < left < 3599


def test_members_long_gone_are_forgotten_unless_they_hold_a_last_copy(cluster):
    cluster.serve("--retain", "1s", "--retain-members", "3s", slots=0)
    holder = cluster.volunteer("holder")
    (cluster.folder / "data").write_bytes(b"only here")
    cluster.grid.put(cluster.folder / "data", "data", replica=1, master_copy=False)
    until(lambda: not cluster.master.stored())
    holder.kill()
    present = cluster.volunteer("present")
    secret = credentials.Invite.parse(cluster.invite("gone")).secret
    cluster.api.call("POST", "/join", Admitted, Redemption(secret, Identity().public, "pc"))
    cluster.invite("expired", seconds=0.01), cluster.invite("open")
    for owner in "idle", "busy":
        secret = credentials.Invite.parse(cluster.invite(owner, submitter=True)).secret
        token = cluster.api.call("POST", "/login", Admitted, Redemption(secret)).token
    busy = type(cluster.api)(cluster.login.address, cluster.login.pin, token)

    def settled():
        busy.call("GET", "/jobs", list[JobStatus])
        return sorted(rows(cluster, "SELECT owner FROM invites")) == ["busy", "open"]

    until(settled)
    assert rows(cluster, "SELECT owner FROM tokens") == ["busy"]
    assert sorted(rows(cluster, "SELECT name FROM hosts")) == [holder.name, present.name]


def test_what_forgotten_nodes_cost_still_counts(cluster):
    cluster.home.mkdir()
    with closing(open_catalog(cluster.home / "catalog.db", durable=False)) as db, db.atomic():
        for name in "ab":
            node = Node(name, site(), "ada", "old", 0, state=State.STOPPED, alive=1000)
            db.execute("INSERT INTO nodes VALUES (?, x'', 0, ?)", [name, msgpack.encode(node)])
    for _ in range(2):
        cluster.serve("--retain", "1s", slots=0)
        until(lambda: not cluster.api.call("GET", "/nodes", Rentals).nodes)
        spent = cluster.api.call("GET", "/nodes", Rentals).spent
        assert spent == pytest.approx(2 * site().cost(1000)) and spent > 0
        cluster.master.kill()


@pytest.mark.parametrize("typed", ["30", "0d", "never"])
def test_a_term_that_could_be_misread_is_refused(cluster, typed):
    assert "30d, nor forever" in one_line(cluster.bitdew("serve", "--retain", typed, check=False))
