"""Draws a pool, two sites and a deadline, and compares the renter with a plan made in hindsight."""

import math
from dataclasses import dataclass
from random import Random
from statistics import mean

from bitdew.jobs.goals import Goal
from master.core.sites import Site
from master.simulation import hindsight
from master.simulation.clouds import Bursting, Cloud, Unaided
from master.simulation.scenario import HOUR, Scenario

_AMPLE = 2


@dataclass(frozen=True)
class Trial:
    seed: int
    deadline: float
    budget: float
    bound: float
    """The cost of just the maps that the desktops alone have not done by then, with no tail."""
    hindsight: float
    """The cost of the best plan; infinite if none meets the deadline."""
    whole_job: float
    seconds: float
    cost: float
    launches: int

    @property
    def feasible(self) -> bool:
        return self.hindsight <= self.budget

    @property
    def met(self) -> bool:
        return self.seconds <= self.deadline


def draw(seed: int) -> tuple[Scenario, list[Cloud]]:
    rng = Random(f"{seed} trial")
    hosts = rng.randint(8, 20)
    scenario = Scenario(
        hosts=hosts,
        tasks=hosts * rng.randint(10, 20),
        task_seconds=rng.uniform(120, 900),
        partitions=4,
        start_hour=rng.uniform(0, 24),
        seed=seed,
    )

    def cloud(name: str, price: float, step: float = 1, mean_life: float = math.inf) -> Cloud:
        site = Site(
            name,
            "simulated",
            price_per_hour=price * rng.uniform(0.8, 1.2),
            slots=1,
            max_nodes=rng.randint(4, 16),
            billing_step_seconds=step,
            billing_minimum_seconds=60,
            boot_seconds=90,
            stop_seconds=60,
        )
        speed, boot = rng.uniform(1, 2), rng.uniform(45, 180)
        return Cloud(site, speed, boot, refusals=0.05, duds=0.02, mean_life=mean_life)

    other = cloud("spot", 0.04, mean_life=8 * HOUR), cloud("hourly", 0.08, step=HOUR)
    return scenario, [cloud("on-demand", 0.1), rng.choice(other)]


def trial(seed: int) -> Trial:
    """The deadline is half to all of the time that the desktops alone turn out to need."""
    scenario, clouds = draw(seed)
    desktops, work = scenario.desktops(), mean(scenario.task_work())
    alone = Unaided(scenario, desktops)
    deadline = alone.run().seconds * Random(f"{seed} terms").uniform(0.5, 1.0)
    rest = max(1, math.ceil(scenario.tasks - alone.maps_done(deadline)))
    offers = hindsight.Offers(scenario.tasks, work, clouds, deadline)
    best = hindsight.best_plan(scenario, desktops, offers, rest, deadline)
    whole_job = hindsight.whole_job(scenario.tasks, work, clouds, deadline)
    budget = _AMPLE * whole_job
    world = Bursting(scenario, desktops, clouds, Goal(deadline), budget)
    seconds, bound = world.run().seconds, offers.cost(rest)
    return Trial(
        seed, deadline, budget, bound, best, whole_job, seconds, world.bill, world.launches
    )


def spend_all(seed: int, budget: float) -> float:
    """What is billed when the same job wants all the speed that it can get."""
    scenario, clouds = draw(seed)
    goal = Goal(fastest=True, max_cost=_AMPLE * budget)
    world = Bursting(scenario, scenario.desktops(), clouds, goal, budget)
    world.run()
    return world.bill
