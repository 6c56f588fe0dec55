"""Learns how long a job's tasks take and how slow each host is, and predicts runs from that."""

from collections import defaultdict, deque
from collections.abc import Collection
from statistics import median, quantiles

from master.core.hosts import Host
from master.core.tasks import Run

_SAMPLES = 63
_HOSTS_FOR_SPREAD = 8
_NOISE_SECONDS = 0.02
_LEARNING_RATE = 0.3


class Pace:
    def __init__(self) -> None:
        self._samples: defaultdict[int, deque[float]] = defaultdict(lambda: deque(maxlen=_SAMPLES))
        self.usual: dict[int, float] = {}
        """For each stage, the median seconds from a run's start to its receipt, at slowness 1."""
        self._spread = 0.0  # how much hosts differ, as a share of the usual time
        self.capacity = 1.0
        """The crew's slots, counted by their speed."""
        self.slowness = 1.0
        """That of the crew's average slot."""

    def observe(self, run: Run, now: float, *, finished: bool) -> None:
        """A run that was cut short shows only that its host is at least that slow."""
        if run.started is None or run.adopted or run.head_start or run.host.preparing.get(run.job):
            return
        stage, seconds = run.task.id.stage, now - run.started
        record, usual = run.host.record, self.usual.get(stage)
        known_slowness = record.slowness
        if usual is not None and (finished or seconds > usual * record.slowness):
            ratio = (seconds + _NOISE_SECONDS) / (usual + _NOISE_SECONDS)
            # A brief fold says little about a host whose maps take minutes.
            weight = min(
                1.0, (seconds + _NOISE_SECONDS) / (max(self.usual.values()) + _NOISE_SECONDS)
            )
            record.timed += weight
            rate = weight * max(_LEARNING_RATE, 1 / max(1.0, record.timed))
            record.slowness *= (ratio / record.slowness) ** rate
        if finished:
            # Near the end only slow hosts are left to report, which must not raise the usual time.
            self._samples[stage].append(seconds / known_slowness)
            self.usual[stage] = median(self._samples[stage])

    def size_up(self, hosts: Collection[Host]) -> None:
        known = [host.record.slowness for host in hosts if host.record.known]
        speeds = [(host.slots, host.slots / host.record.slowness) for host in hosts]
        if speeds:
            self.capacity = sum(speed for _, speed in speeds)
            self.slowness = sum(slots for slots, _ in speeds) / self.capacity
        if len(known) >= _HOSTS_FOR_SPREAD:
            low, middle, high = quantiles(known, n=4)
            self._spread = (high - low) / middle

    def expected(self, host: Host, stage: int) -> float:
        return self.usual.get(stage, 0.0) * host.record.slowness

    def overdue(self, run: Run, now: float) -> float:
        """Seconds past its expected end; negative before that."""
        elapsed = 0.0 if run.started is None else now - run.started
        skipped = run.work_done * run.host.record.slowness
        return elapsed + skipped - self.expected(run.host, run.task.id.stage)

    def remaining(self, run: Run, now: float) -> float:
        """A late run is taken to need as long again. On an untimed host, the end is uncertain."""
        doubt = 0.0 if run.host.record.known else self._spread
        return max(abs(self.overdue(run, now)), doubt * self.expected(run.host, run.task.id.stage))
