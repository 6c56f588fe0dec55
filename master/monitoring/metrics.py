"""Prometheus metrics. No label names a host, an owner or a job: their number is fixed, and no
stranger's text is in any.
"""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from twisted.logger import globalLogPublisher

from bitdew.wire.api import JobState, JobStatus
from master.core.renting.budget import BUDGET
from master.core.renting.nodes import State
from master.hub import Hub
from master.monitoring.health import CHECKS, Health

_LOOK_SECONDS = 1
_LAGS = 0.01, 0.1, 0.5, 2.5, 10
_DURATIONS = 1, 10, 60, 600, 3600, 6 * 3600, 86400
_OF_JOBS = {
    "runs": "Runs of tasks that were started.",
    "certified_tasks": "Tasks that were certified.",
    "disputes": "Tasks on whose result hosts disagreed.",
    "relayed_bytes": "Intermediate data that passed through the master.",
}


def _counts(record: JobStatus, certified: int) -> Counter[str]:
    values = record.runs, certified, record.disputes, record.relayed_bytes
    return Counter(dict(zip(_OF_JOBS, values, strict=True)))


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"bitdew_{name}", text, value)


def _labelled(
    name: str, text: str, label: str, values: Mapping[str, float], kind: Any = GaugeMetricFamily
) -> Metric:
    family = kind(f"bitdew_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    metric: Metric = family
    return metric


class Metrics(Collector):
    def __init__(self, hub: Hub, health: Health, catalog: Path) -> None:
        """Made after the jobs are restored: what they did before is not counted again."""
        self._hub = hub
        self._health = health
        self._catalog = catalog
        self._version = version("bitdew")
        self._totals = Counter[str]()
        self._seen = dict(self._running())
        self._ended = dict.fromkeys((s.value for s in JobState if s is not JobState.RUNNING), 0)
        self._logged = dict.fromkeys(["warn", "error", "critical"], 0)
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._lag = self._histogram("loop_lag", "How late the master's timers fire.", _LAGS)
        self._durations = self._histogram("job_duration", "Of jobs that are done.", _DURATIONS)
        hub.jobs.on_end.append(self._count_ended)
        globalLogPublisher.addObserver(self._count_logged)  # type: ignore[arg-type]
        self._time_loop(None)

    def collect(self) -> Iterator[Metric]:
        yield _labelled("build_info", "The master's version.", "version", {self._version: 1})
        faults = self._health.faults()
        passing = {check: check not in faults for check in CHECKS}
        yield _labelled("healthy", "1 if the health check passes.", "check", passing)
        yield _labelled(
            "log_entries", "Troubles in the log.", "level", self._logged, CounterMetricFamily
        )
        yield from self._hosts()
        yield from self._jobs()
        yield from self._data()
        yield from self._renting()

    def _hosts(self) -> Iterator[Metric]:
        scheduler, slots, runs = self._hub.scheduler, [0, 0], 0
        for host in scheduler.hosts.values():
            slots[host.trusted] += host.slots
            runs += len(host.runs)
        ((members,),) = self._hub.journal.peek("SELECT count(*) FROM hosts")
        states = {
            "online": len(scheduler.hosts),
            "offline": len(scheduler.enrolled.difference(scheduler.hosts)),
            "banned": members - len(scheduler.enrolled),
        }
        yield _labelled("hosts", "Hosts, the master's own included.", "state", states)
        yield _labelled(
            "slots", "Slots on offer.", "trusted", {"false": slots[0], "true": slots[1]}
        )
        yield _gauge("runs_assigned", "Runs that hosts hold, begun or queued.", runs)

    def _jobs(self) -> Iterator[Metric]:
        jobs = self._hub.scheduler.jobs.values()
        for job, counts in self._running():
            self._advance(job, counts)
        for name, text in _OF_JOBS.items():
            yield CounterMetricFamily(f"bitdew_{name}", text, self._totals[name])
        yield _labelled("jobs_ended", "Jobs that ended.", "state", self._ended, CounterMetricFamily)
        yield _gauge("jobs_running", "Jobs that have not ended.", len(jobs))
        statuses = {job: job.status(self._hub.now(), []) for job in jobs}
        remaining = {job: status.tasks - status.certified for job, status in statuses.items()}
        stalled = sum(count > 0 and not job.running for job, count in remaining.items())
        yield _gauge("jobs_stalled", "Jobs with tasks left, of which no host holds a run.", stalled)
        left = sum(remaining.values())
        yield _gauge("tasks_remaining", "Running jobs' tasks that are not certified.", left)
        unfetched = self._hub.retention.aging.unfetched()
        yield _gauge("outputs_unfetched", "Outputs that their submitter has not read.", unfetched)

    def _data(self) -> Iterator[Metric]:
        placement, disk = self._hub.placement, shutil.disk_usage(self._hub.store.root)
        yield _gauge("chunks", "Chunks that the grid holds.", len(placement.holdings.data))
        yield _gauge("chunks_short", "Chunks that lack hosts for their replicas.", placement.short)
        yield _gauge("disk_free_bytes", "Free on the store's disk.", disk.free)
        yield _gauge("disk_size_bytes", "The size of the store's disk.", disk.total)
        files = self._catalog.parent.glob(f"{self._catalog.name}*")
        size = sum(path.stat().st_size for path in files)
        yield _gauge("catalog_bytes", "The catalog with SQLite's log.", size)

    def _renting(self) -> Iterator[Metric]:
        fleet, books = self._hub.renting.fleet, self._hub.renting.books
        counts = Counter((node.site.name, node.state) for node in fleet.nodes.values())
        nodes = GaugeMetricFamily("bitdew_nodes", "Rented nodes.", labels=["site", "state"])
        for site in fleet.markets:
            for state in (state for state in State if state is not State.STOPPED):
                nodes.add_metric([site, state.name.lower()], counts[site, state])
        yield nodes
        yield _gauge("budget", "The most that may be spent.", books.limit(BUDGET))
        yield _gauge("budget_spent", "Spent, across restarts.", books.spent[BUDGET])
        yield _gauge("budget_committed", "Spent or reserved.", books.committed[BUDGET])

    def _running(self) -> Iterator[tuple[str, Counter[str]]]:
        for key, job in self._hub.scheduler.jobs.items():
            yield key, _counts(job.record, job.ledger.progress.certified.total())

    def _advance(self, job: str, counts: Counter[str]) -> None:
        """Backtracking lowers a job's counts, and a counter must never fall."""
        before = self._seen.get(job, Counter())
        self._totals += counts - before
        self._seen[job] = counts | before

    def _count_ended(self, status: JobStatus) -> None:
        self._advance(status.id, _counts(status, status.certified))
        del self._seen[status.id]
        self._ended[status.state] += 1
        if status.state is JobState.DONE:
            self._durations.observe(status.seconds)

    def _count_logged(self, event: dict[str, Any]) -> None:
        if (level := event["log_level"].name) in self._logged:
            self._logged[level] += 1

    def _histogram(self, name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(f"bitdew_{name}_seconds", text, buckets=buckets, registry=self.registry)

    def _time_loop(self, due: float | None) -> None:
        now = self._hub.now()
        if due is not None:
            self._lag.observe(max(0.0, now - due))
        self._hub.reactor.callLater(_LOOK_SECONDS, self._time_loop, now + _LOOK_SECONDS)
