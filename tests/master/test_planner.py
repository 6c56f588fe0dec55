import math
from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from master.core.renting import planner
from master.core.renting.choosing import Situation
from master.core.renting.nodes import parting_seconds
from master.core.renting.planner import Held, Load, Supply, cheapest, quickest
from support.renting import site

supplies = st.builds(
    lambda price, slots, step, seconds, boot, nodes: Supply(
        site(price_per_hour=price, slots=slots, billing_step_seconds=step), seconds, boot, nodes
    ),
    st.floats(0.01, 5),
    st.integers(1, 4),
    st.sampled_from([1, 60, 3600]),
    st.integers(10, 900),
    st.integers(1, 300),
    st.integers(0, 6),
)


def named(drawn):
    return [replace(s, site=replace(s.site, name=f"s{n}")) for n, s in enumerate(drawn)]


@given(st.lists(supplies, min_size=1, max_size=3), st.integers(1, 300), st.integers(100, 20_000))
def test_a_plan_is_found_whenever_there_is_one_and_does_all_the_work_in_time(drawn, tasks, seconds):
    offered = {supply.site.name: supply for supply in named(drawn)}
    capacity = sum(
        s.vacancies * s.site.slots * max(0, (seconds - s.boot_seconds) // s.task_seconds)
        for s in drawn
    )
    plan = cheapest(Load(tasks), list(offered.values()), seconds)
    assert (plan is not None) == (capacity >= tasks)
    for share in plan.shares if plan else ():
        supply = offered[share.site]
        took = supply.boot_seconds + -(-share.tasks // supply.site.slots) * supply.task_seconds
        assert took <= seconds and plan.nodes[share.site] <= supply.vacancies
        assert share.cost == supply.site.cost(took + parting_seconds(supply.site))
        assert sum(each.count * each.tasks for each in plan.shares) == tasks


@pytest.mark.parametrize("tasks", range(1, 25))
def test_it_is_near_the_best_of_all_splits(tasks):
    sites = [
        Supply(site("hourly", price_per_hour=0.5, billing_step_seconds=3600), 800, 60, 2),
        Supply(site("quick", price_per_hour=1.5), 500, 120, 2),
    ]
    nodes = [supply for supply in sites for _ in range(supply.vacancies)]

    def cost(supply, count):
        took = supply.boot_seconds + count * supply.task_seconds
        return math.inf if took > 5000 else supply.site.cost(took + 6) * bool(count)

    splits = (s for s in product(range(10), repeat=4) if sum(s) == tasks)
    best = min(sum(map(cost, nodes, split)) for split in splits)
    assert best <= cheapest(Load(tasks), sites, 5000).cost + 1e-9 <= 1.15 * best


def test_the_desktops_go_first_and_time_that_is_paid_for_is_free():
    hourly = site(billing_step_seconds=3600)
    assert not cheapest(Load(100, free_rate=1), [Supply(hourly, 10, 10, 8)], 100).shares
    plan = cheapest(Load(150, free_rate=0.1), [Supply(hourly, 10, 10, 8, [Held("a", 60, 0)])], 1000)
    assert (plan.names, plan.cost, plan.shares[0].tasks) == ({"a"}, 0, 50)


def pressing(shortfall, seconds, *offered):
    situation = Situation(Load(shortfall + seconds / 1000, free_rate=0.001), offered, math.inf)
    plan = situation.within(seconds)
    return dict(plan.nodes), [share.site for share in situation.pressing(plan)]


def test_a_launch_by_the_hour_is_put_off_until_whole_hours_are_left():
    hourly = Supply(site(billing_step_seconds=3600), 400, 90, 8)
    assert pressing(17, 8500, hourly) == ({"cloud": 1}, [])
    assert pressing(17, 7300, hourly) == ({"cloud": 1}, ["cloud"])


def test_a_node_for_a_small_rest_is_not_launched_with_the_others():
    hourly = Supply(site("hourly", price_per_hour=3, billing_step_seconds=3600), 400, 90, 8)
    found = pressing(10, 3400, hourly, Supply(site(price_per_hour=5), 400, 90, 1))
    assert found == ({"hourly": 1, "cloud": 1}, ["hourly"])


def test_hours_are_bought_for_half_of_the_nodes_until_a_task_is_timed_there():
    def launched(vacancies=16, **keys):
        supply = Supply(site(billing_step_seconds=3600), 400, 90, vacancies, **keys)
        situation = Situation(Load(35.4, free_rate=0.001), [supply], math.inf)
        return sum(share.count for share in situation.pressing(situation.within(3400)))

    assert (launched(), launched(timed=False)) == (4, 2)
    assert launched(timed=False, held=[Held("a", 0, 90), Held("b", 0, 90)]) == 0
    assert launched(4, timed=False) == 4  # the others would come too late


def test_a_slow_link_limits_a_cheap_site():
    far = Supply(site("far", price_per_hour=1), 10, 0, 8, link_rate=0.15)
    plan = cheapest(Load(400), [far, Supply(site("near"), 10, 0, 8)], 1000)
    assert sum(s.count * s.tasks for s in plan.shares if s.site == "far") == 150


def test_more_money_buys_less_time():
    load, offered = Load(1000, free_rate=0.1), [Supply(site(), 10, 10, 8)]
    plans = [quickest(load, offered, money) for money in (0, 2, 5, 100)]
    assert [plan.seconds for plan in plans] == pytest.approx([10_000, 8020, 5050, 1120], rel=0.01)
    assert all(plan.cost <= money for plan, money in zip(plans, (0, 2, 5, 100), strict=True))
    options = Situation(load, offered, 0).options()
    assert len(options) > 4 and options[0].cost == 0
    assert (
        options
        == sorted(options, key=lambda o: o.cost)
        == sorted(options, key=lambda o: -o.seconds)
    )


def test_the_work_of_planning_is_linear_in_the_nodes(monkeypatch):
    share, calls = planner._Lot.share, []
    monkeypatch.setattr(planner._Lot, "share", lambda *a: calls.append(0) or share(*a))

    def steps(nodes):
        calls.clear()
        held = [Held(str(number), 100, number % 7) for number in range(nodes)]
        assert cheapest(Load(150 * nodes), [Supply(site(), 10, 10, nodes, held)], 1000)
        return len(calls)

    assert steps(2000) <= 20 * steps(100)
