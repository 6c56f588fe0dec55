"""Counts wrong outputs and runs in simulated jobs of 2,000 tasks, with 30 of 100 owners cheating.

python benchmarks/trust.py [--jobs 100] [--certify vote] [--new] [CHEAT or "honest" ...]
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from statistics import mean

from bitdew.jobs.spec import Certify
from master.simulation.cheats import Cheat
from master.simulation.scenario import Scenario
from master.simulation.world import Report, World

MAPS, PARTITIONS, FAN_IN = 1296, 8, 16  # with their folds, 2,000 tasks
HONEST = "honest"


def play(scenario: Scenario) -> Report:
    return World(scenario, scenario.desktops()).run()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cheats", nargs="*", default=[HONEST, *Cheat])
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--certify", type=Certify, default=Certify.VOTE)
    parser.add_argument("--new", action="store_true", help="nobody has a record yet")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()
    print("| Cheat | Wrong outputs | Runs a task | Most | Cheats caught | Honest owners blamed |")
    with ProcessPoolExecutor(options.processes) as pool:
        for name in options.cheats:
            scenarios = [
                Scenario(
                    tasks=MAPS,
                    partitions=PARTITIONS,
                    fan_in=FAN_IN,
                    certify=options.certify,
                    churn=False,
                    liars=0.0 if name == HONEST else 0.3,
                    cheat=Cheat.ALWAYS if name == HONEST else Cheat(name),
                    known=not options.new,
                    seed=options.first_seed + number,
                    turns_per_task=4,
                )
                for number in range(options.jobs)
            ]
            reports = list(pool.map(play, scenarios))
            runs = [report.status.runs / report.status.tasks for report in reports]
            print(
                f"| `{name}` | {sum(report.wrong > 0 for report in reports)} of {len(reports)} "
                f"| {mean(runs):.2f} | {max(runs):.2f} "
                f"| {mean(report.caught for report in reports):.0f} "
                f"| {sum(report.blamed for report in reports)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
