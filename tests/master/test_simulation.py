import json

import pytest

from bitdew.jobs.spec import Certify
from master.core.job import RunningJob
from master.simulation import yardsticks
from master.simulation.cheats import Cheat
from master.simulation.invariants import Violation
from master.simulation.scenario import Desktop, Scenario
from master.simulation.world import World
from support.cluster import BITDEW, command


def simulate(**options):
    scenario = Scenario(**{"hosts": 25, "tasks": 120, "partitions": 3, "fan_in": 6} | options)
    desktops = scenario.desktops()
    return World(scenario, desktops).run(), yardsticks.lower_bound(scenario, desktops)


@pytest.mark.parametrize("seed", range(12))
def test_invariants_hold_and_the_result_is_right(seed):
    certify, liars = [(Certify.VOTE, 0.0), (Certify.VOTE, 0.15), (Certify.OFF, 0.0)][seed % 3]
    report, bound = simulate(
        seed=seed, start_hour=18, certify=certify, liars=liars, task_seconds=1800
    )
    assert report.wrong == 0 and report.seconds > bound


@pytest.mark.parametrize("cheat", Cheat)
def test_no_cheat_gets_a_wrong_result_through_or_an_honest_owner_blamed(cheat):
    options = {"hosts": 20, "tasks": 240, "liars": 0.3, "churn": False, "turns_per_task": 4}
    report, _ = simulate(cheat=cheat, **options)
    assert (report.wrong, report.blamed) == (0, 0)
    if cheat is Cheat.CHECKPOINT:
        assert not report.status.resumes_strangers
    else:
        assert bool(report.caught) == (cheat is not Cheat.WITHHOLD)


def test_a_seed_replays_in_another_process():
    argv = [*BITDEW, "simulate", "--hosts", 30, "--tasks", 150, "--liars", 0.1, "--json"]
    first, second = (command(argv, env={"PYTHONHASHSEED": seed}).stdout for seed in "12")
    assert first == second and json.loads(first)["disputes"] > 0


def test_lies_get_through_without_checks():
    assert simulate(certify=Certify.OFF, liars=0.3)[0].wrong > 0


def test_a_broken_scheduler_is_caught(monkeypatch):
    monkeypatch.setattr(RunningJob, "barred_from_checking", lambda self, task: set())
    with pytest.raises(Violation, match="a checker is another owner"):
        simulate()


def test_the_yardsticks_on_a_pool_that_can_be_worked_out_by_hand():
    scenario = Scenario(tasks=1, partitions=0, certify=Certify.OFF, output_bytes=0)
    (work,) = scenario.task_work()
    napper, steady = (Desktop("a", 1, 1, 1, False, changes) for changes in ([100, 5000], []))
    assert yardsticks.lower_bound(scenario, [napper, steady]) == pytest.approx(work - 100)
    assert yardsticks.deadlines_and_barrier(scenario, [napper, steady], 1000) == pytest.approx(
        1000 + work
    )
