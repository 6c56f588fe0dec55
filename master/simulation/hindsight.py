"""What a deadline costs someone who knows the future. None of the renter's code is used.

They know each site's true speed and boot time. Their nodes are never refused, never fail, and stop
the moment the job ends.
"""

import math
from dataclasses import replace

from master.simulation.clouds import Cloud, Scripted
from master.simulation.scenario import Desktop, Scenario

Nodes = tuple[tuple[Cloud, int], ...]  # each with its number of maps

_TOLERANCE = 0.06
_FIRST_STRIDE = 0.15


class Offers:
    """For each number of maps, the cheapest nodes that do so many in time, by exhaustive search."""

    def __init__(self, tasks: int, work: float, clouds: list[Cloud], seconds: float) -> None:
        self.work = work
        best: list[tuple[float, Nodes]] = [(0.0, ()), *[(math.inf, ())] * tasks]
        for cloud in (cloud for cloud in clouds if cloud.site.max_nodes):
            each = work / cloud.speed
            most = min(tasks, int((seconds - cloud.boot_seconds) / each))
            costs = {n: cloud.site.cost(cloud.boot_seconds + n * each) for n in range(1, most + 1)}
            # All nodes but one fill their last billing step, or work to the end.
            coarse = cloud.site.billing_step_seconds > each
            full = [n for n in costs if n == most or (coarse and costs[n + 1] > costs[n])]
            for sizes in [*[full] * (cloud.site.max_nodes - 1), list(costs)] if costs else ():
                for done in range(tasks, 0, -1):
                    cost, n = min((best[max(0, done - n)][0] + costs[n], n) for n in sizes)
                    if cost < best[done][0]:
                        best[done] = cost, (*best[max(0, done - n)][1], (cloud, n))
        self._best = best

    def cost(self, tasks: int) -> float:
        return self._best[tasks][0]

    def nodes(self, tasks: int) -> Nodes:
        return self._best[tasks][1]


def whole_job(tasks: int, work: float, clouds: list[Cloud], deadline: float) -> float:
    """Every map on rented nodes, of which there are as many as it takes."""
    enough = [
        replace(cloud, site=replace(cloud.site, max_nodes=1 + int(2 * tasks * work / deadline)))
        for cloud in clouds
    ]
    return Offers(tasks, work, enough, deadline).cost(tasks)


def best_plan(
    scenario: Scenario, desktops: list[Desktop], offers: Offers, least: int, deadline: float
) -> float:
    """The cheapest fixed plan that is found to meet the deadline when it is played out.

    A plan rents for a number of maps, from `least` upwards, and all its nodes work until the
    deadline, so as to be there for the tail. They are the cheapest nodes for that number, or else,
    where a second is billed, as many as there can be, for a shorter time.
    """
    best = math.inf
    for spread in False, True:
        low, high, stride = least - 1, scenario.tasks + 1, max(4, round(_FIRST_STRIDE * least))
        high = next((n for n in range(least, high) if offers.cost(n) >= best), high)
        while high - low > max(1, _TOLERANCE * high):
            tasks = (low + high) // 2 if best < math.inf else min(low + stride, high - 1)
            nodes = _spread(offers.nodes(tasks)) if spread else offers.nodes(tasks)
            launches = [(c, deadline - _seconds(c, n, offers.work, deadline)) for c, n in nodes]
            cost = Scripted(scenario, desktops, launches, deadline).cost()
            best, stride = min(best, cost), 2 * stride
            low, high = (low, tasks) if cost < math.inf else (tasks, high)
    return best


def _seconds(cloud: Cloud, tasks: int, work: float, deadline: float) -> float:
    """For all the time that is billed."""
    step = cloud.site.billing_step_seconds
    return min(deadline, step * math.ceil((cloud.boot_seconds + tasks * work / cloud.speed) / step))


def _spread(nodes: Nodes) -> Nodes:
    spread = [(cloud, n) for cloud, n in nodes if cloud.site.billing_step_seconds > 1]
    for cloud in dict.fromkeys(c for c, _ in nodes if c.site.billing_step_seconds <= 1):
        sizes = [n for other, n in nodes if other is cloud]
        count = max(len(sizes), min(cloud.site.max_nodes, sum(sizes) // 3))
        spread += [(cloud, (sum(sizes) + number) // count) for number in range(count)]
    return tuple(spread)
