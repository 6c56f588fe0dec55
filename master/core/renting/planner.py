"""Splits a divisible load between the free hosts and the sites, in time linear in the nodes.

In a given time the free hosts do what they can. Each node could do a whole number of tasks in that
time, at a cost that follows from its boot and its site's billing. What is left over goes to the
nodes with the lowest cost for a task, so that all but the last of them work to the end.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from master.core.renting.nodes import parting_seconds
from master.core.sites import Site

FOREVER = 10 * 365 * 86400.0
_PRECISION = 1.004
_CRUMB = 0.05  # of a task, which is within any estimate's error


@dataclass(frozen=True)
class Load:
    """The work that is left, and what the free hosts make of it."""

    tasks: float
    """Counted in trusted runs. A task that has a vote or has begun counts in part."""
    free_rate: float = 0.0
    """Tasks a second that the free hosts certify."""
    lag: float = 0.0
    """By this much their last task ends later than that rate suggests."""
    open_tasks: Sequence[float] = ()
    """For each task that the free hosts have in hand, the seconds until it is certified."""
    arbitrations: int = 0
    """Tasks that only a trusted slot can settle."""
    trusted_rate: float = 0.0
    busy: float = 0.0
    """Seconds until the runs that are under way on rented nodes end."""
    after: float = 0.0
    """Seconds for the folds that follow."""

    def shortfall(self, window: float) -> int:
        """The tasks that rented nodes would have to do, for all to be done in this time."""
        bulk = self.tasks - self.free_rate * max(0.0, window - self.lag)
        tail = sum(seconds > window for seconds in self.open_tasks)
        arbitrations = self.arbitrations - self.trusted_rate * window
        return math.ceil(max(bulk, tail, arbitrations) - _CRUMB)


@dataclass(frozen=True)
class Held:
    """A node that is rented already."""

    name: str
    age: float
    ready: float
    """Seconds until its slots can take new tasks."""


@dataclass(frozen=True)
class Supply:
    site: Site
    task_seconds: float
    boot_seconds: float
    vacancies: int
    held: Sequence[Held] = ()
    link_rate: float = math.inf
    """The most tasks a second whose input can reach the site."""
    delay: float = 0.0
    """Seconds until a new node can be launched."""
    timed: bool = True
    """False while `task_seconds` is only a guess."""

    @property
    def coarse(self) -> bool:
        """Its billing step is longer than a task, so that another step costs more than a boot."""
        return self.site.billing_step_seconds > self.task_seconds


@dataclass(frozen=True)
class Share:
    """What each of `count` alike nodes does."""

    site: str
    node: str | None  # None for new ones
    count: int
    tasks: int
    seconds: float  # from now until it is done
    cost: float


@dataclass(frozen=True)
class Plan:
    seconds: float
    shares: Sequence[Share] = ()

    @property
    def cost(self) -> float:
        return sum(share.count * share.cost for share in self.shares)

    @property
    def names(self) -> set[str]:
        """The held nodes that it uses."""
        return {share.node for share in self.shares if share.node}

    @property
    def new(self) -> list[Share]:
        return [share for share in self.shares if not share.node]

    @property
    def nodes(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for share in self.shares:
            counts[share.site] += share.count
        return counts


@dataclass
class _Lot:
    """Alike nodes, and the most that each could do."""

    supply: Supply
    node: Held | None
    count: int
    window: float
    whole_steps: bool
    most: int = field(init=False)

    def __post_init__(self) -> None:
        site, window = self.supply.site, self.window - (0.0 if self.node else self.supply.delay)
        if self.whole_steps:
            spare = (self._age + window + parting_seconds(site)) % site.billing_step_seconds
            window -= spare if window - spare >= self._ready + self.supply.task_seconds else 0.0
        rounds = (window - self._ready) / self.supply.task_seconds
        self.most = site.slots * max(0, math.floor(rounds + 1e-9))

    @property
    def _age(self) -> float:
        return self.node.age if self.node else 0.0

    @property
    def _ready(self) -> float:
        return self.node.ready if self.node else self.supply.boot_seconds

    def share(self, count: int, tasks: int) -> Share:
        site, node = self.supply.site, self.node
        seconds = self._ready + math.ceil(tasks / site.slots) * self.supply.task_seconds
        end = self._age + parting_seconds(site)
        # A held node finishes what it has begun, whatever the plan.
        cost = site.cost(end + seconds) - (site.cost(end + node.ready) if node else 0.0)
        return Share(site.name, node.name if node else None, count, tasks, seconds, cost)


def cheapest(load: Load, supplies: Sequence[Supply], seconds: float) -> Plan | None:
    """The cheapest way to be done in this time, if there is any."""
    window = seconds - load.after
    if window < load.busy:
        return None
    tasks = load.shortfall(window)
    if tasks <= 0:
        return Plan(seconds)
    # Where billing is coarse, more nodes for whole steps may cost less than fewer to the end.
    plans = [
        plan
        for whole_steps in (False, True)
        for plan in _covers(tasks, _offers(supplies, window, whole_steps), window, seconds)
    ]
    return min(plans, key=lambda plan: round(plan.cost, 9), default=None)


def quickest(load: Load, supplies: Sequence[Supply], money: float) -> Plan | None:
    """The soonest end that this money buys, or None if the job would never end."""

    def within(seconds: float) -> Plan | None:
        plan = cheapest(load, supplies, seconds)
        return plan if plan and plan.cost <= money else None

    low, best = 0.01, within(FOREVER)
    while best and best.seconds > low * _PRECISION:
        middle = math.sqrt(low * best.seconds)
        if plan := within(middle):
            best = plan
        else:
            low = middle
    return best


def _offers(supplies: Sequence[Supply], window: float, whole_steps: bool) -> list[list[_Lot]]:
    """A site's held nodes, and its new ones, each as one offer; the best value first."""
    offers = []
    for supply in supplies:
        held = [_Lot(supply, node, 1, window, whole_steps) for node in supply.held]
        price = 0.0  # of a task; a site's new nodes never come before its held ones
        for lots in held, [_Lot(supply, None, supply.vacancies, window, whole_steps)]:
            if able := [lot for lot in lots if lot.most and lot.count]:
                cost = sum(lot.share(1, lot.most).cost for lot in able)
                price = max(price, cost / sum(lot.most for lot in able))
                offers.append((price, lots is not held, able))
    return [lots for *_, lots in sorted(offers, key=lambda offer: offer[:2])]


def _covers(tasks: int, offers: list[list[_Lot]], window: float, seconds: float) -> Iterator[Plan]:
    """Fills the offers in order. A rest that one node could do is tried on each later offer too."""
    room = {lots[0].supply.site.name: lots[0].supply.link_rate * window for lots in offers}
    shares: list[Share] = []
    for index, lots in enumerate(offers):
        site = lots[0].supply.site.name
        for lot in lots:
            if count := int(min(lot.count, min(tasks, room[site]) / lot.most)):
                shares.append(lot.share(count, lot.most))
                tasks, room[site] = tasks - count * lot.most, room[site] - count * lot.most
            if not tasks:
                yield Plan(seconds, shares)
                return
            if count < lot.count:
                for last in lot, *(later[0] for later in offers[index + 1 :]):
                    if tasks <= min(last.most, room[last.supply.site.name]):
                        yield Plan(seconds, [*shares, last.share(1, tasks)])
                if tasks <= room[site]:
                    return
                if rest := int(room[site]):
                    shares.append(lot.share(1, rest))
                    tasks, room[site] = tasks - rest, 0.0
                break
