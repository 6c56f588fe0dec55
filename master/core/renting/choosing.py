"""Picks the plan that serves a goal, and says when there is none."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bitdew.durations import clock
from bitdew.money import money
from bitdew.wire.renting import Option, Prospect
from master.core.renting.planner import FOREVER, Load, Plan, Share, Supply, cheapest, quickest

_MARGIN_SHARE = 0.02  # of the time that is left
_MARGIN_TASKS = 0.75  # of the time in which a new node would do a task
_KEEP_SHARE = 0.95
_WAIT_SHARE = 0.25
_LONGEST_WAIT_SHARE = 0.6
_WAIT_PREMIUM = 1.08
_DESKTOPS_THAT_STAY = 0.6
_SLIP_SHARE = 0.25
_NEARLY_AS_QUICK = 1.02
_OPTIONS = 8


@dataclass(frozen=True)
class Choice:
    prospect: Prospect
    plan: Plan | None
    refusal: str | None = None


@dataclass(frozen=True)
class Situation:
    load: Load
    supplies: Sequence[Supply]
    money: float

    def within(self, seconds: float) -> Plan | None:
        plan = cheapest(self.load, self.supplies, seconds)
        return plan if plan and plan.cost <= self.money else None

    def fastest(self) -> Choice:
        best = quickest(self.load, self.supplies, self.money)
        if best is None:
            return Choice(Prospect.UNREACHABLE, None, f"no plan ends the job: {self._limit()}")
        near = self.within(best.seconds * _NEARLY_AS_QUICK)
        return Choice(Prospect.ON_TIME, near if near and near.cost < best.cost else best)

    def by(self, left: float, *, committed_to: float | None = None) -> Choice:
        """The cheapest plan for a deadline that is `left` seconds away.

        It aims a little early, so that a last lost task can be done again. Once nodes were rented
        for a deadline, whose whole length is `committed_to`, a small slip does not end the effort.
        """
        rescues = (supply.boot_seconds + supply.task_seconds for supply in self.supplies)
        aim = left * (1 - _MARGIN_SHARE) - _MARGIN_TASKS * min(rescues, default=0.0)
        if plan := self.within(aim):
            return Choice(Prospect.ON_TIME, plan)
        best = quickest(self.load, self.supplies, self.money)
        if best and best.seconds <= left:
            return Choice(Prospect.ON_TIME, self.within((best.seconds + left) / 2) or best)
        if best and committed_to and best.seconds <= left + _SLIP_SHARE * committed_to:
            return Choice(Prospect.LATE, best)
        if left <= 0:
            return Choice(Prospect.UNREACHABLE, None, "the deadline has passed")
        if plan := cheapest(self.load, self.supplies, left):
            why = f"it would cost {money(plan.cost)}, and {money(self.money)} may be spent"
        elif best:
            price = f" and costs {money(best.cost)}" if best.cost else ""
            why = f"the quickest plan takes {clock(best.seconds)}{price}"
        else:
            why = self._limit()
        return Choice(Prospect.UNREACHABLE, None, f"the deadline cannot be met: {why}")

    def pressing(self, plan: Plan) -> list[Share]:
        """The plan's new nodes, less those that can be put off: more desktops may come."""
        new = plan.new
        if not new or any(self._can_wait(plan, delay) for delay in self._delays(plan)):
            return []
        for supply in self.supplies:
            # A step cannot be given back, so half of the nodes first show how many are needed.
            name = supply.site.name
            if supply.coarse and not supply.timed and plan.nodes[name]:
                later = self._later(supply.boot_seconds + supply.task_seconds)
                if later.within(plan.seconds) and later._by_night(plan.seconds):
                    count = math.ceil(plan.nodes[name] / 2) - len(supply.held)
                    first = [share for share in new if share.site == name][:1]
                    return [replace(share, count=count) for share in first if count > 0]
        # A node for a small rest is judged afresh once the others are rented, as they may be
        # quicker than was thought, or have paid time to spare.
        small = new[-1].seconds <= (1 - _WAIT_SHARE) * (plan.seconds - self.load.after)
        return new[:-1] if small and len(new) > 1 else new

    def _delays(self, plan: Plan) -> Iterator[float]:
        """Where billing is coarse, a launch is best put off until whole steps are left."""
        window = plan.seconds - self.load.after
        yield _WAIT_SHARE * window
        for supply in self.supplies:
            if supply.coarse and supply.site.name in plan.nodes:
                step = supply.site.billing_step_seconds
                odd = window % step
                if supply.task_seconds / 2 < odd < window:
                    yield odd
                if odd + step < _LONGEST_WAIT_SHARE * window:
                    yield odd + step

    def _can_wait(self, plan: Plan, delay: float) -> bool:
        """Whether new nodes would cost as little, and surely suffice, if launched so much later."""
        later = self._later(delay)
        same = later.within(plan.seconds)
        cheap = same is not None and same.cost <= plan.cost * _WAIT_PREMIUM
        return cheap and later._by_night(plan.seconds)

    def _later(self, delay: float) -> "Situation":
        return replace(self, supplies=[replace(s, delay=s.delay + delay) for s in self.supplies])

    def _by_night(self, seconds: float) -> bool:
        """Whether there would be nodes enough if many of the desktops left."""
        night = replace(self.load, free_rate=self.load.free_rate * _DESKTOPS_THAT_STAY)
        return cheapest(night, self.supplies, seconds) is not None

    def worth_keeping(self, plan: Plan) -> set[str]:
        """A node goes only when it is clearly spare, or noise would have it booted again."""
        stricter = cheapest(self.load, self.supplies, plan.seconds * _KEEP_SHARE) or plan
        fine = {supply.site.name for supply in self.supplies if not supply.coarse}
        shares = [*plan.shares, *(share for share in stricter.shares if share.site in fine)]
        return {share.node for share in shares if share.node}

    def options(self) -> list[Option]:
        """Plans from the cheapest to the quickest, whatever the money."""
        fast = quickest(self.load, self.supplies, math.inf)
        thrifty = cheapest(self.load, self.supplies, FOREVER)
        slow = thrifty and quickest(self.load, self.supplies, thrifty.cost)
        if not (fast and slow):
            return []
        found: list[Plan] = []
        for step in range(_OPTIONS):
            seconds = slow.seconds * (fast.seconds / slow.seconds) ** (step / (_OPTIONS - 1))
            plan = cheapest(self.load, self.supplies, seconds * (1 + 1e-9))
            plan = plan and quickest(self.load, self.supplies, plan.cost)
            if plan and not (found and found[-1].seconds < plan.seconds * _NEARLY_AS_QUICK):
                found = [*(each for each in found if each.cost < plan.cost or not plan.cost), plan]
        return list(map(option, found))

    def _limit(self) -> str:
        if plan := cheapest(self.load, self.supplies, FOREVER):
            return f"the cheapest costs {money(plan.cost)}, and {money(self.money)} may be spent"
        return "the hosts that are online cannot finish it, and no node can be rented"


def option(plan: Plan) -> Option:
    return Option(plan.seconds, round(plan.cost, 6), dict(plan.nodes))
