"""The money. A node's time is reserved in every purse that it draws on, before it is used."""

import math
from collections import defaultdict
from collections.abc import Iterable

from master.core.renting.nodes import Node

Purse = tuple[str, str]
BUDGET: Purse = ("budget", "")


def allowance_of(payer: str) -> Purse:
    return "allowance", payer


def bill_of(job: str) -> Purse:
    return "job", job


def purses(payer: str, job: str) -> tuple[Purse, ...]:
    return BUDGET, allowance_of(payer), bill_of(job)


class Books:
    def __init__(self, budget: float, operator: str) -> None:
        self._limits = {BUDGET: budget, allowance_of(operator): math.inf}
        self._settled: defaultdict[Purse, float] = defaultdict(float)
        self.spent: defaultdict[Purse, float] = defaultdict(float)
        self.committed: defaultdict[Purse, float] = defaultdict(float)
        """What is spent, and what is reserved."""
        self._burn: defaultdict[Purse, float] = defaultdict(float)  # money a second
        self.in_doubt: str | None = None
        """Why the books cannot be believed. Meanwhile nothing is reserved."""

    def limit(self, purse: Purse) -> float:
        """A job has no limit unless it names one; a submitter has nothing unless given it."""
        return self._limits.get(purse, math.inf if purse[0] == "job" else 0.0)

    def set_limit(self, purse: Purse, amount: float | None) -> None:
        if amount is None:
            self._limits.pop(purse, None)
        else:
            self._limits[purse] = amount

    def may_rent(self, payer: str) -> bool:
        """Even a site that costs nothing is lent only to those with an allowance."""
        return not self.in_doubt and self.limit(allowance_of(payer)) > 0

    def enter_unbooked(self, amount: float) -> None:
        """Charge the budget with what no known node spent. Call `count` afterwards."""
        self._settled[BUDGET] += amount

    def settle(self, node: Node) -> None:
        """Enter the final cost of a node that has stopped. Call `count` afterwards."""
        _charge(self._settled, node, node.spent(node.born))

    def carry(self, payer: str, amount: float) -> None:
        """Enter what was spent on nodes that are no longer on record."""
        for purse in BUDGET, allowance_of(payer):
            self._settled[purse] += amount

    def forget_job(self, job: str) -> None:
        """Its payer's allowance and the budget still count what it spent."""
        self._settled.pop(bill_of(job), None)
        self.set_limit(bill_of(job), None)

    def count(self, nodes: Iterable[Node], now: float) -> None:
        """Bring the totals up to date, given every node that has not been settled."""
        self.spent, self.committed = self._settled.copy(), self._settled.copy()
        self._burn.clear()
        for node in nodes:
            _charge(self.spent, node, node.spent(now))
            _charge(self.committed, node, node.committed(now))
            self._note_burn(node)

    def runway(self, node: Node) -> float:
        """For how many more seconds the unreserved money would keep it and its fellows."""
        burning = [p for p in purses(node.payer, node.job) if self._burn[p]]
        return min((self._free(p) / self._burn[p] for p in burning), default=math.inf)

    def open(self, node: Node, age: float) -> bool:
        """Reserve a new node's first lease, whole or not at all."""
        cost = node.site.cost(age)
        if not self.may_rent(node.payer) or cost > self._available(node.payer, node.job):
            return False
        node.paid = age
        _charge(self.committed, node, cost)
        self._note_burn(node)
        return True

    def extend(self, node: Node, age: float, now: float) -> bool:
        """Reserve its time up to this age, or as near to it as the money goes."""
        if self.in_doubt:
            return False
        site, before = node.site, node.committed(now)
        most = before + self._available(node.payer, node.job)
        if site.cost(age) > most:
            steps = math.floor(most * 3600 / site.price_per_hour / site.billing_step_seconds + 1e-9)
            age = steps * site.billing_step_seconds
            if site.cost(age) > most:  # by a rounding error
                age -= site.billing_step_seconds
        if age <= max(node.paid, now - node.born):
            return False
        node.paid = age
        for purse in purses(node.payer, node.job):
            self.committed[purse] += node.committed(now) - before
        return True

    def transfer(self, node: Node, job: str, now: float) -> bool:
        """Let another job of the same payer take the node, with what is reserved for it."""
        reserved = node.committed(now) - node.spent(now)
        if reserved > self._free(bill_of(job)):
            return False
        owed = node.spent(now) - sum(node.earlier.values())
        node.earlier[node.job] = node.earlier.get(node.job, 0.0) + owed
        self.committed[bill_of(node.job)] -= reserved
        self.committed[bill_of(job)] += reserved
        node.job = job
        return True

    def _free(self, purse: Purse) -> float:
        return max(0.0, self.limit(purse) - self.committed[purse])

    def _available(self, payer: str, job: str) -> float:
        return min(map(self._free, purses(payer, job)))

    def _note_burn(self, node: Node) -> None:
        for purse in () if node.leaving else purses(node.payer, node.job):
            self._burn[purse] += node.site.price_per_hour / 3600


def _charge(totals: defaultdict[Purse, float], node: Node, amount: float) -> None:
    for purse in purses(node.payer, node.job):
        totals[purse] += amount
    for job, share in node.earlier.items():
        totals[bill_of(job)] += share
        totals[bill_of(node.job)] -= share
