"""The CPU time of a scrape, of a pass of the retention rule and of listing jobs, on a large grid.

The hosts are entries in the scheduler and the catalog, without connections.
"""

import tempfile
import time
from pathlib import Path
from statistics import median

from prometheus_client import generate_latest
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from bitdew.store.disk import Store
from bitdew.wire.addresses import Address
from bitdew.wire.api import JobState, JobStatus
from certify.keys import Identity
from master.catalog.journal import Journal
from master.catalog.members import Members
from master.catalog.schema import open_catalog
from master.core.hosts import Host
from master.hub import Hub
from master.monitoring.health import Health
from master.monitoring.metrics import Metrics
from master.settings import Settings

HOSTS = JOBS = 10_000


def large_grid(home):
    db, address = open_catalog(home / "catalog.db", durable=True), Address("127.0.0.1", 0)
    settings, journal = Settings(home, address, None, 0, 0, 30, 60, 60, False), Journal(db)
    hub = Hub(Clock(), Store(home / "store"), journal, Members(db), Identity(), settings)
    for name in map("host-{}".format, range(HOSTS)):
        journal.write("INSERT INTO hosts VALUES (?, ?, ?, 0, 4, 0, 1)", name, name, name)
        hub.scheduler.enrolled.add(name)
        hub.scheduler.host_up(Host(name, name, 4, (3, 11)))
        hub.sessions[name] = None
    for job in map("{:010x}".format, range(JOBS)):
        names = {"id": job, "name": "job.py", "submitter": "ada", "certify": "vote"}
        journal.add_job(JobStatus(**names, state=JobState.DONE, quorum=2, submitted=0), None)
    journal.commit()
    return hub


def milliseconds(action):
    times = []
    for _ in range(9):
        began = time.process_time()
        action()
        times.append(time.process_time() - began)
    return f"{1000 * median(times):.0f} ms"


def main():
    with tempfile.TemporaryDirectory() as folder:
        hub, catalog = large_grid(Path(folder)), Path(folder, "catalog.db")
        Deferred.fromCoroutine(hub.retention.run())
        print("retention:", milliseconds(lambda: hub.reactor.advance(60)))
        assert hub.retention.aging.unfetched() == JOBS
        registry = Metrics(hub, Health(hub.journal, catalog, hub.store), catalog).registry
        size = len(generate_latest(registry))
        print("scrape:", milliseconds(lambda: generate_latest(registry)), f"for {size} bytes")
        print("listing jobs:", milliseconds(lambda: hub.jobs.statuses(None)))
        ids = [status.id for status in hub.journal.statuses()]
        print("asking for each job:", milliseconds(lambda: list(map(hub.jobs.status, ids))))


if __name__ == "__main__":
    main()
