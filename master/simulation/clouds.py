"""The production renter on simulated providers, which keep their own account of what is owed."""

import math
from dataclasses import dataclass
from itertools import count
from random import Random

from bitdew.jobs.goals import Goal
from bitdew.jobs.spec import MAP_STAGE
from master.core.hosts import Host
from master.core.renting.budget import BUDGET, Books
from master.core.renting.fleet import Fleet, HandOver, Start, Stop
from master.core.renting.nodes import Node
from master.core.renting.renter import Renter
from master.core.sites import Listed, Policy, Presence, Site, Trouble
from master.simulation import invariants
from master.simulation.scenario import Desktop, Scenario
from master.simulation.world import Report, World, _Agent

_PAYER = "operator"
_PLAN_SECONDS = 20.0
_TURNS_SKIPPED = 8
_LINK_BYTES_PER_SECOND = 50e6
_BOOT_SIGMA = 0.25


@dataclass(frozen=True)
class Cloud:
    """A site as it really is. The renter knows only its `site`."""

    site: Site
    speed: float = 1.0
    boot_seconds: float = 90.0
    shutdown_seconds: float = 20.0
    refusals: float = 0.0
    """The share of launches that find no capacity."""
    duds: float = 0.0
    """The share of nodes that are billed, but whose agent never starts."""
    mean_life: float = math.inf
    """Until a node is reclaimed without notice."""


@dataclass
class _Machine:
    cloud: Cloud
    node: Node
    launched: float
    ends: float = math.inf


class _Coarse(World):
    """Asks the scheduler less often, which is quicker and changes little."""

    _turns = 0

    def _act(self) -> None:
        self._turns += 1
        if self._turns % _TURNS_SKIPPED == 1:
            self._turn()

    def _turn(self) -> None:
        super()._act()


class Unaided(_Coarse):
    """The desktops alone, with a record of how far they were at each moment."""

    def __init__(self, scenario: Scenario, desktops: list[Desktop]) -> None:
        super().__init__(scenario, desktops)
        self._votes: list[tuple[float, int, float]] = []
        self._scheduler.on_result = lambda run, now: self._votes.append(
            (now, run.task.id.number, 1.0 if run.host.trusted else 0.5)
            if run.task.id.stage == MAP_STAGE
            else (now, 0, 0.0)
        )

    def maps_done(self, when: float) -> float:
        """One of the two votes on a map counts as half of it."""
        done = [0.0] * self._scenario.tasks
        for at, number, weight in self._votes:
            done[number] = min(1.0, done[number] + weight * (at <= when))
        return sum(done)


class _Hybrid(_Coarse):
    """Each rented node has one slot, as the desktops do."""

    def _join(self, name: str, cloud: Cloud) -> None:
        host, link = Host(name, name, 1, (3, 11), trusted=True), _LINK_BYTES_PER_SECOND
        desktop = Desktop(name, cloud.speed, link, link, False, [])
        self._agents[name] = _Agent(desktop, host, awake=True)
        self._scheduler.host_up(host)
        self._placement.room_reported(host, 10**11)


class Late(Exception):
    pass


class Scripted(_Hybrid):
    """Nodes that are launched at given times, never fail, and are gone when the job ends."""

    def __init__(
        self,
        scenario: Scenario,
        desktops: list[Desktop],
        launches: list[tuple[Cloud, float]],
        deadline: float,
    ) -> None:
        super().__init__(scenario, desktops)
        self._launches = launches
        self._deadline = deadline
        for number, (cloud, when) in enumerate(launches):
            self._after(when + cloud.boot_seconds, self._join, f"node-{number}", cloud)

    def cost(self) -> float:
        """Infinite if the deadline is missed."""
        try:
            end = self.run().seconds
        except Late:
            return math.inf
        return sum(cloud.site.cost(end - when) for cloud, when in self._launches if when < end)

    def _turn(self) -> None:
        if self._now > self._deadline:
            raise Late
        super()._turn()


class Bursting(_Hybrid):
    def __init__(
        self,
        scenario: Scenario,
        desktops: list[Desktop],
        clouds: list[Cloud],
        goal: Goal,
        budget: float,
    ) -> None:
        super().__init__(scenario, desktops)
        self._clouds = {cloud.site.name: cloud for cloud in clouds}
        self._goal = goal
        self._budget = budget
        self._luck = Random(f"{scenario.seed} clouds")
        self._machines: dict[str, _Machine] = {}
        self._leaving: dict[str, Host] = {}
        self._next_plan = 0.0
        names, sites = map("node-{}".format, count()), [cloud.site for cloud in clouds]
        self.fleet = Fleet(self._scheduler, sites, Books(budget, _PAYER), names.__next__)
        self.renter = Renter(self._scheduler, self.fleet, Policy(), _PAYER)

    @property
    def launches(self) -> int:
        return len(self._machines)

    @property
    def bill(self) -> float:
        """What the providers would charge now."""
        return sum(
            machine.cloud.site.cost(min(self._now, machine.ends) - machine.launched)
            for machine in self._machines.values()
        )

    def run(self) -> Report:
        report = super().run()
        while self.fleet.nodes:
            self._now += _PLAN_SECONDS
            self._turn()
        counted = self.fleet.books.spent[BUDGET]
        invariants.require(self.bill <= counted + 1e-9, "the books count all that is billed")
        return report

    def _turn(self) -> None:
        super()._turn()
        if self._now < self._next_plan:
            return
        now, self._next_plan = self._now, self._now + _PLAN_SECONDS
        for job in self._scheduler.jobs.values() if not self.renter.tenants else ():
            self.renter.aim(job, self._goal, now, now)
        self._list()
        self.renter.turn(now)
        orders, self.fleet.orders = self.fleet.orders, []
        self.fleet.changed.clear()
        for order in orders:
            match order:
                case Start(node):
                    self._start(node)
                case HandOver(name, host):
                    self._leaving[name] = host
                    self._placement.set_leaving(host.name, True)
                case Stop(_, name):
                    self._switch_off(name, self._machines[name].cloud.shutdown_seconds)
        for name, host in list(self._leaving.items()):
            if self._finished or not (host.runs or self._placement.stranded(host.name)):
                del self._leaving[name]
                self.fleet.handed_over(name)
        most = min(self._budget, math.inf if self._goal.max_cost is None else self._goal.max_cost)
        invariants.require(self.bill <= most + 1e-9, "the budget is never passed")

    def _list(self) -> None:
        listings: dict[str, dict[str, Listed]] = {site: {} for site in self._clouds}
        for name in self.fleet.nodes:
            machine = self._machines[name]
            lease_ends = machine.node.born + machine.node.paid
            if self._now >= lease_ends - machine.cloud.site.stop_seconds:  # its own watchdog
                self._switch_off(name, min(machine.cloud.shutdown_seconds, lease_ends - self._now))
            if self._now < machine.ends:
                listings[machine.cloud.site.name][name] = Listed(name, Presence.RUNNING)
        for site, listing in listings.items():
            self.fleet.listed(site, listing, self._now, self._now)

    def _start(self, node: Node) -> None:
        cloud, luck = self._clouds[node.site.name], self._luck
        if luck.random() < cloud.refusals:
            self.fleet.launched(node.name, self._now, Trouble.NO_CAPACITY, "no capacity")
            return
        self._machines[node.name] = _Machine(cloud, node, self._now)
        self.fleet.launched(node.name, self._now)
        if luck.random() >= cloud.duds:
            self._after(cloud.boot_seconds * luck.lognormvariate(0, _BOOT_SIGMA), self._boot, node)
        if cloud.mean_life < math.inf:
            self._after(luck.expovariate(1 / cloud.mean_life), self._switch_off, node.name, 0.0)

    def _boot(self, node: Node) -> None:
        if self._machines[node.name].ends == math.inf:
            self._join(node.name, self._machines[node.name].cloud)

    def _switch_off(self, name: str, seconds: float) -> None:
        machine = self._machines[name]
        machine.ends = min(machine.ends, self._now + seconds)
        if (agent := self._agents.get(name)) and agent.awake:
            self._pause(agent)
            agent.awake = False
            self._notice(agent, agent.host)
