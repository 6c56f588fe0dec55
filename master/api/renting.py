"""Calls about plans, rented nodes and allowances."""

import time
from collections.abc import Callable

from msgspec import structs

from bitdew.errors import BitdewError
from bitdew.jobs.goals import Goal
from bitdew.wire.api import JobStatus
from bitdew.wire.renting import Allowance, Forecast, NodeStatus, PlanRequest, Rentals
from master.api.jobs import JobCalls
from master.api.web import Call, Role, route
from master.catalog.members import OPERATOR, owner_name
from master.core.job import RunningJob
from master.core.renting.budget import BUDGET, allowance_of
from master.core.renting.markets import gist
from master.core.renting.nodes import Node, State
from master.hub import Hub


class RentingCalls:
    def __init__(self, hub: Hub, jobs: JobCalls) -> None:
        self._hub = hub
        self._status = jobs.status
        self._renting = hub.renting

    @route("GET", "/nodes", Role.SUBMITTER)
    def nodes(self, call: Call) -> Rentals:
        fleet, books, now = self._renting.fleet, self._renting.books, self._hub.now()
        known = {row.node.name: row.node for row in self._renting.book.rows()}
        known |= {node.name: node for node in [*fleet.changed, *fleet.nodes.values()]}
        books.count(fleet.nodes.values(), now)
        purse = BUDGET if call.account == OPERATOR else allowance_of(call.account)
        words: Callable[[str], str] = str if call.account == OPERATOR else gist
        troubles = {
            name: market.unlisted or market.trouble for name, market in fleet.markets.items()
        }
        troubles["all sites"] = books.in_doubt
        return Rentals(
            round(books.spent[purse], 6),
            round(books.committed[purse] - books.spent[purse], 6),
            books.limit(purse),
            [
                _describe(n, words(n.reason), now)
                for n in known.values()
                if call.account in (n.payer, OPERATOR)
            ],
            {name: words(trouble) for name, trouble in troubles.items() if trouble},
        )

    @route("POST", "/allowances", Role.OPERATOR)
    def allow(self, call: Call) -> None:
        allowance: Allowance = call.read(Allowance)
        owner = owner_name(allowance.owner)
        if not self._hub.members.may_submit(owner):
            raise BitdewError(f"{owner} is no submitter: `bitdew invite --submitter` makes one")
        self._renting.allow(owner, allowance.amount)

    @route("POST", "/spending", Role.OPERATOR)
    def confirm(self, call: Call) -> None:
        """After a restore: the total that the grid has ever spent."""
        self._renting.confirm(call.read(float))

    @route("POST", "/plans", Role.SUBMITTER)
    def plan(self, call: Call) -> Forecast:
        request: PlanRequest = call.read(PlanRequest)
        renter, now = self._renting.renter, self._hub.now()
        if isinstance(request.job, str):
            tenant = renter.tenants[self._running(call, request.job).spec.id]
            return renter.appraiser.forecast(tenant, request.goal, now)
        return renter.appraiser.forecast_new(request.job, call.account, request.goal, now)

    @route("POST", "/jobs/*/goal", Role.SUBMITTER)
    def hurry(self, call: Call, job: str) -> JobStatus:
        """The new deadline counts from now."""
        hub, running = self._hub, self._running(call, job)
        goal: Goal = call.read(Goal)
        record, old = running.record, running.record.goal or Goal()
        age = max(running.snapshot(hub.now()).seconds, time.time() - record.submitted)
        goal = Goal(
            goal.deadline and goal.deadline + age,
            goal.fastest,
            old.max_cost if goal.max_cost is None else goal.max_cost,
            goal.task_seconds or old.task_seconds,
        )
        with hub.journal.at_once():
            hub.journal.update_job(structs.replace(running.snapshot(hub.now()), goal=goal))
        record.goal = goal
        self._renting.aim(running)
        self._renting.turn()
        return self._status(call, job)

    def _running(self, call: Call, job: str) -> RunningJob:
        self._status(call, job)
        if job not in self._hub.scheduler.jobs:
            raise BitdewError(f"job {job} has ended")
        return self._hub.scheduler.jobs[job]


def _describe(node: Node, reason: str, now: float) -> NodeStatus:
    """A node that is on its way out runs until its stop is confirmed."""
    state = State.STARTING if node.joined is None else State.RUNNING
    detail = reason
    if node.state is State.STOPPED:
        state = State.STOPPED
    elif node.leaving:
        detail = f"{node.state}: {reason}"
    return NodeStatus(
        node.name,
        node.site.name,
        state,
        detail,
        node.site.role,
        node.job or None,
        node.payer,
        round(node.billed_age(now), 1),
        round(node.spent(now), 6),
    )
