"""Metrics and the health check, of a real master."""

import json
import socket
import sqlite3
from contextlib import ExitStack, closing

import psutil
import pytest
from twisted.internet.task import Clock
from twisted.logger import capturedLogs

from bitdew import Job
from bitdew.store.disk import Store
from bitdew.wire.operating import Scraper
from master.catalog.journal import Journal
from master.catalog.schema import open_catalog
from master.monitoring.health import Health
from support import until
from support.cluster import BITDEW, one_line
from support.monitoring import https, samples


def test_only_the_scrapers_token_reads_metrics_and_it_opens_nothing_else(cluster):
    cluster.serve(slots=0)
    folder = cluster.folder / "it's: #1"
    assert f'ca_file: "{folder}/bitdew.crt"' in cluster.bitdew("scraper", folder).stdout.decode()
    token = (folder / "bitdew.token").read_text()
    assert "PRIVATE" not in (folder / "bitdew.crt").read_text()
    assert (folder / "bitdew.token").stat().st_mode & 0o077 == 0
    assert https(cluster, "/metrics", token)[0] == 200
    for wrong in None, token[:-1], "é":
        assert https(cluster, "/metrics", wrong)[0] == 401
    for path in "/jobs", "/hosts", "/scraper", "/examination", "/reflection":
        assert https(cluster, path, token)[0] == 401

    renewed = cluster.api.call("POST", "/scraper", Scraper).token
    tasks = cluster.grid.submit(Job(lambda n: [(n, n)]), range(4), chunk_records=1).status().tasks
    cluster.master.kill()
    cluster.serve(slots=0)
    assert [https(cluster, "/metrics", each)[0] for each in (token, renewed)] == [401, 200]
    now = samples(https(cluster, "/metrics", renewed)[1])
    assert (now[("bitdew_jobs_stalled",)], now[("bitdew_tasks_remaining",)]) == (1, tasks)
    assert not any(secret in cluster.master.said() for secret in (token, cluster.login.token))


def test_metrics_name_nobody_and_follow_an_agent_that_logs_json(cluster):
    cluster.serve()
    token = cluster.api.call("GET", "/scraper", Scraper).token

    def scrape():
        return samples(https(cluster, "/metrics", token)[1])

    before = scrape()
    agent = cluster.volunteer('eve"} 1', "--log-format", "json")
    status = cluster.grid.run(Job(lambda n: [(n, n)]), range(4), chunk_records=1).status
    now = scrape()
    assert now["bitdew_hosts", "online"] == 2 and now["bitdew_slots", "false"] == 1
    assert now["bitdew_jobs_ended_total", "done"] == 1
    assert now[("bitdew_runs_total",)] == status.runs
    assert now[("bitdew_certified_tasks_total",)] == status.tasks
    until(lambda: "connected as" in agent.said())
    agent.kill()
    entries = map(json.loads, (agent.home / "agent.log").read_text().splitlines())
    assert {"name": agent.name} in [entry["fields"] for entry in entries]
    until(lambda: scrape()["bitdew_hosts", "offline"] == 1)
    cluster.api.send("POST", "/revocations", 'eve"} 1')
    now = scrape()
    assert [now["bitdew_hosts", state] for state in ("online", "offline", "banned")] == [1, 0, 1]
    assert now[("bitdew_runs_total",)] == status.runs
    assert now.keys() == before.keys()


def test_health_fails_while_the_catalog_or_the_store_cannot_be_written(cluster):
    cluster.serve(slots=0)
    assert https(cluster, "/health", method="HEAD") == (200, "")
    assert cluster.bitdew("health").stdout == b"ok\n"
    with closing(sqlite3.connect(cluster.home / "catalog.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        (cluster.home / "store" / "incoming").rmdir()
        until(lambda: https(cluster, "/health", method="HEAD")[0] == 503)
        assert https(cluster, "/health")[1] == "catalog failing\nstore failing\ndisk ok\nfiles ok\n"
        assert "catalog: database is locked" in one_line(cluster.bitdew("health", check=False))
    (cluster.home / "store" / "incoming").mkdir()
    until(lambda: https(cluster, "/health")[0] == 200)
    assert cluster.master.said().count("the catalog check fails") == 1
    cluster.master.kill()
    assert "cannot reach" in one_line(cluster.bitdew("health", check=False))


@pytest.mark.parametrize("replaced", [False, True])
def test_a_lost_catalog_is_logged_though_nobody_asks(tmp_path, replaced):
    catalog, clock = tmp_path / "catalog.db", Clock()
    with closing(open_catalog(catalog, durable=False)) as db, capturedLogs() as logged:
        Health(Journal(db), catalog, Store(tmp_path / "store")).watch(clock)
        catalog.unlink()
        if replaced:
            catalog.touch()
        clock.advance(60)
    assert "catalog" in [entry["check"] for entry in logged]


def test_health_fails_when_file_descriptors_run_out(cluster):
    master = cluster.serve(slots=0, program=["prlimit", "--nofile=64:200", *BITDEW])
    process = psutil.Process(master.process.pid)
    assert process.rlimit(psutil.RLIMIT_NOFILE) == (200, 200)
    with ExitStack() as idle:
        for _ in range(192 - process.num_fds()):
            idle.enter_context(socket.create_connection(cluster.login.address))
        until(lambda: "files failing" in https(cluster, "/health")[1])
    until(lambda: https(cluster, "/health")[0] == 200)
