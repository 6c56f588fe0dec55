"""A running job as a customer: its goal, its nodes, and the sites that are open to it."""

import math

from bitdew.jobs.goals import Goal
from bitdew.jobs.spec import Certify
from bitdew.wire.renting import Outlook, Prospect
from master.core.job import RunningJob
from master.core.renting.budget import allowance_of
from master.core.renting.fleet import Fleet
from master.core.renting.gauge import Gauge
from master.core.renting.markets import Market
from master.core.renting.nodes import Node, State


class Tenant:
    def __init__(self, job: RunningJob, fleet: Fleet) -> None:
        self.job = job
        self.id = job.spec.id
        self.payer = job.record.submitter
        self.private = job.spec.certify is Certify.TRUSTED
        self.gauge = Gauge(job, fleet)
        self.goal = Goal()
        self.due = math.inf
        self.outlook: Outlook | None = None
        self._fleet = fleet
        self.committed = bool(self.nodes)
        """Nodes were rented for a plan that met its deadline."""
        self.barred: dict[str, str] = {}
        """Sites whose nodes cannot run it, and why."""
        self.wanted: dict[str, float] = {}
        """When each node last was."""
        self.next_plan = -math.inf
        self.planned_with: list[tuple[str, State]] = []
        self.refused_since = math.inf
        self.refused_with: tuple[object, ...] = ()
        """Its `means` when its goal was last found to be out of reach."""
        self.disputed_since = math.inf
        self.returning_until = -math.inf
        """After a restart, hosts are still dialling in."""
        self.pause = 0.0
        self.paused_until = -math.inf
        """It had no use for its last nodes, so it gets no others yet."""

    @property
    def pursued(self) -> bool:
        """It has a goal that is not out of reach."""
        return self.outlook is not None and self.outlook.prospect is not Prospect.UNREACHABLE

    @property
    def means(self) -> tuple[object, ...]:
        """Roughly what it has to work with. Unlike a plan, this costs nothing to find out."""
        books = self._fleet.books
        allowance = books.limit(allowance_of(self.payer))
        return self.job.crew.slots.bit_length(), allowance, books.in_doubt, len(self._fleet.nodes)

    @property
    def nodes(self) -> list[Node]:
        nodes = self._fleet.nodes.values()
        return [node for node in nodes if node.job == self.id and not node.leaving]

    @property
    def markets(self) -> list[Market]:
        markets = open_to(self._fleet, self.payer, private=self.private)
        return [market for market in markets if market.site.name not in self.barred]

    @property
    def boot_seconds(self) -> float:
        """How soon it could have a new node."""
        return min((market.boot_seconds for market in self.markets), default=math.inf)

    @property
    def hindrance(self) -> str | None:
        for site, why in self.barred.items():
            return f"the nodes of {site} cannot run the job ({why})"
        return why_no_site(self._fleet, self.payer, private=self.private)


def open_to(fleet: Fleet, payer: str, *, private: bool) -> list[Market]:
    markets = fleet.markets.values() if fleet.books.may_rent(payer) else ()
    return [m for m in markets if m.site.slots and m.site.allow_private >= private]


def why_no_site(fleet: Fleet, payer: str, *, private: bool) -> str | None:
    if not fleet.markets:
        return "the master was started without --burst"
    if fleet.books.in_doubt:
        return fleet.books.in_doubt
    if not fleet.books.may_rent(payer):
        return f"{payer} has no allowance to rent nodes with"
    if not open_to(fleet, payer, private=False):
        return "no site has nodes that compute"
    if not open_to(fleet, payer, private=private):
        return "the job is private, and no site sets allow_private"
    return None
