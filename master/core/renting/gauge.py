"""Measures a running job, and describes what is left of it as a load for the planner."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import dataclass, field
from itertools import cycle
from statistics import median

from bitdew.jobs.spec import MAP_STAGE
from master.core.hosts import Host
from master.core.job import RunningJob
from master.core.renting.fleet import Fleet
from master.core.renting.markets import Mean
from master.core.renting.planner import Load
from master.core.tasks import For, Run, Task

_HOST_MEMORY = 16
_JOB_MEMORY = 200
_UNFINISHED = 1.5  # a task that has not ended yet is taken to need this times its age
_LAG = 0.75  # of the time in which one task gets all its votes
_YIELD = 0.96  # the share of strangers' runs that count, the rest being lost or overtaken
_UNSEEN_FOLD_SHARE = 0.1  # of one map's time
_FOLD_BYTES_PER_SECOND = 5e6
_SAMPLES_FOR_LINK = 4
_STALL = 0.2
_LEAST_SECONDS = 0.001


@dataclass(frozen=True)
class Pool:
    """The hosts that cost a job nothing."""

    rate: float
    trusted_rate: float
    lag: float
    votes: float
    """How many strangers' runs certify a task; infinite if there are too few owners."""

    @classmethod
    def of(
        cls, hosts: Collection[Host], seconds: Callable[[Host], float], quorum: int, share: float
    ) -> "Pool":
        owners = {host.owner for host in hosts if not host.trusted}
        votes = quorum if len(owners) >= quorum else math.inf
        rate = trusted_rate = slots = 0.0
        for host in hosts:
            runs = share * host.slots / seconds(host)
            if host.trusted:
                rate, trusted_rate = rate + runs, trusted_rate + runs
            else:
                rate += _YIELD * runs / votes
            slots += share * host.slots * (host.trusted or votes < math.inf)
        return cls(rate, trusted_rate, _LAG * slots / rate if rate else 0.0, votes)


@dataclass
class _Level:
    """A site's runs while it had a certain number of nodes at work."""

    seconds: Mean = field(default_factory=lambda: Mean(_JOB_MEMORY))
    computing: Mean = field(default_factory=lambda: Mean(_JOB_MEMORY))

    @property
    def stall(self) -> float:
        return 1 - self.computing.value / self.seconds.value


class _Stage:
    """The times of one stage's runs, from the start of each to its receipt."""

    def __init__(self) -> None:
        self.anywhere, self.free = Mean(_JOB_MEMORY), Mean(_JOB_MEMORY)
        self.hosts: defaultdict[str, Mean] = defaultdict(lambda: Mean(_HOST_MEMORY))
        self.sites: defaultdict[str, Mean] = defaultdict(lambda: Mean(_JOB_MEMORY))
        self.levels: defaultdict[str, defaultdict[int, _Level]] = defaultdict(
            lambda: defaultdict(_Level)
        )
        self.output = Mean(_JOB_MEMORY)
        self.oldest = 0.0  # the longest that a run is known to have gone on


class Gauge:
    """Looks at one stage at a time: the first that is not done."""

    def __init__(self, job: RunningJob, fleet: Fleet) -> None:
        self.hint: float | None = None
        """What the submitter says that a map takes."""
        self._job = job
        self._fleet = fleet
        self._stages: defaultdict[int, _Stage] = defaultdict(_Stage)
        self._number = MAP_STAGE
        self._at_work: Counter[str] = Counter()
        self._runs: list[Run] = []
        self._host_seconds: dict[Host, float] = {}
        self._now = 0.0

    def look(self, now: float) -> None:
        job, self._now, self._host_seconds = self._job, now, {}
        stages = range(MAP_STAGE, job.tree.top + 1)
        self._number = next((stage for stage in stages if self._left(stage)), job.tree.top)
        self._runs = [run for run in job.laggers.runs if run.task.id.stage == self._number]
        self._stage.oldest = max([self._stage.oldest, *map(self._age, self._runs)])
        self._at_work = Counter(filter(None, map(self._site_of, job.crew.arbiters.values())))

    @property
    def tasks(self) -> int:
        return self._left(self._number)

    @property
    def timed(self) -> bool:
        return bool(self._stage.anywhere.count or (self.hint and self._number == MAP_STAGE))

    @property
    def oldest(self) -> float:
        return self._stage.oldest

    @property
    def task_seconds(self) -> float:
        """On a free host; or a guess from how long the first tasks have run so far."""
        stage = self._stage
        hint = self.hint if self._number == MAP_STAGE else None
        guess = max(hint or 0.0, (1 if hint else _UNFINISHED) * stage.oldest, _LEAST_SECONDS)
        return stage.free.value or stage.anywhere.value or guess

    def timed_on(self, site: str) -> bool:
        return self._stage.sites[site].count > 0

    def on_site(self, site: str) -> tuple[float, float]:
        """A task's seconds there, and the most tasks a second that its link can feed.

        The link is the limit if slots wait longer for their input when more nodes work.
        """
        market, stage = self._fleet.markets[site], self._stage
        if not stage.sites[site].count:
            seconds = self.task_seconds * (market.slowness if stage.free.count else 1.0)
        else:
            seconds = stage.sites[site].value
        ages = [self._age(run) for run in self._begun() if self._site_of(run.host) == site]
        seconds = max(seconds, median(ages) if ages else 0.0)
        levels = stage.levels[site]
        if counts := [n for n, level in levels.items() if level.seconds.count >= _SAMPLES_FOR_LINK]:
            calm, most = levels[min(counts)], levels[max(counts)]
            if most.stall > calm.stall + _STALL:
                return calm.seconds.value, max(counts) * market.site.slots / most.seconds.value
        return seconds, math.inf

    def ready(self, host: Host, seconds: float) -> float:
        """How long its slots are still taken, on average."""
        begun = [run for run in host.runs.values() if run.started is not None]
        return sum(max(0.0, seconds - self._age(run)) for run in begun) / max(1, host.slots)

    def load(self, share: float) -> Load:
        """`share` is the part of the free hosts' time that this job gets."""
        job, lanes = self._job, self._job.lanes
        free = [host for host in job.crew.workers.values() if not self._site_of(host)]
        pool = Pool.of(free, self._on_host, job.record.quorum, share)
        on_sites = {site: self.on_site(site)[0] for site in self._fleet.markets}
        rented = {
            run.task: on_sites.get(site, 0.0) - self._age(run)
            for run in self._begun()
            if (site := self._site_of(run.host)) and not run.task.winner
        }
        in_hand = self._in_hand(pool.votes, rented)
        done = len(rented) + sum(part for part, _ in in_hand.values())
        ends = [seconds for _, seconds in in_hand.values()]
        unstarted = self.tasks - len(rented) - len(ends)
        return Load(
            tasks=self.tasks - done,
            free_rate=pool.rate,
            lag=pool.lag if unstarted > 0 else 0.0,
            open_tasks=ends,
            arbitrations=lanes.total(For.TRUSTED) + lanes.total(For.NOBODY),
            trusted_rate=pool.trusted_rate,
            busy=max([0.0, *rented.values()]),
            after=self._folds_seconds(),
        )

    @property
    def _stage(self) -> _Stage:
        return self._stages[self._number]

    def _left(self, stage: int) -> int:
        return self._job.tree.sizes[stage] - self._job.ledger.progress.certified[stage]

    def _begun(self) -> Iterable[Run]:
        return (run for run in self._runs if run.started is not None)

    def _age(self, run: Run) -> float:
        return 0.0 if run.started is None else self._now - run.started + run.head_start

    def _site_of(self, host: Host) -> str | None:
        """Of a node that is rented for a job. A standing one is as free as a desktop."""
        node = self._fleet.nodes.get(host.owner) if host.tenancy else None
        return node.site.name if node and node.job else None

    def _on_host(self, host: Host) -> float:
        if host not in self._host_seconds:
            self._host_seconds[host] = self._estimate(host)
        return self._host_seconds[host]

    def _estimate(self, host: Host) -> float:
        own = self._stage.hosts.get(host.name)
        mine = (run for run in host.runs.values() if run.job == self._job.spec.id)
        age = max(map(self._age, mine), default=0.0)
        if own:
            return max(own.value, age / _UNFINISHED)
        pace = self._job.laggers.pace
        slowness = host.record.slowness / pace.slowness if host.record.known else 1.0
        return max(self.task_seconds * slowness, age * (1 + _UNFINISHED) / 2)

    def _remaining(self, run: Run) -> float:
        """A run that is late is taken to need as long again."""
        seconds = self._on_host(run.host)
        if run.started is None:
            return seconds + self.ready(run.host, seconds)
        return max(abs(seconds - self._age(run)), seconds / 10)

    def _in_hand(self, votes: float, rented: Container[Task]) -> dict[Task, tuple[float, float]]:
        """For the free hosts' open tasks, the part that is done and the seconds until the rest is.

        Checks are drawn evenly among owners, so the slow ones end with a queue of them.
        """
        job, found, unchecked = self._job, dict[Task, tuple[float, float]](), []

        def enter(task: Task, progress: float, seconds: float) -> None:
            if task.id.stage == self._number and not task.winner and task not in rented:
                part, sooner = found.get(task, (0.0, math.inf))
                found[task] = max(part, progress), min(sooner, seconds)

        def part(task: Task, running: float) -> float:
            return 1 - (max(1.0, votes - len(task.tally.votes)) - running) / votes

        for run in self._runs:
            age, remaining = self._age(run), self._remaining(run)
            if run.host.trusted:
                enter(run.task, age / (age + remaining), remaining)
            elif votes < math.inf:
                last = run.drawn or votes == 1
                enter(
                    run.task,
                    part(run.task, age / (age + remaining)),
                    remaining if last else math.inf,
                )
                if not last:
                    unchecked.append((remaining, run.task))
        queues = []
        for owner, hosts in job.crew.voters.items() if 1 < votes < math.inf else ():
            each = 1 / sum(host.slots / self._on_host(host) for host in hosts)
            ahead = (self._remaining(run) for host in hosts for run in host.runs.values())
            free_in = min(max(ahead, default=0.0), each * sum(len(h.runs) for h in hosts))
            for task in job.lanes.scan(For.OWNER, owner):
                free_in += each
                enter(task, part(task, 0.0), free_in)
            queues.append([free_in, min(map(self._on_host, hosts)), each])
        unchecked.sort(key=lambda first: first[0])
        for (remaining, task), queue in zip(unchecked, cycle(queues)):
            free_in, seconds, each = queue
            enter(task, 0.0, max(free_in, remaining) + seconds)
            queue[0] = max(free_in, remaining) + each
        return found

    def _folds_seconds(self) -> float:
        """After this stage's last task, one fold of each later level is still to be done."""
        job, total = self._job, 0.0
        for number in range(self._number + 1, job.tree.top + 1):
            below = self._stages[number - 1]
            size = below.output.value * min(job.tree.plan.fan_in, job.tree.widths[number - 1])
            size /= job.tree.plan.partitions if number == MAP_STAGE + 1 else 1
            unseen = _UNSEEN_FOLD_SHARE * below.anywhere.value + size / _FOLD_BYTES_PER_SECOND
            rounds = math.ceil(job.tree.plan.partitions / max(1, job.crew.slots))
            total += (self._stages[number].anywhere.value or unseen) * rounds * job.record.quorum
        return total

    def time(self, run: Run, now: float) -> None:
        if run.started is None or run.adopted or run.head_start:
            return
        stage, seconds = self._stages[run.task.id.stage], max(now - run.started, _LEAST_SECONDS)
        stage.anywhere.add(seconds)
        if run.task.tally.votes:
            stage.output.add(run.task.tally.votes[0].outcome.size)
        site = self._site_of(run.host)
        if site not in self._fleet.markets:
            stage.free.add(seconds)
            stage.hosts[run.host.name].add(seconds)
            return
        stage.sites[site].add(seconds)
        if stage.free.count and run.task.id.stage == MAP_STAGE:
            self._fleet.markets[site].slowness = stage.sites[site].value / stage.free.value
        if run.started > run.assigned:  # so its input had time to come
            level = stage.levels[site][self._at_work[site]]
            level.seconds.add(seconds)
            level.computing.add(run.task.seconds)
