"""The door to the decisions about renting. It plans each job afresh, again and again."""

import math
from dataclasses import replace
from itertools import chain, islice

from bitdew.durations import clock
from bitdew.jobs.goals import Goal
from bitdew.money import money
from bitdew.wire.renting import Outlook, Prospect
from master.core.job import RunningJob
from master.core.renting.appraising import Appraiser
from master.core.renting.budget import bill_of
from master.core.renting.choosing import Choice, Situation
from master.core.renting.fleet import Fleet, first_lease
from master.core.renting.markets import gist
from master.core.renting.nodes import Node, State
from master.core.renting.planner import Plan, Supply
from master.core.renting.tenants import Tenant
from master.core.scheduler import Scheduler
from master.core.sites import Policy
from master.core.tasks import For, Run

_LEARNING_SHARE = 0.25  # of the time that is left, spent waiting for a first task to end
_LEAST_LEARNING_SECONDS = 10.0
_PLAN_PAUSE = 120.0
_PLANS_TO_GO = 50
_GRACE_SECONDS = 300.0  # for a task to end, when its job may rent no more
_UNUSED_SECONDS = 5.0
_LONGEST_PAUSE = 3600.0
_RETURN_SECONDS = 15.0
_DISPUTES_SEEN = 1000


class Renter:
    def __init__(self, scheduler: Scheduler, fleet: Fleet, policy: Policy, operator: str) -> None:
        self.tenants: dict[str, Tenant] = {}
        self.appraiser = Appraiser(scheduler, fleet)
        self._scheduler = scheduler
        self._fleet = fleet
        self._policy = policy
        self._operator = operator
        scheduler.on_result = self._time

    def goal_for(self, goal: Goal | None, payer: str) -> Goal | None:
        """A new job that names no goal has the operator's."""
        given = goal or Goal()
        if given.hurried or not (self._policy.deadline and self._fleet.books.may_rent(payer)):
            return goal
        return Goal(self._policy.deadline, False, given.max_cost, given.task_seconds)

    def aim(self, job: RunningJob, goal: Goal, age: float, now: float) -> None:
        """Set or change the goal of a job that was submitted `age` seconds ago."""
        if tenant := self.tenants.get(job.spec.id):
            tenant.committed = False
        else:
            tenant = self.tenants[job.spec.id] = Tenant(job, self._fleet)
            tenant.returning_until = now + _RETURN_SECONDS * bool(job.record.seconds)
        tenant.goal, tenant.gauge.hint, tenant.outlook = goal, goal.task_seconds, None
        tenant.next_plan, tenant.refused_since = now, math.inf
        self.appraiser.claim(tenant, 0.0)
        tenant.due = now + (goal.deadline or math.inf) - age
        self._fleet.books.set_limit(bill_of(tenant.id), goal.max_cost)

    def turn(self, now: float) -> None:
        """Call this every second or so, and then carry out the fleet's orders."""
        fleet, jobs = self._fleet, self._scheduler.jobs
        for ended in self.tenants.keys() - jobs.keys():
            del self.tenants[ended]
            if all(node.job != ended for node in fleet.nodes.values()):
                fleet.books.set_limit(bill_of(ended), None)
        fleet.look(now)
        self._keep_standing(now)
        for tenant in sorted(self.tenants.values(), key=lambda tenant: tenant.due):
            nodes = [(node.name, node.state) for node in tenant.nodes]
            due = now >= tenant.next_plan or nodes != tenant.planned_with
            if tenant.refused_since < now and tenant.means != tenant.refused_with:
                due, tenant.refused_since = True, math.inf
            if due and (tenant.goal.hurried or self._policy.disputes or nodes):
                self._serve(tenant, now)
                tenant.planned_with = [(node.name, node.state) for node in tenant.nodes]
        for node in self.appraiser.unemployed():
            idle = fleet.idle_seconds(node, now) >= node.site.idle_seconds
            dear = node.site.billing_step_seconds > node.site.idle_seconds
            if idle or node.state is State.STARTING or (dear and node.prepaid_seconds(now) < 1):
                fleet.release(node, "its job ended")
        fleet.tend(now)

    def _time(self, run: Run, now: float) -> None:
        if tenant := self.tenants.get(run.job):
            tenant.gauge.time(run, now)

    def _keep_standing(self, now: float) -> None:
        for name, market in self._fleet.markets.items():
            standing = [node for node in self._fleet.at(name) if not (node.job or node.leaving)]
            for node in standing[market.site.min_nodes :]:
                self._fleet.release(node, "min_nodes was lowered")
            if missing := max(0, market.site.min_nodes - len(standing)):
                self._fleet.launch(name, missing, self._operator, "", now)

    def _serve(self, tenant: Tenant, now: float) -> None:
        tenant.gauge.look(now)
        tenant.next_plan = now
        self.appraiser.claim(tenant, 0.0)
        for node in tenant.nodes:
            host = self._fleet.hosts.get(node.name)
            if host and (why := tenant.job.crew.inability(host)):
                tenant.barred[node.site.name] = why
                self._fleet.release(node, "it cannot run its job")
        wanted = set(self._pursue(tenant, now) if tenant.goal.hurried else ())
        if self._needs_arbiter(tenant, now):
            wanted |= self._have_one(tenant, now)
        for node in tenant.nodes:
            self._keep_or_release(tenant, node, now, wanted=node.name in wanted)
        self._rest_if_refused(tenant, now)

    def _rest_if_refused(self, tenant: Tenant, now: float) -> None:
        """The longer a goal has been out of reach, the less often it is looked at."""
        if tenant.pursued or not tenant.outlook or tenant.nodes:
            tenant.refused_since = math.inf
            return
        tenant.refused_since, tenant.refused_with = min(tenant.refused_since, now), tenant.means
        left = tenant.due - now if tenant.due > now else math.inf
        tenant.next_plan = now + min(_PLAN_PAUSE, (now - tenant.refused_since) / 2, left / 10)

    def _pursue(self, tenant: Tenant, now: float) -> set[str]:
        """Hire what the goal calls for. Returns the nodes that it still needs."""
        gauge, left, before = tenant.gauge, tenant.due - now, _names(tenant.nodes)
        patience = _LEARNING_SHARE * left
        if tenant.goal.fastest:
            patience = max(_LEAST_LEARNING_SECONDS, tenant.boot_seconds if tenant.markets else 0)
        if now < tenant.returning_until:
            self._tell(tenant, Prospect.LEARNING, "waiting for hosts to return after a restart")
            return before
        if not gauge.timed and gauge.oldest <= patience:
            return self._learn(tenant, left, now)
        situation = self.appraiser.situation(tenant, tenant.goal.max_cost, now)
        awake = [self._unless_resting(supply, now) for supply in situation.supplies]
        choice = _choose(tenant, replace(situation, supplies=awake), left)
        if choice.prospect is not Prospect.ON_TIME and awake != situation.supplies:
            choice = _choose(tenant, situation, left)
        if (plan := choice.plan) is None:
            return self._refuse(tenant, choice.refusal or "")
        self.appraiser.claim(tenant, plan.cost)
        tenant.next_plan += min(_PLAN_PAUSE, gauge.task_seconds / 4, plan.seconds / _PLANS_TO_GO)
        self._hire(tenant, plan, replace(situation, supplies=awake), now)
        nodes = tenant.nodes
        tenant.committed |= gauge.timed and bool(nodes)
        note = _describe(tenant.goal, choice.prospect, plan, left)
        self._tell(tenant, choice.prospect, note, plan.seconds if plan.shares else None)
        for_folds = not situation.load.free_rate and not tenant.job.dealer.backlog()
        relief_is_booting = any(
            node.state is State.STARTING and node.name in plan.names for node in nodes
        ) and len({node.site.name for node in nodes}) > len(plan.nodes)
        if for_folds or relief_is_booting:
            return _names(nodes)
        return situation.worth_keeping(plan) | (_names(nodes) - before)

    def _learn(self, tenant: Tenant, left: float, now: float) -> set[str]:
        """Nothing says yet how long a task takes. If no host is there to find out, one is hired."""
        note = "timing the first tasks before anything is rented"
        if not (tenant.nodes or tenant.job.crew.hosts):
            if not tenant.markets:
                return self._refuse(tenant, "no host can run the job")
            if left < 2 * tenant.boot_seconds:
                why = "too little time is left to time its tasks on a node"
                return self._refuse(tenant, f"the deadline cannot be met: {why}")
            least = min(market.site.cost(first_lease(market)) for market in tenant.markets)
            if least > self.appraiser.money(tenant.payer, tenant.id, tenant.goal.max_cost):
                why = f"a node costs at least {money(least)}, which is more than may be spent"
                return self._refuse(tenant, f"no host can run the job, and {why}")
            self._have_one(tenant, now)
            note = "no host can run the job: one node is to time its first tasks"
        elif tenant.nodes or tenant.committed:
            note = "timing the first tasks of this stage"
        self._tell(tenant, Prospect.LEARNING, note)
        return _names(tenant.nodes)

    def _refuse(self, tenant: Tenant, why: str) -> set[str]:
        why += f"; {tenant.hindrance}" if tenant.hindrance else ""
        note = f"{why}; nothing is rented for it (see `bitdew plan {tenant.id}`)"
        self._tell(tenant, Prospect.UNREACHABLE, note)
        tenant.committed = False
        return set()

    def _tell(
        self, tenant: Tenant, prospect: Prospect, note: str, seconds: float | None = None
    ) -> None:
        troubles = (
            f"{market.site.name}: {trouble if tenant.payer == self._operator else gist(trouble)}"
            for market in tenant.markets
            if (trouble := market.unlisted or market.trouble)
        )
        tenant.outlook = Outlook(prospect, "; ".join([note, *troubles]), seconds)

    def _unless_resting(self, supply: Supply, now: float) -> Supply:
        market = self._fleet.markets[supply.site.name]
        rests = market.unlisted or market.rest_left(now) > market.boot_seconds
        return replace(supply, vacancies=0) if rests else supply

    def _hire(self, tenant: Tenant, plan: Plan, situation: Situation, now: float) -> None:
        fleet = self._fleet
        hopeful = situation.load.free_rate and not tenant.goal.fastest
        held_back = now < tenant.paused_until or any(
            node.name in fleet.hosts and fleet.idle_seconds(node, now) > _UNUSED_SECONDS
            for node in tenant.nodes
        )
        for share in plan.shares:
            if share.node:
                fleet.relet(fleet.nodes[share.node], tenant.id, now)
        if not held_back:
            for share in situation.pressing(plan) if hopeful else plan.new:
                fleet.launch(share.site, share.count, tenant.payer, tenant.id, now)

    def _have_one(self, tenant: Tenant, now: float) -> set[str]:
        """The job's first node, which is the cheapest to be had if it has none."""
        markets = sorted(tenant.markets, key=lambda m: m.site.cost(2 * m.boot_seconds))
        for node in self.appraiser.unemployed():
            suits = any(market.site.name == node.site.name for market in markets)
            if suits and node.payer == tenant.payer and not tenant.nodes:
                self._fleet.relet(node, tenant.id, now)
        for market in markets:
            if not tenant.nodes and now >= tenant.paused_until:
                self._fleet.launch(market.site.name, 1, tenant.payer, tenant.id, now)
        return _names(tenant.nodes[:1])

    def _needs_arbiter(self, tenant: Tenant, now: float) -> bool:
        """A goal pays for a dispute that nobody could settle; the policy, also for a long wait."""
        lanes = tenant.job.lanes
        waiting = islice(chain(lanes.scan(For.NOBODY), lanes.scan(For.TRUSTED)), _DISPUTES_SEEN)
        if not any(task.disputed for task in waiting):
            tenant.disputed_since = math.inf
            return False
        tenant.disputed_since = min(tenant.disputed_since, now)
        arbiters = tenant.job.crew.arbiters.values()
        alone = all(host.tenancy and not host.tenancy.shared for host in arbiters)
        if self._policy.disputes:
            return alone or now - tenant.disputed_since >= tenant.boot_seconds
        return alone and tenant.pursued

    def _keep_or_release(self, tenant: Tenant, node: Node, now: float, *, wanted: bool) -> None:
        fleet, host = self._fleet, self._fleet.hosts.get(node.name)
        seconds, prepaid = tenant.gauge.on_site(node.site.name)[0], node.prepaid_seconds(now)
        idle = fleet.idle_seconds(node, now) if host else 0.0
        last_wanted = tenant.wanted.setdefault(node.name, now)
        if idle > max(node.site.idle_seconds, 2 * _UNUSED_SECONDS) and prepaid < seconds:
            tenant.pause = min(_LONGEST_PAUSE, 2 * tenant.pause + _UNUSED_SECONDS)
            tenant.paused_until = now + tenant.pause
            fleet.release(node, "it was idle")
        elif wanted or prepaid > 2 * seconds + 1:
            tenant.wanted[node.name] = now
            fleet.employ(node, working=True)
        else:
            fleet.employ(node, working=False)
            grace = min(_GRACE_SECONDS, 2 * tenant.gauge.task_seconds) * tenant.gauge.timed
            if not (host and host.runs):
                fleet.release(node, "it was no longer needed")
            elif not tenant.pursued and now - last_wanted > grace:
                tenant.job.cancel([run for run in host.runs.values() if not run.task.disputed])


def _names(nodes: list[Node]) -> set[str]:
    return {node.name for node in nodes}


def _choose(tenant: Tenant, situation: Situation, left: float) -> Choice:
    if tenant.goal.fastest:
        return situation.fastest()
    return situation.by(left, committed_to=tenant.goal.deadline if tenant.committed else None)


def _describe(goal: Goal, prospect: Prospect, plan: Plan, left: float) -> str:
    nodes = ", ".join(f"{count} at {site}" for site, count in plan.nodes.items())
    means = f"nodes ({nodes}) for about {money(plan.cost)} more" if nodes else "no more nodes"
    if goal.fastest:
        return f"as fast as the money allows, with {means}"
    if prospect is Prospect.LATE:
        return f"about {clock(plan.seconds - left)} late for the deadline, with {means}"
    return f"on time for the deadline, with {means}"
