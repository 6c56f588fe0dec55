"""Deadlines and costs on simulated pools, and the order of the shuffle's transfers."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from statistics import mean, median, quantiles

from master.simulation import deadlines, shuffle
from master.simulation.deadlines import Trial

SHAPES = [(20, 20, 4), (20, 20, 10), (20, 20, 20), (50, 10, 5)]
SHUFFLES = 20


def report_deadlines(trials: Sequence[Trial]) -> None:
    feasible = [trial for trial in trials if trial.feasible]
    met = [trial for trial in feasible if trial.met]
    others = [trial for trial in trials if not trial.feasible]
    print(
        f"{len(feasible)} of {len(trials)} deadlines were feasible, and {len(met)} of those were "
        f"met ({len(met) / len(feasible):.1%}); the latest ended at "
        f"{max(trial.seconds / trial.deadline for trial in feasible):.3f}x its deadline\n"
        f"of the other {len(others)}, {sum(not trial.cost for trial in others)} rented nothing"
    )
    # Hindsight could also do just what the renter did.
    met = [replace(trial, hindsight=min(trial.hindsight, trial.cost)) for trial in met]
    for name, limit in ("hindsight", 1.25), ("whole_job", 0.5), ("bound", 1.25):
        total = sum(trial.cost for trial in met) / sum(getattr(trial, name) for trial in met)
        each = [trial.cost / getattr(trial, name) for trial in met if getattr(trial, name)]
        print(
            f"cost over {name}: {total:.2f}x in all; by pool, median {median(each):.2f}x, "
            f"90th percentile {quantiles(each, n=10)[-1]:.2f}x, "
            f"{sum(ratio <= limit for ratio in each)} of {len(each)} within {limit}x"
        )
    print(f"the most of a budget that was billed: {max(t.cost / t.budget for t in trials):.1%}")


def report_budgets(seeds: range) -> None:
    budgets = {seed: Random(f"{seed} budget").uniform(0.02, 0.4) for seed in seeds}
    shares = [deadlines.spend_all(seed, budget) / budget for seed, budget in budgets.items()]
    print(
        f"with --fastest and a small budget, {len(shares)} pools were billed a median of "
        f"{median(shares):.1%} of it, and at most {max(shares):.1%}"
    )


def report_shuffles() -> None:
    print("mappers reducers channels | less time than static: same order, ours | ours over bound")
    for shape in SHAPES:
        drawn = [shuffle.Shuffle.drawn(seed, *shape) for seed in range(SHUFFLES)]
        static, sooner, ours = (
            mean(map(order, drawn))
            for order in (shuffle.static, shuffle.as_soon_as_possible, shuffle.production)
        )
        bound = mean(each.lower_bound for each in drawn)
        print(*shape, f"| {1 - sooner / static:.0%} {1 - ours / static:.0%} | {ours / bound:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["deadlines", "budgets", "shuffle"])
    parser.add_argument("--pools", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.pools)
    if options.what == "deadlines":
        report_deadlines([deadlines.trial(seed) for seed in seeds])
    elif options.what == "budgets":
        report_budgets(seeds)
    else:
        report_shuffles()


if __name__ == "__main__":
    main()
