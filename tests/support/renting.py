"""The renter's decisions on make-believe nodes, a second at a time."""

import itertools
from dataclasses import dataclass

from msgspec import msgpack

from bitdew.jobs.goals import Goal
from master.core.renting.budget import BUDGET, Books, allowance_of
from master.core.renting.fleet import Fleet, HandOver, Start, Stop
from master.core.renting.nodes import Node
from master.core.renting.renter import Renter
from master.core.sites import Listed, Policy, Presence, Site
from support.model import Model


def site(name="cloud", **keys):
    usual = {"price_per_hour": 3.6, "slots": 1, "max_nodes": 8, "boot_seconds": 10}
    return Site(name, "make-believe", **usual | {"stop_seconds": 4, "idle_seconds": 0} | keys)


@dataclass
class Machine:
    site: Site
    launched: float
    lease_ends: float
    ended: float | None = None


class Rig:
    """`time` is the real one. The master's clock, `model.now`, can be set apart from it."""

    def __init__(self, *sites, budget=1000.0, policy=None, allowances=None):
        self.sites, self.budget, self.policy = sites or [site()], budget, policy or Policy()
        self.allowances = allowances or {"ada": 1e6}
        self.time = 0
        self.machines, self.catalog, self.jobs = {}, {}, {}
        self.task_seconds = lambda host, task: 10
        self.troubles = {}  # by site, for each launch
        self.duds = set()  # sites whose agents never start
        self.deaf = False  # the providers hear neither listings nor stops
        self._shifted = False  # since the catalog was last written
        self._names = map("node-{}".format, itertools.count())
        self.model = Model()
        self._boot_master(same_clock=True)

    def _boot_master(self, *, same_clock):
        model = self.model
        model.step_seconds = 0
        books = Books(self.budget, "operator")
        for owner, amount in self.allowances.items():
            books.set_limit(allowance_of(owner), amount)
        self.fleet = Fleet(model.scheduler, self.sites, books, self._names.__next__)
        self.renter = Renter(model.scheduler, self.fleet, self.policy, "operator")
        nodes = [msgpack.decode(row, type=Node) for row in self.catalog.values()]
        self.fleet.restore(nodes, model.now, same_clock=same_clock)

    def restart(self, down, clock_shift=0):
        for _ in range(down):
            self.time += 1
            self._expire()
        now, self.model = self.model.now + down + clock_shift, Model()
        self.model.now = now
        self._shifted = self._shifted or bool(clock_shift)
        self._boot_master(same_clock=not self._shifted)
        for job, (arguments, goal, options) in list(self.jobs.items()):
            self.submit(job, *arguments, goal=goal, **options)

    def submit(self, job, *arguments, goal=None, **options):
        self.jobs[job] = arguments, goal, options
        running = self.model.submit(job, *arguments, **options)
        goal = self.renter.goal_for(goal, running.record.submitter)
        self.renter.aim(running, goal or Goal(), 0, self.model.now)

    def run(self, seconds):
        for _ in range(seconds):
            self._second()

    def finish(self, job, limit=20_000):
        began = self.time
        while job not in self.model.finished:
            assert self.time - began < limit, self.outlook(job)
            self._second()
        return self.time - began

    def outlook(self, job):
        return self.renter.tenants[job].outlook

    @property
    def alive(self):
        return [name for name, machine in self.machines.items() if machine.ended is None]

    @property
    def bill(self):
        machines = self.machines.values()
        return sum(m.site.cost((m.ended or self.time) - m.launched) for m in machines)

    @property
    def spent(self):
        return self.fleet.books.spent[BUDGET]

    def kill(self, name):
        if name in self.alive:
            self.machines[name].ended = self.time
        if host := self.model.scheduler.hosts.get(name):
            self.model.lose(host)

    def _expire(self):
        for name in self.alive:
            if self.time + 1 > self.machines[name].lease_ends:
                self.kill(name)

    def _second(self):
        model, fleet = self.model, self.fleet
        self.time, model.now = self.time + 1, model.now + 1
        self._expire()
        for name in self.alive:
            machine = self.machines[name]
            booted = self.time >= machine.launched + machine.site.boot_seconds
            if booted and name not in model.scheduler.hosts and machine.site.name not in self.duds:
                model.host(name, slots=machine.site.slots, trusted=True)
        model.act()
        for run, (host, task) in list(model.pending.items()):
            started = host.runs[run].started if run in host.runs else None
            if started is not None and model.now - started >= self.task_seconds(host, task):
                model.complete(run)
        for each in () if self.deaf else self.sites:
            alive = (name for name in self.alive if self.machines[name].site.name == each.name)
            listing = {name: Listed(name, Presence.RUNNING) for name in alive}
            fleet.listed(each.name, listing, model.now, model.now)
        self.renter.turn(model.now)
        self.catalog |= {node.name: msgpack.encode(node) for node in fleet.changed}
        fleet.changed.clear()
        self._shifted = False
        orders, fleet.orders = fleet.orders, []
        for order in orders:
            match order:
                case Start(node) if trouble := self.troubles.get(node.site.name):
                    fleet.launched(node.name, model.now, trouble, str(trouble))
                case Start(node):
                    self.machines[node.name] = Machine(node.site, self.time, 0)
                    fleet.launched(node.name, model.now)
                case HandOver(name, host):
                    for datum in list(model.placement.holdings.at[host.name]):
                        model.placement.stored("master", datum.id)
                    fleet.handed_over(name)
                case Stop(_, name) if not self.deaf and (machine := self.machines.get(name)):
                    machine.lease_ends = min(machine.lease_ends, self.time + 2)
        for name in self.alive:
            node = fleet.nodes[name]
            if node.state != "stopping":
                self.machines[name].lease_ends = self.time + node.born + node.paid - model.now
