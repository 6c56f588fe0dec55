"""k-means over the rows of CSV files. Prints each cluster's size and centre.

One job parses the rows into arrays. Every round reads that job's output where it lies in the grid,
so that only the centres travel.
"""

import argparse
import math
import sys
from itertools import islice
from zlib import crc32

import numpy as np

from bitdew import BitdewError, Grid, Job, task
from bitdew.combiners import array_sum, fields, top_k

BLOCKS = 64
BLOCK_ROWS = 65_536
SAMPLE = 2000
NEEDS = {"requirements": ["numpy"], "progress": False}


def parse(row):
    point = [float(row[column]) for column in task.params["columns"]]
    if not all(map(math.isfinite, point)):
        raise ValueError("a coordinate is not finite")
    yield crc32(repr(point).encode()) % BLOCKS, point


def pack(block, points):
    while some := list(islice(points, BLOCK_ROWS)):
        yield block, np.array(some)


def draw(pair):
    """The points with the highest random tickets are a fair sample."""
    _, points = pair
    tickets = np.random.default_rng(crc32(points.tobytes())).random(len(points))
    best = np.argsort(tickets)[-SAMPLE:]
    yield "sample", list(zip(tickets[best].tolist(), points[best].tolist(), strict=True))


def distances(points, centres):
    """Squared. A matrix product would be faster, but CPUs would then break ties differently."""
    return np.array([((points - centre) ** 2).sum(axis=1) for centre in centres])


def assign(pair):
    (_, points), centres = pair, task.params["centres"]
    nearest = distances(points, centres).argmin(axis=0)
    sums = np.zeros_like(centres)
    np.add.at(sums, nearest, points)
    yield "totals", (sums, np.bincount(nearest, minlength=len(centres)))


def first_centres(sample, k, tries=8):
    """k-means++, taking the best of a few draws for each centre."""
    if len(np.unique(sample, axis=0)) < k:
        raise BitdewError(f"a sample of the input has fewer than {k} different points")
    random, centres = np.random.default_rng(0), sample[:1]
    while len(centres) < k:
        far = distances(sample, centres).min(axis=0)
        drawn = random.choice(sample, tries, p=far / far.sum())
        best = np.minimum(far, distances(sample, drawn)).sum(axis=1).argmin()
        centres = np.vstack([centres, drawn[best]])
    return centres


def load(grid, inputs, columns):
    job = Job(map=parse, reduce=pack, read="csv")
    return grid.run(job, inputs, params={"columns": columns}, **NEEDS)


def sample_of(grid, points):
    result = grid.run(Job(map=draw, combine=top_k(SAMPLE), partitions=1), points, **NEEDS)
    return np.array([point for _, drawn in result for _, point in drawn])


def improve(grid, points, centres):
    """One round: the new centres, and the clusters' sizes. An empty cluster keeps its centre."""
    job = Job(map=assign, combine=fields(array_sum, array_sum), partitions=1)
    [(_, (sums, sizes))] = grid.run(job, points, params={"centres": centres}, **NEEDS)
    return np.divide(sums, sizes[:, None], out=centres.copy(), where=sizes[:, None] > 0), sizes


def plot(sample, centres, columns, path):
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    axes = figure.subplots()
    nearest = distances(sample, centres).argmin(axis=0)
    axes.scatter(sample[:, 0], sample[:, -1], 6, nearest, cmap="tab10")
    axes.scatter(centres[:, 0], centres[:, -1], 90, "k", marker="x")
    axes.set(xlabel=columns[0], ylabel=columns[-1], title=f"A sample of {len(sample)} points")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+")
    parser.add_argument("--columns", nargs="+", required=True, help="the coordinates' headings")
    parser.add_argument("-k", type=int, required=True, help="how many clusters")
    parser.add_argument("--rounds", type=int, default=100, help="at most")
    parser.add_argument("--plot", help="a picture to write, such as clusters.png")
    parser.add_argument("--grid", action="store_true", help="use the grid you are logged in to")
    given = parser.parse_args()
    if min(given.k, given.rounds) < 1:
        parser.error("-k and --rounds must be at least 1")
    with Grid() if given.grid else Grid.local() as grid:
        points = load(grid, given.inputs, given.columns)
        sample = sample_of(grid, points)
        centres = first_centres(sample, given.k)
        for number in range(1, given.rounds + 1):
            before, (centres, sizes) = centres, improve(grid, points, centres)
            moved = np.abs(centres - before).max()
            print(f"round {number}: the centres moved by up to {moved:.3g}", file=sys.stderr)
            if moved <= 1e-9 * sample.std(axis=0).max():
                break
    print("size", *given.columns, sep="\t")
    for size, centre in zip(sizes, centres, strict=True):
        print(size, *centre, sep="\t")
    if given.plot:
        plot(sample, centres, given.columns, given.plot)


if __name__ == "__main__":
    try:
        main()
    except BitdewError as error:
        sys.exit(str(error))
