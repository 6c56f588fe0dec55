"""Puts a job's load, the sites' offers and the money together for the planner."""

from collections import Counter, defaultdict
from dataclasses import replace

from bitdew.errors import BitdewError
from bitdew.jobs.goals import Goal
from bitdew.wire.renting import Forecast, Sketch
from master.core.renting.budget import BUDGET, Purse, allowance_of, bill_of, purses
from master.core.renting.choosing import Situation, option
from master.core.renting.fleet import Fleet
from master.core.renting.gauge import Pool
from master.core.renting.markets import Market
from master.core.renting.nodes import Node, State, parting_seconds
from master.core.renting.planner import Held, Load, Supply
from master.core.renting.tenants import Tenant, open_to, why_no_site
from master.core.scheduler import Scheduler


class Appraiser:
    def __init__(self, scheduler: Scheduler, fleet: Fleet) -> None:
        self._scheduler = scheduler
        self._fleet = fleet
        self._claims: dict[str, tuple[str, float]] = {}

    def claim(self, tenant: Tenant, cost: float) -> None:
        """Other jobs' plans cannot count on that money."""
        jobs = self._scheduler.jobs
        self._claims = {job: claim for job, claim in self._claims.items() if job in jobs}
        self._claims[tenant.id] = tenant.payer, cost

    def unemployed(self) -> list[Node]:
        """Nodes whose job has ended. Only its submitter's other jobs may take them over."""
        nodes, jobs = self._fleet.nodes.values(), self._scheduler.jobs
        return [node for node in nodes if node.job and node.job not in jobs and not node.leaving]

    def situation(self, tenant: Tenant, max_cost: float | None, now: float) -> Situation:
        fleet, gauge, supplies = self._fleet, tenant.gauge, []
        nodes = tenant.nodes + [node for node in self.unemployed() if node.payer == tenant.payer]
        for market in tenant.markets:
            seconds, link_rate = gauge.on_site(market.site.name)
            held = []
            for node in (node for node in nodes if node.site.name == market.site.name):
                age, host = now - node.born, fleet.hosts.get(node.name)
                ready = gauge.ready(host, seconds) if host else 0.0
                if node.state is State.STARTING:  # one that is late may well be later yet
                    ready = max(market.boot_seconds - age, 2 * (age - market.boot_seconds))
                held.append(Held(node.name, age, ready))
            supply = self._supply(market, seconds, now)
            timed = gauge.timed_on(market.site.name)
            supplies.append(replace(supply, held=held, link_rate=link_rate, timed=timed))
        money = self.money(tenant.payer, tenant.id, max_cost)
        for node in tenant.nodes:
            money -= node.site.cost(now - node.born + parting_seconds(node.site)) - node.spent(now)
        return Situation(gauge.load(self._share(tenant.payer, 0)), supplies, max(0.0, money))

    def forecast(self, tenant: Tenant, goal: Goal, now: float) -> Forecast:
        gauge = tenant.gauge
        gauge.look(now)
        if not gauge.timed:
            raise BitdewError(f"no task of job {tenant.id} has been timed yet: ask again later")
        most = tenant.goal.max_cost if goal.max_cost is None else goal.max_cost
        situation = self.situation(tenant, most, now)
        return _forecast(gauge.tasks, gauge.task_seconds, situation, goal, tenant.hindrance)

    def forecast_new(self, job: Sketch, payer: str, goal: Goal, now: float) -> Forecast:
        hosts = [
            host
            for host in self._scheduler.hosts.values()
            if host.slots and (host.may_see_private or not job.private)
            if host.tenancy is None or host.tenancy.shared
        ]
        share = self._share(payer, 1)
        pool = Pool.of(hosts, lambda h: job.task_seconds * h.record.slowness, job.quorum, share)
        supplies = [
            self._supply(market, job.task_seconds * market.slowness, now)
            for market in open_to(self._fleet, payer, private=job.private)
        ]
        money = self.money(payer, "", goal.max_cost)
        situation = Situation(Load(job.tasks, pool.rate, pool.lag), supplies, money)
        hindrance = why_no_site(self._fleet, payer, private=job.private)
        return _forecast(job.tasks, job.task_seconds, situation, goal, hindrance)

    def money(self, payer: str, job: str, max_cost: float | None) -> float:
        books, claimed = self._fleet.books, defaultdict[Purse, float](float)
        for other, (its_payer, cost) in self._claims.items():
            live = other != job and other in self._scheduler.jobs
            for purse in purses(its_payer, other) if live else ():
                claimed[purse] += cost
        left = [books.limit(p) - books.spent[p] - claimed[p] for p in (BUDGET, allowance_of(payer))]
        if max_cost is not None:
            left.append(max_cost - (books.spent[bill_of(job)] if job else 0.0))
        return max(0.0, min(left))

    def _supply(self, market: Market, task_seconds: float, now: float) -> Supply:
        site, boot = market.site, market.boot_seconds
        if life := site.lifetime_seconds:  # each replacement has to boot
            task_seconds *= life / max(life / 100, life - boot - parting_seconds(site))
        # The place of a node that is leaving is soon free.
        vacancies = site.max_nodes - sum(not node.leaving for node in self._fleet.at(site.name))
        return Supply(site, task_seconds, boot, max(0, vacancies), delay=market.rest_left(now))

    def _share(self, payer: str, more_jobs: int) -> float:
        """The free hosts are shared among submitters first, and then among each one's jobs."""
        counts = Counter(job.record.submitter for job in self._scheduler.jobs.values())
        counts[payer] += more_jobs
        return 1 / (len(counts) * counts[payer])


def _forecast(
    tasks: int, seconds: float, situation: Situation, goal: Goal, hindrance: str | None
) -> Forecast:
    chosen = refusal = None
    if goal.hurried:
        choice = situation.by(goal.deadline) if goal.deadline else situation.fastest()
        chosen, refusal = option(choice.plan) if choice.plan else None, choice.refusal
    options = situation.options()
    return Forecast(tasks, seconds, situation.money, options, chosen, refusal, hindrance)
